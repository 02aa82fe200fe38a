"""A child process: it runs a worker's tasks on its main thread, one at a time or on one event loop.

A second thread reads the worker's orders, so that a task can be asked to stop. The asking is gentle: `cancelled` is
set, what the task started gets SIGTERM, and `Stopped` is raised in it. Force is the preloader's.
"""

from __future__ import annotations

import contextlib
import faulthandler
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable
from math import inf
from queue import SimpleQueue
from time import monotonic
from types import FrameType
from typing import TYPE_CHECKING, Any

from duebook.process import channel
from duebook.process.channel import Channel
from duebook.process.turns import set_long_turns
from duebook.work import overhearing, waiting
from duebook.work.attempt import Attempt, Call, current_attempt, log_failure
from duebook.work.register import TaskSet
from duebook.worker import messages
from duebook.worker.cleaning_up import is_cleaning_up
from duebook.worker.executor import Executor, Given, run_loop
from duebook.worker.messages import Report

if TYPE_CHECKING:
    from duebook.worker.offshoots import Offshoots

BLOCKED_S = 0.5
"""An event loop that has not taken a cancellation up by then is blocked."""

RING_EVERY_S = 0.2
"""Output wakes the worker at most this often. The worker looks again a little later than that."""

_ASK_AGAIN_S = 0.02
_ONLY_TO_ENTER = getattr(os, "O_PATH", os.O_RDONLY)

this_child: Child | None = None


class Stopped(BaseException):
    """Raised in a task whose process is about to end, so that its `finally` blocks run."""


def serve(
    load: Callable[[], TaskSet], max_memory_mb: int | None, end: socket.socket, bell: socket.socket
) -> None:
    global this_child
    link = Channel(end)
    try:
        tasks = load()
    except BaseException:
        link.send((messages.OUTDATED, None))
        raise
    this_child = Child(tasks, max_memory_mb, link, bell)
    this_child.serve()


