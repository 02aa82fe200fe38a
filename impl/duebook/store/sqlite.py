"""The SQLite store: one writer at a time, on one machine."""

import json
import os
import threading
import weakref
import zlib
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache, reduce
from operator import iadd
from typing import Any, TypeVar

import apsw

from duebook.core.change import Change
from duebook.core.records import Holder, Schedule
from duebook.errors import StoreError, StoreUnavailable
from duebook.store.doorbell import Doorbell, ring_ports
from duebook.store.rows import Columns, Row, limits_from
from duebook.store.sqlite_file import connect, file_identity, fold_log, translated
from duebook.store.transaction import Transaction
from duebook.time.clock import Clock, SystemClock

T = TypeVar("T")

_ROWS_AT_ONCE = (128, 16, 4, 1)
"""Many rows to a statement is faster, and gives up the interpreter's lock less often: beside a task that computes,
getting that lock back takes 5 ms each time. A few fixed sizes keep the statements prepared."""

_INTERRUPTING = (
    "This thread is already using the store. From a signal handler, hand the call to another thread."
)


def _values(columns: Columns, rows: int) -> str:
    return "VALUES " + ",".join([f"({','.join('?' * len(columns.names))})"] * rows)


# OR FAIL spares SQLite a journal for each statement; any error rolls the whole transaction back.
@cache
def _insert(table: str, columns: Columns, rows: int) -> str:
    return f"INSERT OR FAIL INTO {table} ({columns.listed}) {_values(columns, rows)}"


@cache
def _update(table: str, columns: Columns, rows: int) -> str:
    if rows == 1:
        return columns.update(table)
    updates = ", ".join(f"{name} = column{number}" for number, name in enumerate(columns.names[1:], 2))
    return f"UPDATE OR FAIL {table} SET {updates} FROM ({_values(columns, rows)}) WHERE id = column1"


def _decoded(value: Any) -> Any:
    """Damaged text is given up whole: with only its bad bytes replaced, a command would run changed."""
    try:
        return value.decode() if isinstance(value, bytes) else value
    except UnicodeDecodeError:
        return f"(damaged {zlib.crc32(value):08x})"


class SqliteTransaction(Transaction):
    def __init__(self, connection: apsw.Connection, clock: Clock) -> None:
        self.connection = connection
        self._cursor = connection.cursor()
        found = self.query("SELECT mark, last_schedule, last_fire, last_event, limits FROM store")
        try:
            ((self.mark_ms, *self._last_ids, limits),) = found
            self.limits = limits_from(limits)
        except (ValueError, TypeError):
            raise apsw.CorruptError("its header row is unreadable") from None
        self._stored = [self.mark_ms, *self._last_ids]
        self.holders = [Holder(*row) for row in self.query(self.sql.holders)]
        self.wall_ms, self.steady_ms = clock.read()  # C1

    def query(self, sql: str, *parameters: Any) -> list[Row]:
        try:
            return self._cursor.execute(sql, parameters).fetchall()
        except UnicodeDecodeError:
            return self._query_damaged(sql, parameters)

    def _query_damaged(self, sql: str, parameters: Row) -> list[Row]:
        """One value that is not UTF-8 fails a whole result, so read the text as bytes and decode each alone."""
        names = [f"c{number}" for number in range(len(self._cursor.get_description()))]
        as_bytes = ", ".join(f"iif(typeof({name}) = 'text', CAST({name} AS BLOB), {name})" for name in names)
        wrapped = f"WITH damaged ({', '.join(names)}) AS ({sql}) SELECT {as_bytes} FROM damaged"
        return [tuple(map(_decoded, row)) for row in self._cursor.execute(wrapped, parameters)]

    def id_list(self, values: Collection[int] | Collection[str]) -> str:
        return json.dumps(list(values))

    def insert(self, table: str, columns: Columns, values: Iterable[Row]) -> None:
        self._in_batches(_insert, table, columns, values)

    def update(self, table: str, columns: Columns, values: Iterable[Row]) -> None:
        self._in_batches(_update, table, columns, values)

    def _in_batches(
        self, sql: Callable[..., str], table: str, columns: Columns, values: Iterable[Row]
    ) -> None:
        flat: list[Any] = reduce(iadd, values, [])
        done = 0
        for rows in _ROWS_AT_ONCE:
            size = rows * len(columns.names)
            while len(flat) - done >= size:
                self._cursor.execute(sql(table, columns, rows), flat[done : done + size])
                done += size

    def take_ids(self, schedules: int, fires: int, events: int) -> tuple[Sequence[int], ...]:
        s, f, e = self._last_ids
        self._last_ids = [s + schedules, f + fires, e + events]
        return range(s + 1, s + schedules + 1), range(f + 1, f + fires + 1), range(e + 1, e + events + 1)

    def last_ids(self) -> tuple[int, int, int]:
        schedule, fire, event = self._last_ids
        return schedule, fire, event

    def still_current(self, schedules: Collection[Schedule], last_event: int) -> bool:
        return bool(self._last_ids[2] == last_event)  # every change to them would have logged an event

    def seize(self, holder: Holder) -> bool:
        return True  # the write lock covers everything

    def exclude_others(self) -> bool:
        return True

    def commit(self) -> None:
        header = [self.mark_ms, *self._last_ids]
        if header != self._stored:
            self.query(
                "UPDATE store SET mark = ?1, last_schedule = ?2, last_fire = ?3, last_event = ?4", *header
            )
        self._cursor.execute("COMMIT")


