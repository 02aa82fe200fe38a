"""Opening a SQLite store's file: private, durable, and left untouched unless it is ours."""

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
from duebook.store.sqlite.guard import BUSY_TIMEOUT_S, Guard, Patience, can_guard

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
                if isinstance(connection, Connection) and connection.has_log():
                    connection.wal_checkpoint(name, apsw.SQLITE_CHECKPOINT_PASSIVE)
        return apsw.SQLITE_OK


class Connection(apsw.Connection):
    """To a store that is in WAL mode. Every transaction lies between `enter` and `leave`."""

    def __init__(self, path: str, guarded: bool) -> None:
        super().__init__(path, flags=apsw.SQLITE_OPEN_READWRITE, statementcachesize=200)
        self.path = path
        self._log: tuple[int, int] | None = None
        self._schema_seen: int | None = None
        self._guard: Guard | None = None
        try:
            _configure(self, path)
            self._guard = Guard(path) if guarded else None
            _is_empty(self, path)
            self._log = file_identity(path + "-wal")
            _make_durable(self)
            self.set_wal_hook(_Checkpoints())
        except BaseException:
            self.close()
            raise

    def has_log(self) -> bool:
        """Whether the log that this connection has open is still the one that other processes would find."""
        return self._log is not None and self._log == file_identity(self.path + "-wal")

    def enter(self, writing: bool) -> None:
        if self._guard:
            self._guard.begin(writing)

    def leave(self, writing: bool) -> None:
        if self._guard:
            self._guard.end(writing)

    def begin_writing(self) -> None:
        if self._schema_seen is None:  # refuse before taking a lock that the tables' owner may have
            self._require_sole_use()
        if self.execute("BEGIN IMMEDIATE; PRAGMA schema_version").get != self._schema_seen:
            self._require_sole_use()

    def _require_sole_use(self) -> None:
        """Two copies of SQLite in one process, such as ours and `sqlite3`, both believe that they have the lock."""
        self._schema_seen, version = None, self.pragma("schema_version")
        _is_empty(self, self.path)  # or a newer Duebook has upgraded it
        tables = {name for (name,) in self.execute("SELECT name FROM sqlite_schema WHERE type = 'table'")}
        tables -= set(re.findall(r"CREATE TABLE (\w+)", _schema()))
        # Litestream, a backup tool, keeps two tables, from a process of its own.
        if others := sorted(name for name in tables if not name.startswith(("sqlite_", "_litestream_"))):
            raise StoreError(
                "store_shared",
                f"The store {self.path} also holds tables that are not Duebook's ({', '.join(others[:5])}), and "
                "two libraries that write one SQLite file can corrupt it. Nothing was changed. Give Duebook a "
                f"file of its own: `duebook copy {self.path} NEW.db`, then use NEW.db as the store.",
            )
        self._schema_seen = version

    def fold_log(self) -> None:
        """Empty the log into the file that it belongs to, so that it is not applied to another put in its place."""
        self.set_busy_timeout(1000)
        with suppress(apsw.Error):
            self.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_TRUNCATE)

    def close(self, force: bool = False) -> None:
        held, self._guard = self._guard, None
        try:
            if self.has_log() and (held is None or held.stand_down()):
                self.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 0)
            elif self._log is not None:
                self.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
            elif held:
                held.stand_down()
            super().close(force)
        finally:
            self._log = None
            if held:
                held.close()


def connect(path: str) -> Connection:
    with _opening:  # reading the header drops SQLite's locks, which are all that `_prepare` has
        _create_private(path)
        guarded = can_guard(path)
        if not (guarded and _is_ready(path)):
            _prepare(path)
    return Connection(path, guarded)


def _is_ready(path: str) -> bool:
    """Whether the header is a store's, in WAL mode. SQLite is not asked, as it must not read before the guard is up."""
    with open(path, "rb", buffering=0) as file:
        header = file.read(72)
    ours = header[18:20] == b"\2\2" and int.from_bytes(header[68:], "big") == APPLICATION_ID
    return ours and not os.path.exists(path + "-journal")


def _prepare(path: str) -> None:
    """Make a store of an empty file, or bring a backup into use. Either needs the file to itself for a moment."""
    with closing(apsw.Connection(path, flags=apsw.SQLITE_OPEN_READWRITE)) as connection:
        _configure(connection, path)
        empty = _is_empty(connection, path)
        _make_durable(connection)
        if empty:
            os.chmod(path, 0o600)
            _initialise(connection, path)
        _use_wal(connection)


def _configure(connection: apsw.Connection, path: str) -> None:
    connection.set_busy_handler(Patience())
    # Until the file is known to be ours, closing it must not fold its log into it.
    connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, int(os.path.exists(path + "-wal")))


def _make_durable(connection: apsw.Connection) -> None:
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


@cache
def _schema() -> str:
    with open(os.path.join(os.path.dirname(__file__), "schema.sql"), encoding="utf-8") as schema:
        return schema.read()


def _initialise(connection: apsw.Connection, path: str) -> None:
    connection.execute("BEGIN IMMEDIATE")
    if _is_empty(connection, path):
        connection.execute(_schema())
        connection.execute(
            f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT_VERSION}"
        )
    connection.execute("COMMIT")
