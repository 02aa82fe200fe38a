"""What each async attempt in a child has started: processes, asyncio tasks, and calls in pools.

Cancelling a coroutine does not stop them, and the child cannot be killed for them while it runs other attempts.
"""

import asyncio
import concurrent.futures
import contextlib
import os
import subprocess
import sys
from collections.abc import Callable
from time import monotonic
from typing import Any
from weakref import WeakKeyDictionary

import attrs

from duebook.process.start import KILL_AFTER_S
from duebook.work.attempt import Attempt, current_attempt

if sys.platform == "win32":
    from multiprocessing.popen_spawn_win32 import Popen as _Forked
else:
    from multiprocessing.popen_fork import Popen as _Forked

_LOOK_AGAIN_S = 0.02
_POOLS = ("concurrent.futures.process", "multiprocessing.pool")
_BEFORE_ENV = 10  # of the positional arguments of `subprocess.Popen`


@attrs.define
class _Started:
    processes: list[Any] = attrs.Factory(list)  # each has a `pid` and a `returncode`
    mark: int | None = None  # by which those are found whose parent has left them
    ending: list[Any] = attrs.Factory(list)
    tasks: set[asyncio.Task[Any]] = attrs.Factory(set)
    calls: set[concurrent.futures.Future[Any]] = attrs.Factory(set)


class Offshoots:
    """It watches the whole process, which is the worker's own."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._started: WeakKeyDictionary[Attempt, _Started] = WeakKeyDictionary()
        loop.set_task_factory(self._new_task)
        self._wrap(subprocess.Popen, self._new_subprocess)
        self._wrap(_Forked, self._new_fork)
        self._wrap(concurrent.futures.Future, self._new_call)

    def _by_this_attempt(self) -> _Started | None:
        if (attempt := current_attempt.get()) is None or attempt.port is None:
            return None
        return self._started.get(attempt) or self._started.setdefault(attempt, _Started())

    def _wrap(self, kind: Any, instead: Callable[..., None]) -> None:
        usual = kind.__init__

        def construct(new: Any, /, *arguments: Any, **options: Any) -> None:
            if (started := self._by_this_attempt()) is None:
                usual(new, *arguments, **options)
            else:
                instead(started, usual, new, *arguments, **options)

        kind.__init__ = construct

    def _new_task(self, loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> Any:
        task = asyncio.Task(coroutine, loop=loop, **options)
        if (started := self._by_this_attempt()) is not None:
            started.tasks.add(task)
            task.add_done_callback(started.tasks.discard)
        return task

    @staticmethod
    def _new_call(started: _Started, usual: Any, future: Any) -> None:
        usual(future)
        started.calls.add(future)
        future.add_done_callback(started.calls.discard)

    @staticmethod
    def _new_subprocess(started: _Started, usual: Any, new: Any, /, *arguments: Any, **options: Any) -> None:
        if sys.platform != "win32" and len(arguments) <= _BEFORE_ENV and options.get("env") is None:
            from duebook.process.descendants import MARK

            started.mark = started.mark or int.from_bytes(os.urandom(7))
            options["env"] = {**os.environ, MARK: str(started.mark)}
        usual(new, *arguments, **options)
        started.processes = [*(each for each in started.processes if each.returncode is None), new]

    @staticmethod
    def _new_fork(started: _Started, usual: Any, new: Any, process: Any) -> None:
        """A pool's process may serve other attempts too, so it is this attempt's calls there that count."""
        is_in_a_pool = getattr(getattr(process, "_target", None), "__module__", None) in _POOLS
        usual(new, process)
        if not is_in_a_pool:
            started.processes = [*(each for each in started.processes if each.returncode is None), new]

    def terminate(self, attempt: Attempt) -> None:
        """Call it before the attempt's coroutine is cancelled, while its processes still have their descendants."""
        if (started := self._started.get(attempt)) is None or not (started.processes or started.mark):
            return
        import psutil

        processes, started.processes = started.processes, []
        roots = [each.pid for each in processes if each.returncode is None]
        if sys.platform != "win32" and started.mark is not None:
            from duebook.process.descendants import marked

            roots += marked({started.mark})
        for pid in roots:
            with contextlib.suppress(psutil.Error):
                family = [root := psutil.Process(pid), *root.children(recursive=True)]
                unasked = [each for each in family if each not in started.ending]
                started.ending += unasked
                _signal_each(unasked, "terminate")

    async def gone(self, attempt: Attempt) -> None:
        if (started := self._started.get(attempt)) is None:
            return
        for task in [each for each in started.tasks if not each.cancelling()]:
            task.cancel()
        kill_at = monotonic() + KILL_AFTER_S / 2
        while True:
            self.terminate(attempt)
            alive = list(filter(_is_alive, started.ending))
            if not (alive or started.tasks or any(call.running() for call in started.calls.copy())):
                return
            if monotonic() >= kill_at:
                _signal_each(alive, "kill")
            await asyncio.sleep(_LOOK_AGAIN_S)


def _signal_each(processes: list[Any], how: str) -> None:
    for process in processes:
        import psutil

        with contextlib.suppress(psutil.Error):
            getattr(process, how)()


def _is_alive(process: Any) -> bool:
    import psutil

    try:
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    except psutil.Error:
        return False
