"""Strays, on Linux and macOS: the processes that a dead child of this process had started, and left running."""

import contextlib
import os
import signal
import sys
import time
from collections.abc import Collection

from duebook.process import offspring
from duebook.process.kinship import ADOPTS_ORPHANS, own_children
from duebook.process.start import KILL_AFTER_S

assert sys.platform != "win32"

_MARK = "DUEBOOK_CHILD"
"""A setting that names the child from which a process descends, whatever group it has moved to."""


def kill_family(pid: int) -> None:
    """A child and its process group. One that has only just been forked has no group yet."""
    for kill in (os.killpg, os.kill):
        with contextlib.suppress(OSError):
            kill(pid, signal.SIGKILL)
            return


def kill_orphans(children: Collection[int]) -> None:
    """What these children started in groups of their own, for when no parent is left to adopt it."""
    import psutil

    marks = {*map(str, children)}
    for pid in _families([pid for pid in psutil.pids() if _mark_of(pid) in marks]):
        _signal(pid, signal.SIGKILL)


class Strays:
    """On Linux they have been adopted by this process. Elsewhere only a child's process group can be found."""

    def __init__(self) -> None:
        self._spared = set(own_children())  # what the application started as it was loaded
        self._groups: set[int] = set()
        self._asked: set[int] = set()
        self._kill_at: float | None = None

    @staticmethod
    def mark_this_process() -> None:
        os.environ[_MARK] = str(os.getpid())

    def reap(self, children: Collection[int]) -> dict[int, int]:
        """The exit codes of those that have ended."""
        ended = {pid: code for pid in children if (code := offspring.exit_code(pid)) is not None}
        self._groups.update(() if ADOPTS_ORPHANS else ended)
        for pid in own_children():
            if pid not in children and pid not in self._spared:
                offspring.exit_code(pid)
        return ended

    def hurry(self) -> None:
        self._kill_at = min(time.monotonic(), self._kill_at or float("inf"))

    def end(self, living: Collection[int]) -> bool:
        """Ask each to end, and kill it if it takes too long. Call it until it says that none is left."""
        now = time.monotonic()
        self._kill_at = now + KILL_AFTER_S if self._kill_at is None else self._kill_at
        self._groups = {group for group in self._groups if _signal(-group, 0)}
        roots = [pid for pid in own_children() if pid not in self._spared and not _belongs(pid, living)]
        targets = [*_families(roots), *(-group for group in self._groups)]
        for target in targets:
            if now >= self._kill_at:
                _signal(target, signal.SIGKILL)
            elif target not in self._asked:
                self._asked.add(target)
                _signal(target, signal.SIGTERM)
                _signal(target, signal.SIGCONT)
        if targets and now < self._kill_at + KILL_AFTER_S:
            return False
        self._spared.update(roots if targets else ())  # another user's, which cannot be killed
        self._groups, self._asked, self._kill_at = set(), set(), None
        return True


def _signal(target: int, number: int) -> bool:
    try:
        os.kill(target, number)
    except OSError:
        return False
    return True


def _belongs(pid: int, living: Collection[int]) -> bool:
    """Whether it is a living child, or an orphan of one."""
    with contextlib.suppress(OSError):
        return pid in living or os.getpgid(pid) in living or _mark_of(pid) in {*map(str, living)}
    return False


def _mark_of(pid: int) -> str | None:
    import psutil

    with contextlib.suppress(psutil.Error, OSError, SystemError):  # the last on macOS
        return psutil.Process(pid).environ().get(_MARK)
    return None


def _families(roots: list[int]) -> list[int]:
    if not roots:
        return []
    from duebook.process import descendants

    return descendants.families(roots)
