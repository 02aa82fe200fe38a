"""Running a worker for a book: blocking, in the background, or inside an event loop."""

from __future__ import annotations

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self

from duebook import values
from duebook.engine.operations import Operations
from duebook.errors import Refused, StoreError, quoted
from duebook.time.durations import parse_duration
from duebook.work.attempt import in_fire
from duebook.work.task import Duration, TaskSet, refuse_unknown
from duebook.worker.loop import DEFAULT_CONCURRENCY, DEFAULT_GRACE_S, WhenIdle, Worker

if TYPE_CHECKING:
    import asyncio

MAX_CONCURRENCY = 10_000
MIN_LEASE_MS = 1000


def running_loop() -> asyncio.AbstractEventLoop | None:
    module = sys.modules.get("asyncio")  # not imported means not running, and importing it takes 30 ms
    loop: asyncio.AbstractEventLoop | None = None if module is None else module._get_running_loop()
    return loop


_displaced: dict[signal.Signals, Any] = {}
"""The handlers that a worker on the main thread has replaced."""


def _restore_signals() -> None:
    while _displaced:
        signal.signal(*_displaced.popitem())


if hasattr(os, "register_at_fork"):  # or a process that a task forks would ignore SIGTERM
    os.register_at_fork(after_in_child=_restore_signals)


def parse_lease(lease: object, field: str = "lease") -> int:
    if (lease_ms := parse_duration(lease, field)) < MIN_LEASE_MS:
        raise Refused("invalid_duration", f"{field} {quoted(lease)} is too short to renew. Give 1s or more.")
    return lease_ms


class Serving:
    """A worker. Use it with `with` or `async with` to run it in the background.

    `queues` limits it to those queues, and may give each its own concurrency; otherwise every queue is served,
    each with `concurrency`. At a stop, running tasks have `grace` to finish; then they pass to another worker.
    """

    def __init__(
        self,
        book: Operations,
        tasks: TaskSet,
        active: set[Serving],
        *,
        concurrency: int = DEFAULT_CONCURRENCY,
        queues: Mapping[str, int] | Iterable[str] | None = None,
        lease: Duration = 60,
        grace: Duration = DEFAULT_GRACE_S,
        **unknown: object,
    ) -> None:
        refuse_unknown(unknown, ("concurrency", "queues", "lease", "grace"))
        concurrency = values.count(concurrency, "concurrency", 1, MAX_CONCURRENCY)
        if queues is not None and not isinstance(queues, Mapping):
            listed = [queues] if isinstance(queues, str) or not isinstance(queues, Iterable) else queues
            queues = {values.queue_name(queue, "queues"): concurrency for queue in listed}
        named = {
            values.queue_name(queue): values.count(
                slots, f"The concurrency of queue {queue}", 1, MAX_CONCURRENCY
            )
            for queue, slots in (queues or {}).items()
        }
        if queues is not None and not named:
            raise Refused("invalid_name", "queues is empty. Name a queue, or leave it out to serve them all.")
        lease_ms, grace_s = parse_lease(lease), parse_duration(grace, "grace") / 1000
        self._make: Callable[[asyncio.AbstractEventLoop | None], Worker] = lambda loop: Worker(
            book,
            tasks,
            concurrency=concurrency,
            queues=named or None,
            lease_ms=lease_ms,
            grace_s=grace_s,
            loop=loop,
        )
        self._active = active
        self._worker: Worker | None = None
        self._stop_asked = False
        self._done = threading.Event()
        self._problem: BaseException | None = None
        self._pid = os.getpid()
        self._needs: list[object] = []  # the thread and the event loop without which it cannot stop
        active.add(self)

    def _start(self, loop: asyncio.AbstractEventLoop | None) -> Worker:
        self._pid = os.getpid()
        self._needs += [] if loop is None else [loop]
        try:
            worker = self._worker = self._make(loop)
            if self._stop_asked:
                worker.stop()
            worker.start()
        except BaseException:
            self._active.discard(self)
            self._done.set()
            raise
        return worker

    def _run(self, worker: Worker, when_idle: WhenIdle | None = None) -> None:
        self._needs.append(threading.current_thread())
        try:
            worker.run(when_idle)
        finally:
            self._active.discard(self)
            self._done.set()

    def run(self, *, when_idle: WhenIdle | None = None, on_start: Callable[[], None] = lambda: None) -> None:
        """Serve on this thread. On the main thread, SIGTERM and Ctrl-C stop it; a second one stops it at once."""
        signals = (
            (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        )
        before = {} if when_idle else {number: signal.signal(number, self._on_signal) for number in signals}
        _displaced.update(before)
        try:
            worker = self._start(None)
            on_start()
            self._run(worker, when_idle)
        finally:
            if before:
                _restore_signals()

    def _on_signal(self, number: int, frame: object) -> None:
        self._stop_asked = True
        if self._worker is not None:
            self._worker.stop()

    def _in_background(self, loop: asyncio.AbstractEventLoop | None, on_done: Callable[[], object]) -> None:
        worker = self._start(loop)

        def run() -> None:
            try:
                self._run(worker)
            except BaseException as problem:
                import logging

                self._problem = problem
                logging.getLogger("duebook.worker").critical(
                    "The worker has stopped: %s", problem, exc_info=True
                )
            finally:
                on_done()

        self._thread = threading.Thread(target=run, name="duebook-worker", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """Ask it to stop, without waiting."""
        self._stop_asked = True
        if self._worker is not None and self._pid == os.getpid() and not self._worker.stopping:
            self._worker.stop()

    def waits_for_caller(self) -> bool:
        """Whether `wait` would be waiting for itself: in a task, a signal handler, or the tasks' event loop."""
        return in_fire() or threading.current_thread() in self._needs or running_loop() in self._needs

    def wait(self) -> None:
        """Wait until it has stopped. In a forked child there is nothing to wait for: threads stay with the parent."""
        if self._worker is not None and self._pid == os.getpid():
            self._done.wait()

    def __enter__(self) -> Self:
        self._in_background(None, lambda: None)
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()
        if self._pid == os.getpid():
            self._thread.join()
        if self._problem is not None:
            raise self._problem

    async def __aenter__(self) -> Self:
        """Async tasks run on this event loop, so they can share the application's clients and pools."""
        import asyncio

        loop = asyncio.get_running_loop()
        ended = self._ended = asyncio.Event()
        try:
            await asyncio.to_thread(
                self._in_background, loop, lambda: loop.is_closed() or loop.call_soon_threadsafe(ended.set)
            )
        except asyncio.CancelledError:
            self.stop()
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.stop()
        await self._ended.wait()
        if self._problem is not None:
            raise self._problem

    async def run_async(self) -> None:
        """Serve until stopped or cancelled."""
        try:
            async with self:
                await self._ended.wait()
        except StoreError as problem:
            if problem.code != "store_closed" or not self._stop_asked:  # closed before it could start
                raise
