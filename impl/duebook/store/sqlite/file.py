"""Opening a SQLite store's file: private, durable, and left untouched unless it is ours."""

import os
import sys
import threading
import time
from contextlib import suppress

import apsw

from duebook.errors import StoreError, StoreUnavailable
from duebook.store.base import FORMAT_VERSION

APPLICATION_ID = 0x44554542  # "DUEB"
BUSY_TIMEOUT_S = 30.0

_creating = threading.Lock()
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


class _Patience:
    """SQLite's own busy handler backs off to 100 ms, which lets a busy worker starve every other writer."""

    def __init__(self) -> None:
        self._deadline = 0.0

    def __call__(self, tries: int) -> bool:
        now = time.monotonic()
        if tries == 0:
            self._deadline = now + BUSY_TIMEOUT_S
        time.sleep(0.0001 if tries < 10 else 0.0005 if tries < 2000 else 0.01)
        return now < self._deadline


class _Checkpoints:
    """Small commits are quickest in a short log, which is soon overwritten in place. Large ones rewrite the same
    pages again and again, and a longer log copies each of those once."""

    SHORTEST, LONGEST, COMMITS = 1000, 7000, 64

    def __init__(self) -> None:
        self._pages = 0

    def __call__(self, connection: apsw.Connection, name: str, pages: int) -> int:
        grown, self._pages = pages - self._pages if pages > self._pages else pages, pages
        if pages >= self.SHORTEST and pages >= min(self.COMMITS * grown, self.LONGEST):
            with suppress(apsw.Error):  # the commit stands
                connection.wal_checkpoint(name, apsw.SQLITE_CHECKPOINT_PASSIVE)
        return apsw.SQLITE_OK


def connect(path: str) -> apsw.Connection:
    _create_private(path)
    connection = apsw.Connection(path, flags=apsw.SQLITE_OPEN_READWRITE, statementcachesize=200)
    try:
        connection.set_busy_handler(_Patience())
        # Until the file is known to be ours, closing it must not fold its log into it.
        connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, int(os.path.exists(path + "-wal")))
        empty = _is_empty(connection, path)
        connection.execute(
            "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA journal_size_limit = 33554432;"
            "PRAGMA cache_size = -16384; PRAGMA temp_store = MEMORY"
        ).fetchall()
        connection.set_wal_hook(_Checkpoints())
        if empty:
            os.chmod(path, 0o600)
        _use_wal(connection)
        if empty:
            _initialise(connection, path)
        connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 0)
    except BaseException:
        connection.close()
        raise
    return connection


def _create_private(path: str) -> None:
    # Closing any descriptor on the file drops this process's locks, so one is opened only to make the file.
    with _creating:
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


def fold_log(connection: apsw.Connection) -> None:
    """Empty the log into the file that it belongs to, so that it is not applied to another put in its place."""
    connection.set_busy_timeout(1000)
    with suppress(apsw.Error):
        connection.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_TRUNCATE)


def _is_empty(connection: apsw.Connection, path: str) -> bool:
    application, version, tables = connection.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)"
        " FROM pragma_application_id, pragma_user_version"
    ).get
    # SQLite takes a file of one byte for an empty database.
    if (application, version, tables) == (0, 0, 0) and os.path.getsize(path) != 1:
        return True
    if application != APPLICATION_ID:
        raise _foreign(path)
    if version > FORMAT_VERSION:
        raise StoreError(
            "store_too_new",
            f"{path} has format {version}, and this Duebook reads up to {FORMAT_VERSION}. Upgrade Duebook.",
        )
    return False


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


def _initialise(connection: apsw.Connection, path: str) -> None:
    with open(os.path.join(os.path.dirname(__file__), "schema.sql"), encoding="utf-8") as schema:
        script = schema.read()
    connection.execute("BEGIN IMMEDIATE")
    if _is_empty(connection, path):
        connection.execute(script)
        connection.execute(
            f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT_VERSION}"
        )
    connection.execute("COMMIT")
