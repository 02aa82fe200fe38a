"""The worker's loop. It never runs users' code, so it can always renew the lease and time attempts out."""

from __future__ import annotations

import json
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Any

from duebook.core.holders import Stepped
from duebook.core.records import Fire, Offer, Outcome
from duebook.core.settling import COMMAND_WAYS
from duebook.engine.operations import Operations
from duebook.engine.presence import DEFAULT_LEASE_MS, Presence, Prober
from duebook.errors import Error, StoreUnavailable
from duebook.store.doorbell import Doorbell
from duebook.time.zones import zone_data_version
from duebook.work.task import Task, TaskSet
from duebook.worker.executor import Executor
from duebook.worker.pool import BATCH, QUICK_S
from duebook.worker.stepping import SPLIT_FROM, side_by_side

if TYPE_CHECKING:
    import asyncio

DEFAULT_CONCURRENCY = 10
POLL_S = 1.0
"""The backstop for a lost ring, a dead holder, a step of the clock and a machine that has slept."""
DEFAULT_GRACE_S = 30.0
LONG_STEP_S = 0.25
BREATH_S = 0.001
"""The pause between steps that follow each other at once, in which other processes can take the write lock."""

WhenIdle = Callable[[int], bool]
"""Called in place of sleeping when nothing is due or running, with the milliseconds until something is.
It returns whether to end."""

log = logging.getLogger("duebook.worker")


