"""Ties between a process and its parent that few systems offer. Elsewhere these calls do nothing."""

import ctypes
import os
import sys
import threading

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_SIGKILL = 9

_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None
ADOPTS_ORPHANS = _prctl is not None


def adopt_orphans() -> None:
    """Stay the ancestor of every descendant, whichever of their parents exit or call `setsid`."""
    if _prctl:
        _prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))


def die_with_parent(whether: bool = True) -> None:
    """On Windows it cannot be undone, nor need it be: a process's job object clears up after it."""
    if _prctl:
        _prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(_SIGKILL if whether else 0))
    if sys.platform == "win32" and whether:
        import _winapi

        def watch(parent: int) -> None:
            _winapi.WaitForSingleObject(parent, _winapi.INFINITE)
            os._exit(1)

        parent = _winapi.OpenProcess(_winapi.SYNCHRONIZE, False, os.getppid())
        threading.Thread(target=watch, args=(parent,), name="duebook-parent", daemon=True).start()


def own_children() -> list[int]:
    """Those adopted too. It is empty where none can be."""
    if not ADOPTS_ORPHANS:
        return []
    try:  # psutil reads every process of the machine to find them
        with open(f"/proc/self/task/{os.getpid()}/children") as file:
            return [int(pid) for pid in file.read().split()]
    except FileNotFoundError:  # a kernel may be built without it
        import psutil

        return [child.pid for child in psutil.Process().children()]
