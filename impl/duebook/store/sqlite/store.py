"""The SQLite store: one writer at a time, on one machine."""

import os
import threading
import weakref
from collections.abc import Callable
from typing import TypeVar

import apsw

from duebook.core.change import Change
from duebook.core.records import Holder
from duebook.errors import StoreError, StoreUnavailable
from duebook.process.locks import NO_ROOM
from duebook.store import fresh_id
from duebook.store.base import Forecast
from duebook.store.doorbell import Doorbell, ring_ports
from duebook.store.location import not_found
from duebook.store.sqlite.connection import Connection, RestingConnection, connect
from duebook.store.sqlite.file import file_identity, is_at_rest, translated
from duebook.store.sqlite.transaction import SqliteTransaction
from duebook.store.transaction import Transaction
from duebook.time.clock import Clock, SystemClock

T = TypeVar("T")
AnyConnection = Connection | RestingConnection

_INTERRUPTING = (
    "This thread is already using the store. From a signal handler, hand the call to another thread."
)


class _Line:
    """A connection, opened on first use, that one thread uses at a time."""

    def __init__(self, writes: bool) -> None:
        self.writes = writes
        self.lock = threading.RLock()
        self.connection: AnyConnection | None = None
        self.in_use = False

    def open(self, path: str) -> AnyConnection:
        if self.connection is None or not self.connection.is_current():
            self.close()
            _close_stale(path)
            self.connection = (
                RestingConnection(path) if not self.writes and is_at_rest(path) else connect(path)
            )
        return self.connection

    def close(self) -> None:
        with self.lock:
            connection, self.connection = self.connection, None
            if connection is not None:
                connection.close()


class SqliteStore:
    single_machine = True

    def __init__(self, path: str, clock: Clock | None = None, *, create: bool = True) -> None:
        self.location = self.shown = os.path.realpath(os.path.expanduser(path))
        if not create and not (os.path.exists(self.location) and os.path.getsize(self.location)):
            raise not_found(self.location)
        self.lock_folder = self.location + "-holders"
        self.clock = clock
        # Readers have their own connection, so that they never wait for a commit.
        self._writer, self._reader = _new_line(writes=True), _new_line(writes=False)
        self._closed = False
        self._file: tuple[int, int] | None = None
        weakref.finalize(self, _close_if_free, self._reader, self._writer)
        try:
            self.read(lambda transaction: None)  # refuse a bad file now
        except BaseException:
            self.close()
            raise
        self._file = file_identity(self.location)

    def write(
        self,
        work: Callable[[Transaction], T],
        holder: str | None = None,
        beside: bool = False,
        forecast: Forecast | None = None,
    ) -> T:
        def transact(connection: AnyConnection) -> T:
            assert isinstance(connection, Connection)
            connection.begin_writing()
            transaction = SqliteTransaction(connection, self.clock or SystemClock())
            schedule, fire, event = transaction.last_ids()
            if connection.origin.is_restored(schedule, fire):
                now_ms = SystemClock().read()[0]
                transaction.skip_ids(fresh_id(schedule, now_ms), fresh_id(fire, now_ms), event)
            result = work(transaction)
            transaction.commit()
            connection.origin.note(*transaction.last_ids()[:2])
            if not connection.is_current():
                raise _log_lost(self.shown)
            return result

        return self._run(self._writer, transact)

    def read(self, work: Callable[[Transaction], T]) -> T:
        def transact(connection: AnyConnection) -> T:
            connection.execute("BEGIN")
            return work(SqliteTransaction(connection, self.clock or SystemClock()))

        return self._run(self._reader, transact)

    def copy_into(self, file: str) -> None:
        """Write a compact copy of one snapshot into an empty file. Errors are left as SQLite's."""
        line = _new_line(writes=False)  # of its own, so that other threads can read meanwhile
        try:
            with line.lock:
                _use(line.open(self.location), False, lambda source: source.execute("VACUUM INTO ?", (file,)))
        finally:
            line.close()

    def _run(self, line: _Line, work: Callable[[AnyConnection], T]) -> T:
        with line.lock:
            if self._closed:
                raise StoreError("store_closed", f"The store {self.shown} has been closed.")
            if line.in_use:  # going on would roll back the transaction that this call has interrupted
                raise StoreUnavailable("store_busy", _INTERRUPTING)
            try:
                line.in_use = True
                self._require_same_file(line)
                return _use(line.open(self.location), line.writes, work)
            except (apsw.Error, UnicodeDecodeError) as problem:
                raise translated(problem, self.shown) from problem
            except OSError as problem:
                message = f"The store {self.shown} cannot be opened: {problem.strerror}."
                if problem.errno in NO_ROOM:
                    raise StoreUnavailable("store_unavailable", message) from problem
                raise StoreError("store_inaccessible", message) from problem
            finally:
                line.in_use = False

    def _require_same_file(self, line: _Line) -> None:
        """SQLite would go on writing to a file that nobody else can open."""
        if self._file not in (None, file_identity(self.location)):
            if line.connection is not None:
                line.connection.fold_log()
            raise StoreError(
                "store_replaced",
                f"The store {self.shown} was deleted, moved or replaced while it was open. Start again to use "
                "what is there now.",
            )

    def announce(self, change: Change, sender: str | None) -> None:
        if ports := [
            holder.port
            for holder in change.holders.values()
            if holder.port and holder.id != sender and change.concerns(holder.session)
        ]:
            ring_ports(ports)

    def listen(self, doorbell: Doorbell, session: str | None) -> Callable[[], None]:
        return lambda: None  # `announce` rings the port in the holder's record

    def vouches_for(self, holder: Holder) -> bool:
        return False

    def close(self) -> None:
        self._closed = True
        self._reader.close()
        self._writer.close()


