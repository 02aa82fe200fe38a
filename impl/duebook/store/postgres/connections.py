"""Connecting to a PostgreSQL store: made if it is not there, and left untouched unless it is ours."""

import os
import re
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cache, partial

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.pq import TransactionStatus

from duebook.errors import Refused, StoreError
from duebook.store.base import FORMAT_VERSION
from duebook.store.postgres import origin
from duebook.store.postgres.url import Address
from duebook.store.postgres.wire import ReadOnly, Wire, unreachable

SHARED_CONNECTIONS = 4
"""The most that a store's users read on at once, and the most that they write on."""

OLDEST_SERVER = 14
GREETING_S = 10.0
UPGRADE_S = 3600.0
AFTER_TIMEOUT_S = 2.0
"""For this long after a server has not answered, calls fail at once, so that their waits do not add up."""

# Keepalives notice a silent network under an idle connection in about 20 s. The URL may say otherwise.
_DEFAULTS = {
    "fallback_application_name": "duebook",
    "connect_timeout": os.environ.get("PGCONNECT_TIMEOUT", "10"),
    "keepalives_idle": "10",
    "keepalives_interval": "3",
    "keepalives_count": "3",
}
_GREETING = """SELECT pg_backend_pid(), current_setting('server_encoding'),
    current_setting('server_version_num')::integer, pg_is_in_recovery()"""
_AT_WORK = """SELECT 1 FROM pg_stat_activity WHERE pid = ?1
    AND coalesce(state, '') NOT LIKE 'idle%' AND coalesce(wait_event_type, '') <> 'Client'"""
_COLUMNS = """
    SELECT relname::text, attname::text, atttypid::bigint
    FROM pg_namespace n JOIN pg_class c ON relnamespace = n.oid JOIN pg_attribute ON attrelid = c.oid
    WHERE nspname = ?1::name AND relkind NOT IN ('i', 'I') AND attnum > 0"""

IDENTITY = "SELECT current_database()::text, extract(epoch FROM pg_postmaster_start_time())::text"
"""Equal on two connections only if they are to the same database of the same server."""

ColumnTypes = dict[tuple[str, str], int]

_silent_until: dict[Address, float] = {}


class _OwnWire(Wire):
    def __init__(self, connection: psycopg.Connection, shown: str) -> None:
        super().__init__(connection.pgconn, shown)
        self._connection = connection  # which would end the session if it were collected
        _wires.add(self)


def connect(address: Address) -> Wire:
    wire = _dial(address)
    try:
        wire.patience_s = GREETING_S
        ((backend, encoding, version, standby),) = wire.query(_GREETING)
        if version < OLDEST_SERVER * 10_000:
            message = (
                f"The server of {address.shown} is PostgreSQL {version // 10_000}. Duebook needs {OLDEST_SERVER} "
                "or newer."
            )
            raise StoreError("server_too_old", message)
        if standby:
            raise unreachable(address.shown, "the server is a standby")
        if encoding not in ("UTF8", "SQL_ASCII"):
            message = f"The database of {address.shown} has the encoding {encoding}. Use one made with UTF8."
            raise StoreError("store_inaccessible", message)
    except BaseException:
        wire.close()
        raise
    wire.prepares = backend == wire.pgconn.backend_pid  # a pooler makes up the id that it greets us with
    if wire.prepares:
        wire.is_served = partial(_is_at_work, address, backend)
    return wire


def _dial(address: Address, **overrides: str) -> Wire:
    if time.monotonic() < _silent_until.get(address, 0):
        raise unreachable(address.shown, "the server does not answer")
    given = conninfo_to_dict(address.conninfo)
    # Among several hosts, find the one that takes writes. A lone one that is read-only for now can still be read.
    several = "," in str(given.get("host") or given.get("hostaddr") or os.environ.get("PGHOST"))
    wanted = os.environ.get("PGTARGETSESSIONATTRS") or ("read-write" if several else "primary")
    options = _DEFAULTS | {"target_session_attrs": wanted} | given | {"client_encoding": "UTF8"} | overrides
    try:
        return _OwnWire(psycopg.connect(make_conninfo("", **options), autocommit=True), address.shown)
    except psycopg.Error as problem:
        if isinstance(problem, psycopg.errors.ConnectionTimeout):
            _silent_until[address] = time.monotonic() + AFTER_TIMEOUT_S
        raise unreachable(address.shown, problem) from None


