"""What passes between a worker's dispatcher and its executors: orders one way, and reports the other.

An *executor* is where tasks run: a child process, a thread or an event loop. A *run* is a series of calls that an
executor makes one after another, in one of their queue's slots. Both are known by a number. Times are readings of
`time.monotonic`, which all the processes of a machine share.
"""

from collections.abc import Sequence
from typing import Any, Final, NamedTuple

from duebook.work.attempt import Call


class Start(NamedTuple):
    executor: int
    is_async: bool


class Give(NamedTuple):
    """None of the calls may begin after `begin_by`, so the dispatcher can take the rest back without asking.

    If the run ends before `quiet_until`, the executor does not ring. On an event loop it waits for the run `after`.
    """

    executor: int
    run: int
    begin_by: float
    calls: Sequence[Call]
    quiet_until: float = 0.0
    after: int = 0


class Cancel(NamedTuple):
    """Ask the run's call to stop, if it is still this fire's."""

    executor: int
    run: int
    fire_id: int


class Starve(NamedTuple):
    """Tell the run's call that the work for which it waits cannot be given room."""

    executor: int
    run: int


class Dismiss(NamedTuple):
    executor: int


class Force(NamedTuple):
    """Kill the executor, and all that it started."""

    executor: int


class Launch(NamedTuple):
    """Give a command to a runner. It is the one order that is for no executor."""

    fire_id: int
    attempt: int
    alone: bool = False


Order = Start | Give | Cancel | Starve | Dismiss | Force | Launch

Report = tuple[Any, ...]
"""One of the numbers below, and then the values beside it. They are plain tuples because every attempt sends one."""

READY: Final = 0
PASSED: Final = (
    1  # run, time. The commonest ENDED in brief: a success with no result, and the next call began
)
ENDED: Final = 2  # run, time, whether the next call began at that time, and the fields of a `Finish`
BEGAN: Final = 3  # run, time. It is sent first and the time is checked afterwards; see `Executor`
SKIPPED: Final = 4  # run. The call that was to begin did not, and nor will the rest
WAITS: Final = 5  # run, the queue of each fire for whose result it waits; "" for one that needs no slot now
BLOCKED: Final = 6  # the name of the task that is blocking the event loop
SPENT: Final = 7  # it has outgrown its memory, and should be given no more
UNSTARTED: Final = 8  # why it could not be started
GONE: Final = 9  # how it ended, and whether that could be its tasks' doing. What it started is gone too
OUTPUT: Final = 10  # fire, attempt, bytes. This and those after it are for the worker, not for its dispatcher
STOP_WORKER: Final = 11
OUTDATED: Final = 12  # the address of a task that its code lacks, or None if that code did not import
