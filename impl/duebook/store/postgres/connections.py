"""Connecting to a PostgreSQL store: made if it is not there, and left untouched unless it is ours."""

import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.pq import TransactionStatus

from duebook.errors import Refused, StoreError
from duebook.store.base import FORMAT_VERSION
from duebook.store.postgres.url import Address
from duebook.store.postgres.wire import Wire, unreachable

SHARED_CONNECTIONS = 4
"""The most that a store's users read on at once, and the most that they write on."""

# A silent network is noticed in about 20 s, well inside a lease. The URL may say otherwise.
_DEFAULTS = {
    "fallback_application_name": "duebook",
    "connect_timeout": os.environ.get("PGCONNECT_TIMEOUT", "10"),
    "keepalives_idle": "10",
    "keepalives_interval": "3",
    "keepalives_count": "3",
}
_TABLES = {"store", "marks", "server_runs", "schedules", "fires", "events", "holders", "sessions", "output"}
_COLUMNS = """
    SELECT relname::text, attname::text, atttypid::bigint
    FROM pg_namespace n JOIN pg_class c ON relnamespace = n.oid JOIN pg_attribute ON attrelid = c.oid
    WHERE nspname = ?1::name AND relkind NOT IN ('i', 'I') AND attnum > 0"""

IDENTITY = "SELECT current_database()::text, extract(epoch FROM pg_postmaster_start_time())::text"
"""Equal on two connections only if they are to the same database of the same server."""

ColumnTypes = dict[tuple[str, str], int]


class _OwnWire(Wire):
    def __init__(self, connection: psycopg.Connection, shown: str) -> None:
        super().__init__(connection.pgconn, shown)
        self._connection = connection  # which would end the session if it were collected
        _wires.add(self)


def connect(address: Address) -> Wire:
    options = _DEFAULTS | conninfo_to_dict(address.conninfo) | {"client_encoding": "UTF8"}
    try:
        connection = psycopg.connect(make_conninfo("", **options), autocommit=True)
    except psycopg.Error as problem:
        raise unreachable(address.shown, problem) from None
    wire = _OwnWire(connection, address.shown)
    try:
        wire.patience_s = 30.0
        ((backend, encoding),) = wire.query("SELECT pg_backend_pid(), current_setting('server_encoding')")
        if encoding not in ("UTF8", "SQL_ASCII"):
            message = f"The database of {address.shown} has the encoding {encoding}. Use one made with UTF8."
            raise StoreError("store_inaccessible", message)
    except BaseException:
        wire.close()
        raise
    wire.prepares = backend == wire.pgconn.backend_pid  # a pooler makes up the id that it greets us with
    return wire


def open_schema(wire: Wire, address: Address, create: bool) -> ColumnTypes:
    """Check that the schema holds a store that this version reads, making one if it holds nothing."""
    columns = wire.query(_COLUMNS, address.schema)
    if not columns and not create:
        raise Refused(
            "store_not_found", f"There is no store in the schema {address.schema} of {address.shown}."
        )
    if not columns:
        wire.send("BEGIN ISOLATION LEVEL READ COMMITTED")
        wire.send("SELECT pg_advisory_xact_lock(?1)", address.lock_key("setup"))
        if not wire.query(_COLUMNS, address.schema):
            _initialise(wire, address)
        wire.send("COMMIT")
        columns = wire.query(_COLUMNS, address.schema)
    types = {(table, column): oid for table, column, oid in columns}
    if ("store", "duebook_format") not in types:
        raise StoreError(
            "not_a_store",
            f"The schema {address.schema} of {address.shown} is not a Duebook store. It is untouched; "
            "name another with ?schema=NAME.",
        )
    ((version,),) = wire.query(f'SELECT max(duebook_format) FROM "{address.schema}".store')
    if version is not None and version > FORMAT_VERSION:
        raise StoreError(
            "store_too_new",
            f"{address.shown} has format {version}, and this Duebook reads up to {FORMAT_VERSION}. Upgrade Duebook.",
        )
    if missing := _TABLES - {table for table, _ in types}:
        raise damaged(address.shown, f"the table {min(missing)} is missing")
    return types


def damaged(shown: str, how: str) -> StoreError:
    return StoreError("store_damaged", f"The store {shown} is damaged: {how}. Restore it from a backup.")


def _initialise(wire: Wire, address: Address) -> None:
    # IF NOT EXISTS would need the right to make schemas even when an administrator has made this one.
    if not wire.query("SELECT 1 FROM pg_namespace WHERE nspname = ?1::name", address.schema):
        wire.send(f'CREATE SCHEMA "{address.schema}"')
    wire.send("SELECT set_config('search_path', ?1, true)", address.search_path)
    with open(os.path.join(os.path.dirname(__file__), "schema.sql"), encoding="utf-8") as schema:
        for statement in schema.read().split(";\n")[:-1]:
            wire.send(statement)


class Connections:
    """A store's connections, opened on demand and used by one thread at a time."""

    def __init__(self, address: Address, create: bool) -> None:
        self._address, self._create = address, create
        self._closed = False
        self.types: ColumnTypes = {}
        self.identity: object = None
        self.forget()
        _pools.add(self)

    def forget(self) -> None:
        self._idle: list[Wire] = []
        self.readers = threading.Semaphore(SHARED_CONNECTIONS)
        self.writers = threading.Semaphore(SHARED_CONNECTIONS)

    @contextmanager
    def borrowed(self) -> Iterator[Wire]:
        if self._closed:
            raise StoreError("store_closed", f"The store {self._address.shown} has been closed.")
        try:
            wire, is_new = self._idle.pop(), False
        except IndexError:
            wire, is_new = connect(self._address), True
        try:
            if is_new:
                self.types = open_schema(wire, self._address, self._create)
                self.identity = wire.query(IDENTITY)
                is_new = False
            yield wire
        finally:
            if is_new or wire.lost or wire.pgconn.transaction_status != TransactionStatus.IDLE:
                wire.close()
                self._close_idle()  # whatever ended this one has probably ended them
            else:
                self._idle.append(wire)
                if self._closed:
                    self._close_idle()

    def _close_idle(self) -> None:
        while True:
            try:
                self._idle.pop().close()
            except IndexError:
                return

    def close(self) -> None:
        self._closed = True
        self._close_idle()


_wires: "weakref.WeakSet[Wire]" = weakref.WeakSet()
_pools: "weakref.WeakSet[Connections]" = weakref.WeakSet()


def _after_fork_in_child() -> None:
    """A socket left open here would keep a dead parent's transaction, and its locks, alive."""
    for wire in list(_wires):
        wire.abandon()
    for pool in list(_pools):
        pool.forget()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork_in_child)
