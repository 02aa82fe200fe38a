"""A worker's decisions: what to claim, where each attempt runs, when it is stopped, and what its outcome is.

This is a state machine. It reads no clock and does no I/O: it is told what has happened and when, and leaves
`orders` to be carried out and `outcomes` to be settled. `messages.py` has the words that it uses.

    claimed -> pending -> given -> begun -> ended
                  ^---------'        '-> cancelled -> ended, or its executor is killed

An attempt has an outcome only when nothing of it can still be running, so no retry ever starts beside it.
"""

from __future__ import annotations

import heapq
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from itertools import count
from math import inf
from typing import Literal, NamedTuple

import attrs

from duebook.core.records import Outcome
from duebook.process.start import KILL_AFTER_S
from duebook.time.durations import format_duration
from duebook.work.attempt import Call, Finish, storable
from duebook.worker import messages
from duebook.worker.messages import Cancel, Dismiss, Force, Give, Launch, Order, Report, Start, Starve

BATCH = 500
"""The room of one slot, and so the cost of a fire that needs a slot to itself. A quick task costs less."""

BYTES_PER_COST = 2048

QUICK_S = 0.02
"""A run holds no more work than this."""

LEAST_RUN_S = {True: 0.0011, False: 0.003}
"""Less work is not worth spreading over processes, or over threads, which gain only while a task waits."""

BEGIN_WITHIN_S = {False: 0.1, True: 0.5}
"""How long a call may wait in a run behind others, or for its event loop, before it is taken back."""

STALLED_S = 0.25
STALE_S = 2.0
"""Pending attempts go back to the store when none has got a slot for the first, or they have waited the second."""

OVERRUN_S = 0.5
"""How long a cancelled attempt that cannot be killed has to end before it is named in `status`."""

IDLE_S = 10.0
START_WITHIN_S = 120.0
LEAVE_WITHIN_S = 30.0
STARVED_S = 2.0
_FIRST_PAUSE_S = 0.05
MAX_LOOPS = 8
"""Each queue has an event loop to itself, until there are this many."""

Reason = Literal["timeout", "killed", "dropped"]
"""Why an attempt is stopped. One that is dropped gets no outcome: the store frees it, or has already."""


class Served(NamedTuple):
    """What the dispatcher knows of a task."""

    name: str
    queue: str
    is_async: bool


@attrs.frozen
class Limits:
    """`queues` gives named queues their concurrency. Any other has `concurrency`, or is not served if that is 0.

    There are at most `executors`, and `reserve` more for queues that have nothing under way. With `isolated` they
    are processes, which can be killed; otherwise they are threads and one event loop.
    """

    concurrency: int
    queues: Mapping[str, int]
    executors: int
    reserve: int = 0
    isolated: bool = False
    calls_per_executor: float = inf


class Claim:
    """An attempt that the store has given to this worker. `task` is None for a command."""

    __slots__ = ("call", "is_suspect", "misses", "task")

    def __init__(self, call: Call, task: Served | None, is_suspect: bool = False) -> None:
        self.call, self.task = call, task
        self.is_suspect = is_suspect  # an earlier attempt was lost, perhaps by its own doing
        self.misses = 0  # how often an executor was too slow to begin it


class Room(NamedTuple):
    """What the worker can take now, in the terms of an `Offer`."""

    costs: Mapping[str, int]
    rooms: dict[str, int]
    other_room: int
    most: int


@attrs.define(eq=False)
class _Queue:
    name: str
    concurrency: int
    pending: deque[Claim] = attrs.Factory(deque)
    runs: int = 0
    threads: int = 0  # the runs that take an executor each
    pending_since: float = 0.0
    moved_at: float = 0.0


@attrs.define(eq=False)
class _Executor:
    id: int
    is_async: bool
    runs: dict[int, _Run] = attrs.Factory(dict)
    state: Literal["starting", "serving", "retiring", "leaving"] = "starting"
    is_single: bool = False  # it gets no second run
    is_silent: bool = False  # it did not begin a run in time, and has said nothing since
    calls: int = 0
    blocker: str | None = None
    is_forced: bool = False
    look_at: float = inf


@attrs.define(eq=False)
class _Run:
    id: int
    queue: _Queue
    executor: _Executor | None
    rest: deque[Claim]
    is_quick: bool = False
    begin_by: float = inf
    current: Claim | None = None
    began: float | None = None
    stop: Reason | None = None
    kill_at: float = inf
    stopped_in: str | None = None  # the traceback of a stopped call, kept until its process is gone


