"""One connection in libpq's pipeline mode: the server works on a statement while the next is being made.

psycopg's own pipelines leave statements unsynchronised, and the server then runs no idle timer: a frozen client
would keep its locks for good. Here every push ends with a sync.
"""

import os
import re
import selectors
import time
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from itertools import count
from typing import Any

import psycopg
from psycopg.adapt import Transformer
from psycopg.pq import DiagnosticField, ExecStatus, Format, TransactionStatus
from psycopg.pq.abc import PGconn, PGresult

from duebook.errors import StoreError, StoreUnavailable
from duebook.store.postgres.values import TEXT, parameters, unescaped
from duebook.store.rows import Row

MAX_PREPARED = 400
MAX_UNHEEDED = 16
QUIET_S = 5.0
"""After this much silence, and each time again, a wire asks whether the server is still at work for it."""

_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)
# Looking up an enum's member is slow.
_BINARY, _CONNECTED = Format.BINARY, psycopg.pq.ConnStatus.OK
_SYNCED, _FAILED = ExecStatus.PIPELINE_SYNC, ExecStatus.FATAL_ERROR
_CONFLICTS = ("40001", "40P01", "23505")  # serialisation, deadlock, and two writers making the same key
_PASSING = ("08", "25P03", "53", "55", "57", "58")


class Conflict(StoreUnavailable):
    """Another transaction was in the way. This one has done nothing, and can be run again at once."""

    def __init__(self, shown: str, why: str) -> None:
        super().__init__("store_busy", f"Another transaction on {shown} was in the way: {why}.")


class ReadOnly(StoreUnavailable):
    """A session that began while the database was read-only stays so, even after the database has recovered."""


