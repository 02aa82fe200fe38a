"""One queue's slots in one worker.

A slot runs an attempt and then takes the next pending one, so a batch of quick tasks needs no hand-over between
threads. Whoever removes an attempt from `running` owns its outcome and its slot: that is its own slot, or the
worker's loop when the attempt times out.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from functools import partial
from time import monotonic
from typing import Any

from duebook.core.records import Outcome
from duebook.time.durations import format_duration
from duebook.work.attempt import Attempt
from duebook.work.task import Task
from duebook.worker.engines import Engines, interrupt_thread

BATCH = 500
"""The most attempts that one step claims for a queue, and the cost of one that needs a slot to itself."""

QUICK_S = 0.02
"""A slot is given about this much work at once."""

STALLED_S = 0.25
STALE_S = 2.0
"""Pending attempts go back to the store once no slot has moved for the first, or they have waited the second."""


class Shared:
    """What a worker's pools have in common."""

    def __init__(self, engines: Engines, ring: Callable[[], None]) -> None:
        self.engines = engines
        self.ring = ring
        self.outcomes: deque[Outcome] = deque()
        self.pace_s: dict[str, float] = {}  # how long each task has been taking
        self.start_before = 0.0  # an attempt that began later might outlive the lease unrenewed
        self.stopping = False


