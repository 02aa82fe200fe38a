"""Where a worker's attempts run: threads for sync tasks, an event loop for async ones, runners for commands."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import asyncio

    from duebook.store.base import Store
    from duebook.work.launcher import Launcher, OnExit


class Interrupted(BaseException):
    """Raised inside a sync task that has timed out, or whose attempt is no longer the current one."""


def interrupt_thread(thread_id: int) -> None:
    """It lands at the thread's next line of Python, so not before a blocking call returns."""
    import ctypes

    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread_id), ctypes.py_object(Interrupted))


class Engines:
    """Each is started on first use. The threads are daemons; only those that a task starts delay the exit."""

    def __init__(self, store: Store, lease_ms: int, on_exit: OnExit, loop: asyncio.AbstractEventLoop | None):
        self._launcher_arguments = store.location, lease_ms, on_exit, store.clock
        self._launcher: Launcher | None = None
        self._loop = loop
        self._own_loop: asyncio.Event | None = None
        self._lock = threading.Lock()
        self._idle: list[SimpleQueue[Callable[[], bool] | None]] = []
        self._closed = False

    def in_thread(self, work: Callable[[], bool]) -> None:
        """`work` returns whether its thread may be used again."""
        with self._lock:
            inbox = self._idle.pop() if self._idle else None
        if inbox is None:
            inbox = SimpleQueue()
            threading.Thread(target=self._serve, args=(inbox,), name="duebook-task", daemon=True).start()
        inbox.put(work)

    def _serve(self, inbox: SimpleQueue[Callable[[], bool] | None]) -> None:
        try:
            while (work := inbox.get()) is not None and work():
                with self._lock:
                    if self._closed:
                        return
                    self._idle.append(inbox)
        except Interrupted:  # it arrived just after its task had ended
            return

    def loop(self) -> asyncio.AbstractEventLoop:
        """The application's loop if the worker is embedded in one, else the worker's own."""
        with self._lock:
            if self._loop is None:
                import asyncio

                self._loop, self._own_loop = asyncio.new_event_loop(), asyncio.Event()
                arguments = self._loop, self._own_loop
                threading.Thread(target=_run_until, args=arguments, name="duebook-async", daemon=True).start()
            return self._loop

    def launcher(self) -> Launcher:
        with self._lock:
            if self._launcher is None:
                from duebook.work.launcher import Launcher

                self._launcher = Launcher(*self._launcher_arguments)
            return self._launcher

    def close(self) -> None:
        with self._lock:
            self._closed = True
            while self._idle:
                self._idle.pop().put(None)
        if self._launcher is not None:
            self._launcher.close()
        if self._loop is not None and self._own_loop is not None:
            self._loop.call_soon_threadsafe(self._own_loop.set)


def _run_until(loop: asyncio.AbstractEventLoop, closed: asyncio.Event) -> None:
    import asyncio

    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        while not closed.is_set():
            # asyncio lets these out of the loop from any task that a task starts. Its parent gets them as well.
            with suppress(SystemExit, KeyboardInterrupt):
                runner.run(closed.wait())
