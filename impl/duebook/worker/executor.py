"""An executor's own side: making the calls of a run, and reporting on them. A thread and a child both use this."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import Context
from time import monotonic
from typing import TYPE_CHECKING, Any, Protocol

from duebook.work.attempt import Attempt, Call, Finish, current_attempt
from duebook.work.register import TaskSet
from duebook.worker.messages import BEGAN, ENDED, SKIPPED, WAITS, Report

if TYPE_CHECKING:
    import asyncio

_RETURNED = Finish("returned")


class Link(Protocol):
    """What an executor needs of the thread or the process that it lives in."""

    def send(self, *reports: Report) -> None:
        """On return the worker will find the reports, even if this process dies at once."""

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

    def run(self, run: int, begin_by: float, calls: Sequence[Call]) -> None:
        link, running, around = self._link, self.running, self._tasks.around
        tasks = self._tasks.by_name()
        report: Report = BEGAN, run, monotonic()
        for call in calls:
            task = tasks.get(call.address)
            attempt = running[run] = Attempt(call, task, self)  # type: ignore[arg-type]
            link.send(report)
            if (began := monotonic()) >= begin_by:
                del running[run]
                link.send((SKIPPED, run))
                break
            if call.metered:
                link.ring()
            try:
                # A context of its own, so that nothing which one task sets, such as a principal, reaches the next.
                finish = _RETURNED if task is None else Context().run(attempt.run, task, around)
            except BaseException:  # it was cancelled at its very edge
                finish = Finish("failed")
            finish = self._end(run, attempt, finish)
            is_over = link.is_spent() or attempt.cancelled
            report = (ENDED, run, max(monotonic(), began), not is_over, *finish)
            if is_over or call is calls[-1]:
                link.send(report, *([(SKIPPED, run)] if is_over and not attempt.cancelled else ()))
                break
        link.ring()

    def start(self, run: int, begin_by: float, calls: Sequence[Call], position: int = 0) -> None:
        """Call it on the event loop. Each call is an asyncio task of its own, and starts the next as it ends."""
        import asyncio

        coroutine = self._run_async(run, begin_by, calls, position)
        self._async_tasks[run] = asyncio.get_running_loop().create_task(coroutine, context=Context())

    async def _run_async(self, run: int, begin_by: float, calls: Sequence[Call], position: int) -> None:
        link, call = self._link, calls[position]
        task = self._tasks.by_name().get(call.address)
        attempt = self.running[run] = Attempt(call, task, self)  # type: ignore[arg-type]
        link.send((BEGAN, run, monotonic()))
        if monotonic() >= begin_by:
            del self.running[run]
            link.send((SKIPPED, run))
        else:
            if call.metered:
                link.ring()
            finish = _RETURNED if task is None else await attempt.run_async(task, self._tasks.around)
            if finish.word == "failed" and not attempt.cancelled and await self._is_loop_ending(run):
                finish = Finish("left")
            finish = self._end(run, attempt, finish)
            if finish.word == "stopped":
                await link.clear_up(attempt)
            link.is_spent()
            link.send((ENDED, run, monotonic(), False, *finish))
            if position + 1 < len(calls) and finish.word != "left":
                return self.start(run, begin_by, calls, position + 1)
        del self._async_tasks[run]
        return link.ring()

    async def _is_loop_ending(self, run: int) -> bool:
        """An application's loop cancels all its tasks as it ends, among them the one that stops this worker."""
        import asyncio

        if not self._async_tasks[run].cancelling():
            return False
        await asyncio.sleep(0)
        return self._link.is_stopping()

    def _end(self, run: int, attempt: Attempt, finish: Finish) -> Finish:
        del self.running[run]
        attempt.port = None
        return Finish("stopped", error=finish.error) if attempt.cancelled else finish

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

    def note_waits(self, attempt: Attempt, queues: tuple[str, ...]) -> None:
        for run, each in list(self.running.items()):
            if each is attempt:
                self._link.send((WAITS, run, queues))
                self._link.ring()


def track_threads(loop: asyncio.AbstractEventLoop) -> None:
    """Note each attempt's calls to `asyncio.to_thread` and the like, which go on when it is cancelled."""
    from concurrent.futures import ThreadPoolExecutor

    run_in_executor = loop.run_in_executor

    def tracked(pool: Any, function: Callable[..., Any], *arguments: Any) -> Any:
        attempt = current_attempt.get()
        if attempt is None or not isinstance(pool, ThreadPoolExecutor | None):
            return run_in_executor(pool, function, *arguments)
        threads = attempt.threads = attempt.threads if attempt.threads is not None else set()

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