class Child:
    """It is the `Link` of its executor."""

    def __init__(self, tasks: TaskSet, max_memory_mb: int | None, link: Channel, bell: socket.socket) -> None:
        self._channel, self._bell, self._max_memory_mb = link, bell, max_memory_mb
        self._executor, self._addresses = Executor(tasks, self), set(tasks.by_name())
        self._inbox: SimpleQueue[tuple[Any, ...]] = SimpleQueue()
        self._hand_over: Callable[[tuple[Any, ...]], object] = self._inbox.put
        self._offshoots: Offshoots | None = None
        self._to_interrupt: dict[Attempt, float] = {}  # each with the time from which to do so
        self._blocker: str | None = None
        self._rang_at, self._long_at, self._has_long_turns = 0.0, inf, False
        self._is_spent = self._is_judging = False
        self._pid = os.getpid()
        self._folder: int | str = (
            os.getcwd() if sys.platform == "win32" else os.open(os.curdir, _ONLY_TO_ENTER)
        )

    def serve(self) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGTERM, self._on_sigterm)
        if sys.platform != "win32":
            os.register_at_fork(after_in_child=self._in_fork)
        with contextlib.suppress(Exception):  # the standard streams may be any objects, or none
            sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")  # type: ignore[union-attr]
            faulthandler.enable()
        overhearing.start()
        threading.Thread(target=self._read_orders, name="duebook-orders", daemon=True).start()
        while (order := self._inbox.get())[0] != "dismiss":
            if order[0] == "give":
                self._run(order[1])
            elif order[0] == "log":
                for failure in order[1]:
                    log_failure(*failure)
            elif order[1]:
                self._serve_loop()
                break
            else:
                self._report_ready()
            del order  # its arguments may be large
        _flush_telemetry()

    def _run(self, runs: list[Given]) -> None:
        waiting.only_running = self._executor.running
        for given in runs:
            self._executor.run(given)
        self._long_at = inf
        signal.signal(signal.SIGTERM, self._on_sigterm)  # a task may have put its own there
        if self._has_long_turns:
            self._has_long_turns = False
            set_long_turns(self._pid, False)

    def _serve_loop(self) -> None:
        import asyncio

        from duebook.worker.offshoots import Offshoots

        loop, closed = asyncio.new_event_loop(), asyncio.Event()
        self._offshoots = Offshoots(loop)

        def hand_over(order: tuple[Any, ...]) -> None:
            loop.call_soon_threadsafe(
                *((self._executor.start, loop, order[1]) if order[0] == "give" else (closed.set,))
            )

        self._hand_over = hand_over
        if self._inbox.empty():  # or it was dismissed as it started
            self._report_ready()
            run_loop(loop, closed)

    def _report_ready(self) -> None:
        self.send((messages.READY,))
        self.ring()

    # The thread that reads orders

    def _read_orders(self) -> None:
        if sys.platform != "win32":
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])  # it must interrupt the main thread
        link = self._channel
        try:
            while not link.has_ended:
                link.wait(_ASK_AGAIN_S if self._to_interrupt or self._long_at != inf else None)
                if monotonic() >= self._long_at:
                    self._long_at, self._has_long_turns = inf, True
                    set_long_turns(self._pid, True)
                for order in link.receive():
                    self._take(order)
                if link.was_full:
                    self.ring()
                if self._to_interrupt:
                    self._interrupt()
        finally:
            os._exit(1)  # with the worker gone, another will run these fires

    def _take(self, order: tuple[Any, ...]) -> None:
        if order[0] == "give":
            if self._offshoots is None:
                self._long_at = monotonic() + _ASK_AGAIN_S
            for given in order[1]:
                given[2][:] = [tuple.__new__(Call, (*call, None)) for call in given[2]]
                if lacking := {call.address for call in given[2]} - self._addresses:
                    self.send((messages.OUTDATED, lacking.pop()))
            self._hand_over(order)
        elif order[0] == "cancel":
            self._cancel(*order[1:])
        elif order[0] == "starve":
            self._executor.starve(order[1])
        else:
            self._hand_over(order)

    def _cancel(self, run: int, fire_id: int) -> None:
        if (attempt := self._executor.running.get(run)) is None or attempt.fire_id != fire_id:
            return
        if self._offshoots is not None:
            attempt.cancelled = True  # first, or it could see its process end, return, and count as done
            if self._executor.running.get(run) is attempt:
                self._offshoots.terminate(attempt)
            self._to_interrupt[attempt] = monotonic() + BLOCKED_S
            self._executor.cancel(run, fire_id, lambda: self._to_interrupt.pop(attempt, None))
        elif self._executor.cancel(run, fire_id):
            self._to_interrupt[attempt] = monotonic() + _ASK_AGAIN_S
            if sys.platform != "win32":
                os.killpg(0, signal.SIGTERM)

    def _interrupt(self) -> None:
        now = monotonic()
        for attempt in [each for each in list(self._to_interrupt) if each.port is None]:
            self._to_interrupt.pop(attempt, None)
        if self._blocker is not None:
            self.send((messages.BLOCKED, self._blocker))
            self._blocker = None
        if any(at <= now for at in list(self._to_interrupt.values())):
            if sys.platform == "win32":
                signal.raise_signal(signal.SIGTERM)
            elif (
                signal.getsignal(signal.SIGTERM) == self._on_sigterm
            ):  # a task's own handler has been told once
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)

    # The main thread

    def _on_sigterm(self, number: int, frame: FrameType | None) -> None:
        """One from anybody else is ignored: the worker has had it too, and gives running tasks their time."""
        if (attempt := current_attempt.get()) is None or not self._to_interrupt or self._is_judging:
            return
        if attempt not in self._to_interrupt:
            self._blocker = attempt.task.name if self._offshoots is not None else None
            return
        self._is_judging = True  # reading the source can take longer than it is until the next signal
        try:
            if attempt.cancelled and not is_cleaning_up(frame):
                self._to_interrupt.pop(attempt, None)
                raise Stopped("The task was here when it was stopped.")
        finally:
            self._is_judging = False

    def _in_fork(self) -> None:
        """A process that a task forks is an ordinary one, with no way to the worker."""
        global this_child
        this_child = None
        if signal.getsignal(signal.SIGTERM) == self._on_sigterm:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def send(self, report: Report) -> None:
        try:
            self._channel.send(report, self._bell)
        except OSError:  # the worker is gone, or this is a fork that has come back from its task
            os._exit(1)

    def ring(self) -> None:
        channel.ring(self._bell)

    def write(self, attempt: Attempt, data: bytes) -> None:
        if this_child is self:
            self.send((messages.OUTPUT, attempt.fire_id, attempt.attempt, data))
            if (now := monotonic()) >= self._rang_at + RING_EVERY_S:
                self._rang_at = now
                self.ring()

    def is_spent(self) -> bool:
        """It also undoes what a task may have left that would harm the next: a stream, a folder or an alarm."""
        if sys.stdout is sys.__stdout__ or sys.stderr is sys.__stderr__:
            overhearing.wrap_streams()
        if self._offshoots is None:
            if sys.platform != "win32":
                signal.alarm(0)
            try:
                os.chdir(self._folder)
            except OSError:  # the task has closed every descriptor
                self._is_spent = True
                self.send((messages.SPENT,))
        if self._max_memory_mb is not None and not self._is_spent:
            import psutil

            if psutil.Process().memory_info().rss > self._max_memory_mb << 20:
                self._is_spent = True
                self.send((messages.SPENT,))
        return self._is_spent

    def is_stopping(self) -> bool:
        return False

    async def clear_up(self, attempt: Attempt) -> None:
        assert self._offshoots is not None
        await self._offshoots.gone(attempt)

    def stop_worker(self) -> None:
        self.send((messages.STOP_WORKER,))
        self.ring()


def _flush_telemetry() -> None:
    """These libraries send in the background, and their own handlers for an exit belong to the preloader."""
    if (sentry := sys.modules.get("sentry_sdk")) is not None:
        sentry.flush()
    if (trace := sys.modules.get("opentelemetry.trace")) is not None:
        getattr(trace.get_tracer_provider(), "force_flush", lambda: None)()
    if (logging := sys.modules.get("logging")) is not None:
        logging.shutdown()
