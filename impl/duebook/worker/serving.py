"""Running a worker for a book: blocking, in the background, or inside an event loop."""

from __future__ import annotations

import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any, Self, Unpack

from duebook.engine.operations import Operations
from duebook.errors import StoreError
from duebook.work.attempt import in_fire
from duebook.work.register import TaskSet
from duebook.worker.boot import run_boot_lines
from duebook.worker.executors import Code, Executors
from duebook.worker.loop import WhenIdle, Worker
from duebook.worker.settings import ServeOptions as ServeOptions
from duebook.worker.settings import Settings
from duebook.worker.threads import Threads

if TYPE_CHECKING:
    import asyncio

LAST_WORD_S = 2.0
"""How long after a second signal the process ends, even if the store never answers."""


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


class Serving:
    """A worker. Use it with `with` or `async with` to run it in the background. docs/workers.md has the options."""

    def __init__(
        self, engine: Operations, tasks: TaskSet, active: set[Serving], **options: Unpack[ServeOptions]
    ) -> None:
        self._engine, self._settings = engine, Settings(options)
        self._code: TaskSet | Code | None = tasks.wrapped_in(self._settings.around)
        self._beat: Callable[[], None] = lambda: None
        if self._settings.heartbeat is not None:
            from duebook.notify.heartbeat import Heartbeat

            self._beat = Heartbeat(self._settings.heartbeat).beat
        self.on_step: Callable[[int], None] = lambda started: None
        self._signals = 0
        self._active = active
        self._worker: Worker | None = None
        self._stop_asked = False
        self._done = threading.Event()
        self._problem: BaseException | None = None
        self._pid = os.getpid()
        self._needs: list[object] = []  # the thread and the event loop without which it cannot stop
        active.add(self)

    def load_apart(self, load: Callable[[], TaskSet] | None, import_again: Callable[[], object]) -> None:
        """Serve what `load` gives in the parent of the child processes, so that this one imports none of it."""
        self._code = load and Code(load, import_again)

    def _executors(self, loop: asyncio.AbstractEventLoop | None) -> Executors:
        code, settings = self._code, self._settings
        if code is None or (isinstance(code, TaskSet) and not settings.limits.isolated):
            return Threads(code, loop)
        from duebook.worker.children import Children

        return Children(code, settings.start_method, settings.max_memory_mb)

    def _after_step(self, started: int) -> None:
        self._beat()
        self.on_step(started)

    def _start(self, loop: asyncio.AbstractEventLoop | None) -> Worker:
        self._pid = os.getpid()
        self._needs += [] if loop is None else [loop]
        settings = self._settings
        try:
            worker = self._worker = Worker(
                self._engine,
                self._executors(loop),
                settings.limits,
                lease_ms=settings.lease_ms,
                grace_s=settings.grace_s,
                on_step=self._after_step,
            )
            if self._stop_asked:
                worker.stop()
            worker.start()
        except BaseException:
            self._active.discard(self)
            self._done.set()
            raise
        return worker

    def _run(self, worker: Worker, when_idle: WhenIdle | None = None) -> None:
        from duebook.notify.courier import Courier

        self._needs.append(threading.current_thread())
        with ExitStack() as ending:
            ending.callback(self._done.set)
            ending.callback(self._active.discard, self)
            courier = Courier(self._engine.store)
            ending.callback(courier.stop)
            with suppress(
                RuntimeError
            ):  # no thread can be had; the messages wait in the store for another worker
                courier.start()
            if when_idle is None:
                with suppress(StoreError):  # the loop meets the same trouble, and reports it
                    run_boot_lines(self._engine)
            worker.run(when_idle)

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
        self._signals += 1
        if self._worker is not None:
            self._worker.stop()
        if self._signals == 2:
            import _thread  # `threading` takes locks, which the interrupted code may hold

            _thread.start_new_thread(self._end_regardless, (number,))

    def _end_regardless(self, number: int) -> None:
        time.sleep(LAST_WORD_S)
        if not self._done.is_set():
            os._exit(128 + number)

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
        if self._worker is not None and self._pid == os.getpid():
            self._worker.stop_once()
        elif self._worker is not None and in_fire():
            from duebook.worker import child

            if child.this_child is not None:
                child.this_child.stop_worker()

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
