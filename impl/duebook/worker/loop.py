"""The worker's loop. It never runs users' code, so it can always renew the lease and time attempts out."""

from __future__ import annotations

import json
import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from time import monotonic

from duebook.core.holders import Settled, Stepped
from duebook.core.records import Fire, Offer, Outcome
from duebook.core.settling import COMMAND_WAYS
from duebook.engine.operations import Operations
from duebook.engine.presence import DEFAULT_LEASE_MS, Presence, Prober
from duebook.errors import Error, StoreUnavailable
from duebook.store.doorbell import Doorbell
from duebook.time.zones import zone_data_version
from duebook.worker.costs import BATCH, QUICK_S, Limits
from duebook.worker.crew import Crew
from duebook.worker.executors import Executors, Failure, Hookup
from duebook.worker.neighbours import StandIn
from duebook.worker.rhythm import Rhythm
from duebook.worker.stepping import SPLIT_FROM, side_by_side
from duebook.worker.threads import Threads

DEFAULT_CONCURRENCY = 10
POLL_S = 1.0
"""The backstop for a lost ring, a dead holder, a step of the clock and a machine that has slept."""
DEFAULT_GRACE_S = 30.0
"""How long running tasks have to finish when their worker is stopped."""
NOTICE_MS = 250
"""How long before something falls due a child process is started for it, if none is idle."""
LONG_STEP_S = 0.25

WhenIdle = Callable[[int], bool]
"""Called in place of sleeping when nothing is due or running, with the milliseconds until something is.
It returns whether to end."""

_COMMANDS_ONLY = Limits(DEFAULT_CONCURRENCY, {}, executors=BATCH)

log = logging.getLogger("duebook.worker")


