"""Find and end the processes of one command, on Linux and macOS.

Each carries its command's *mark*, a number, in the setting `DUEBOOK_TREE`. A process can clear its environment, so on
Linux the mark is also its limit on file locks: that is inherited in the same way, and has had no effect since 2.4.
"""

import contextlib
import os
import resource
import signal
import sys
import time
from collections.abc import Callable, Collection, Iterable

import psutil

from duebook.process.detach import FLAG

assert sys.platform != "win32"

MARK = "DUEBOOK_TREE"

_RLIMIT_LOCKS = 10
_GIVE_UP_S = 10.0
_UNREADABLE = (psutil.Error, OSError, SystemError)  # on macOS, psutil's `environ` can raise the last


def pass_on(mark: int) -> None:
    """Mark the processes that this one starts next, and so this one too."""
    if sys.platform == "linux":
        with contextlib.suppress(ValueError, OSError):  # an administrator has set a lower limit
            resource.setrlimit(_RLIMIT_LOCKS, (mark, resource.getrlimit(_RLIMIT_LOCKS)[1]))


def has_mark(pid: int, marks: Collection[int]) -> bool:
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            if resource.prlimit(pid, _RLIMIT_LOCKS)[0] in marks:
                return True
    with contextlib.suppress(*_UNREADABLE, ValueError):
        return int(psutil.Process(pid).environ().get(MARK, "")) in marks
    return False


def marked(marks: Collection[int], session: int | None = None) -> list[int]:
    """Of all the machine's processes. macOS hides the environment of its own programs, so a session counts too."""
    found = []
    for pid in psutil.pids():
        with contextlib.suppress(OSError):
            if pid and (os.getsid(pid) == session or has_mark(pid, marks)) and _is_ours_to_end(pid):
                found.append(pid)
    return found


def _is_ours_to_end(pid: int) -> bool:
    with contextlib.suppress(psutil.Error):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE and not is_detached(pid)
    return False


def families(roots: Iterable[int]) -> list[int]:
    """Processes and their descendants. Runners are left out, with their commands: they hold fires of their own."""
    pending, found = list(roots), {}
    children: dict[int, list[int]] = {}
    for pid in psutil.pids() if pending else ():
        with contextlib.suppress(psutil.Error):
            children.setdefault(psutil.Process(pid).ppid(), []).append(pid)
    while pending:
        if not is_detached(pid := pending.pop()):
            found[pid] = pid
            pending += children.pop(pid, [])
    return list(found)


def is_detached(pid: int) -> bool:
    try:
        return psutil.Process(pid).cmdline()[4:5] == [FLAG]
    except _UNREADABLE:
        return False


def is_watched(pid: int) -> bool:
    """Whether it is the child of a watchdog, which is then still there to end it."""
    with contextlib.suppress(psutil.Error):
        return is_detached(psutil.Process(pid).ppid())
    return False


def send(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):
            os.kill(pid, number)


def reap() -> dict[int, int]:
    """The exit codes of the children that have ended."""
    ended: dict[int, int] = {}
    with contextlib.suppress(ChildProcessError):
        while (found := os.waitpid(-1, os.WNOHANG))[0]:
            ended[found[0]] = os.waitstatus_to_exitcode(found[1])
    return ended


def kill_all(remaining: Callable[[], list[int]]) -> None:
    """Kill until none is left, since one may fork meanwhile. Another user's process cannot be killed."""
    deadline = time.monotonic() + _GIVE_UP_S
    while (pids := remaining()) and time.monotonic() < deadline:
        send(pids, signal.SIGKILL)
        time.sleep(0.005)