def _is_at_work(address: Address, backend: int) -> bool:
    """Tell a slow statement, or a wait for a lock, from a stopped server process or a network that drops all."""
    try:
        with closing(_dial(address, connect_timeout="5")) as other:
            other.patience_s = GREETING_S
            return bool(other.query(_AT_WORK, backend))
    except StoreError as problem:
        return (
            "too many" in problem.message or "slots" in problem.message
        )  # it is there, but has no room for us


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
    wire.patience_s = UPGRADE_S if wire.prepares else GREETING_S * 6  # an upgrade has the table locked
    version = _format(wire, address)
    if version is not None and version > FORMAT_VERSION:
        raise StoreError(
            "store_too_new",
            f"{address.shown} has format {version}, and this Duebook reads up to {FORMAT_VERSION}. Upgrade Duebook.",
        )
    if version is not None and version < FORMAT_VERSION:
        _upgrade(wire, address)
    if _missing(types):  # they were read before an upgrade, by this process or another
        types = {(table, column): oid for table, column, oid in wire.query(_COLUMNS, address.schema)}
    if missing := _missing(types):
        raise damaged(address.shown, f"the table {min(missing)} is missing")
    origin.skip_ids_if_restored(wire, address)
    return types


def _missing(types: ColumnTypes) -> set[str]:
    return set(re.findall(r"CREATE (?:UNLOGGED )?TABLE (\w+)", _schema())) - {table for table, _ in types}


def _format(wire: Wire, address: Address) -> int | None:
    version: int | None = wire.query(f'SELECT max(duebook_format) FROM "{address.schema}".store')[0][0]
    return version


def _upgrade(wire: Wire, address: Address) -> None:
    """In one transaction, so a kill leaves the old format whole. Of many that try at once, the first does it."""
    from duebook.store.postgres.upgrade import upgrade

    wire.patience_s = UPGRADE_S
    wire.send("BEGIN ISOLATION LEVEL READ COMMITTED")
    wire.send("SELECT set_config('statement_timeout', '0', true), set_config('lock_timeout', '0', true)")
    wire.send("SELECT pg_advisory_xact_lock(?1)", address.lock_key("setup"))
    wire.send("SELECT set_config('search_path', ?1, true)", address.search_path)
    if _format(wire, address) != FORMAT_VERSION:
        upgrade(wire, address)
        origin.adopt(wire, address)
    wire.query("COMMIT")


def damaged(shown: str, how: str) -> StoreError:
    return StoreError("store_damaged", f"The store {shown} is damaged: {how}. Restore it from a backup.")


def _initialise(wire: Wire, address: Address) -> None:
    # IF NOT EXISTS would need the right to make schemas even when an administrator has made this one.
    if not wire.query("SELECT 1 FROM pg_namespace WHERE nspname = ?1::name", address.schema):
        wire.send(f'CREATE SCHEMA "{address.schema}"')
    wire.send("SELECT set_config('search_path', ?1, true)", address.search_path)
    for statement in _schema().split(";\n")[:-1]:
        wire.send(statement)
    origin.adopt(wire, address)


@cache
def _schema() -> str:
    with open(os.path.join(os.path.dirname(__file__), "schema.sql"), encoding="utf-8") as schema:
        return schema.read()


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
                is_new = self._create = False  # a schema that goes later may be in the middle of a restore
            yield wire
        except Refused as problem:
            if is_new and self.types:
                raise unreachable(self._address.shown, "its schema has gone") from problem
            raise
        except StoreError as problem:
            # The next connection may find the database writable again, or restored.
            wire.lost |= isinstance(problem, ReadOnly) or problem.code == "store_damaged"
            raise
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
