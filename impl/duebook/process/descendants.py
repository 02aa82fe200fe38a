"""Find and end the processes of one command, on Linux and macOS."""

import contextlib
import os
import signal
import sys
import time
from collections.abc import Callable

import psutil

from duebook.process.detach import FLAG

assert sys.platform != "win32"

MARK = "DUEBOOK_TREE"
"""A setting that names a command's tree. It finds the processes that no ancestor of ours has adopted."""

_GIVE_UP_S = 10.0


def find(mark: str | None) -> list[psutil.Process]:
    """This process's descendants and, given a mark, those of every process that carries it."""
    return _families(os.getpid(), mark)


def family_of(pid: int) -> list[psutil.Process]:
    """A process and its descendants."""
    try:
        root = psutil.Process(pid)
    except psutil.Error:
        return []
    return [] if _is_detached(root) else [root, *_families(pid, None)]


def marked(mark: str) -> list[psutil.Process]:
    return _families(None, mark)


def _families(parent: int | None, mark: str | None) -> list[psutil.Process]:
    """Runners that a command started are left out, with their commands: they hold fires of their own."""
    children: dict[int | None, list[psutil.Process]] = {}
    pending = []
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            children.setdefault(process.ppid(), []).append(process)
            if mark and process.environ().get(MARK) == mark:
                pending.append(process)
    pending += children.pop(parent, [])
    found = {}
    while pending:
        process = pending.pop()
        if not _is_detached(process):
            found[process.pid] = process
            pending += children.pop(process.pid, [])
    return list(found.values())


def _is_detached(process: psutil.Process) -> bool:
    try:
        return process.cmdline()[4:5] == [FLAG]
    except psutil.Error:
        return False


def send(processes: list[psutil.Process], number: int) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.send_signal(number)


def reap() -> tuple[dict[int, int], bool]:
    """The exit codes of the children that have ended, and whether any child is left."""
    ended: dict[int, int] = {}
    while True:
        try:
            pid, status = os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            return ended, False
        if pid == 0:
            return ended, True
        ended[pid] = os.waitstatus_to_exitcode(status)


def kill_all(remaining: Callable[[], list[psutil.Process]]) -> None:
    """Kill until none is left, since one may fork meanwhile. Another user's process cannot be killed."""
    deadline = time.monotonic() + _GIVE_UP_S
    while (processes := remaining()) and time.monotonic() < deadline:
        send(processes, signal.SIGKILL)
        time.sleep(0.005)
