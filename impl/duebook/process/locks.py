"""OS locks that prove whether a holder on this machine is alive.

The system drops a lock when its process ends, however it ends. A pid can be reused; a lock cannot.
"""

import contextlib
import errno
import os
import sys
from typing import Literal

if sys.platform == "win32":
    from duebook.process.locks_windows import create_locked, is_locked, release
else:
    from duebook.process.locks_posix import create_locked, is_locked, release

NO_ROOM = (errno.ENOSPC, errno.EDQUOT)


class HolderLock:
    """Held from construction until `close` or the end of this process. Children do not inherit it."""

    def __init__(self, folder: str, holder_id: str) -> None:
        os.makedirs(folder, mode=0o700, exist_ok=True)
        self._folder = os.path.abspath(folder)
        self._holder_id = holder_id
        self._handle = create_locked(_path(folder, holder_id))
        self._pid: int | None = os.getpid()

    @property
    def descriptor(self) -> int | None:
        """Another process that is given a copy keeps the holder alive for as long as it lives. Not on Windows."""
        return None if sys.platform == "win32" else self._handle

    def close(self) -> None:
        """Remove the lock. In a forked child, or a second time, this does nothing."""
        if self._pid == os.getpid():
            self._pid = None
            forget(self._folder, self._holder_id)
            release(self._handle)


def probe(folder: str, holder_id: str) -> Literal["alive", "dead", "unknown"]:
    """A holder with no file here is `unknown`: it may live on another machine."""
    try:
        return "alive" if is_locked(_path(folder, holder_id)) else "dead"
    except OSError:
        return "unknown"


def forget(folder: str, holder_id: str) -> None:
    """Remove a dead holder's file, once the store has released it."""
    with contextlib.suppress(OSError):
        os.unlink(_path(folder, holder_id))


def _path(folder: str, holder_id: str) -> str:
    name = "".join(c if c.isascii() and (c.isalnum() or c in "-_") else f"%{ord(c):x}%" for c in holder_id)
    return os.path.join(folder, name + ".lock")