def _use(connection: AnyConnection, writing: bool, work: Callable[[AnyConnection], T]) -> T:
    try:
        connection.enter(writing)
        return work(connection)
    finally:
        try:
            if connection.in_transaction:
                connection.execute("ROLLBACK")
        finally:
            connection.leave(writing)


def _new_line(writes: bool) -> _Line:
    line = _Line(writes)
    with _fork_lock:
        _lines[id(line)] = line
    return line


def _close_if_free(*lines: _Line) -> None:
    """For a store that is dropped, or still open at exit: closing it in good order folds its log into the file."""
    for line in lines:
        if line.lock.acquire(timeout=0.1):
            try:
                if not line.in_use:
                    line.close()
            finally:
                line.lock.release()


def _log_lost(path: str) -> StoreUnavailable:
    return StoreUnavailable(
        "store_unavailable",
        f"{path}-wal was deleted while the store was open, so the change may not have been saved. Try again. Do "
        "not delete that file, or open the store by other means in a process that uses it.",
    )


def _close_stale(path: str) -> None:
    """A process's connections to a file share one index of its log, so a new log needs them all to start afresh."""
    for line in _all_lines():
        connection = line.connection
        if isinstance(connection, Connection) and connection.path == path and not connection.is_current():
            if not line.lock.acquire(timeout=1):
                raise _log_lost(path)
            try:
                if line.in_use:
                    raise _log_lost(path)
                line.close()
            finally:
                line.lock.release()


def _all_lines() -> list[_Line]:
    return [line for reference in _lines.valuerefs() if (line := reference())]


# SQLite keeps a file's lock state per process, and a child inherits that state but not the locks. Even a new
# connection in the child would then trust locks that it does not have, so none may be open across a fork.
_lines: "weakref.WeakValueDictionary[int, _Line]" = weakref.WeakValueDictionary()
_fork_lock = threading.Lock()
_held_for_fork: list[_Line] = []


def _before_fork() -> None:
    _fork_lock.acquire()
    for line in _all_lines():
        line.lock.acquire()
        _held_for_fork.append(line)
        line.close()


def _after_fork_in_parent() -> None:
    while _held_for_fork:
        _held_for_fork.pop().lock.release()
    _fork_lock.release()


def _after_fork_in_child() -> None:
    while _held_for_fork:
        _held_for_fork.pop().lock = threading.RLock()
    _fork_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child
    )
