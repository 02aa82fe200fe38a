"""Writes that are part of an application's own transaction, so that both commit or neither does."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from psycopg.pq import PipelineStatus, TransactionStatus

from duebook.core.change import Change
from duebook.core.records import Holder
from duebook.errors import Refused, StoreError
from duebook.store.base import Forecast
from duebook.store.doorbell import Doorbell
from duebook.store.postgres.borrowing import Connection, Lender, unfit
from duebook.store.postgres.connections import IDENTITY
from duebook.store.postgres.hints import hint_for
from duebook.store.postgres.lone_add import MARK_SLACK_MS
from duebook.store.postgres.store import PostgresStore
from duebook.store.postgres.transaction import PLANNER_SETTINGS, Locks, WriteTransaction, settings_sql
from duebook.store.postgres.wire import Conflict, Wire
from duebook.store.transaction import Transaction

T = TypeVar("T")

TRIES = 4

_NAMES = ["search_path", *PLANNER_SETTINGS]
_SAVE = "SELECT " + ", ".join(f"current_setting('{name}')" for name in _NAMES)
_RESTORE = "SELECT " + ", ".join(f"set_config('{name}', ?{n}, true)" for n, name in enumerate(_NAMES, 1))


class _EnlistedTransaction(WriteTransaction):
    def exclude_others(self) -> bool:
        return False  # the correction is left to a writer that will not keep the others out for long


class EnlistedStore:
    """Reads go to the store itself, and so see only what has been committed."""

    single_machine = False

    def __init__(self, store: PostgresStore, lender: Lender) -> None:
        self.store, self._lender = store, lender
        self.location, self.shown, self.lock_folder = store.location, store.shown, store.lock_folder
        self.clock = store.clock

    def write(
        self,
        work: Callable[[Transaction], T],
        holder: str | None = None,
        beside: bool = False,
        forecast: Forecast | None = None,
    ) -> T:
        locks, tries = Locks(holder), TRIES
        while True:
            try:
                with self._pipeline() as wire:
                    return self._try(wire, work, locks)
            except Conflict:
                tries -= 1
                if not tries:
                    raise

    def _try(self, wire: Wire, work: Callable[[Transaction], T], locks: Locks) -> T:
        store = self.store
        wire.send("SAVEPOINT duebook")
        try:
            wire.send(_SAVE)
            wire.send(IDENTITY)
            [saved], identity = wire.collect(2)
            self._require_same_database(identity)
            wire.send(settings_sql(PLANNER_SETTINGS), store.address.search_path)
            transaction = _EnlistedTransaction(
                wire, store.clock, store.address, store.connections.types, locks
            )
            result = work(transaction)
            transaction.save_mark(MARK_SLACK_MS)  # from a repeatable read, raising it would meet every worker
            wire.send(_RESTORE, *saved)
            wire.query("RELEASE duebook")
        except BaseException:
            if not wire.lost:
                with suppress(StoreError):
                    wire.push()
                    wire.send("ROLLBACK TO duebook")
                    wire.query("RELEASE duebook")
            raise
        return result

    def _require_same_database(self, identity: object) -> None:
        """The store is asked only after a restart: behind a full pooler it would wait for our own transaction."""
        connections = self.store.connections
        if identity != connections.identity:
            connections.identity = self.store.read(lambda transaction: transaction.query(IDENTITY))
        if identity != connections.identity:
            raise unfit(f"is to another server or database than the store {self.shown}")

    @contextmanager
    def _pipeline(self) -> Iterator[Wire]:
        with self._lender() as connection:
            begin = _begin(connection)
            wire = Wire(connection.pgconn, self.shown)
            try:
                if begin:
                    wire.query(begin)
                yield wire
            finally:
                if wire.lost:
                    wire.close()  # it is out of step, and closing it rolls back both halves
                else:
                    connection.pgconn.exit_pipeline_mode()

    def read(self, work: Callable[[Transaction], T]) -> T:
        return self.store.read(work)

    def announce(self, change: Change, sender: str | None) -> None:
        if hint := hint_for(change):
            with self._pipeline() as wire:  # the server sends it when the application commits
                wire.query("SELECT pg_notify(?1, ?2)", self.store.address.channel, hint)

    def listen(self, doorbell: Doorbell, session: str | None) -> Callable[[], None]:
        raise Refused(
            "invalid_connection", "A worker cannot run inside a transaction. Serve the book itself."
        )

    def vouches_for(self, holder: Holder) -> bool:
        return self.store.vouches_for(holder)

    def close(self) -> None:
        """The connection is the application's to close, and the store its book's."""


def _begin(connection: Connection) -> str | None:
    """The statement that psycopg would send before its next, if any."""
    if connection.closed:
        raise unfit("is closed")
    if connection.info.encoding != "utf-8":
        raise unfit(f"has the encoding {connection.info.encoding}, not UTF8")
    status = connection.pgconn.transaction_status
    if status == TransactionStatus.ACTIVE or connection.pgconn.pipeline_status != PipelineStatus.OFF:
        raise unfit("is busy with a statement or a pipeline")
    if status == TransactionStatus.INERROR:
        raise unfit("is in a transaction that has failed")
    if status == TransactionStatus.INTRANS:
        return None
    if connection.autocommit:
        raise unfit("has autocommit on and is outside a transaction")
    level = connection.isolation_level
    isolation = "" if level is None else f" ISOLATION LEVEL {level.name.replace('_', ' ')}"
    return f"BEGIN{isolation}{' READ ONLY' if connection.read_only else ''}"
