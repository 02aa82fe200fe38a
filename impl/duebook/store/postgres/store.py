"""The PostgreSQL store: many writers side by side, on any number of machines."""

import os
import random
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import TypeVar, cast

from duebook.core.change import Change
from duebook.core.records import Holder
from duebook.errors import Refused, StoreError, StoreUnavailable
from duebook.store import rows
from duebook.store.base import Forecast
from duebook.store.doorbell import Doorbell
from duebook.store.postgres.ahead import Foreseeing, Statement, Unforeseen, of_a_step
from duebook.store.postgres.connections import Connections
from duebook.store.postgres.hints import Listener, hint_for
from duebook.store.postgres.lone_add import LATE_MS, SYNCHRONOUS, LoneAdd, NeedsServer, Rehearsal
from duebook.store.postgres.opening import open_schema
from duebook.store.postgres.queries import WriteQueries
from duebook.store.postgres.transaction import (
    READ_SETTINGS,
    WRITE_SETTINGS,
    Locks,
    ReadTransaction,
    WriteTransaction,
    settings_sql,
)
from duebook.store.postgres.url import parse_url
from duebook.store.postgres.wire import Conflict, ReadOnly, Wire
from duebook.store.transaction import Transaction
from duebook.time.clock import Clock

T = TypeVar("T")

PATIENCE_S = 30.0
"""How long a write goes on meeting conflicts, or asking what became of its commit."""
SILENCE_S = 45.0
"""How long a write waits for a reply: longer than the server waits for a lock."""
LONG_READ_S = 900.0
"""How long a read waits on its second connection: the first silence may have been a slow statement."""
RECONNECTIONS = 2
AHEAD_MS = 20
"""How far past the estimate of the server's clock a step reads ahead."""

_BEGIN_READ = settings_sql(READ_SETTINGS)
_BEGIN_WRITE = f"{settings_sql(WRITE_SETTINGS)}, {SYNCHRONOUS}"
_STATUS = (
    """SELECT CASE WHEN ?1 < pg_current_xact_id()::text::bigint THEN pg_xact_status(?1::text::xid8) END"""
)
_END_BACKEND = """SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE backend_xid = ?1::text::xid8::xid AND usename = current_user AND state LIKE 'idle in transaction%'"""


class _Disconnected(Exception):
    """The connection was lost. `transaction` is given if its commit may have reached the server."""

    def __init__(self, problem: StoreError, transaction: WriteTransaction | None = None) -> None:
        self.problem, self.transaction = problem, transaction


