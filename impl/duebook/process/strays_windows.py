"""Strays, on Windows: the processes that a dead child of this process had started, and left running.

There are none. Each child puts itself in a job object, which ends its other processes when the child ends.
"""

import contextlib
import os
import signal
import sys
from collections.abc import Collection
from typing import Any

from duebook.process import offspring

assert sys.platform == "win32"

_jobs: list[Any] = []


def kill_family(pid: int) -> None:
    with contextlib.suppress(OSError):
        os.kill(pid, signal.SIGTERM)


def kill_orphans(children: Collection[int]) -> None:
    """Their job objects have ended them."""


class Strays:
    @staticmethod
    def mark_this_process() -> None:
        import win32api
        import win32job

        calls: Any = win32job  # its stubs leave these untyped
        job = calls.CreateJobObject(None, "")
        limits = calls.QueryInformationJobObject(job, win32job.JobObjectExtendedLimitInformation)
        limits["BasicLimitInformation"]["LimitFlags"] |= (
            win32job.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | win32job.JOB_OBJECT_LIMIT_BREAKAWAY_OK
        )
        calls.SetInformationJobObject(job, win32job.JobObjectExtendedLimitInformation, limits)
        calls.AssignProcessToJobObject(job, win32api.GetCurrentProcess())
        _jobs.append(job)

    def reap(self, children: Collection[int]) -> dict[int, int]:
        return {pid: code for pid in children if (code := offspring.exit_code(pid)) is not None}

    def hurry(self) -> None:
        """Nothing is ever waited for."""

    def end(self, living: Collection[int]) -> bool:
        return True
