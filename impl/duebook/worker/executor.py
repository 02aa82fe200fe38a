"""An executor's own side: making the calls of a run, and reporting on them. A thread and a child both use this."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from contextvars import Context
from time import monotonic
from typing import TYPE_CHECKING, Any, Protocol

from duebook.work.attempt import OK, Attempt, Call, Finish, current_attempt
from duebook.work.register import TaskSet
from duebook.worker.messages import BEGAN, ENDED, PASSED, SKIPPED, WAITS, Report

if TYPE_CHECKING:
    import asyncio

_RETURNED = Finish("returned")

Given = tuple[int, float, Sequence[Call], float, int]
"""The fields of a `Give`, from its run on."""


class Link(Protocol):
    """What an executor needs of the thread or the process that it lives in."""

    def send(self, report: Report, /) -> None:
        """On return the worker will find the report, even if this process dies at once."""

    def ring(self) -> None: ...

    def write(self, attempt: Attempt, data: bytes) -> None: ...

    def is_spent(self) -> bool:
        """Called after each attempt: whether this executor is fit for no more."""

    def is_stopping(self) -> bool:
        """Whether the worker is, as far as is known here."""

    async def clear_up(self, attempt: Attempt) -> None:
        """End what a cancelled async attempt has started."""


class Executor:
    """A call is reported as begun, and only then is the time compared with the run's `begin_by`.

    So a dispatcher that has read all the reports after that time knows which calls will never begin, and needs no
    answer from an executor that may be blocked.
    """

    def __init__(self, tasks: TaskSet, link: Link) -> None:
        self._tasks, self._link = tasks, link
        self.write = link.write
        self.running: dict[int, Attempt] = {}  # by run
        self._async_tasks: dict[int, asyncio.Task[None]] = {}
        self._followers: dict[int, Given] = {}  # by the run that each waits for
        self._will_ring = False

    def run(self, given: Given) -> None:
        run, begin_by, calls, quiet_until, _ = given
        link, running, around = self._link, self.running, self._tasks.around
        send, is_spent, tasks = link.send, link.is_spent, self._tasks.by_name()
        report: Report = BEGAN, run, monotonic()
        for call in calls:
            task = tasks.get(call.address)
            attempt = running[run] = Attempt(call, task, self)  # type: ignore[arg-type]
            send(report)
            if monotonic() >= begin_by:
                del running[run]
                report = SKIPPED, run
                break
            if call.metered:
                link.ring()
            try:
                # A context of its own, so that nothing which one task sets, such as a principal, reaches the next.
                finish = _RETURNED if task is None else Context().run(attempt.run, task, around)
            except BaseException:  # it was cancelled at its very edge
                finish = Finish("failed")
            del running[run]
            attempt.port = None
            if attempt.cancelled:
                report = ENDED, run, monotonic(), False, *Finish("stopped", error=finish.error)
                break
            if is_spent():
                send((ENDED, run, monotonic(), False, *finish))
                report = SKIPPED, run
                break
            report = (PASSED, run, monotonic()) if finish is OK else (ENDED, run, monotonic(), True, *finish)
        send(report)
        if monotonic() >= quiet_until:
            link.ring()

    def start(self, loop: asyncio.AbstractEventLoop, runs: Iterable[Given]) -> None:
        """Call it on the event loop. Each call is an asyncio task of its own, and starts the next as it ends."""
        for given in runs:
            if given[4] in self._async_tasks:
                self._followers[given[4]] = given  # one that it displaces has been taken back
            else:
                self._start(loop, given, 0)

    def _start(self, loop: asyncio.AbstractEventLoop, given: Given, position: int) -> None:
        coroutine = self._run_async(loop, given, position)
        self._async_tasks[given[0]] = loop.create_task(coroutine, context=Context())

    async def _run_async(self, loop: asyncio.AbstractEventLoop, given: Given, position: int) -> None:
        run, begin_by, calls, quiet_until, _ = given
        link, call, finish = self._link, calls[position], _RETURNED
        task = self._tasks.by_name().get(call.address)
        attempt = self.running[run] = Attempt(call, task, self)  # type: ignore[arg-type]
        link.send((BEGAN, run, monotonic()))
        if monotonic() >= begin_by:
            del self.running[run]
            link.send((SKIPPED, run))
        else:
            if call.metered:
                link.ring()
            if task is not None:
                finish = await attempt.run_async(task, self._tasks.around)
            if finish.word == "failed" and not attempt.cancelled and await self._is_loop_ending(run):
                finish = Finish("left")
            del self.running[run]
            attempt.port = None
            if attempt.cancelled:
                finish = Finish("stopped", error=finish.error)
                await link.clear_up(attempt)
            link.is_spent()
            link.send((ENDED, run, monotonic(), False, *finish))
            if position + 1 < len(calls) and finish.word != "left":
                return self._start(loop, given, position + 1)
        del self._async_tasks[run]
        if not self._will_ring and monotonic() >= quiet_until:
            self._will_ring = True
            loop.call_soon(self._ring, context=Context())  # once for all that end in this turn of the loop
        if (follower := self._followers.pop(run, None)) is not None and finish.word != "left":
            self._start(loop, follower, 0)
        return None

    def _ring(self) -> None:
        self._will_ring = False
        self._link.ring()

    async def _is_loop_ending(self, run: int) -> bool:
        """An application's loop cancels all its tasks as it ends, among them the one that stops this worker."""
        import asyncio

        if not self._async_tasks[run].cancelling():
            return False
        await asyncio.sleep(0)
        return self._link.is_stopping()

    def cancel(self, run: int, fire_id: int, then: Callable[[], object] = lambda: None) -> Attempt | None:
        """Safe from any thread. If it returns the attempt, that will finish as `stopped`.

        An async attempt is also cancelled on its loop, and `then` is called there.
        """
        attempt = self.running.get(run)
        if attempt is None or attempt.fire_id != fire_id:
            return None
        attempt.cancelled = True
        if self.running.get(run) is not attempt:
            return None

        def on_loop(task: asyncio.Task[Any]) -> None:
            then()
            if self.running.get(run) is attempt:
                task.cancel()

        if (task := self._async_tasks.get(run)) is not None:
            with suppress(RuntimeError):  # the loop has closed
                task.get_loop().call_soon_threadsafe(on_loop, task)
        return attempt

    def starve(self, run: int) -> None:
        if (attempt := self.running.get(run)) is not None:
            attempt.starved = True

    def is_async(self, address: str) -> bool:
        return (task := self._tasks.by_name().get(address)) is not None and task.is_async

    def note_waits(self, attempt: Attempt, queues: tuple[str, ...]) -> None:
        for run, each in list(self.running.items()):
            if each is attempt:
                self._link.send((WAITS, run, queues))
                self._link.ring()