class PostgresStore:
    single_machine = False

    def __init__(self, location: str, clock: Clock | None = None, *, create: bool = True) -> None:
        self.location = location
        self.address = parse_url(location)
        self.shown = self.address.shown
        self.clock = clock
        # Only the first connection makes the store: a schema that goes later may be in the middle of a restore.
        address = self.address
        self.connections = Connections(
            address, lambda wire, first: open_schema(wire, address, create and first)
        )
        self.lock_folder = _lock_folder()
        self._clock_offset_ms = 0.0  # from our monotonic clock to the server's, as a request arrives
        self._settings = "{}", rows.limits_from("{}")  # as a lone add last found them
        self._first_reads: dict[object, tuple[list[Statement], bool]] = {}  # by the code of a read's work
        self._up_ms = (0, 0)  # when this run of the server was first used, and its latest reading
        try:
            self.read(lambda transaction: None)  # refuse a bad store now
        except BaseException:
            self.close()
            raise

    def read(self, work: Callable[[Transaction], T]) -> T:
        reconnections = RECONNECTIONS
        while True:
            with self.connections.readers, self.connections.borrowed() as wire:
                wire.patience_s = SILENCE_S if reconnections == RECONNECTIONS else LONG_READ_S
                try:
                    wire.send("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
                    wire.send(_BEGIN_READ, self.address.search_path)
                    code, sent_ms = getattr(work, "__code__", None), _monotonic_ms()
                    expected, whole = self._first_reads.get(code, ([], False))
                    ahead = Foreseeing(wire, expected, whole)
                    result = work(self._noted(ReadTransaction(cast(Wire, ahead), self.clock), sent_ms))
                    self._first_reads[code] = ahead.usual_reads, ahead.only_usual and bool(ahead.usual_reads)
                except Unforeseen:
                    self._first_reads[code] = expected, False
                except BaseException as problem:
                    reconnections -= 1
                    again = isinstance(problem, StoreUnavailable) and wire.lost and reconnections >= 0
                    _roll_back(wire)
                    if not again:
                        raise
                else:
                    if not whole:
                        wire.send_last("ROLLBACK")
                    return result

    def write(
        self,
        work: Callable[[Transaction], T],
        holder: str | None = None,
        beside: bool = False,
        forecast: Forecast | None = None,
    ) -> T:
        if holder is None and self.clock is None and (added := self._add_alone(work)):
            return added[0]
        locks = Locks(holder, beside)
        deadline = time.monotonic() + PATIENCE_S
        conflicts, reconnections = 0, RECONNECTIONS
        results: list[T] = []
        while True:
            try:
                with self._turn(holder):
                    self._try(lambda transaction: results.append(work(transaction)), locks, forecast)
                return results[-1]
            except Conflict:
                forecast = None  # the next try may lock more, and first
                if time.monotonic() > deadline:
                    raise
                time.sleep(random.uniform(0, min(0.001 * conflicts**2, 0.1)))
                conflicts += 1
            except ReadOnly:  # a new connection may find the database writable again, or another host
                reconnections -= 1
                if reconnections < RECONNECTIONS - 1:
                    raise
            except _Disconnected as loss:
                if loss.transaction is not None and self._was_committed(loss.transaction, holder):
                    return results[-1]
                reconnections -= 1
                if reconnections < 0:
                    raise loss.problem from None

    def _add_alone(self, work: Callable[[Transaction], T]) -> list[T]:
        """The result of `work`, if it only adds one schedule and one round trip has been enough. Else nothing."""
        settings, limits = self._settings
        with self.connections.writers:
            rehearsal = Rehearsal(self._estimate_ms(), limits)
            try:
                work(rehearsal)
            except (NeedsServer, Refused):  # a refusal is for the server's own clock to make
                return []
            if rehearsal.change is None:
                return []
            add, is_sent = LoneAdd(self.address, rehearsal, settings), False
            try:
                with self.connections.borrowed() as wire:
                    wire.require_open()
                    wire.patience_s, sent_ms, is_sent = SILENCE_S, _monotonic_ms(), True
                    reply = add.make(wire, self.address.channel, hint_for(rehearsal.change))
            except (Conflict, ReadOnly):
                return []
            except StoreUnavailable:
                if not is_sent:
                    return []
                if not wire.lost:
                    raise
                reply = self._find_out(add.look_up, None)
            else:
                self._note_clock(reply.now_ms, sent_ms)
                if reply.settings != settings:
                    with suppress(ValueError, TypeError):  # the ordinary way reports the damage
                        self._settings = reply.settings, rows.limits_from(reply.settings)
        if reply.ids is None:
            return []
        repeat = Rehearsal(add.wall_ms, limits, reply.ids)
        result = work(repeat)
        if repeat.change is not None and reply.settings:  # its hint has gone already
            repeat.change.news, repeat.change.news_for = False, set()
        return [result]

    def _note_clock(self, server_ms: int, sent_ms: float) -> None:
        """The quickest request tells the most, so a later reading raises the offset only a little, for drift."""
        offset_ms, old_ms = server_ms + 0.5 - sent_ms, self._clock_offset_ms
        is_step = offset_ms > old_ms + LATE_MS
        self._clock_offset_ms = offset_ms if is_step else min(offset_ms, old_ms + 0.1)

    def _estimate_ms(self) -> int:
        return int(_monotonic_ms() + self._clock_offset_ms)

    def _turn(self, holder: str | None) -> AbstractContextManager[object]:
        """A holder never queues behind users for a connection, since its lease is running."""
        return self.connections.writers if holder is None else nullcontext()

    def _try(self, work: Callable[[Transaction], None], locks: Locks, forecast: Forecast | None) -> None:
        with self.connections.borrowed() as wire:
            wire.patience_s = SILENCE_S
            transaction, committing = None, False
            try:
                wire.send("BEGIN ISOLATION LEVEL READ COMMITTED")
                wire.send(_BEGIN_WRITE, self.address.search_path)
                used, sent_ms = wire, _monotonic_ms()
                if forecast is not None:
                    latest_ms = self._estimate_ms() + AHEAD_MS if self.clock is None else self.clock.read()[0]
                    used = cast(Wire, Foreseeing(wire, of_a_step(forecast, latest_ms)))
                transaction = WriteTransaction(used, self.clock, self.address, self.connections.types, locks)
                work(self._noted(transaction, sent_ms))
                transaction.save_mark()
                if transaction.first_used_ms is None:
                    wire.send(
                        "INSERT INTO server_runs VALUES (pg_postmaster_start_time(), ?1) ON CONFLICT DO NOTHING",
                        transaction.server_ms,
                    )
                committing = True
                wire.query("COMMIT")
            except BaseException as problem:
                _roll_back(wire)
                if wire.lost and isinstance(problem, StoreUnavailable):
                    raise _Disconnected(problem, transaction if committing else None) from None
                if transaction is not None and transaction.xid and not wire.lost:
                    self._return_ids(wire, transaction)
                raise

    def _return_ids(self, wire: Wire, failed: WriteTransaction) -> None:
        """Sequences do not roll back. If no other writer is about, a refusal still leaves no gap in the ids (G1)."""
        with suppress(StoreError):
            wire.send("BEGIN")
            wire.send(_BEGIN_WRITE, self.address.search_path)
            if wire.query("SELECT pg_try_advisory_xact_lock(?1)", self.address.lock_key("gate"))[0][0]:
                wire.send(WriteQueries.set_ids, *failed.ids_to_return(failed.last_ids()))
            wire.query("COMMIT")

    def _was_committed(self, transaction: WriteTransaction, holder: str | None) -> bool:
        """Find out what became of a commit that got no reply. One that logged nothing is safe to repeat."""
        if (newest := transaction.newest_event) is None:
            return False

        def ask(wire: Wire) -> bool | None:
            ((status,),) = wire.query(_STATUS, transaction.xid)
            if status != "in progress":
                return status == "committed" and self._is_logged(wire, *newest)
            wire.query(_END_BACKEND, transaction.xid)  # it may be waiting for a COMMIT that never comes
            return None

        return self._find_out(ask, holder)

    def _find_out(self, ask: Callable[[Wire], T | None], holder: str | None) -> T:
        """Ask, over any connection that can be had, until there is an answer."""
        deadline = time.monotonic() + PATIENCE_S
        pause_s = 0.01
        while time.monotonic() < deadline:
            with suppress(StoreUnavailable), self.connections.borrowed() as wire:
                wire.patience_s = SILENCE_S
                if (answer := ask(wire)) is not None:
                    return answer
            time.sleep(pause_s)
            pause_s = min(2 * pause_s, 0.5)
        # A holder finds out from its next step. A user who simply tried again might make the change twice.
        raise (StoreError if holder is None else StoreUnavailable)(
            "commit_unknown",
            f"The store {self.shown} went away during a commit, so the change may or may not have been made. "
            "Look before you repeat it; an add with a key is always safe to repeat.",
        )

    def _is_logged(self, wire: Wire, event: int, at: int) -> bool:
        """After a crash, the id of a transaction that never reached the disk is given to another."""
        log = f'"{self.address.schema}".log'
        pruned_or_there = f"""SELECT (SELECT min(id) FROM {log}) > ?1
            OR EXISTS (SELECT FROM {log} WHERE id = ?1 AND at = ?2)"""
        return bool(wire.query(pruned_or_there, event, at)[0][0])

    def _noted(self, transaction: ReadTransaction, sent_ms: float) -> ReadTransaction:
        self._note_clock(transaction.server_ms, sent_ms)
        self._up_ms = transaction.first_used_ms or transaction.server_ms, transaction.server_ms
        return transaction

    def vouches_for(self, holder: Holder) -> bool:
        first_used_ms, now_ms = self._up_ms
        lease_ms = holder.until - holder.granted
        return self.clock is None and holder.granted < first_used_ms <= now_ms < first_used_ms + lease_ms

    def announce(self, change: Change, sender: str | None) -> None:
        # Inside the transaction, NOTIFY would make all commits queue for one lock while each waits for the disk.
        if hint := hint_for(change):
            with suppress(StoreError), self._turn(sender), self.connections.borrowed() as wire:
                wire.patience_s = SILENCE_S
                wire.send_last("SELECT pg_notify(?1, ?2)", self.address.channel, hint)

    def listen(self, doorbell: Doorbell, session: str | None) -> Callable[[], None]:
        return Listener(self.address, doorbell, session).stop

    def close(self) -> None:
        self.connections.close()


def _monotonic_ms() -> float:
    return time.monotonic() * 1000


def _roll_back(wire: Wire) -> None:
    if not wire.lost:
        with suppress(StoreError):
            wire.push()  # or a failure among the queued statements would skip the ROLLBACK
            wire.query("ROLLBACK")


def _lock_folder() -> str:
    """Holders' ids are random, so one folder serves every server, however its URL is spelled."""
    import platformdirs

    at_home = os.path.join(platformdirs.user_state_dir("duebook", appauthor=False), "holders")
    if _is_own_folder(at_home) or sys.platform == "win32":
        return at_home
    # A container often has no home, or one that is read-only.
    shared = (os.environ.get("TMPDIR") or "/tmp", "/dev/shm")
    elsewhere = (os.path.join(folder, f"duebook-holders-{os.geteuid()}") for folder in shared)
    return next((folder for folder in elsewhere if _is_own_folder(folder, os.geteuid())), at_home)


def _is_own_folder(folder: str, owner: int | None = None) -> bool:
    """Make it if need be. In a shared place, another user might have made it first."""
    try:
        os.makedirs(folder, 0o700, exist_ok=True)
        return os.access(folder, os.W_OK) and owner in (None, os.lstat(folder).st_uid)
    except OSError:
        return False