class Dispatcher:
    """Call `report` with all that the executors have said up to `now`, and only then `decide(now)`."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.orders: list[Order] = []
        self.outcomes: list[Outcome] = []
        self.begun: list[tuple[int, int]] = []  # attempts under a rate, whose first line has run
        self.unlogged: dict[
            int, str | None
        ] = {}  # failed fires: the task's name, or None if it logged that itself
        self.warnings: list[str] = []
        self.tasks: Mapping[str, Served] = {}
        self.places: Mapping[
            str, int
        ] = {}  # the queues that are limited across all workers, while a task waits
        self._pace_s: dict[str, float] = {}  # how long each task has been taking
        self._numbers = count(1)
        self._queues: dict[str, _Queue] = {}  # only those with something in hand, so idle ones cost nothing
        self._backlog: dict[_Queue, None] = {}  # those with pending attempts
        self._runs: dict[int, _Run] = {}
        self._commands: dict[tuple[int, int], _Run] = {}
        self._executors: dict[int, _Executor] = {}
        self._idle: dict[int, _Executor] = {}  # for sync tasks; the longest idle comes first
        self._loops: dict[str, _Executor] = {}
        self._timers: list[tuple[float, int]] = []  # a heap of when to look at which run or executor
        self._waits: dict[_Run, tuple[str, ...]] = {}
        self._to_stop: dict[int, Reason] = {}  # by fire
        self._dropped: dict[
            int, list[Claim]
        ] = {}  # fires still running here, with later attempts that must wait
        self._overrunning: dict[_Run, None] = {}
        self._spare, self._has_sync = 0, False  # the process that is starting ahead of its work
        self._quick_runs = 0
        self._cheap = 0  # how many of the last claims needed no executor to themselves
        self._begin_before = 0.0
        self._start_after, self._start_pause_s = 0.0, _FIRST_PAUSE_S
        self._starve_at = inf
        self.is_stopping = False

    # What the store says

    def lease_renewed(self, begin_before: float) -> None:
        """An attempt that began later might outlive the lease unrenewed."""
        self._begin_before = begin_before

    def take(self, claims: Iterable[Claim], now: float) -> None:
        queues, pace_s, cheap = self._queues, self._pace_s, 0
        for claim in claims:
            call, task = claim.call, claim.task
            if self._dropped and call.fire_id in self._dropped:
                self._dropped[call.fire_id].append(claim)
                continue
            queue = queues.get(call.queue) or self._open_queue(call.queue)
            if not queue.pending:
                queue.pending_since = queue.moved_at = now
                self._backlog[queue] = None
            queue.pending.append(claim)
            cheap += task is None or task.is_async or pace_s.get(task.name, QUICK_S) < QUICK_S
        self._cheap = cheap

    def kill(self, fire_ids: Iterable[int]) -> None:
        for fire_id in fire_ids:
            self._to_stop.setdefault(fire_id, "killed")

    def drop_all(self) -> None:
        """For when the store has taken every attempt from this worker, or is about to. Runners have own leases."""
        for queue in list(self._backlog):
            self._clear_pending(queue)
        for later in self._dropped.values():
            later.clear()
        for run in self._runs.values():
            for claim in (*run.rest, run.current) if run.executor else ():
                if claim is not None:
                    self._to_stop[claim.call.fire_id] = "dropped"
                    self._dropped.setdefault(claim.call.fire_id, [])

    # What the worker says

    def stop(self) -> None:
        """Begin no more, and give back what has not begun."""
        self.is_stopping = True

    def force(self) -> None:
        """Wait no longer for any executor."""
        for executor in self._executors.values():
            self._force(executor)

    def wants_notice(self) -> bool:
        """Whether a sync task that fell due now would have to wait for a process to start."""
        return (
            self.limits.isolated and not self._idle and self._spare not in self._executors and self._has_sync
        )

    def expect_work(self, now: float) -> None:
        """Something is about to fall due, so have a process ready."""
        if len(self._executors) < self.limits.executors and (executor := self._start(False, now)):
            self._spare = executor.id

    def serve(self, tasks: Mapping[str, Served]) -> None:
        self.tasks, self._has_sync = tasks, not all(task.is_async for task in tasks.values())

    def renew_executors(self) -> None:
        """For when they have older code than a new one would."""
        for executor in list(self._executors.values()):
            executor.is_single = True
            self._retire(executor, 0.0)

    def runner_gone(self, fire_id: int, attempt: int, problem: str | None) -> None:
        """The store refuses this outcome if the runner adopted the fire. It then only makes the worker look."""
        if (run := self._commands.pop((fire_id, attempt), None)) is not None:
            word: Literal["returned", "failed"] = "returned" if problem is None else "failed"
            self.outcomes.append(Outcome(fire_id, attempt, word, error=problem and storable(problem)))
            self._close_run(run, 0.0)

    # What the executors say

    def report(self, executor_id: int, reports: Iterable[Report], now: float) -> None:
        if (executor := self._executors.get(executor_id)) is None:
            return
        executor.is_silent = False
        for report in reports:
            kind = report[0]
            if kind > messages.WAITS or kind == messages.READY:
                self._report_on_executor(executor, report, now)
            elif (run := executor.runs.get(report[1])) is None:
                continue  # it was taken back
            elif kind == messages.ENDED:
                self._ended(run, executor, report, now)
            elif kind == messages.BEGAN:
                self._began(run, report[2])
            elif kind == messages.SKIPPED:
                self._take_back(run, now, with_current=True)
            elif report[2]:
                self._waits[run] = report[2]
            else:
                self._waits.pop(run, None)

    def _report_on_executor(self, executor: _Executor, report: Report, now: float) -> None:
        kind = report[0]
        if kind == messages.READY and executor.state == "starting":
            executor.state, executor.look_at, self._start_pause_s = "serving", inf, _FIRST_PAUSE_S
            self._spare = 0 if self._spare == executor.id else self._spare
            for run in list(executor.runs.values()):
                self._give(run, executor, now)
            self._after_run(executor, now)
        elif kind == messages.BLOCKED:
            executor.blocker = report[1]
        elif kind == messages.SPENT:
            self._retire(executor, now)
        elif kind == messages.UNSTARTED or kind == messages.GONE:
            if executor.state == "starting" and not self.is_stopping:
                self._wait_to_start(report[1], now)
            self._gone(executor, report[1], kind == messages.GONE and report[2], now)

    def _began(self, run: _Run, at: float) -> None:
        if run.rest:
            run.current, run.began = run.rest.popleft(), at
            if run.current.call.metered:
                self.begun.append(run.current.call[:2])

    def _ended(self, run: _Run, executor: _Executor, report: Report, now: float) -> None:
        _, _, at, next_began, word, result, error, after_ms = report
        claim, began = run.current, run.began
        assert claim is not None and claim.task is not None and began is not None
        # A geometric mean, so that a rare slow run of a quick task does not shrink its batches.
        name, took_s = claim.task.name, at - began + 1e-6
        pace_s = self._pace_s.get(name)
        if pace_s is None or not pace_s < 1.5 * took_s < 2.25 * pace_s:
            self._pace_s[name] = (pace_s or took_s) ** 0.8 * took_s**0.2
        if word != "stopped":
            executor.blocker = None
        elif self.limits.isolated and not executor.is_async:
            run.stopped_in = error  # what it started may be running still
            self._dismiss(executor, now)
            return
        if word == "ok" and error is None and not self._to_stop:
            self.outcomes.append(Outcome(claim.call.fire_id, claim.call.attempt, "ok", result))
        elif word == "stopped":
            self._settle_stopped(run, claim, executor, error, now)
        else:
            self._settle(claim, Finish(word, result, error, after_ms), now)
        run.current, run.stop, run.kill_at = None, None, inf
        if self._waits:
            self._waits.pop(run, None)
        if not run.rest:
            self._close_run(run, now)
        elif next_began:
            run.current, run.began = run.rest.popleft(), at

    def _gone(self, executor: _Executor, how: str, by_itself: bool, now: float) -> None:
        """A crash is an attempt's own failure only if nothing else was running there."""
        self._forget(executor)
        del self._executors[executor.id]
        running = [(run, run.current) for run in executor.runs.values() if run.current is not None]
        for run, claim in running:
            name = claim.task and claim.task.name
            if run.stop is not None and (executor.blocker in (None, name) or run.stop != "timeout"):
                self._settle_stopped(run, claim, executor, run.stopped_in, now)
            elif executor.blocker is not None and executor.is_forced:
                why = (
                    f"Its process was killed, because the task {executor.blocker} had blocked its event loop."
                )
                self._settle(claim, None, now, why)
            elif executor.is_forced:
                self._settle(
                    claim, None, now, "Its process was killed, because another task there would not stop."
                )
            elif by_itself and len(running) == 1:
                self._settle(claim, Finish("failed", error=f"The task's process {how}."), now)
            else:
                among = f" It was running {len(running)} tasks." if by_itself else ""
                self._settle(claim, None, now, f"The task's process {how}.{among}")
            run.current = None
        for run in list(executor.runs.values()):
            self._take_back(run, now)

    # Outcomes

    def _settle_stopped(
        self, run: _Run, claim: Claim, executor: _Executor, where: str | None, now: float
    ) -> None:
        why = "It was killed."
        if run.stop == "timeout":
            why = f"Timed out after {format_duration(claim.call.timeout_ms or 0)}."
            if executor.blocker is not None:
                why += f" Its event loop was blocked by the task {executor.blocker}."
            if executor.is_forced:
                why += " It did not stop when asked, so its process was killed."
        self._settle(claim, Finish("failed", error=storable(f"{where}\n{why}" if where else why)), now)

    def _settle(self, claim: Claim, finish: Finish | None, now: float, lost_by: str | None = None) -> None:
        """The one outcome of a claim. With no `finish`, the attempt was lost."""
        fire_id, attempt = claim.call[:2]
        reason = self._to_stop.pop(fire_id, None)
        if reason == "dropped":
            self.take(self._dropped.pop(fire_id, ()), now)
            if finish is None or finish.word != "ok":  # work that is done is worth telling, even so late
                return
        if finish is None:
            self.outcomes.append(Outcome(fire_id, attempt, "lost", error=lost_by))
        elif finish.word == "left" or finish.word == "stopped":
            return
        else:
            word = "failed" if finish.word == "spent" else finish.word
            self.outcomes.append(Outcome(fire_id, attempt, word, *finish[1:3], after_ms=finish.after_ms))
        if claim.task is not None and (finish is None or finish.word not in ("ok", "returned")):
            if finish is not None and finish.word in ("fatal", "spent"):
                self.unlogged[fire_id] = None
            elif finish is None or finish.word == "postponed" or claim.call.is_last:
                self.unlogged[fire_id] = claim.task.name

    # Deciding

    def decide(self, now: float) -> float:
        """Returns when to be called again, if nothing is reported sooner."""
        again = self._stop_those_asked(now) if self._to_stop else inf
        timers = self._timers
        while timers and timers[0][0] <= now:
            number = heapq.heappop(timers)[1]
            if (run := self._runs.get(number)) is not None:
                self._look_at_run(run, now)
            elif (executor := self._executors.get(number)) is not None and executor.look_at <= now:
                self._look_at_executor(executor, now)
        for queue in list(self._backlog):
            again = min(again, self._fill(queue, now))
        if self._waits or self._starve_at != inf:
            again = min(again, self._relieve_waiting(now))
        if self.is_stopping:
            self._wind_down(now)
        return min(again, self._next_timer())

    def _next_timer(self) -> float:
        timers = self._timers
        if len(timers) > 4 * (len(self._runs) + len(self._executors)) + 100:
            timers[:] = sorted(timer for timer in timers if self._is_live(*timer))
        while timers and not self._is_live(*timers[0]):
            heapq.heappop(timers)
        return timers[0][0] if timers else inf

    def _is_live(self, at: float, number: int) -> bool:
        return number in self._runs or (number in self._executors and self._executors[number].look_at == at)

    def _wind_down(self, now: float) -> None:
        for later in self._dropped.values():
            while later:
                self.outcomes.append(Outcome(*later.pop().call[:2], "returned"))
        for executor in list(self._executors.values()):
            self._retire(executor, now)
        for queue in list(self._backlog):
            self._return_pending(queue, now)

    def _stop_those_asked(self, now: float) -> float:
        """An attempt that is inside a run and has not begun is dealt with when it begins or is taken back."""
        asked, in_runs = self._to_stop, set()
        for queue in list(self._backlog):
            for claim in [claim for claim in queue.pending if claim.call.fire_id in asked]:
                queue.pending.remove(claim)
                self._settle(claim, Finish("returned"), now)
        again = inf
        for run in list(self._runs.values()):
            if run.executor is not None:
                if run.executor.state == "starting" and any(each.call.fire_id in asked for each in run.rest):
                    self._take_back(run, now)
                if run.current is not None and (reason := asked.get(fire_id := run.current.call.fire_id)):
                    in_runs.add(fire_id)
                    self._cancel(run, reason, now)
                if unbegun := [claim.call.fire_id for claim in run.rest if claim.call.fire_id in asked]:
                    in_runs.update(unbegun)
                    again = now + QUICK_S
        self._to_stop = {fire_id: reason for fire_id, reason in asked.items() if fire_id in in_runs}
        return again

    def _look_at_run(self, run: _Run, now: float) -> None:
        executor, claim = run.executor, run.current
        assert executor is not None
        if run.rest and now >= run.begin_by:
            if run.began is None:
                executor.is_silent = self.limits.isolated
                run.rest[0].misses += 1
            elif claim is not None and claim.task is not None:  # so that the rest are spread over the slots
                self._pace_s[claim.task.name] = max(now - run.began, self._pace_s.get(claim.task.name, 0))
            self._take_back(run, now)
        again = min(run.begin_by, now + (run.rest[0].call.timeout_ms or inf) / 1000) if run.rest else inf
        if claim is not None and run.began is not None:
            if run.stop is None and claim.call.timeout_ms is not None:
                if now < (timeout_at := run.began + claim.call.timeout_ms / 1000):
                    again = min(again, timeout_at)
                else:
                    self._cancel(run, "timeout", now)
            elif now >= run.kill_at:
                self._overrunning[run] = None
                self._force(executor)
        if again != inf:
            heapq.heappush(self._timers, (again, run.id))

    def _cancel(self, run: _Run, reason: Reason, now: float) -> None:
        executor, claim = run.executor, run.current
        assert executor is not None and claim is not None
        if run.stop is None:
            self.orders.append(Cancel(executor.id, run.id, claim.call.fire_id))
            run.kill_at = now + (KILL_AFTER_S if self.limits.isolated else OVERRUN_S)
            heapq.heappush(self._timers, (run.kill_at, run.id))
            if (
                self.limits.isolated and executor.is_async
            ):  # it may yet be killed, so put no more at risk there
                self._retire(executor, now)
        run.stop = reason

    def _look_at_executor(self, executor: _Executor, now: float) -> None:
        executor.look_at = inf
        if executor.state in ("starting", "leaving"):
            self._force(executor)
        elif not executor.runs:
            self._dismiss(executor, now)

    def _relieve_waiting(self, now: float) -> float:
        if not (stuck := self._stuck()):
            self._starve_at = inf
        elif self._starve_at == inf:
            self._starve_at = now + STARVED_S
        elif now >= self._starve_at:
            self._starve_at = inf
            self.orders += [Starve(run.executor.id, run.id) for run in stuck if run.executor]
        return self._starve_at

    def _stuck(self) -> list[_Run]:
        """Waiting tasks that hold every executor, or every place of the queue they wait for. Only an error helps."""
        waiting = [run for run in self._waits if run.executor is not None and not run.executor.is_async]
        can_have = self.limits.executors + self.limits.reserve
        if self._start_pause_s > _FIRST_PAUSE_S:  # the system has refused one more
            can_have = len(self._executors) - len(self._loops)
        if waiting and len(waiting) >= can_have:
            return [run for run in waiting if any(self._waits[run])]
        for name, places in self.places.items():
            inside = [run for run in self._waits if run.queue.name == name]
            if len(inside) >= places:
                return [run for run in inside if name in self._waits[run]]
        return []

    # Slots

    def _open_queue(self, name: str) -> _Queue:
        queue = self._queues[name] = _Queue(name, self.limits.queues.get(name, self.limits.concurrency) or 1)
        return queue

    def _lent(self, queue: _Queue) -> int:
        """While a task waits for a fire of some queue, that queue's waiting tasks lend their slots."""
        if self._waits and any(queue.name in awaited for awaited in self._waits.values()):
            return sum(run.queue is queue for run in self._waits)
        return 0

    def _fill(self, queue: _Queue, now: float) -> float:
        """Make runs of a queue's pending attempts, and give back those that slow work holds up."""
        pending, free = queue.pending, queue.concurrency - queue.runs + self._lent(queue)
        may_begin = not self.is_stopping and now < self._begin_before
        share_s = self._share_s(pending, free) if may_begin and free > 0 else 0.0
        stuck: list[Claim] = []  # for want of an executor
        while may_begin and pending and free > 0:
            claim, executor = pending[0], None
            if claim.task is not None and (executor := self._executor_for(queue, claim, now)) is None:
                stuck.append(pending.popleft())
                continue
            self._open_run(queue, executor, share_s, now)
            free, queue.moved_at = free - 1, now
        pending.extendleft(reversed(stuck))
        return_at = queue.pending_since + STALE_S
        if not stuck:
            return_at = min(return_at, queue.moved_at + STALLED_S)
        if pending and may_begin and now < return_at:
            return min(return_at, self._start_after) if self._start_after > now else return_at
        self._return_pending(queue, now)
        return inf

    def _share_s(self, pending: deque[Claim], free: int) -> float:
        """How much work each free slot should get."""
        pace_s = self._pace_s
        total_s = sum([pace_s.get(claim.task.name, QUICK_S) for claim in pending if claim.task is not None])
        return min(QUICK_S, max(LEAST_RUN_S[self.limits.isolated], total_s / free))

    def _open_run(self, queue: _Queue, executor: _Executor | None, share_s: float, now: float) -> None:
        first = queue.pending.popleft()
        run = _Run(next(self._numbers), queue, executor, deque([first]))
        self._runs[run.id] = run
        queue.runs += 1
        if executor is None or first.task is None:
            self._commands[first.call[:2]] = run
            self.orders.append(Launch(*first.call[:2], first.is_suspect))
            return
        pace_s = self._pace_s.get(first.task.name, QUICK_S)
        if pace_s < QUICK_S:
            run.is_quick = True
            self._quick_runs += 1
            if _travels_in_company(first):
                self._add_followers(run, executor, share_s - pace_s)
        queue.threads += not executor.is_async
        executor.runs[run.id] = run
        executor.calls += len(run.rest)
        executor.is_single |= executor.calls >= self.limits.calls_per_executor
        if executor.state != "starting":
            executor.look_at = inf
            self._give(run, executor, now)

    def _add_followers(self, run: _Run, executor: _Executor, left_s: float) -> None:
        pending, rest, pace_s, is_async = run.queue.pending, run.rest, self._pace_s, executor.is_async
        most = min(BATCH, self.limits.calls_per_executor - executor.calls)
        passed: list[Claim] = []
        while pending and len(rest) < most:
            claim = pending[0]
            if (task := claim.task) is None or not _travels_in_company(claim):
                break
            if task.is_async != is_async:
                if run.queue.concurrency == 1:  # one slot keeps the queue's order
                    break
                passed.append(pending.popleft())
            elif (left_s := left_s - pace_s.get(task.name, QUICK_S)) < 0:
                break
            else:
                rest.append(pending.popleft())
        pending.extendleft(reversed(passed))

    def _give(self, run: _Run, executor: _Executor, now: float) -> None:
        first = run.rest[0]
        patience_s = BEGIN_WITHIN_S[executor.is_async] * 2 ** min(first.misses, 10)
        run.begin_by = min(now + patience_s, self._begin_before)
        self.orders.append(Give(executor.id, run.id, run.begin_by, [claim.call for claim in run.rest]))
        look_at = min(run.begin_by, now + (first.call.timeout_ms or inf) / 1000)
        heapq.heappush(self._timers, (look_at, run.id))
        if executor.is_single:
            self._retire(executor, now)

    def _take_back(self, run: _Run, now: float, with_current: bool = False) -> None:
        queue = run.queue
        if with_current and run.current is not None:
            run.current.misses += len(run.rest) == 0
            run.rest.appendleft(run.current)
            run.current = None
        if run.rest:
            if not queue.pending:
                queue.pending_since = queue.moved_at = now
            queue.pending.extendleft(reversed(run.rest))
            self._backlog[queue] = None
            if run.executor is not None:
                run.executor.calls -= len(run.rest)
            run.rest.clear()
            if self._to_stop:
                for claim in [claim for claim in queue.pending if claim.call.fire_id in self._to_stop]:
                    queue.pending.remove(claim)
                    self._settle(claim, Finish("returned"), now)
        if run.current is None:
            self._close_run(run, now)
        else:
            self._no_longer_quick(run)

    def _no_longer_quick(self, run: _Run) -> None:
        self._quick_runs -= run.is_quick
        run.is_quick = False

    def _close_run(self, run: _Run, now: float) -> None:
        queue, executor = run.queue, run.executor
        del self._runs[run.id]
        self._waits.pop(run, None)
        self._no_longer_quick(run)
        queue.runs -= 1
        if executor is not None:
            queue.threads -= not executor.is_async
            del executor.runs[run.id]
            self._after_run(executor, now)
        self._close_if_empty(queue)

    def _return_pending(self, queue: _Queue, now: float) -> None:
        while queue.pending:
            self._settle(queue.pending.popleft(), Finish("returned"), now)
        self._clear_pending(queue)

    def _clear_pending(self, queue: _Queue) -> None:
        queue.pending.clear()
        self._backlog.pop(queue, None)
        self._close_if_empty(queue)

    def _close_if_empty(self, queue: _Queue) -> None:
        if not queue.runs and not queue.pending:
            self._queues.pop(queue.name, None)
            self._backlog.pop(queue, None)

    # Executors

    def _executor_for(self, queue: _Queue, claim: Claim, now: float) -> _Executor | None:
        assert claim.task is not None
        isolated = self.limits.isolated
        if not claim.task.is_async:
            if queue.threads - self._lent(queue) > 0 and self._busy() >= self.limits.executors + len(
                self._waits
            ):
                return None
            for executor in reversed(self._idle.values()):
                if not executor.is_silent:
                    return self._idle.pop(executor.id)
            return self._start(False, now)
        if claim.is_suspect and isolated:
            if (own := self._start(True, now)) is not None:
                own.is_single = True
            return own
        name = queue.name if isolated else ""
        if (loop := self._loops.get(name)) is not None and (loop.is_silent or loop.is_single):
            self._retire(loop, now)
            self._loops.pop(name, None)
        if name not in self._loops:
            if len(self._loops) >= MAX_LOOPS or (loop := self._start(True, now)) is None:
                return next((each for each in self._loops.values() if not each.is_silent), None)
            self._loops[name] = loop
        return self._loops[name]

    def _busy(self) -> int:
        """The executors that could not be had for a sync task, even by sending an idle one away."""
        return len(self._executors) - len(self._idle) - sum(not loop.runs for loop in self._loops.values())

    def _start(self, is_async: bool, now: float) -> _Executor | None:
        if now < self._start_after:
            return None
        is_counted = self.limits.isolated or not is_async
        counted = len(self._executors) - (0 if self.limits.isolated else len(self._loops))
        if is_counted and counted >= self.limits.executors + self.limits.reserve:
            if not any(each.state == "leaving" for each in self._executors.values()):
                idle = [*self._idle.values(), *(self._loops.values() if self.limits.isolated else ())]
                for spare in [each for each in idle if not each.runs][:1]:
                    self._dismiss(spare, now)
            return None
        executor = _Executor(next(self._numbers), is_async)
        self._executors[executor.id] = executor
        self.orders.append(Start(executor.id, is_async))
        self._look_later(executor, now + START_WITHIN_S)
        return executor

    def _wait_to_start(self, why: str, now: float) -> None:
        if now >= self._start_after:
            if self._start_pause_s == _FIRST_PAUSE_S:
                what = "process" if self.limits.isolated else "thread"
                self.warnings.append(
                    f"A {what} for tasks could not start: it {why}. Tasks wait until one can."
                )
            self._start_after = now + self._start_pause_s
            self._start_pause_s = min(2 * self._start_pause_s, 2.0)

    def _after_run(self, executor: _Executor, now: float) -> None:
        if executor.runs or executor.id not in self._executors or executor.state in ("starting", "leaving"):
            return
        if executor.state == "retiring" or executor.is_single:
            self._dismiss(executor, now)
        elif (
            self.limits.isolated or not executor.is_async
        ):  # an application's clients are bound to its one loop
            self._look_later(executor, now + IDLE_S)
            if not executor.is_async:
                self._idle[executor.id] = executor

    def _retire(self, executor: _Executor, now: float) -> None:
        """Give it no more, and dismiss it when it has done what it has."""
        if executor.state == "serving" or (executor.state == "starting" and not executor.runs):
            executor.state = "retiring"
            self._forget(executor)
            self._after_run(executor, now)

    def _dismiss(self, executor: _Executor, now: float) -> None:
        executor.state = "leaving"
        self._forget(executor)
        self.orders.append(Dismiss(executor.id))
        self._look_later(executor, now + (KILL_AFTER_S if self.is_stopping else LEAVE_WITHIN_S))

    def _force(self, executor: _Executor) -> None:
        if not executor.is_forced and self.limits.isolated:
            executor.is_forced = True
            self._forget(executor)
            self.orders.append(Force(executor.id))

    def _forget(self, executor: _Executor) -> None:
        self._idle.pop(executor.id, None)
        if executor.is_async:
            self._loops = {name: loop for name, loop in self._loops.items() if loop is not executor}

    def _look_later(self, executor: _Executor, at: float) -> None:
        executor.look_at = at
        heapq.heappush(self._timers, (at, executor.id))

    # What the worker asks

    def room(self, now: float) -> Room:
        limits, busy = self.limits, self._busy()
        hard = limits.executors + limits.reserve
        # Past the bound, a queue may start one attempt if it has none, so that no queue is shut out by the others.
        is_crowded = busy >= limits.executors + len(self._waits)
        free = (hard if is_crowded else min(hard, limits.executors + len(self._waits))) - busy
        if now < self._start_after:
            free = min(free, len(self._idle))
        one_slot = is_crowded and free > 0
        costs = _Costs(self.tasks, self._pace_s, limits, sync=free > 0)
        rooms = {name: BATCH * (1 if one_slot else slots) for name, slots in limits.queues.items()}
        for name, queue in self._queues.items():
            lent = self._lent(queue)
            slots = queue.concurrency - queue.runs + lent
            if one_slot:
                slots = min(slots, 0 if queue.threads > lent else 1)
            rooms[name] = max(0, slots * BATCH - sum(map(costs.of_claim, queue.pending)))
        other_room = BATCH * (min(1, limits.concurrency) if one_slot else limits.concurrency)
        return Room(costs, rooms, other_room, max(free, 1) + 4 * self._cheap)

    def is_about_to_finish(self) -> bool:
        """Whether more outcomes are likely so soon that a commit might wait for them."""
        return self._quick_runs > 0

    def is_idle(self, *, but_for_commands: bool = False) -> bool:
        under_way = len(self._runs) - (len(self._commands) if but_for_commands else 0)
        return not under_way and not self._backlog and not self.outcomes

    def attempts_of_tasks(self) -> list[tuple[int, int]]:
        """Those that it has in hand and has not dropped. A command is left out, since a runner adopts that."""
        claims = [claim for queue in self._backlog for claim in queue.pending]
        claims += [claim for run in self._runs.values() for claim in (*run.rest, run.current) if claim]
        return [each.call[:2] for each in claims if each.task and each.call.fire_id not in self._dropped]

    def has_waiting_tasks(self) -> bool:
        return bool(self._waits)

    def has_executors(self) -> bool:
        return bool(self._executors)

    def overrunning(self) -> list[int]:
        """The fires whose tasks have been asked to stop, and have not."""
        self._overrunning = {run: None for run in self._overrunning if run.stop and run.current}
        return sorted(run.current.call.fire_id for run in self._overrunning if run.current)