def track_threads(loop: asyncio.AbstractEventLoop) -> None:
    """Note each attempt's calls to `asyncio.to_thread` and the like, which go on when it is cancelled."""
    import asyncio

    run_in_executor = loop.run_in_executor

    def tracked(pool: Any, function: Callable[..., Any], *arguments: Any) -> Any:
        if (attempt := current_attempt.get()) is None:
            return run_in_executor(pool, function, *arguments)
        threads = attempt.threads = attempt.threads if attempt.threads is not None else set()
        if pool is not None:
            threads.add(future := pool.submit(function, *arguments))
            future.add_done_callback(threads.discard)
            return asyncio.wrap_future(future, loop=loop)

        def call() -> Any:
            threads.add(call)
            try:
                return function(*arguments)
            finally:
                threads.remove(call)

        return run_in_executor(pool, call)

    if "run_in_executor" not in vars(loop):
        loop.run_in_executor = tracked  # type: ignore[method-assign, assignment]


def run_loop(loop: asyncio.AbstractEventLoop, closed: asyncio.Event) -> None:
    """Run an executor's own event loop until `closed` is set."""
    import asyncio

    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        while not closed.is_set():
            # asyncio lets these out of the loop from any task that a task starts. Its parent gets them as well.
            with suppress(SystemExit, KeyboardInterrupt):
                runner.run(closed.wait())