class Worker:
    """Serves a store. With `session` or `patterns` it is a host of sessions, and serves only commands in its scope.

    `on_wake` is called each time that the loop wakes, and `on_step` after each commit, with how many fires it started.
    Both must be quick.
    """

    def __init__(
        self,
        engine: Operations,
        executors: Executors | None = None,
        limits: Limits = _COMMANDS_ONLY,
        *,
        lease_ms: int = DEFAULT_LEASE_MS,
        grace_s: float = DEFAULT_GRACE_S,
        session: str | None = None,
        patterns: Iterable[tuple[str, str]] = (),
        on_wake: Callable[[], None] = lambda: None,
        on_step: Callable[[int], None] = lambda started: None,
    ) -> None:
        self.lease_ms = lease_ms
        self.probe = Prober(engine.store)
        self._engine, self._on_wake, self._on_step = engine, on_wake, on_step
        self._grace_s = grace_s
        self._doorbell, patterns = Doorbell(), tuple(patterns)
        try:
            self._presence = Presence(
                engine.store, "host" if session or patterns else "worker", session, self._doorbell.port
            )
        except BaseException:
            self._doorbell.close()
            raise
        self.holder = self._presence.holder
        self.holder.patterns = patterns
        self._crew = Crew(engine, lease_ms, limits, executors or Threads(None))
        self._dispatcher = self._crew.dispatcher
        self._stand_in = StandIn(engine, self.holder.id, self.probe)
        self._stop_listening: Callable[[], None] | None = None
        self._outcomes: list[Outcome] = []  # kept until a commit is known to hold them
        self._taken: dict[int, int] = {}  # the attempt of each fire that the crew has been given
        self._described: tuple[object, list[int]] = None, []
        self._killed: set[int] = set()
        self._joined = False
        self._more = False
        self._rhythm = Rhythm(self._dispatcher, engine.store.single_machine)
        self._rings_mean_work = False  # the last one did, so the next is worth a step with no peek first
        self._sweep = self._sweep_cap = BATCH
        self._renew_at = self._read_again_at = 0.0
        self._wait_ms = 0  # what the step that has just ended said of the next, if anything
        self._stop_by: float | None = None
        self._is_forced = self._has_dropped = False
        self._unsure = False  # a step may have committed without a reply

    def start(self) -> None:
        """Join the store. `run` does this if need be; calling it first lets a refusal reach the caller."""
        if self._joined:
            return
        try:
            bell, lock = self._doorbell.button, self._presence.descriptor
            self._crew.open(
                Hookup(bell, self._crew.outputs.write, self.stop_once, lambda: self.stopping, lock)
            )
            self._stop_listening = self._engine.store.listen(self._doorbell, self.holder.session)
            self._engine.use_zone_data(zone_data_version())
            limits = self._dispatcher.limits
            self._describe(
                started=self._engine.store.read(
                    lambda t: (t.wall_ms, t.steady_ms)
                ),  # `status` shows steps since
                queues=None if limits.concurrency else sorted(limits.queues),
                processes=limits.executors if limits.isolated else None,
            )
            self._crew.tend()
            self._stand_in.look()
            self._step(self._offer())
        except BaseException:
            self._close()
            raise

    def run(self, when_idle: WhenIdle | None = None) -> None:
        """Serve until `stop`, or until `when_idle` says so."""
        self.start()
        self._rhythm.expects_more = when_idle is None and self.holder.kind == "worker"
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
                    self._tend_for(patience_s)
                    patience_s = min(patience_s * 2, POLL_S)
        finally:
            self._leave()

    def stop(self) -> None:
        """Take no more work, and end once running tasks have, or the grace has passed. A second call ends at once.

        Safe from any thread, and from a signal handler.
        """
        self._is_forced = self._stop_by is not None
        self._stop_by = monotonic() + (0 if self._is_forced else self._grace_s)
        self._doorbell.ring()

    def stop_once(self) -> None:
        if not self.stopping:
            self.stop()

    def ring(self) -> None:
        """Have it look at the store now. Safe from any thread."""
        self._doorbell.ring()

    @property
    def stopping(self) -> bool:
        return self._stop_by is not None

    def _turn(self, when_idle: WhenIdle | None) -> bool:
        """Step if there is reason to, else sleep. Returns whether the worker is done."""
        self._on_wake()
        if self._stop_by is not None:
            return self._wind_down(self._stop_by)
        if self._unsure:
            self._recover()
        look_at, dispatcher, now = self._crew.tend(), self._dispatcher, monotonic()
        doorbell, rhythm = self._doorbell, self._rhythm
        is_idle = dispatcher.is_idle() and not self._outcomes
        wait_ms, self._wait_ms = self._wait_ms, 0
        if dispatcher.outcomes:
            self._outcomes += self._crew.take_outcomes()
        has_news = bool(self._outcomes or dispatcher.begun)
        if now < (until := min(rhythm.wait_until(now, has_news, doorbell.has_news), self._renew_at)):
            doorbell.wait(min(until, look_at) - now, outside=now >= rhythm.rest_until)
            return False
        self._crew.outputs.save(self._outcomes)
        look_at = min(look_at, self._stand_in.look())
        claims_ahead = rhythm.is_behind and dispatcher.could_take_followers()
        if now >= self._read_again_at and (claims_ahead or dispatcher.has_waiting_tasks()):
            dispatcher.places = {
                q.id: q.concurrency for q in self._engine.queues() if q.concurrency is not None
            }
            self._read_again_at = now + POLL_S
        offer = self._offer()
        was_rung, doorbell.has_news = doorbell.has_news, False
        if has_news or self._more or now >= self._renew_at or (was_rung and self._rings_mean_work):
            wait_ms = 0
        elif not wait_ms or was_rung or self._crew.has_heard or claims_ahead or when_idle is not None:
            wait_ms = self._peek(offer)
        if not wait_ms:
            stepped = self._step(offer)
            if was_rung:
                self._rings_mean_work = stepped.busy and self.holder.kind == "worker"
            if not stepped.wait_ms and rhythm.would_hold():  # the step could not tell for how long it may
                self._crew.tend()
                rhythm.expect_work_at(monotonic() + self._peek(offer) / 1000)
        elif when_idle is not None and is_idle:
            return when_idle(wait_ms)
        else:
            if dispatcher.wants_notice():
                if wait_ms > NOTICE_MS:
                    wait_ms -= NOTICE_MS
                else:
                    dispatcher.expect_work(now)
                    look_at = self._crew.tend()
                    if dispatcher.outcomes:
                        wait_ms = 0
            sleep_s = min(wait_ms / 1000, POLL_S, min(look_at, self._renew_at) - monotonic())
            doorbell.wait(sleep_s)
        return False

    def _tend_for(self, seconds: float) -> None:
        """While the store is away, attempts still end, time out and are stopped."""
        until, was_stopping = monotonic() + seconds, self._stop_by
        while (now := monotonic()) < until and self._stop_by == was_stopping:
            self._doorbell.wait(min(until, self._crew.tend(), now + POLL_S) - now)

    def _describe(self, **about: object) -> None:
        self.holder.about = json.dumps({**json.loads(self.holder.about), **about})

    def _offer(self) -> Offer:
        tasks, overrunning = self._dispatcher.tasks, self._dispatcher.overrunning()
        if tasks is not self._described[0] or overrunning != self._described[1]:
            self._described, self._renew_at = (tasks, overrunning), 0.0
            self._describe(tasks=sorted(tasks), overrunning=overrunning)
        return self._crew.offer(self._rhythm.is_behind, self._rhythm.overlaps(monotonic()))

    def _peek(self, offer: Offer) -> int:
        return self._engine.peek(self.holder, probe=self.probe, offer=offer)

    def _step(self, offer: Offer) -> Stepped:
        self._doorbell.wait(0)  # this step will see whatever has rung so far
        self._doorbell.has_news = False
        began, self._unsure = monotonic(), True
        engine, outcomes, begun = self._engine, self._outcomes, self._dispatcher.begun
        step = partial(
            engine.step, self.holder, self.lease_ms, probe=self.probe, sweep=self._sweep, offer=offer
        )
        if len(outcomes) < SPLIT_FROM or begun or engine.store.single_machine:
            stepped = step(outcomes=outcomes, begun=begun)
        else:
            settle = partial(engine.settle, self.holder.id, self.lease_ms, outcomes, beside=True)
            stepped = side_by_side(lambda: settle().accepted, step)
        self._unsure = False
        if stepped.joined and self._joined:
            self._lost_the_lease()
        self._renewed(began, stepped)  # only now, or a slot could begin a stale attempt
        self._joined, self._more = True, stepped.more
        self.probe.forget_released(stepped.released)
        now = monotonic()
        self._size_sweep(stepped, now - began)
        self._rhythm.note(stepped, began, now)
        self._take(stepped.started)
        self._wait_ms = max(0, stepped.wait_ms - int(1000 * (now - began)))  # the reply may have been slow
        self._on_step(len(stepped.started))
        return stepped

    def _lost_the_lease(self) -> None:
        log.warning("This worker stalled past its lease. Its running tasks have passed to others.")
        self._dispatcher.drop_all()
        self._taken.clear()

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
        self._crew.take(fires)

    def _renewed(self, began: float, reply: Stepped | Settled) -> None:
        self._renew_at = began + self.lease_ms / 3000
        self._dispatcher.lease_renewed(began + self.lease_ms / 1500)
        outcomes, self._outcomes, taken = self._outcomes, [], self._taken
        failures: list[Failure] = []
        for outcome, kept in zip(outcomes, reply.accepted, strict=True):
            if taken.get(outcome.fire) == outcome.attempt:
                del taken[outcome.fire]
            if outcome.error is not None or not kept:
                with suppress(Error):  # only a line of the log is lost
                    failures += self._log(outcome, kept)
        self._killed, self._dispatcher.begun = set(reply.killed), []
        self._dispatcher.kill(self._killed)
        if failures:
            self._crew.executors.log_failures(failures)

    def _log(self, outcome: Outcome, kept: bool) -> list[Failure]:
        """A last failure is an error and any other a warning. Returns a task's, if it could not log that itself."""
        name = self._dispatcher.unlogged.pop(outcome.fire, "")
        extra = {"fire": outcome.fire, "attempt": outcome.attempt}
        error, level = outcome.error if kept and name is not None else None, logging.WARNING
        was_killed = outcome.fire in self._killed
        if kept and name and (fire := self._engine.fire(outcome.fire)).state == "failed":
            return [Failure(name, fire.id, outcome.attempt, fire.error or error or "")]
        if not kept and outcome.outcome == "returned":  # a runner settles its own fire, and has no log
            fire = self._engine.fire(outcome.fire)
            is_over = fire.way in COMMAND_WAYS and fire.state != "running" and fire.attempt == outcome.attempt
            error = fire.error if is_over and fire.state != "completed" else None
            level = logging.ERROR if fire.state == "failed" else level
            was_killed = is_over and bool(fire.killed or (fire.state == "cancelled" and error))
        if was_killed:
            log.info("Fire %d was killed, and attempt %d has stopped.", *extra.values(), extra=extra)
        elif error is not None:
            how = {"ok": "completed", "lost": "was lost", "postponed": "was put off"}.get(
                outcome.outcome, "failed"
            )
            level = logging.INFO if how == "was put off" else level
            log.log(level, f"Fire %d {how} on attempt %d: %s", *extra.values(), error, extra=extra)
        return []

    def _recover(self) -> None:
        """Take on whatever a step claimed whose reply was lost, or the renewed lease would hold it for ever."""
        claimed = self._engine.held_by(self.holder.id)
        held = {fire.id: fire.attempt for fire in claimed}
        if any(held.get(fire_id) != attempt for fire_id, attempt in self._dispatcher.attempts_of_tasks()):
            self._lost_the_lease()  # and the step that would have said so has joined again
        new = [f for f in claimed if f.way != "handover" and self._taken.get(f.id) != f.attempt]
        self._take(new)
        self._unsure = False

    def _wind_down(self, stop_by: float) -> bool:
        dispatcher, now = self._dispatcher, monotonic()
        if not dispatcher.is_stopping:
            self._crew.tend()  # what the last step claimed for a free slot is under way
            dispatcher.stop()
        if now >= stop_by and not self._has_dropped:
            self._crew.tend()  # what has ended in time is not to be dropped
            self._has_dropped = True
            dispatcher.drop_all()
        if self._is_forced:
            dispatcher.force()
        look_at = self._crew.tend()
        self._outcomes += self._crew.take_outcomes()
        self._crew.outputs.save(self._outcomes)
        engine, holder_id = self._engine, self.holder.id
        if self._outcomes or dispatcher.begun or now >= self._renew_at or self._has_new_kill(now):
            self._renewed(
                now, engine.settle(holder_id, self.lease_ms, self._outcomes, begun=dispatcher.begun)
            )
        # A thread cannot be stopped, but a fire does not pass on while a process of its task is left.
        if not (dispatcher.limits.isolated and dispatcher.has_executors()):
            # A command is safe once its runner has adopted it.
            if now >= stop_by or dispatcher.is_idle():
                return True
            if dispatcher.is_idle(but_for_commands=True) and not self._holds_commands():
                return True
        self._doorbell.wait(min(2.5 * QUICK_S, look_at - monotonic()))
        return False

    def _has_new_kill(self, now: float) -> bool:
        if now < self._read_again_at:
            return False
        self._read_again_at = now + POLL_S / 4
        return not self._killed.issuperset(self._engine.killed(self.holder.id))

    def _holds_commands(self) -> bool:
        return any(fire.way != "handover" for fire in self._engine.held_by(self.holder.id))

    def _leave(self) -> None:
        try:
            self._dispatcher.stop()
            self._crew.tend()
            self._dispatcher.drop_all()
            self._crew.tend()
            self._crew.close()
            outcomes = self._outcomes + self._crew.take_outcomes()
            self._crew.outputs.save(outcomes)
            self._engine.settle(self.holder.id, self.lease_ms, outcomes, leave=True)
        except StoreUnavailable as problem:
            log.warning("%s This worker's fires will be free when its lease ends.", problem)
        finally:
            self._close()

    def _close(self) -> None:
        self._crew.close()
        if self._stop_listening is not None:
            self._stop_listening()
        self._presence.close()
        self._doorbell.close()
