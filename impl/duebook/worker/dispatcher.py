"""A worker's decisions: what to claim, where each attempt runs, when it is stopped, and what its outcome is.

This is a state machine. It reads no clock and does no I/O: it is told what has happened and when, and leaves
`orders` to be carried out and `outcomes` to be settled. `messages.py` has the words that it uses, and
`roster.py` decides which executors there are.

    claimed -> pending -> given -> begun -> ended
                  ^---------'        '-> cancelled -> ended, or its executor is killed

An attempt has an outcome only when nothing of it can still be running, so no retry ever starts beside it.
"""

from __future__ import annotations

import heapq
from collections import Counter, deque
from collections.abc import Iterable, Mapping
from itertools import count
from math import inf
from operator import attrgetter
from typing import Literal

import attrs

from duebook.core.records import Outcome
from duebook.process.start import KILL_AFTER_S
from duebook.time.durations import format_duration
from duebook.work.attempt import OK, Finish, storable
from duebook.worker import messages
from duebook.worker.costs import BATCH, QUICK_S, Claim, Costs, Limits, Room, Served
from duebook.worker.messages import ENDED, PASSED, Cancel, Give, Launch, Order, Report, Starve
from duebook.worker.roster import Member, Roster

LEAST_RUN_S = {True: 0.0011, False: 0.003}
"""Less work is not worth spreading over processes, or over threads, which gain only while a task waits."""

BEGIN_WITHIN_S = {False: 0.1, True: 0.5}
"""How long a call may wait in a run behind others, or for its event loop, before it is taken back."""

BRIEF_S = 0.15
"""An async task that takes less than this may have a *follower*: a run that waits on its loop for its slot.

So in a backlog the slot is not empty while the worker settles one fire and claims the next.
"""

STALLED_S = 0.25
STALE_S = 2.0
"""Pending attempts go back to the store when none has got a slot for the first, or they have waited the second."""

OVERRUN_S = 0.5
"""How long a cancelled attempt that cannot be killed has to end before it is named in `status`."""

STARVED_S = 2.0

_SORT = attrgetter("sort")

Reason = Literal["timeout", "killed", "dropped"]
"""Why an attempt is stopped. One that is dropped gets no outcome: the store frees it, or has already."""


@attrs.define(eq=False)
class _Queue:
    name: str
    concurrency: int
    pending: deque[Claim] = attrs.Factory(deque)
    runs: int = 0  # those that have a slot
    brief: dict[Run, None] = attrs.Factory(dict)  # those that could have a follower
    threads: int = 0  # the runs that take an executor each
    pending_since: float = 0.0
    moved_at: float = 0.0