class Wire:
    def __init__(self, pgconn: PGconn, shown: str) -> None:
        self.pgconn = pgconn
        self.shown = shown
        self.prepares = False  # a pooler may give each transaction a different session
        self.patience_s: float | None = None  # how long the server may stay silent
        self.is_served: Callable[[], bool] = lambda: True  # asked during a silence
        self.lost = False
        self._prepared: dict[tuple[str, tuple[int, ...]], bytes] = {}
        self._planned_for: list[int] | None = None
        self._names = count()
        self._expected: list[
            tuple[str, tuple[int, ...]] | None
        ] = []  # what is being prepared, or a statement
        self._unsynced = False
        self._syncs = 0
        self._unheeded = 0  # how many of the expected replies nobody is waiting for
        self._loader = Transformer()
        self._socket = pgconn.socket
        self._selector = _Selector()
        self._selector.register(self._socket, selectors.EVENT_READ)
        pgconn.enter_pipeline_mode()

    def send(self, sql: str, *values: Any) -> None:
        """Queue one statement, whose parameters are `?1`, `?2`. If it fails, `collect` says so."""
        types, data = parameters(values) if values else ((), ())
        formats = [_BINARY] * len(data)
        with self:
            self._unsynced = True
            name = self._prepared.get((sql, types))
            if name is None and self.prepares and len(self._prepared) < MAX_PREPARED:
                name = self._prepared[sql, types] = b"duebook_%d" % next(self._names)
                self.pgconn.send_prepare(name, _numbered(sql), types)
                self._expected.append((sql, types))
            if name is None:
                self.pgconn.send_query_params(_numbered(sql), data, types, formats, _BINARY)
            else:
                self.pgconn.send_query_prepared(name, data, formats, _BINARY)
            self._expected.append(None)

    def send_last(self, sql: str, *values: Any) -> None:
        """Send a statement that leaves no transaction open and whose outcome does not matter, saving a round trip.

        Its reply is read, and ignored, with those of the connection's next use.
        """
        with suppress(StoreError):
            if self._unheeded > MAX_UNHEEDED:
                self.collect(0)
            self.send(sql, *values)
            self.push()
            self._unheeded = len(self._expected)

    def collect_before(self, sql: str, *values: Any) -> list[Row]:
        """The rows of the statement that was sent last. This one follows it at once, as in `send_last`."""
        self.push()
        awaited = len(self._expected)
        self.send(sql, *values)
        self.push()
        later, self._expected = self._expected[awaited:], self._expected[:awaited]
        try:
            return self._collect(1, syncs_left=1)[0]
        finally:
            self._expected, self._unheeded = later, len(later)

    def require_open(self) -> None:
        """Raise if the server is known to have closed the connection, before anything is entrusted to it."""
        with self:
            self._selector.modify(self._socket, selectors.EVENT_READ)
            while self._selector.select(0):
                self.pgconn.consume_input()

    def is_idle(self) -> bool:
        """Whether it is fit for another use."""
        ending = 0 < self._unheeded == len(self._expected)
        return not self.lost and (ending or self.pgconn.transaction_status == TransactionStatus.IDLE)

    def push(self) -> None:
        """Have the server start on what is queued."""
        if not self._unsynced:
            return
        with self:
            self.pgconn.pipeline_sync()
            self._unsynced = False
            self._syncs += 1
            while self.pgconn.flush():
                self._wait(selectors.EVENT_READ | selectors.EVENT_WRITE)

    def collect(self, last: int = 1) -> list[list[Row]]:
        """Wait for everything that was sent, and return the rows of the last few statements."""
        self.push()
        return self._collect(last)

    def _collect(self, last: int, syncs_left: int = 0) -> list[list[Row]]:
        results: list[PGresult] = []
        failed = None
        with self:
            expected, self._expected = iter(self._expected), []
            unheeded, self._unheeded = self._unheeded, 0
            is_busy, get_result = self.pgconn.is_busy, self.pgconn.get_result
            while self._syncs > syncs_left:
                while is_busy():
                    self._wait(selectors.EVENT_READ)
                if (result := get_result()) is None:
                    if self.pgconn.status != _CONNECTED:
                        raise psycopg.OperationalError("the connection was closed")
                elif (status := result.status) == _SYNCED:
                    self._syncs -= 1
                else:
                    unheeded -= 1
                    if status == _FAILED and failed is None and unheeded < 0:
                        failed = result
                    if (preparing := next(expected, None)) is None:
                        results.append(result)
                    elif status != ExecStatus.COMMAND_OK:
                        del self._prepared[preparing]
        if failed is not None:
            raise _translated(failed, self.shown)
        return [self._rows(result) for result in results[len(results) - last :]]

    def query(self, sql: str, *values: Any) -> list[Row]:
        self.send(sql, *values)
        return self.collect()[0]

    def replan_if_grown(self, table_sizes: list[int]) -> None:
        """A plan that was cached for an empty table may read all of it, and would outlast a burst of work."""
        magnitudes = [size.bit_length() for size in table_sizes]
        if self.prepares and self._planned_for not in (None, magnitudes):
            self.send("DISCARD PLANS")
        self._planned_for = magnitudes

    def _rows(self, result: PGresult) -> list[Row]:
        if not result.ntuples:
            return []
        self._loader.set_pgresult(result)
        rows: list[Row] = self._loader.load_rows(0, result.ntuples, tuple)
        return unescaped(rows, [column for column in range(result.nfields) if result.ftype(column) == TEXT])

    def _wait(self, events: int) -> None:
        self._selector.modify(self._socket, events)
        began, served = time.monotonic(), True
        while not self._selector.select(min(QUIET_S, self.patience_s or QUIET_S) if served else QUIET_S / 10):
            silent_s = time.monotonic() - began
            if not served or (self.patience_s is not None and silent_s >= self.patience_s):
                raise psycopg.OperationalError(f"the server has been silent for {silent_s:.0f} s")
            served = self.is_served()  # if not, its reply may yet be on the way
        self.pgconn.consume_input()

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, problem: BaseException | None, traceback: object) -> None:
        """After any failure or interruption in `with self`, replies could no longer be matched to statements."""
        if problem is not None:
            self.lost = True
            if isinstance(problem, psycopg.Error):
                raise unreachable(self.shown, problem) from None

    def close(self) -> None:
        if (
            self._unheeded and not self.lost
        ):  # a pooler drops the session of a client that leaves in mid-statement
            self.patience_s = 0.2
            with suppress(StoreError):
                self.collect(0)
        self.lost = True
        self.pgconn.finish()

    def abandon(self) -> None:
        """In a forked child: let go of the parent's socket without saying goodbye on it."""
        if not self.lost:
            self.lost = True
            os.close(self._socket)


def unreachable(shown: str, why: object) -> StoreUnavailable:
    first_line = " ".join(str(why).partition("\n")[0].split()).rstrip(".")
    return StoreUnavailable("store_unavailable", f"The store {shown} cannot be used now: {first_line}.")


@lru_cache(maxsize=1024)
def _numbered(sql: str) -> bytes:
    return re.sub(r"\?(?=\d)", "$", sql).encode()


def _reason(failed: PGresult) -> str:
    return (failed.error_field(DiagnosticField.MESSAGE_PRIMARY) or failed.error_message).decode(
        errors="replace"
    )


def _translated(failed: PGresult, shown: str) -> StoreError:
    state, why = (failed.error_field(DiagnosticField.SQLSTATE) or b"08").decode(), _reason(failed)
    if state in _CONFLICTS:
        return Conflict(shown, why)
    if state == "55P03":
        return StoreUnavailable("store_busy", f"Another transaction has held a lock in {shown} for too long.")
    if state == "25006":
        return ReadOnly("store_unavailable", f"The store {shown} is read-only now: {why}.")
    if state.startswith(_PASSING):
        return unreachable(shown, why)
    if state == "42501":
        return StoreError("store_inaccessible", f"The store {shown} cannot be used by this role: {why}.")
    if state.startswith(("XX", "42P01", "42703", "22P02")):
        return StoreError("store_damaged", f"The store {shown} is damaged: {why}. Restore it from a backup.")
    return StoreError("store_failed", f"The store {shown} refused a statement: {why} ({state}).")
