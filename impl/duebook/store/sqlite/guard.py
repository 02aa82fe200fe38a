"""Locks on a SQLite store that the rest of the process cannot drop.

SQLite uses POSIX locks, and a process loses all of those on a file when it closes *any* descriptor of that file: when
a task archives the data folder, say, or reads the store with the standard `sqlite3`. Other processes would then
delete the log that this one is writing, or write beside it. So each connection backs SQLite's locks with Linux's
open-file-description locks, which last until their own descriptor is closed. They also bind a second copy of SQLite
in the same process, as POSIX locks do not.

The bytes are SQLite's own (https://sqlite.org/walformat.html), except for `_TURN`.
"""

import errno
import os
import struct
import sys
import time
from contextlib import suppress
from io import FileIO
from typing import NamedTuple

import apsw

BUSY_TIMEOUT_S = 30.0


class Patience:
    """SQLite's own busy handler backs off to 100 ms, which lets a busy worker starve every other writer."""

    def __init__(self, seconds: float = BUSY_TIMEOUT_S) -> None:
        self._seconds, self._deadline = seconds, 0.0

    def __call__(self, tries: int) -> bool:
        now = time.monotonic()
        if tries == 0:
            self._deadline = now + self._seconds
        time.sleep(0.0001 if tries < 10 else 0.0005 if tries < 2000 else 0.01)
        return now < self._deadline


class _Bytes(NamedTuple):
    start: int
    length: int


# In the database file:
_IN_USE = _Bytes(0x40000002, 510)  # while it is shared, nobody deletes the log
_TURN = _Bytes(0x40000200, 1)  # held by the one Duebook connection that may write or checkpoint
# In the log's index, the -shm file:
_INDEX_IN_USE = _Bytes(128, 1)  # while it is shared, nobody resets the index
_SNAPSHOT = _Bytes(123, 2)  # while they are shared, no page that a reader may need is overwritten
_SNAPSHOT_DURING_CHECKPOINT = _Bytes(124, 1)  # a checkpoint has byte 123; this one holds back the next

_SHARED, _EXCLUSIVE, _FREE = 0, 1, 2  # F_RDLCK, F_WRLCK, F_UNLCK


if sys.platform == "linux":
    import fcntl

    def _try(descriptor: int, kind: int, span: _Bytes) -> bool:
        try:
            fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, struct.pack("hhqqq", kind, os.SEEK_SET, *span, 0))
        except (BlockingIOError, PermissionError):
            return False
        return True

else:

    def _try(descriptor: int, kind: int, span: _Bytes) -> bool:
        raise OSError(errno.EINVAL, "no open-file-description locks")


def _take(descriptor: int, kind: int, *choices: _Bytes, seconds: float = BUSY_TIMEOUT_S) -> None:
    if _try(descriptor, kind, choices[0]):
        return
    tries, patience = 0, Patience(seconds)
    while not any(_try(descriptor, kind, span) for span in choices):
        if not patience(tries):
            raise apsw.BusyError("database is locked")
        tries += 1


class Guard:
    """One connection's locks. Take them before SQLite first reads a file that has a log, and close them last."""

    def __init__(self, path: str) -> None:
        self._file = FileIO(path, "r+")
        try:
            _take(self._file.fileno(), _SHARED, _IN_USE)
            self._index = open_beside(path, "-shm")
        except BaseException:
            self._file.close()
            raise
        try:
            # As in SQLite, the first to come empties an index that a crash may have left half written.
            if _try(self._index.fileno(), _EXCLUSIVE, _INDEX_IN_USE):
                self._index.truncate(0)
            _take(self._index.fileno(), _SHARED, _INDEX_IN_USE)
        except BaseException:
            self.close()
            raise

    def begin(self, writing: bool, seconds: float = BUSY_TIMEOUT_S) -> None:
        if writing:
            _take(self._file.fileno(), _EXCLUSIVE, _TURN, seconds=seconds)
        else:
            _take(self._index.fileno(), _SHARED, _SNAPSHOT, _SNAPSHOT_DURING_CHECKPOINT)

    def end(self, writing: bool) -> None:
        if writing:
            _try(self._file.fileno(), _FREE, _TURN)
        else:
            _try(self._index.fileno(), _FREE, _SNAPSHOT)

    def stand_down(self) -> bool:
        """Let the last connection fold the log into the file as it closes. False if this is surely not the last."""
        _try(self._file.fileno(), _FREE, _IN_USE)
        _try(self._index.fileno(), _FREE, _INDEX_IN_USE)
        return _try(self._file.fileno(), _EXCLUSIVE, _TURN)

    def close(self) -> None:
        self._index.close()
        self._file.close()


def open_beside(path: str, suffix: str) -> FileIO:
    """Open or make one of a store's side files. Whoever may use the store may use it, also when root made it."""
    try:
        descriptor = os.open(
            path + suffix, os.O_RDWR | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0), 0o600
        )
    except FileExistsError:
        return FileIO(path + suffix, "r+")
    if sys.platform != "win32":
        with suppress(OSError):
            database = os.stat(path)
            os.fchmod(descriptor, database.st_mode & 0o777)
            os.fchown(descriptor, database.st_uid, database.st_gid)
    return FileIO(descriptor, "r+")


def can_guard(path: str) -> bool:
    """Whether the system has such locks. It tries the folder, as closing the file would itself drop SQLite's."""
    if sys.platform != "linux":
        return False
    try:
        folder = os.open(os.path.dirname(path), os.O_RDONLY)
    except PermissionError:  # it may be entered but not listed
        return True
    try:
        _try(folder, _FREE, _TURN)
    except OSError:
        return False
    finally:
        os.close(folder)
    return True
