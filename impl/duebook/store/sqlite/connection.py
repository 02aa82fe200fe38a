"""Connections to a SQLite store: one kind for a store in use, and one that reads a backup without changing it."""

import os
import sys
from contextlib import closing, suppress

import apsw

from duebook.errors import StoreError
from duebook.store.base import FORMAT_VERSION
from duebook.store.sqlite.file import (
    bring_into_use,
    configure,
    file_identity,
    format_of,
    is_writable,
    make_durable,
    own_tables,
    upgrade_if_old,
)
from duebook.store.sqlite.guard import Guard
from duebook.store.sqlite.origin import Origin

UPGRADE_S = 900.0
"""How long opening waits for another process to upgrade the store."""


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
                if isinstance(connection, Connection) and connection.is_current():
                    connection.wal_checkpoint(name, apsw.SQLITE_CHECKPOINT_PASSIVE)
        return apsw.SQLITE_OK


class Connection(apsw.Connection):
    """To a store that is in use. Every transaction lies between `enter` and `leave`."""

    def __init__(self, path: str, guarded: bool) -> None:
        super().__init__(path, flags=apsw.SQLITE_OPEN_READWRITE, statementcachesize=200)
        self.path = path
        self._log: tuple[int, int] | None = None
        self._handle: int | None = None  # of the log, on Linux
        self._schema_seen: int | None = None
        self._guard: Guard | None = None
        self._origin: Origin | None = None
        try:
            configure(self, path)
            self._guard = Guard(path) if guarded else None
            version = format_of(self, path)
            self._note_log()
            make_durable(self)
            self.set_wal_hook(_Checkpoints())
            if version < FORMAT_VERSION:
                self._upgrade()
        except BaseException:
            self.close()
            raise

    def _upgrade(self) -> None:
        if self._guard:
            self._guard.begin(True, UPGRADE_S)  # whoever has the turn is upgrading it
        upgrade_if_old(self, self.path)
        self.leave(True)

    def _note_log(self) -> None:
        self._log = file_identity(self.path + "-wal")
        if sys.platform == "linux" and self._log is not None:
            self._handle = os.open(self.path + "-wal", os.O_PATH)

    def is_current(self) -> bool:
        """Whether the log that this connection has open is still the one that other processes would find.

        Once a file's times have been read, Linux records its next write more finely, and the sync that follows takes a
        third longer. The name of an open file shows whether it has been moved or deleted, and reads no time.
        """
        if self._handle is not None:
            with suppress(OSError):
                if os.readlink(f"/proc/self/fd/{self._handle}") == self.path + "-wal":
                    return True
        return self._log is not None and self._log == file_identity(self.path + "-wal")

    @property
    def origin(self) -> Origin:
        self._origin = self._origin or Origin(self.path)
        return self._origin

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
        format_of(self, self.path)  # or a newer Duebook has upgraded it
        tables = {name for (name,) in self.execute("SELECT name FROM sqlite_schema WHERE type = 'table'")}
        tables -= own_tables()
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

    def _rescue_log(self, guard: Guard) -> None:
        """Under a guard only a person deletes the log. Its commits are saved, unless a new log has been begun."""
        with suppress(apsw.Error):
            guard.begin(True, 1.0)
            if not os.path.exists(self.path + "-wal"):
                self.fold_log()

    def close(self, force: bool = False) -> None:
        held, self._guard = self._guard, None
        try:
            if held and self._log is not None and not self.is_current():
                self._rescue_log(held)
            if self.is_current() and (held is None or held.stand_down()):
                self.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 0)
            elif self._log is not None:
                self.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
            elif held:
                held.stand_down()
            super().close(force)
        finally:
            handle, self._handle, self._log = self._handle, None, None
            if handle is not None:
                os.close(handle)
            if held:
                held.close()
            if self._origin:
                self._origin.close()


def connect(path: str) -> Connection:
    return Connection(path, bring_into_use(path))


class RestingConnection(apsw.Connection):
    """Reads a file that `is_at_rest`. An older format is upgraded in a temporary copy."""

    def __init__(self, path: str) -> None:
        self.path, self._seen = path, _state(path)
        if is_writable(path) or os.path.exists(path + "-wal"):
            name, flags = path, apsw.SQLITE_OPEN_READONLY
        else:  # a plain copy of a store is in WAL mode, and reading it otherwise would make files beside it
            from pathlib import Path

            name, flags = (
                f"{Path(path).as_uri()}?immutable=1",
                apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_URI,
            )
        with closing(apsw.Connection(name, flags=flags)) as original:
            configure(original, path)
            if format_of(original, path) == FORMAT_VERSION:
                super().__init__(name, flags=flags)
                configure(self, path)
                return
            super().__init__("")  # SQLite's name for a private file that goes when it is closed
            with self.backup("main", original, "main") as copying:
                copying.step()
        upgrade_if_old(self, path, in_place=False)

    def is_current(self) -> bool:
        return self._seen == _state(self.path)

    def enter(self, writing: bool) -> None:
        pass

    leave = enter

    def fold_log(self) -> None:
        pass


def _state(path: str) -> list[tuple[int, int]]:
    found = [os.stat(name) for name in (path, path + "-wal") if os.path.exists(name)]
    return [(each.st_size, each.st_mtime_ns) for each in found]