def _travels_in_company(claim: Claim) -> bool:
    """A run has one timer, which would be too coarse for a short timeout."""
    call = claim.call
    return not (claim.is_suspect or call.metered) and (call.timeout_ms is None or call.timeout_ms >= 1000)


class _Costs(Mapping[str, int]):
    """Each task's cost, worked out when the store asks, so that names with nothing due cost nothing."""

    def __init__(
        self, tasks: Mapping[str, Served], pace_s: dict[str, float], limits: Limits, sync: bool
    ) -> None:
        self._tasks, self._pace_s, self._limits, self._sync = tasks, pace_s, limits, sync

    def __getitem__(self, address: str) -> int:
        task = self._tasks[address]
        if not (task.is_async or self._sync):
            raise KeyError(address)
        return self._of_task(task)

    def __iter__(self) -> Iterator[str]:
        return (address for address, task in self._tasks.items() if task.is_async or self._sync)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __bool__(self) -> bool:
        return bool(self._tasks)

    def of_claim(self, claim: Claim) -> int:
        cost = BATCH if claim.task is None else self._of_task(claim.task)
        return max(cost, len(claim.call.payload) // BYTES_PER_COST)

    def _of_task(self, task: Served) -> int:
        """A task not seen before is taken to be slow. The least cost lets one step claim `BATCH` for a queue."""
        least = self._limits.queues.get(task.queue, self._limits.concurrency) or 1
        return min(BATCH, max(least, int(self._pace_s.get(task.name, QUICK_S) / QUICK_S * BATCH)))