class _Line:
    """A connection, opened on first use, that one thread uses at a time."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.connection: apsw.Connection | None = None
        self.in_use = False

    def close(self) -> None:
        with self.lock:
            if self.connection is not None:
                self.connection.close()
                self.connection = None


class SqliteStore:
    single_machine = True

    def __init__(self, path: str, clock: Clock | None = None) -> None:
        self.location = self.shown = os.path.realpath(os.path.expanduser(path))
        self.lock_folder = self.location + "-holders"
        self.clock = clock
        # Readers have their own connection, so that they never wait for a commit.
        self._writer, self._reader = _Line(), _Line()
        self._closed = False
        self._file: tuple[int, int] | None = None
        with _fork_lock:
            _lines.update((self._writer, self._reader))
        self.read(lambda transaction: None)  # refuse a bad file now
        self._file = file_identity(self.location)

    def write(self, work: Callable[[Transaction], T], holder: str | None = None, beside: bool = False) -> T:
        return self._run(self._writer, "BEGIN IMMEDIATE", work)

    def read(self, work: Callable[[Transaction], T]) -> T:
        return self._run(self._reader, "BEGIN", work)

    def _run(self, line: _Line, begin: str, work: Callable[[Transaction], T]) -> T:
        with line.lock:
            if self._closed:
                raise StoreError("store_closed", f"The store {self.shown} has been closed.")
            if line.in_use:  # going on would roll back the transaction that this call has interrupted
                raise StoreUnavailable("store_busy", _INTERRUPTING)
            try:
                line.in_use = True
                self._require_same_file(line)
                connection = line.connection = line.connection or connect(self.location)
                try:
                    connection.execute(begin)
                    transaction = SqliteTransaction(connection, self.clock or SystemClock())
                    result = work(transaction)
                    if line is self._writer:
                        transaction.commit()
                    return result
                finally:
                    if connection.in_transaction:
                        connection.execute("ROLLBACK")
            except (apsw.Error, UnicodeDecodeError) as problem:
                raise translated(problem, self.shown) from problem
            except OSError as problem:
                message = f"The store {self.shown} cannot be opened: {problem.strerror}."
                raise StoreError("store_inaccessible", message) from problem
            finally:
                line.in_use = False

    def _require_same_file(self, line: _Line) -> None:
        """SQLite would go on writing to a file that nobody else can open."""
        if self._file not in (None, file_identity(self.location)):
            if line.connection is not None:
                fold_log(line.connection)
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


# SQLite keeps a file's lock state per process, and a child inherits that state but not the locks. Even a new
# connection in the child would then trust locks that it does not have, so none may be open across a fork.
_lines: "weakref.WeakSet[_Line]" = weakref.WeakSet()
_fork_lock = threading.Lock()
_held_for_fork: list[_Line] = []


def _before_fork() -> None:
    _fork_lock.acquire()
    for line in list(_lines):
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