@attrs.define(eq=False)
class Run:
    id: int
    queue: _Queue
    executor: Member | None
    rest: deque[Claim]
    leader: Run | None = None  # the run for whose slot it waits
    follower: Run | None = None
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
        # For each failed fire: the task's name, or None if it logged that itself.
        self.unlogged: dict[int, str | None] = {}
        self.warnings: list[str] = []
        self.tasks: Mapping[str, Served] = {}
        # The concurrency of the queues that have one across all workers. Waiting tasks and followers need it.
        self.places: Mapping[str, int] = {}
        self.quiet_until = 0.0  # the worker will look by then, so a run that ends sooner need not ring
        self.is_supplied: bool | None = None  # whether each slot freed since the last claims had a follower
        self._roster = Roster(limits, self.orders, self.warnings)
        self._pace_s: dict[str, float] = {}  # how long each task has been taking
        self._numbers = count(1)
        self._queues: dict[str, _Queue] = {}  # only those with something in hand, so idle ones cost nothing
        self._backlog: dict[_Queue, None] = {}  # those with pending attempts
        self._runs: dict[int, Run] = {}
        self._commands: dict[tuple[int, int], Run] = {}
        self._timers: list[tuple[float, int]] = []  # a heap of when to look at which run
        self._waits: dict[Run, tuple[str, ...]] = {}
        self._to_stop: dict[int, Reason] = {}  # by fire
        # Fires that are still running here, each with its later attempts, which must wait.
        self._dropped: dict[int, list[Claim]] = {}
        self._overrunning: dict[Run, None] = {}
        self._has_sync = False
        self._batch = 0  # how many times it has been given claims
        self._quick: dict[Run, int] = {}  # the runs of quick tasks, oldest first, each with its batch
        self._cheap = 0  # about how many of a batch have needed no executor to themselves
        self._begin_before = 0.0
        self._starve_at = inf
        self.is_stopping = False

    # What the store says

    def lease_renewed(self, begin_before: float) -> None:
        """An attempt that began later might outlive the lease unrenewed."""
        self._begin_before = begin_before

    def take(self, claims: list[Claim], now: float) -> None:
        self._batch, self.is_supplied = self._batch + 1, None
        self._cheap = max(self._make_pending(claims, now), self._cheap // 2)

    def _make_pending(self, claims: list[Claim], now: float) -> int:
        """Returns how many need no executor to themselves."""
        if self._dropped:
            for claim in claims:
                self._dropped.get(claim.fire_id, []).append(claim)
            claims = [claim for claim in claims if claim.fire_id not in self._dropped]
        cheap, sort, is_cheap = 0, None, False
        for claim in claims:
            if claim.sort is not sort:
                sort, queue = claim.sort, self._queues.get(claim.queue) or self._open_queue(claim.queue)
                task = sort.task
                is_cheap = task is None or task.is_async or self._pace_s.get(task.name, QUICK_S) < QUICK_S
                if not queue.pending:
                    queue.pending_since = queue.moved_at = now
                    self._backlog[queue] = None
            queue.pending.append(claim)
            cheap += is_cheap
        return cheap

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
                    self._to_stop[claim.fire_id] = "dropped"
                    self._dropped.setdefault(claim.fire_id, [])

    # What the worker says

    def stop(self) -> None:
        """Begin no more, and give back what has not begun."""
        self.is_stopping = self._roster.is_stopping = True

    def force(self) -> None:
        """Wait no longer for any executor."""
        for executor in self._roster.members.values():
            self._roster.force(executor)

    def wants_notice(self) -> bool:
        """Whether a sync task that fell due now would have to wait for a process to start."""
        return self.limits.isolated and self._has_sync and not self._roster.has_one_at_hand()

    def expect_work(self, now: float) -> None:
        """Something is about to fall due, so have a process ready."""
        self._roster.start_spare(now)

    def serve(self, tasks: Mapping[str, Served]) -> None:
        self.tasks, self._has_sync = tasks, not all(task.is_async for task in tasks.values())

    def renew_executors(self) -> None:
        """For when they have older code than a new one would."""
        for executor in list(self._roster.members.values()):
            executor.is_single = True
            self._roster.retire(executor, 0.0)

    def runner_gone(self, fire_id: int, attempt: int, problem: str | None) -> None:
        """The store refuses this outcome if the runner adopted the fire. It then only makes the worker look."""
        if (run := self._commands.pop((fire_id, attempt), None)) is not None:
            word: Literal["returned", "failed"] = "returned" if problem is None else "failed"
            self.outcomes.append(Outcome(fire_id, attempt, word, error=problem and storable(problem)))
            self._close_run(run, 0.0)

    # What the executors say

    def report(self, executor_id: int, reports: Iterable[Report], now: float) -> None:
        if (executor := self._roster.members.get(executor_id)) is None:
            return
        executor.is_silent = False
        runs, outcomes, paces = executor.runs, self.outcomes, self._pace_s
        for report in reports:
            kind = report[0]
            if kind > messages.WAITS or kind == messages.READY:
                self._report_on_executor(executor, report, now)
            elif (run := runs.get(report[1])) is None:
                continue  # it was taken back
            elif kind <= ENDED:
                claim, began, at = run.current, run.began, report[2]
                assert claim is not None and began is not None
                task = claim.sort.task
                assert task is not None
                # A geometric mean, so that a rare slow run of a quick task does not shrink its batches.
                pace_s, took_s = paces.get(task.name), at - began + 3e-6
                if pace_s is None or not pace_s < 1.5 * took_s < 2.25 * pace_s:
                    paces[task.name] = (pace_s or took_s) ** 0.8 * took_s**0.2
                if kind == PASSED and run.rest and run.stop is None and not (self._to_stop or self._waits):
                    outcomes.append(Outcome(claim.fire_id, claim.attempt, "ok"))
                    run.current, run.began = run.rest.popleft(), at
                else:
                    self._ended(run, claim, executor, report if kind == ENDED else (*report, True, *OK), now)
            elif kind == messages.BEGAN:
                self._began(run, report[2])
            elif kind == messages.SKIPPED:
                self._take_back(run, now, with_current=True)
            elif report[2]:
                self._waits[run] = report[2]
            else:
                self._waits.pop(run, None)

    def _report_on_executor(self, executor: Member, report: Report, now: float) -> None:
        kind = report[0]
        if kind == messages.READY and executor.state == "starting":
            self._roster.started(executor)
            for run in list(executor.runs.values()):
                self._give(run, executor, now)
            self._roster.after_run(executor, now)
        elif kind == messages.BLOCKED:
            executor.blocker = report[1]
        elif kind == messages.SPENT:
            self._roster.retire(executor, now)
        elif kind == messages.UNSTARTED or kind == messages.GONE:
            if executor.state == "starting" and not self.is_stopping:
                self._roster.wait_to_start(report[1], now)
            self._gone(executor, report[1], kind == messages.GONE and report[2], now)

    def _began(self, run: Run, at: float) -> None:
        if run.rest:
            run.current, run.began = run.rest.popleft(), at
            if run.current.metered:
                self.begun.append(run.current[:2])

    def _ended(self, run: Run, claim: Claim, executor: Member, report: Report, now: float) -> None:
        _, _, at, next_began, word, result, error, after_ms = report
        if word != "stopped":
            executor.blocker = None
        elif self.limits.isolated and not executor.is_async:
            run.stopped_in = error  # what it started may be running still
            self._roster.dismiss(executor, now)
            return
        if word == "ok" and error is None and not self._to_stop:
            self.outcomes.append(Outcome(claim.fire_id, claim.attempt, "ok", result))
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

    def _gone(self, executor: Member, how: str, by_itself: bool, now: float) -> None:
        """A crash is an attempt's own failure only if nothing else was running there."""
        self._roster.remove(executor)
        running = [(run, run.current) for run in executor.runs.values() if run.current is not None]
        for run, claim in running:
            name = claim.sort.task and claim.sort.task.name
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
        self, run: Run, claim: Claim, executor: Member, where: str | None, now: float
    ) -> None:
        why = "It was killed."
        if run.stop == "timeout":
            why = f"Timed out after {format_duration(claim.timeout_ms or 0)}."
            if executor.blocker is not None:
                why += f" Its event loop was blocked by the task {executor.blocker}."
            if executor.is_forced:
                why += " It did not stop when asked, so its process was killed."
        self._settle(claim, Finish("failed", error=storable(f"{where}\n{why}" if where else why)), now)

    def _settle(self, claim: Claim, finish: Finish | None, now: float, lost_by: str | None = None) -> None:
        """The one outcome of a claim. With no `finish`, the attempt was lost."""
        fire_id, attempt = claim[:2]
        reason = self._to_stop.pop(fire_id, None)
        if reason == "dropped":
            self._make_pending(self._dropped.pop(fire_id, []), now)
            if finish is None or finish.word != "ok":  # work that is done is worth telling, even so late
                return
        if finish is None:
            self.outcomes.append(Outcome(fire_id, attempt, "lost", error=lost_by))
        elif finish.word == "left" or finish.word == "stopped":
            return
        else:
            word = "failed" if finish.word == "spent" else finish.word
            self.outcomes.append(Outcome(fire_id, attempt, word, *finish[1:3], after_ms=finish.after_ms))
        if claim.sort.task is not None and (finish is None or finish.word not in ("ok", "returned")):
            if finish is not None and finish.word in ("fatal", "spent"):
                self.unlogged[fire_id] = None
            elif finish is None or finish.word == "postponed" or claim.is_last:
                self.unlogged[fire_id] = claim.sort.task.name

    # Deciding

    def decide(self, now: float) -> float:
        """Returns when to be called again, if nothing is reported sooner."""
        again = self._stop_those_asked(now) if self._to_stop else inf
        timers, roster = self._timers, self._roster
        while timers and timers[0][0] <= now:
            if (run := self._runs.get(heapq.heappop(timers)[1])) is not None:
                self._look_at_run(run, now)
        if now >= roster.look_at:
            roster.look(now)
        if self._backlog:
            again = min(again, *[self._fill(queue, now) for queue in list(self._backlog)])
        if self._waits or self._starve_at != inf:
            again = min(again, self._relieve_waiting(now))
        if self.is_stopping:
            self._wind_down(now)
        if now < self.quiet_until:
            again = min(again, self.quiet_until)
        return min(again, roster.look_at, self._next_timer())

    def _next_timer(self) -> float:
        timers, runs = self._timers, self._runs
        if len(timers) > 4 * len(runs) + 100:
            timers[:] = sorted([timer for timer in timers if timer[1] in runs])
        while timers and timers[0][1] not in runs:
            heapq.heappop(timers)
        return timers[0][0] if timers else inf

    def _wind_down(self, now: float) -> None:
        for later in self._dropped.values():
            while later:
                self.outcomes.append(Outcome(*later.pop()[:2], "returned"))
        for executor in list(self._roster.members.values()):
            self._roster.retire(executor, now)
        for queue in list(self._backlog):
            self._return_pending(queue, now)

    def _stop_those_asked(self, now: float) -> float:
        """An attempt that is inside a run and has not begun is dealt with when it begins or is taken back."""
        asked, in_runs = self._to_stop, set()
        for queue in list(self._backlog):
            for claim in [claim for claim in queue.pending if claim.fire_id in asked]:
                queue.pending.remove(claim)
                self._settle(claim, Finish("returned"), now)
        again = inf
        for run in list(self._runs.values()):
            if run.executor is not None:
                if run.executor.state == "starting" and any(each.fire_id in asked for each in run.rest):
                    self._take_back(run, now)
                if run.current is not None and (reason := asked.get(fire_id := run.current.fire_id)):
                    in_runs.add(fire_id)
                    self._cancel(run, reason, now)
                if unbegun := [claim.fire_id for claim in run.rest if claim.fire_id in asked]:
                    in_runs.update(unbegun)
                    again = now + QUICK_S
        self._to_stop = {fire_id: reason for fire_id, reason in asked.items() if fire_id in in_runs}
        return again

    def _look_at_run(self, run: Run, now: float) -> None:
        executor, claim = run.executor, run.current
        assert executor is not None
        run.queue.brief.pop(run, None)
        if run.rest and now >= run.begin_by:
            if run.began is None and run.leader is None:
                executor.is_silent = self.limits.isolated
                run.rest[0] = run.rest[0].missed()
            elif run.began is not None and claim is not None and claim.sort.task is not None:
                # So that the rest are spread over the slots.
                self._pace_s[claim.sort.task.name] = max(
                    now - run.began, self._pace_s.get(claim.sort.task.name, 0)
                )
            self._take_back(run, now)
        again = min(run.begin_by, now + (run.rest[0].timeout_ms or inf) / 1000) if run.rest else inf
        if claim is not None and run.began is not None:
            if run.stop is None and claim.timeout_ms is not None:
                if now < (timeout_at := run.began + claim.timeout_ms / 1000):
                    again = min(again, timeout_at)
                else:
                    self._cancel(run, "timeout", now)
            elif now >= run.kill_at:
                self._overrunning[run] = None
                self._roster.force(executor)
        if again != inf:
            heapq.heappush(self._timers, (again, run.id))

    def _cancel(self, run: Run, reason: Reason, now: float) -> None:
        executor, claim = run.executor, run.current
        assert executor is not None and claim is not None
        if run.stop is None:
            self.orders.append(Cancel(executor.id, run.id, claim.fire_id))
            run.kill_at = now + (KILL_AFTER_S if self.limits.isolated else OVERRUN_S)
            heapq.heappush(self._timers, (run.kill_at, run.id))
            if self.limits.isolated and executor.is_async:
                self._roster.retire(executor, now)  # it may yet be killed, so put no more at risk there
        run.stop = reason

    def _relieve_waiting(self, now: float) -> float:
        if not (stuck := self._stuck()):
            self._starve_at = inf
        elif self._starve_at == inf:
            self._starve_at = now + STARVED_S
        elif now >= self._starve_at:
            self._starve_at = inf
            self.orders += [Starve(run.executor.id, run.id) for run in stuck if run.executor]
        return self._starve_at

    def _stuck(self) -> list[Run]:
        """Waiting tasks that hold every executor, or every place of the queue they wait for. Only an error helps."""
        waiting = [run for run in self._waits if run.executor is not None and not run.executor.is_async]
        if waiting and len(waiting) >= self._roster.most_for_sync_tasks():
            return [run for run in waiting if any(self._waits[run])]
        for name, places in self.places.items():
            inside = [run for run in self._waits if run.queue.name == name]
            if len(inside) >= places:
                return [run for run in inside if name in self._waits[run]]
        return []

    # Slots

    def _open_queue(self, name: str) -> _Queue:
        queue = self._queues[name] = _Queue(name, self.limits.slots(name))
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
        share_s = self._share_s(pending, free) if may_begin and free > 0 and len(pending) > 1 else 0.0
        stuck: list[Claim] = []  # for want of an executor
        while may_begin and pending and free > 0:
            claim, executor = pending[0], None
            if claim.sort.task is not None and (executor := self._executor_for(queue, claim, now)) is None:
                stuck.append(pending.popleft())
                continue
            self._open_run(queue, executor, share_s, now)
            free, queue.moved_at = free - 1, now
        while may_begin and pending and queue.brief and not stuck and self._follow(queue, now):
            queue.moved_at = now
        pending.extendleft(reversed(stuck))
        return_at = queue.pending_since + STALE_S
        if not stuck:
            return_at = min(return_at, queue.moved_at + STALLED_S)
        if pending and may_begin and now < return_at:
            start_after = self._roster.start_after
            return min(return_at, start_after) if start_after > now else return_at
        self._return_pending(queue, now)
        return inf

    def _share_s(self, pending: deque[Claim], free: int) -> float:
        """How much work each free slot should get."""
        counts = Counter(map(_SORT, pending))
        total_s = sum(
            [n * self._pace_s.get(sort.task.name, QUICK_S) for sort, n in counts.items() if sort.task]
        )
        return min(QUICK_S, max(LEAST_RUN_S[self.limits.isolated], total_s / free))

    def _open_run(self, queue: _Queue, executor: Member | None, share_s: float, now: float) -> None:
        first = queue.pending.popleft()
        run = Run(next(self._numbers), queue, executor, deque([first]))
        self._runs[run.id] = run
        queue.runs += 1
        if executor is None or first.sort.task is None:
            self._commands[first[:2]] = run
            self.orders.append(Launch(*first[:2], first.sort.is_suspect))
            return
        pace_s = self._pace_s.get(first.sort.task.name, QUICK_S)
        if pace_s < QUICK_S:
            self._quick[run] = self._batch
            if queue.pending and not first.sort.travels_alone:
                self._add_company(run, executor, share_s - pace_s)
        queue.threads += not executor.is_async
        self._assign(run, executor, now)

    def _follow(self, queue: _Queue, now: float) -> bool:
        """Make the first pending attempt the follower of the oldest brief run, if it can be."""
        claim = queue.pending[0]
        if claim.sort.task is None or not claim.sort.task.is_async or claim.sort.travels_alone:
            return False
        del queue.brief[leader := next(iter(queue.brief))]
        executor = leader.executor
        if executor is not None and executor.state == "serving" and not executor.is_silent:
            run = Run(next(self._numbers), queue, executor, deque([queue.pending.popleft()]), leader)
            self._runs[run.id] = leader.follower = run
            self._assign(run, executor, now)
        return True

    def _note_if_brief(self, run: Run) -> None:
        task = (run.current or run.rest[0]).sort.task
        if task is not None and task.is_async and QUICK_S <= self._pace_s.get(task.name, inf) < BRIEF_S:
            run.queue.brief[run] = None

    def _assign(self, run: Run, executor: Member, now: float) -> None:
        executor.runs[run.id] = run
        executor.calls += len(run.rest)
        executor.is_single |= executor.calls >= self.limits.calls_per_executor
        if executor.state != "starting":
            executor.look_at = inf
            self._give(run, executor, now)

    def _add_company(self, run: Run, executor: Member, left_s: float) -> None:
        pending, rest, pace_s, is_async = run.queue.pending, run.rest, self._pace_s, executor.is_async
        most = min(BATCH, self.limits.calls_per_executor - executor.calls)
        passed: list[Claim] = []
        sort, task_s, size = None, 0.0, 1
        while pending and size < most:
            if (claim := pending[0]).sort is not sort:
                if (task := claim.sort.task) is None or claim.sort.travels_alone:
                    break
                if task.is_async != is_async:
                    if run.queue.concurrency == 1:  # one slot keeps the queue's order
                        break
                    passed.append(pending.popleft())
                    continue
                sort, task_s = claim.sort, pace_s.get(task.name, QUICK_S)
            if (left_s := left_s - task_s) < 0:
                break
            rest.append(pending.popleft())
            size += 1
        pending.extendleft(reversed(passed))

    def _give(self, run: Run, executor: Member, now: float) -> None:
        first, leader = run.rest[0], run.leader
        patience_s = (
            2 * BRIEF_S if leader else BEGIN_WITHIN_S[executor.is_async] * 2 ** min(first.sort.misses, 10)
        )
        run.begin_by = min(now + patience_s, self._begin_before)
        calls, quiet_until = (
            list(run.rest),
            0.0 if run.queue.pending else self.quiet_until,
        )
        self.orders.append(
            Give(executor.id, run.id, run.begin_by, calls, quiet_until, leader.id if leader else 0)
        )
        look_at = min(run.begin_by, now + (first.timeout_ms or inf) / 1000)
        heapq.heappush(self._timers, (look_at, run.id))
        if executor.is_single:
            self._roster.retire(executor, now)
        elif executor.is_async and leader is None and run not in self._quick:
            self._note_if_brief(run)

    def _take_back(self, run: Run, now: float, with_current: bool = False) -> None:
        queue = run.queue
        if with_current and run.current is not None:
            run.rest.appendleft(run.current if run.rest else run.current.missed())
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
                for claim in [claim for claim in queue.pending if claim.fire_id in self._to_stop]:
                    queue.pending.remove(claim)
                    self._settle(claim, Finish("returned"), now)
        if run.current is None:
            self._close_run(run, now)
        else:
            self._quick.pop(run, None)

    def _close_run(self, run: Run, now: float) -> None:
        queue, executor = run.queue, run.executor
        del self._runs[run.id]
        self._waits.pop(run, None)
        self._quick.pop(run, None)
        queue.brief.pop(run, None)
        if run.leader is not None:
            run.leader.follower = None
        elif (follower := run.follower) is not None:
            follower.leader, self.is_supplied = None, self.is_supplied is not False
            self._note_if_brief(follower)
        else:
            queue.runs, self.is_supplied = queue.runs - 1, False
        if executor is not None:
            queue.threads -= not executor.is_async
            del executor.runs[run.id]
            if not executor.runs:
                self._roster.after_run(executor, now)
        if not queue.runs:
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

    def _executor_for(self, queue: _Queue, claim: Claim, now: float) -> Member | None:
        assert claim.sort.task is not None
        roster = self._roster
        if claim.sort.task.is_async:
            return roster.for_async_task(queue.name, claim.sort.is_suspect, now)
        if queue.threads > self._lent(queue) and roster.busy() >= self.limits.executors + len(self._waits):
            return None
        return roster.for_sync_task(now)

    # What the worker asks

    def room(self, now: float, is_behind: bool = False, overlaps: bool = False) -> Room:
        """A worker that `is_behind` claims followers too. One that `overlaps` claims for quick runs' slots again."""
        limits, roster = self.limits, self._roster
        busy, hard = roster.busy(), limits.executors + limits.reserve
        # Past the bound, a queue may start one attempt if it has none, so that no queue is shut out by the others.
        is_crowded = busy >= limits.executors + len(self._waits)
        free = (hard if is_crowded else min(hard, limits.executors + len(self._waits))) - busy
        if now < roster.start_after:
            free = min(free, len(roster.idle))
        one_slot = is_crowded and free > 0
        ending = [run.queue for run, batch in self._quick.items() if batch == self._batch] if overlaps else []
        costs = Costs(self.tasks, self._pace_s, limits, sync=free + len(ending) > 0)
        rooms = {name: BATCH * (1 if one_slot else slots) for name, slots in limits.queues.items()}
        for name, queue in self._queues.items():
            lent = self._lent(queue)
            slots = queue.concurrency - queue.runs + lent + ending.count(queue)
            if is_behind and name not in self.places:  # a follower would take a place from other workers
                slots += len(queue.brief)
            if one_slot:
                slots = min(slots, 0 if queue.threads > lent else 1)
            rooms[name] = max(0, slots * BATCH - sum(map(costs.of_claim, queue.pending)))
        other_room = BATCH * (min(1, limits.concurrency) if one_slot else limits.concurrency)
        return Room(costs, rooms, other_room, max(free, 1) + 4 * self._cheap)

    def is_about_to_finish(self, *, but_for_last_batch: bool = False) -> bool:
        """Whether more outcomes are likely so soon that a commit might wait for them."""
        if but_for_last_batch and self._quick and not self._backlog:
            return next(iter(self._quick.values())) < self._batch
        return bool(self._quick)

    def is_idle(self, *, but_for_commands: bool = False) -> bool:
        under_way = len(self._runs) - (len(self._commands) if but_for_commands else 0)
        return not under_way and not self._backlog and not self.outcomes

    def attempts_of_tasks(self) -> list[tuple[int, int]]:
        """Those that it has in hand and has not dropped. A command is left out, since a runner adopts that."""
        claims = [claim for queue in self._backlog for claim in queue.pending]
        claims += [claim for run in self._runs.values() for claim in (*run.rest, run.current) if claim]
        return [each[:2] for each in claims if each.sort.task and each.fire_id not in self._dropped]

    def has_waiting_tasks(self) -> bool:
        return bool(self._waits)

    def could_take_followers(self) -> bool:
        return any(queue.brief for queue in self._queues.values())

    def is_starting_up(self) -> bool:
        """Whether some run is waiting for its process, so that it is not yet known how quick its task is."""
        return any(each.runs and each.state == "starting" for each in self._roster.members.values())

    def has_executors(self) -> bool:
        return bool(self._roster.members)

    def overrunning(self) -> list[int]:
        """The fires whose tasks have been asked to stop, and have not."""
        if not self._overrunning:
            return []
        self._overrunning = {run: None for run in self._overrunning if run.stop and run.current}
        return sorted(run.current.fire_id for run in self._overrunning if run.current)
