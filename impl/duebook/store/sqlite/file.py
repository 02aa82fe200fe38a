"""A SQLite store's file: private, durable, and left untouched unless it is ours."""

import os
import re
import sys
import threading
import time
from contextlib import closing, suppress
from functools import cache

import apsw

from duebook.errors import StoreError, StoreUnavailable
from duebook.store.base import FORMAT_VERSION
from duebook.store.sqlite import origin
from duebook.store.sqlite.guard import BUSY_TIMEOUT_S, Patience, can_guard

APPLICATION_ID = 0x44554542  # "DUEB"

_opening = threading.Lock()
_TRANSIENT = (apsw.BusyError, apsw.LockedError, apsw.FullError, apsw.IOError, apsw.ProtocolError)


def translated(problem: apsw.Error | UnicodeDecodeError, path: str) -> StoreError:
    if isinstance(problem, apsw.BusyError):
        return StoreUnavailable(
            "store_busy", f"Another process has held the write lock of {path} for too long."
        )
    if isinstance(problem, _TRANSIENT):
        return StoreUnavailable("store_unavailable", f"The store {path} cannot be used now: {problem}.")
    if isinstance(problem, apsw.NotADBError):
        return _foreign(path)
    if isinstance(problem, (apsw.CantOpenError, apsw.ReadOnlyError, apsw.PermissionsError)):
        return StoreError("store_inaccessible", f"The store {path} cannot be opened for writing: {problem}.")
    return StoreError("store_damaged", f"The store {path} is damaged: {problem}. Restore it from a backup.")


def _foreign(path: str) -> StoreError:
    return StoreError("not_a_store", f"{path} is not a Duebook store. It is untouched; give another path.")


def bring_into_use(path: str) -> bool:
    """See that there is a store in WAL mode at the path. Returns whether its connections can have guards."""
    with _opening:  # reading the header drops SQLite's locks, which are all that `_prepare` has
        _create_private(path)
        guarded = can_guard(path)
        if not (guarded and _is_ready(path)):
            _prepare(path)
    return guarded


def is_at_rest(path: str) -> bool:
    """Whether it is a backup that has never been written to, or a store that this process may not write."""
    if not os.path.exists(path) or not os.path.getsize(path):
        return False
    if not is_writable(path):
        return True
    with _opening:
        if os.path.exists(path + "-wal") or (can_guard(path) and _is_ready(path)):
            return False
        with closing(apsw.Connection(path, flags=apsw.SQLITE_OPEN_READWRITE)) as connection:
            configure(connection, path)
            return bool(format_of(connection, path)) and connection.pragma("journal_mode") != "wal"


def is_writable(path: str) -> bool:
    """Root may write any file, but takes the hint of one that nobody else may."""
    can_log = os.access(os.path.dirname(path), os.W_OK) or os.path.exists(path + "-wal")
    return can_log and os.access(path, os.W_OK) and bool(os.stat(path).st_mode & 0o222)


def _is_ready(path: str) -> bool:
    """Whether the header is a store's, in WAL mode. SQLite is not asked, as it must not read before the guard is up."""
    with open(path, "rb", buffering=0) as file:
        header = file.read(72)
    ours = header[18:20] == b"\2\2" and int.from_bytes(header[68:], "big") == APPLICATION_ID
    return ours and not os.path.exists(path + "-journal")


def _prepare(path: str) -> None:
    """Make a store of an empty file, or bring a backup into use. Either needs the file to itself for a moment."""
    with closing(apsw.Connection(path, flags=apsw.SQLITE_OPEN_READWRITE)) as connection:
        configure(connection, path)
        version = format_of(connection, path)
        make_durable(connection)
        if not version:
            os.chmod(path, 0o600)
            _initialise(connection, path)
        elif version == 1 and connection.pragma("journal_mode") != "wal":
            origin.disown(path)  # a backup, which the upgrade would otherwise take for the original
        _use_wal(connection)


def configure(connection: apsw.Connection, path: str) -> None:
    connection.set_busy_handler(Patience())
    # Without this, SQLite prepares a statement again whenever a LIMIT's or a partial index's parameter is bound.
    connection.config(apsw.SQLITE_DBCONFIG_ENABLE_QPSG, 1)
    # Until the file is known to be ours, closing it must not fold its log into it.
    connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, int(os.path.exists(path + "-wal")))


def make_durable(connection: apsw.Connection) -> None:
    connection.execute(
        "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA journal_size_limit = 33554432;"
        "PRAGMA cache_size = -16384; PRAGMA temp_store = MEMORY"
    ).fetchall()


def _create_private(path: str) -> None:
    if not os.path.exists(path):
        os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        _drop_stale_index(path)
        os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))


def _drop_stale_index(path: str) -> None:
    """Processes that still have a deleted store open would share its log's index with the new one, and ruin it."""
    if sys.platform != "win32":  # where an open file cannot be deleted
        import fcntl

        with suppress(FileNotFoundError), open(path + "-shm", "rb") as index:
            fcntl.flock(index, fcntl.LOCK_EX)  # or a second creator could delete the first one's new index
            if os.fstat(index.fileno()).st_nlink and not os.path.exists(path):
                os.unlink(index.name)


def file_identity(path: str) -> tuple[int, int] | None:
    try:
        found = os.stat(path)
    except FileNotFoundError:
        return None
    return found.st_dev, found.st_ino


def format_of(connection: apsw.Connection, path: str) -> int:
    """0 for an empty database. Anything else but a store that this version reads is refused."""
    application, version, tables = connection.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)"
        " FROM pragma_application_id, pragma_user_version"
    ).get
    # SQLite takes a file of one byte for an empty database.
    if (application, version, tables) == (0, 0, 0) and os.path.getsize(path) != 1:
        return 0
    if application != APPLICATION_ID:
        raise _foreign(path)
    if version > FORMAT_VERSION:
        raise StoreError(
            "store_too_new",
            f"{path} has format {version}, and this Duebook reads up to {FORMAT_VERSION}. Upgrade Duebook.",
        )
    return int(version)


def upgrade_if_old(connection: apsw.Connection, path: str, in_place: bool = True) -> None:
    """In one transaction, so a kill leaves the old format whole. Of many that try at once, the first does it."""
    from duebook.store.sqlite.upgrade import upgrade

    connection.execute("BEGIN IMMEDIATE")
    if format_of(connection, path) < FORMAT_VERSION:
        if in_place and not os.path.exists(path + origin.SUFFIX):  # format 1 had no such file
            origin.adopt(path)
        upgrade(connection)
    connection.execute("COMMIT")


def _use_wal(connection: apsw.Connection) -> None:
    """The switch ignores the busy handler, so processes that start together must take turns here."""
    deadline = time.monotonic() + BUSY_TIMEOUT_S
    while True:
        try:
            connection.pragma("journal_mode", "wal")
        except apsw.BusyError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.005)
        else:
            return


@cache
def _schema() -> str:
    with open(os.path.join(os.path.dirname(__file__), "schema.sql"), encoding="utf-8") as schema:
        return schema.read()


def own_tables() -> set[str]:
    return set(re.findall(r"CREATE TABLE (\w+)", _schema()))


def _initialise(connection: apsw.Connection, path: str) -> None:
    connection.execute("BEGIN IMMEDIATE")
    if not format_of(connection, path):
        origin.adopt(path)
        connection.execute(_schema())
        connection.execute(
            f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT_VERSION}"
        )
    connection.execute("COMMIT")