class Pool:
    def __init__(self, concurrency: int, shared: Shared) -> None:
        self.concurrency = concurrency
        self.pending: deque[Attempt] = deque()
        self.running: dict[Attempt, Callable[[], object] | None] = {}  # each with the way to interrupt it
        self._shared = shared
        self._slots_in_use = 0
        self._lock = threading.Lock()
        self._pending_since = 0.0

    def cost(self, task_name: str) -> int:
        """A pool's room is `BATCH` for each slot. A task not seen before is taken to be slow."""
        share = self._shared.pace_s.get(task_name, QUICK_S) / QUICK_S
        return min(BATCH, max(self.concurrency, int(share * BATCH)))

    def room(self, now: float) -> int:
        used = sum(attempt.cost for attempt in tuple(self.pending))
        used += sum(BATCH if now - a.began > QUICK_S else a.cost for a in tuple(self.running))
        return max(0, self.concurrency * BATCH - used)

    def is_about_to_finish(self, now: float) -> bool:
        """Whether more outcomes are so near that the next commit should wait for them."""
        return any(a.cost < BATCH and now - a.began < QUICK_S for a in tuple(self.running))

    def is_idle(self, but_for_commands: bool) -> bool:
        """Judged by slots, since an attempt on its way from one to the next is neither pending nor running."""
        slots = self._slots_in_use
        return slots <= (sum(a.task is None for a in tuple(self.running)) if but_for_commands else 0)

    def submit(self, attempts: list[Attempt]) -> None:
        if not self.pending:
            self._pending_since = monotonic()
        self.pending.extend(attempts)
        while True:
            with self._lock:
                if self._slots_in_use >= self.concurrency or not self.pending:
                    return
                self._slots_in_use += 1
            self._refill()

    def _next(self) -> Attempt | None:
        """The next attempt for a slot, marked running. With none, the slot is given up."""
        while True:
            try:
                attempt = self.pending.popleft()
            except IndexError:
                with self._lock:
                    if not self.pending:
                        self._slots_in_use -= 1
                        break
                continue
            attempt.began = monotonic()
            if attempt.began < self._shared.start_before:
                self.running[attempt] = None
                return attempt
            self._shared.outcomes.append(attempt.returned())
        if not self.is_about_to_finish(monotonic()):
            self._shared.ring()
        return None

    def _refill(self) -> None:
        if (attempt := self._next()) is not None:
            self._begin(attempt)

    def _begin(self, attempt: Attempt) -> None:
        engines, task = self._shared.engines, attempt.task
        if task is None:
            engines.launcher().launch(attempt.fire_id, attempt.attempt)
        elif task.is_async:
            engines.loop().call_soon_threadsafe(self._start_async, attempt, task)
        else:
            engines.in_thread(partial(self._drive, attempt, task))

    def _drive(self, attempt: Attempt, task: Task[..., Any]) -> bool:
        """Run sync attempts until the next is of another kind. Returns whether the thread is fit for more."""
        interrupt = partial(interrupt_thread, threading.get_ident())
        while True:
            if not self._arm(attempt, interrupt):
                return True
            # A context of its own, so that nothing which one task sets, such as a principal, reaches the next.
            if not self._finish(attempt, task, monotonic(), Context().run(attempt.run, task)):
                return False
            following = self._next()
            if following is None:
                return True
            if following.task is None or following.task.is_async:
                self._begin(following)
                return True
            attempt, task = following, following.task

    def _start_async(self, attempt: Attempt, task: Task[..., Any]) -> None:
        loop = self._shared.engines.loop()
        coroutine = self._drive_async(attempt, task)
        running = loop.create_task(coroutine, context=Context())
        if not self._arm(attempt, partial(loop.call_soon_threadsafe, running.cancel)):
            running.cancel()

    async def _drive_async(self, attempt: Attempt, task: Task[..., Any]) -> None:
        called, outcome = monotonic(), await attempt.run_async(task)
        if outcome.error is not None and await self._cancelled_by_shutdown():
            self.return_pending()
            self.give_up(attempt, None)  # the task did not fail: it passes on when the worker leaves
        elif self._finish(attempt, task, called, outcome) and (following := self._next()):
            if following.task is not None and following.task.is_async:
                self._start_async(following, following.task)
            else:
                self._begin(following)

    async def _cancelled_by_shutdown(self) -> bool:
        """An application's loop cancels all its tasks as it ends, among them the one that stops this worker."""
        import asyncio

        if (running := asyncio.current_task()) is None or not running.cancelling():
            return False
        await asyncio.sleep(0)
        return self._shared.stopping

    def _arm(self, attempt: Attempt, interrupt: Callable[[], object]) -> bool:
        """False if the attempt was given up before it could begin."""
        with self._lock:
            if attempt in self.running:
                self.running[attempt] = interrupt
                return True
        return False

    def _finish(self, attempt: Attempt, task: Task[..., Any], called: float, outcome: Outcome) -> bool:
        if self.running.pop(attempt, False) is False:
            # A new thread may get this one's id, so this one stays until `give_up` has sent its interrupt.
            with self._lock:
                return False
        self._shared.outcomes.append(outcome)
        pace_s, took_s = self._shared.pace_s, monotonic() - called
        # A geometric mean, so that a rare slow run of a quick task does not shrink its batches.
        pace_s[task.name] = pace_s.get(task.name, took_s) ** 0.8 * (took_s + 1e-6) ** 0.2 + 1e-6
        if took_s > QUICK_S or attempt.cost == BATCH:
            self._shared.ring()
        return True

    def give_up(self, attempt: Attempt, outcome: Outcome | None) -> None:
        """End a running attempt from outside its slot, and free the slot."""
        with self._lock:
            interrupt = self.running.pop(attempt, False)
            if callable(interrupt):
                with suppress(RuntimeError):  # its event loop has closed
                    interrupt()
        if interrupt is not False:
            if outcome is not None:
                self._shared.outcomes.append(outcome)
            self._refill()
            self._shared.ring()

    def return_pending(self) -> None:
        with suppress(IndexError):
            while True:
                attempt = self.pending.popleft()
                self._shared.outcomes.append(attempt.returned())

    def supervise(self, now: float) -> float:
        """Time out attempts, and return pending ones that slow work holds up. Returns when to look again."""
        again = now + QUICK_S if self.pending or self.is_about_to_finish(now) else float("inf")
        running = tuple(self.running)
        for attempt in running:
            if attempt.task is None:
                continue  # a runner keeps its own time
            if (limit_ms := attempt.timeout_ms) is not None:
                if now >= attempt.began + limit_ms / 1000:
                    self.give_up(attempt, attempt.failed(f"Timed out after {format_duration(limit_ms)}."))
                    again = now  # its slot has begun another
                else:
                    again = min(again, attempt.began + limit_ms / 1000)
        stalled = len(running) >= self.concurrency and all(now - a.began > STALLED_S for a in running)
        if self.pending and (stalled or now - self._pending_since > STALE_S):
            self.return_pending()
            self._shared.pace_s.update({a.task.name: now - a.began for a in running if a.task is not None})
        return again
