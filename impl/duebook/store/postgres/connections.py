"""Connecting to a PostgreSQL server, and keeping a store's connections between calls."""

import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from duebook.errors import Refused, StoreError
from duebook.store.postgres.url import Address
from duebook.store.postgres.wire import ReadOnly, Wire, unreachable

SHARED_CONNECTIONS = 4
"""The most that a store's users read on at once, and the most that they write on."""

OLDEST_SERVER = 14
GREETING_S = 10.0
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


def damaged(shown: str, how: str) -> StoreError:
    return StoreError("store_damaged", f"The store {shown} is damaged: {how}. Restore it from a backup.")


class Connections:
    """A store's connections, opened on demand and used by one thread at a time."""

    def __init__(self, address: Address, open_schema: Callable[[Wire, bool], ColumnTypes]) -> None:
        """`open_schema` is called on each new connection, and told whether that is the first."""
        self._address, self._open_schema = address, open_schema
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
                self.types = self._open_schema(wire, not self.types)
                self.identity = wire.query(IDENTITY)
                is_new = False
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
            if is_new or not wire.is_idle():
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
