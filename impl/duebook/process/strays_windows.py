"""Strays, on Windows: the processes that a dead child of this process had started, and left running.

There are none. Each child puts itself in a job object, which ends its other processes when the child ends.
"""

import contextlib
import os
import signal
import sys
from collections.abc import Collection

from duebook.process import offspring

assert sys.platform == "win32"

_jobs = []


def adopt_orphans() -> None:
    """Windows has no such thing."""


def die_with_parent(whether: bool) -> None:
    """A child ends itself when its channel closes."""


def kill_family(pid: int) -> None:
    with contextlib.suppress(OSError):
        os.kill(pid, signal.SIGTERM)


class Strays:
    @staticmethod
    def mark_this_process() -> None:
        import win32api
        import win32job

        job = win32job.CreateJobObject(None, "")
        assert job is not None
        limits = win32job.QueryInformationJobObject(job, win32job.JobObjectExtendedLimitInformation)
        limits["BasicLimitInformation"]["LimitFlags"] |= (
            win32job.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | win32job.JOB_OBJECT_LIMIT_BREAKAWAY_OK
        )
        win32job.SetInformationJobObject(job, win32job.JobObjectExtendedLimitInformation, limits)
        win32job.AssignProcessToJobObject(job, win32api.GetCurrentProcess())
        _jobs.append(job)

    def reap(self, children: Collection[int]) -> dict[int, int]:
        return {pid: code for pid in children if (code := offspring.exit_code(pid)) is not None}

    def hurry(self) -> None:
        """Nothing is ever waited for."""

    def end(self, living: Collection[int]) -> bool:
        return True