class Worker:
    """Serves a store. With `session` it is that session's host, and serves only commands in its scope.

    `on_wake` is called on the loop's thread each time that it wakes, and must be quick.
    """

    def __init__(
        self,
        book: Operations,
        tasks: TaskSet | None = None,
        *,
        concurrency: int = DEFAULT_CONCURRENCY,
        queues: Mapping[str, int] | None = None,
        lease_ms: int = DEFAULT_LEASE_MS,
        grace_s: float = DEFAULT_GRACE_S,
        session: str | None = None,
        loop: asyncio.AbstractEventLoop | None = None,
        on_wake: Callable[[], None] = lambda: None,
    ) -> None:
        self.lease_ms = lease_ms
        self.probe = Prober(book.store)
        self._book, self._tasks, self._on_wake = book, tasks, on_wake
        self._queues = None if queues is None else sorted(queues)
        self._grace_s = grace_s
        self._doorbell = Doorbell()
        try:
            self._presence = Presence(
                book.store, "host" if session else "worker", session, self._doorbell.port
            )
        except BaseException:
            self._doorbell.close()
            raise
        self.holder = self._presence.holder
        others = concurrency if queues is None else 0
        self._executor = Executor(book.store, lease_ms, others, queues or {}, self._doorbell.ring, loop)
        self._stop_listening: Callable[[], None] | None = None
        self._outcomes: list[Outcome] = []  # kept until a commit is known to hold them
        self._taken: dict[int, int] = {}  # the attempt of each fire that the executor has been given
        self._task_names: set[str] | None = None
        self._joined = False
        self._more = False
        self._sweep = self._sweep_cap = BATCH
        self._renew_at = 0.0
        self._stop_by: float | None = None
        self._unsure = False  # a step may have committed without a reply

    def start(self) -> None:
        """Join the store. `run` does this if need be; calling it first lets a refusal reach the caller."""
        if self._joined:
            return
        try:
            self._stop_listening = self._book.store.listen(self._doorbell, self.holder.session)
            self._book.use_zone_data(zone_data_version())
            readings = self._book.store.read(lambda t: (t.wall_ms, t.steady_ms))  # `status` shows steps since
            self.holder.about = json.dumps({**json.loads(self.holder.about), "started": readings})
            for clash in self._tasks.clashes() if self._tasks else ():
                log.error("%s Neither answers to that name alone.", clash)
            self._step(self._offer())
        except BaseException:
            self._close()
            raise

    def run(self, when_idle: WhenIdle | None = None) -> None:
        """Serve until `stop`, or until `when_idle` says so."""
        self.start()
        try:
            patience_s = 0.05
            while True:
                try:
                    if self._turn(when_idle):
                        return
                    patience_s = 0.05
                except StoreUnavailable as problem:
                    if when_idle or (self._stop_by is not None and monotonic() > self._stop_by):
                        raise
                    log.warning("%s Trying again in %.2g s.", problem, patience_s)
                    self._doorbell.wait(patience_s)
                    patience_s = min(patience_s * 2, POLL_S)
        finally:
            self._leave()

    def stop(self) -> None:
        """Take no more work, and end once running tasks have, or the grace has passed. A second call ends at once.

        Safe from any thread, and from a signal handler.
        """
        self._stop_by = monotonic() + (self._grace_s if self._stop_by is None else 0)
        self._executor.note_stop()
        self._doorbell.ring()

    def ring(self) -> None:
        """Have it look at the store now. Safe from any thread."""
        self._doorbell.ring()

    @property
    def stopping(self) -> bool:
        return self._stop_by is not None

    def _turn(self, when_idle: WhenIdle | None) -> bool:
        """Step if there is reason to, else sleep. Returns whether the worker is done."""
        executor, now = self._executor, monotonic()
        self._on_wake()
        look_at = executor.supervise(now)
        if self._stop_by is not None:
            return self._wind_down(self._stop_by)
        if self._unsure:
            self._recover()
        idle = executor.is_idle()
        self._outcomes += executor.take_outcomes()
        offer = self._offer()
        wait_ms = 0
        if not (self._outcomes or self._more or now >= self._renew_at):
            wait_ms = self._book.peek(self.holder, probe=self.probe, offer=offer)
        if wait_ms:
            if when_idle is not None and idle:
                return when_idle(wait_ms)
            self._doorbell.wait(min(wait_ms / 1000, POLL_S, min(look_at, self._renew_at) - monotonic()))
        elif not self._step(offer).busy:
            # What looked ready was not for this worker now: a suspect heads the line, or a rival has the rows.
            self._doorbell.wait(min(2.5 * QUICK_S, self._renew_at - monotonic()))
        elif executor.is_about_to_finish(monotonic()):
            self._doorbell.wait(QUICK_S)
        elif self._more and executor.is_idle(but_for_commands=True):
            self._doorbell.wait(BREATH_S)
        return False

    def _offer(self) -> Offer:
        tasks: Mapping[str, Task[..., Any]] = self._tasks.by_name() if self._tasks else {}
        if tasks.keys() != self._task_names:
            self._task_names = set(tasks)
            about = {**json.loads(self.holder.about), "tasks": sorted(tasks), "queues": self._queues}
            self.holder.about = json.dumps(about)
        return self._executor.offer(tasks)

    def _step(self, offer: Offer) -> Stepped:
        self._doorbell.wait(0)  # this step will see whatever has rung so far
        began, self._unsure = monotonic(), True
        book, outcomes = self._book, self._outcomes
        step = partial(
            book.step, self.holder, self.lease_ms, probe=self.probe, sweep=self._sweep, offer=offer
        )
        if len(outcomes) < SPLIT_FROM or book.store.single_machine:
            stepped = step(outcomes=outcomes)
        else:
            stepped = side_by_side(
                lambda: book.settle(self.holder.id, self.lease_ms, outcomes, beside=True)[0], step
            )
        self._unsure = False
        if stepped.joined and self._joined:
            log.warning("This worker stalled past its lease. Its running tasks have passed to others.")
            self._executor.abandon_tasks()
            self._taken.clear()
        self._renewed(began, stepped.accepted)  # only now, or a slot could begin a stale attempt
        self._joined, self._more = True, stepped.more
        self.probe.forget_released(stepped.released)
        self._size_sweep(stepped, monotonic() - began)
        self._take(stepped.started)
        return stepped

    def _size_sweep(self, stepped: Stepped, took_s: float) -> None:
        """Neither limit causes a miss, since lateness is judged from the start of the whole sweep (W5)."""
        # Beside tasks that compute, each row is slow to read, and other writers wait for the lock meanwhile.
        self._sweep_cap = (
            max(16, self._sweep_cap // 2) if took_s > LONG_STEP_S else min(BATCH, self._sweep_cap * 2)
        )
        # A fire that is made and started in one step is written once. So at full speed, the few that had to wait
        # are taken before more are made.
        waiting = stepped.left_ready if len(stepped.started) >= 0.9 * BATCH else 0
        self._sweep = max(1, self._sweep_cap - waiting)

    def _take(self, fires: list[Fire]) -> None:
        self._taken.update({fire.id: fire.attempt for fire in fires})
        self._executor.submit(fires)

    def _renewed(self, began: float, accepted: list[bool]) -> None:
        self._renew_at = began + self.lease_ms / 3000
        self._executor.lease_renewed(monotonic() + self.lease_ms / 1500)
        for outcome, kept in zip(self._outcomes, accepted, strict=True):
            if self._taken.get(outcome.fire) == outcome.attempt:
                del self._taken[outcome.fire]
            if (error := outcome.error if kept else self._runners_error(outcome)) is not None:
                extra = {"fire": outcome.fire, "attempt": outcome.attempt}
                log.warning("Fire %d failed on attempt %d: %s", *extra.values(), error, extra=extra)
        self._outcomes = []

    def _runners_error(self, refused: Outcome) -> str | None:
        """A runner settles its own fire and has no log, so its worker looks up how it went."""
        if refused.outcome == "returned":
            with suppress(Error):
                fire = self._book.fire(refused.fire)
                if fire.way in COMMAND_WAYS and fire.state != "running":
                    return fire.error if fire.attempt == refused.attempt else None
        return None

    def _recover(self) -> None:
        """Take on whatever a step claimed whose reply was lost, or the renewed lease would hold it for ever."""
        claimed = self._book.held_by(self.holder.id)
        new = [f for f in claimed if f.way != "handover" and self._taken.get(f.id) != f.attempt]
        self._take(new)
        self._unsure = False

    def _wind_down(self, stop_by: float) -> bool:
        executor, now = self._executor, monotonic()
        executor.return_pending()
        idle = executor.is_idle(but_for_commands=True)
        self._outcomes += executor.take_outcomes()
        if self._outcomes or now >= self._renew_at:
            self._renewed(now, self._book.settle(self.holder.id, self.lease_ms, self._outcomes)[0])
        # A command is safe once its runner has adopted it.
        if now >= stop_by or (idle and (executor.is_idle() or not self._holds_commands())):
            return True
        self._doorbell.wait(QUICK_S)
        return False

    def _holds_commands(self) -> bool:
        return any(fire.way != "handover" for fire in self._book.held_by(self.holder.id))

    def _leave(self) -> None:
        try:
            self._executor.return_pending()
            outcomes = self._outcomes + self._executor.take_outcomes()
            self._executor.abandon_tasks()
            self._book.settle(self.holder.id, self.lease_ms, outcomes, leave=True)
        except StoreUnavailable as problem:
            log.warning("%s This worker's fires will be free when its lease ends.", problem)
        finally:
            self._close()

    def _close(self) -> None:
        self._executor.close()
        if self._stop_listening is not None:
            self._stop_listening()
        self._presence.close()
        self._doorbell.close()
