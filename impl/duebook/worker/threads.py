"""An embedded worker's executors: threads of the application's process, and one event loop.

Nothing can be killed here, and nothing is thrown into a thread. A cancelled attempt keeps its slot until it returns.
"""

from __future__ import annotations

import logging
import threading
from collections.abc import Mapping
from contextlib import suppress
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

from duebook.process.channel import ring
from duebook.work import overhearing
from duebook.work.attempt import Attempt, log_failure
from duebook.work.register import TaskSet
from duebook.worker import messages
from duebook.worker.costs import Served
from duebook.worker.executor import Executor, Given, run_loop, track_threads
from duebook.worker.executors import Failure, Hookup
from duebook.worker.messages import Cancel, Dismiss, Give, Order, Report, Start, Starve

if TYPE_CHECKING:
    import asyncio

    from duebook.work.task import Task

log = logging.getLogger("duebook.worker")


def describe(tasks: Mapping[str, Task[..., Any]]) -> dict[str, Served]:
    return {address: Served(task.name, task.action.queue, task.is_async) for address, task in tasks.items()}


def log_clashes(tasks: TaskSet) -> None:
    for clash, is_unserved in tasks.clashes():
        log.log(
            logging.ERROR if is_unserved else logging.INFO, "%s Neither answers to that name alone.", clash
        )


class Threads:
    """Async tasks run on `loop` if it is given. The threads are daemons, so a hung task does not delay an exit."""

    isolated = False

    def __init__(self, tasks: TaskSet | None, loop: asyncio.AbstractEventLoop | None = None) -> None:
        self._tasks, self._loop = tasks, loop
        self._loop_closed: asyncio.Event | None = None
        self._threads: dict[int, _Thread] = {}
        self._reports: list[tuple[int, list[Report]]] = []  # of threads that are gone, or never were
        self._served: tuple[object, dict[str, Served]] = None, {}
        self._is_overhearing = False
        self._is_ringing = False

    def open(self, hookup: Hookup) -> None:
        self.hookup = hookup
        if self._tasks is not None:
            log_clashes(self._tasks)

    def served(self) -> Mapping[str, Served]:
        if self._tasks is not None and (tasks := self._tasks.by_name()) is not self._served[0]:
            self._served = tasks, describe(tasks)
        return self._served[1]

    def carry_out(self, orders: list[Order]) -> None:
        for_loops: dict[_Thread, list[Given]] = {}
        for order in orders:
            if not isinstance(order, Give):
                self._carry_out(order)
            elif (thread := self._threads[order.executor]).loop is None:
                thread.inbox.put(order[1:])
            else:
                for_loops.setdefault(thread, []).append(order[1:])
        for thread, runs in for_loops.items():
            assert thread.loop is not None
            with suppress(RuntimeError):  # the application's loop has closed, so the runs will be taken back
                thread.loop.call_soon_threadsafe(thread.executor.start, thread.loop, runs)

    def _carry_out(self, order: Order) -> None:
        if isinstance(order, Start):
            self._start(order)
        elif isinstance(order, Cancel):
            self._threads[order.executor].executor.cancel(order.run, order.fire_id)
        elif isinstance(order, Starve):
            self._threads[order.executor].executor.starve(order.run)
        elif isinstance(order, Dismiss):
            self._threads.pop(order.executor).inbox.put(None)
            self._reports.append((order.executor, [(messages.GONE, "left", False)]))

    def _start(self, order: Start) -> None:
        assert self._tasks is not None
        if not self._is_overhearing:
            self._is_overhearing = True
            overhearing.start()
        try:
            thread = _Thread(self, self._tasks, self._own_loop() if order.is_async else None)
            if not order.is_async:
                threading.Thread(target=thread.serve, name="duebook-task", daemon=True).start()
        except (RuntimeError, OSError, MemoryError) as problem:
            self._reports.append((order.executor, [(messages.UNSTARTED, f"was refused ({problem})")]))
        else:
            self._threads[order.executor] = thread
            thread.send((messages.READY,))
        self.ring()

    def _own_loop(self) -> asyncio.AbstractEventLoop:
        if self._loop is None:
            import asyncio

            loop, closed = asyncio.new_event_loop(), asyncio.Event()
            try:
                threading.Thread(
                    target=run_loop, args=(loop, closed), name="duebook-async", daemon=True
                ).start()
            except BaseException:
                loop.close()
                raise
            self._loop, self._loop_closed = loop, closed
        track_threads(self._loop)
        return self._loop

    def ring(self) -> None:
        if not self._is_ringing:
            self._is_ringing = True
            ring(self.hookup.bell)

    def collect(self) -> list[tuple[int, list[Report]]]:
        self._is_ringing = False
        found, self._reports = self._reports, []
        for number, thread in self._threads.items():
            if reports := thread.reports:
                found.append((number, taken := reports[:]))
                del reports[: len(taken)]  # its thread may have added more
        return found

    def outdated(self, executor: int, lacking: str | None) -> None:
        pass  # threads share their code

    def log_failures(self, failures: list[Failure]) -> None:
        for failure in failures:
            log_failure(*failure)

    def close(self) -> None:
        while self._threads:
            self._threads.popitem()[1].inbox.put(None)
        if self._loop is not None and self._loop_closed is not None:
            self._loop.call_soon_threadsafe(self._loop_closed.set)
            self._loop_closed = None
        if self._is_overhearing:
            self._is_overhearing = False
            overhearing.stop()


class _Thread:
    """One executor and its `Link`. With a `loop`, it stands for the thread of that."""

    def __init__(self, threads: Threads, tasks: TaskSet, loop: asyncio.AbstractEventLoop | None) -> None:
        self._threads, self.loop = threads, loop
        self.inbox: SimpleQueue[Given | None] = SimpleQueue()
        self.reports: list[Report] = []
        self.send = self.reports.append
        self.executor = Executor(tasks, self)

    def serve(self) -> None:
        while (given := self.inbox.get()) is not None:
            self.executor.run(given)
            del given  # its arguments may be large

    def ring(self) -> None:
        self._threads.ring()

    def write(self, attempt: Attempt, data: bytes) -> None:
        if self._threads.hookup.write(attempt.fire_id, attempt.attempt, data):
            self.ring()

    def is_spent(self) -> bool:
        return False

    def is_stopping(self) -> bool:
        return self._threads.hookup.is_stopping()

    async def clear_up(self, attempt: Attempt) -> None:
        """A thread cannot be stopped, so the attempt lasts as long as those that it was waiting for."""
        import asyncio

        with suppress(asyncio.CancelledError):  # the loop is ending
            while attempt.threads:
                await asyncio.sleep(0.02)
