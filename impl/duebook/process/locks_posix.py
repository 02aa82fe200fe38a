"""Holder locks on Linux and macOS.

`flock` belongs to one opening of a file, so a probe from the holder's own process sees it and cannot
drop it. Neither is true of `fcntl` locks.
"""

import fcntl
import os
import sys
import threading

assert sys.platform != "win32"

_held: set[int] = set()
_no_fork = threading.RLock()


def create_locked(path: str) -> int:
    # The file gets its name only once it is locked, so that no probe finds a live holder dead.
    draft = f"{path}.{os.urandom(4).hex()}"
    with _no_fork:
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            os.replace(draft, path)
        except OSError:
            os.close(descriptor)
            os.unlink(draft)
            raise
        _held.add(descriptor)
    return descriptor


def release(descriptor: int) -> None:
    with _no_fork:
        _held.remove(descriptor)
        os.close(descriptor)


def is_locked(path: str) -> bool:
    with open(path, "rb", buffering=0) as file:
        try:
            # Shared, so that one probe never looks like a live holder to another.
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def _drop_in_child() -> None:
    """A forked child shares its parent's locks, and would keep a dead parent looking alive."""
    while _held:
        os.close(_held.pop())
    _no_fork.release()


os.register_at_fork(before=_no_fork.acquire, after_in_parent=_no_fork.release, after_in_child=_drop_in_child)
