"""What a worker and an inbox promise, judged by what the tasks and the agent saw, and by the store at the end.

Each check yields a sentence for each breach. A promise is excused only by a fault that the scenario put in.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import combinations, pairwise
from math import inf

from duebook.process.start import KILL_AFTER_S
from duebook.report.audit.whole import audit
from duebook.worker.dispatcher import BEGIN_WITHIN_S
from duebook.worker.loop import POLL_S
from duebook.worker.roster import IDLE_S
from duebook_fuzz.simulate.executors import Run, result_of
from duebook_fuzz.simulate.machines import Machine
from duebook_fuzz.simulate.turns import WALL_MS
from duebook_fuzz.simulate.world import CALM_WITHIN_S, World

SLACK_S = 0.1
NOTICED_S = POLL_S + 0.5
"""How soon a worker acts on news in the store, even if its ring is lost."""

Check = Callable[[World], Iterator[str]]
CHECKS: dict[str, Check] = {}


def _check(function: Check) -> Check:
    CHECKS[function.__name__.replace("_", "-")] = function
    return function


@_check
def survives(world: World) -> Iterator[str]:
    """Nothing ends a worker or an inbox but its stop."""
    for problem in world.turns.errors:
        yield f"{type(problem).__name__}: {problem}"


@_check
def keeps_its_lease(world: World) -> Iterator[str]:
    for machine in world.network.machines.values():
        for start, end in machine.lapses():
            if not machine.was_troubled(start, end):
                yield f"{machine.name} did not renew for {end - start:.1f} s, with nothing in its way."


@_check
def begins_only_what_it_holds(world: World) -> Iterator[str]:
    for run in world.ledger.runs:
        if not run.was_current:
            yield f"{run} began after the store had taken it away."
    for runs in world.ledger.by_fire.values():
        if len({run.attempt.attempt for run in runs}) < len(runs):
            yield f"An attempt of fire {runs[0].attempt.fire_id} ran twice."


@_check
def never_beside_itself(world: World) -> Iterator[str]:
    """Nor beside another fire of its schedule, or of its lock, unless the first one's worker had lost its lease."""
    locked = [run for run in world.ledger.runs if world.added[run.attempt.schedule_id].get("lock")]
    for runs in (*_grouped(world.ledger.runs, lambda run: run.attempt.schedule_id), locked):
        for first, second in combinations(runs, 2):
            is_same = first.machine is second.machine and first.attempt.fire_id == second.attempt.fire_id
            if second.began < first.ended and (
                is_same or not first.machine.lapsed(first.began, second.began)
            ):
                yield f"{second} began while {first} was running."


@_check
def stops_what_it_has_lost(world: World) -> Iterator[str]:
    for runs in world.ledger.by_fire.values():
        for first, second in combinations(runs, 2):
            back = min((end for _, end in first.machine.lapses() if end >= second.began), default=inf)
            by = back + NOTICED_S
            if min(first.asked, first.ended) > by and not first.machine.was_troubled(by - POLL_S / 4, by):
                yield f"{first} went on after its worker had come back, though {second} had begun."


@_check
def good_work_runs_once(world: World) -> Iterator[str]:
    for runs in world.ledger.by_fire.values():
        for first, second in pairwise(runs):
            if first.how in ("work", "fail") and not _could_not_tell(first):
                yield f"{first} had finished, and yet {second} ran."


def _could_not_tell(run: Run) -> bool:
    machine = run.machine
    gone = min(machine.crashed, machine.exited)
    was_cut_off = machine.was_troubled(run.ended, run.ended + SLACK_S)
    return machine.lapsed(run.began, run.ended + 5) or (was_cut_off and gone < run.ended + 10)


@_check
def the_record_is_true(world: World) -> Iterator[str]:
    for fire in world.observer.fires():
        runs = world.ledger.by_fire.get(fire.id, [])
        if fire.action.kind != "task":
            continue
        last = [run for run in runs if run.attempt.attempt == fire.attempt and run.how == "work"]
        if fire.state == "completed" and not (
            last and fire.result == f'"{result_of(fire.id, fire.attempt)}"'
        ):
            yield f"Fire {fire.id} is completed with {fire.result}, which its attempt {fire.attempt} did not return."
        if fire.failures > (deserved := sum(map(_is_at_fault, runs))):
            yield f"Fire {fire.id} has {fire.failures} failures, and deserved {deserved}: {fire.error}"
        told = [run for run in runs if run.how == "raise" and not _could_not_tell(run)]
        if len(told) > fire.action.retries + 1:
            yield f"Fire {fire.id} raised {len(told)} times, with {fire.action.retries} retries."


def _is_at_fault(run: Run) -> bool:
    overran = run.how != "work" and run.ended - run.began >= run.timeout_s - 0.001
    return run.how in ("raise", "fail", "crash") or run.was_shot or overran


@_check
def the_record_is_prompt(world: World) -> Iterator[str]:
    """An outcome may wait for company, or be heard only when the rest of its run is taken back."""
    most_s = max(BEGIN_WITHIN_S.values()) + SLACK_S
    for fire in world.observer.fires(state="completed"):
        for run in world.ledger.by_fire.get(fire.id, [])[-1:]:
            late_s = ((fire.ended or 0) - WALL_MS) / 1000 - run.ended
            if late_s > most_s and not run.machine.was_troubled(run.ended, run.ended + most_s):
                yield f"{run} was recorded {late_s:.2f} s after it had ended."


@_check
def timeouts_are_true(world: World) -> Iterator[str]:
    for run in world.ledger.runs:
        due, machine = run.began + run.timeout_s, run.machine
        if machine.was_stalled(run.began, min(run.ended, due + KILL_AFTER_S)):
            continue
        if min(run.asked, run.ended) > due + SLACK_S:
            yield f"{run} was not asked to stop at its timeout."
        if machine.settings["isolated"] and run.ended > due + KILL_AFTER_S + SLACK_S:
            yield f"{run} outlived its timeout by {run.ended - due:.1f} s."
        has_cause = run.attempt.fire_id in world.kills or machine.grace_end() <= run.asked or machine.lapses()
        if run.asked < due - 0.001 and not has_cause:
            yield f"{run} was asked to stop {due - run.asked:.3f} s before its timeout, for no cause."


@_check
def a_kill_kills(world: World) -> Iterator[str]:
    for fire_id, at in world.kills.items():
        for run in world.ledger.by_fire.get(fire_id, ()):
            if min(run.asked, run.ended) > at + NOTICED_S and not run.machine.was_troubled(
                at, at + NOTICED_S
            ):
                yield f"{run} went on after it was killed."
        if world.is_calm and (state := world.observer.fire(fire_id).state) != "cancelled":
            yield f"Fire {fire_id} was killed, and is {state}."


@_check
def limits_hold(world: World) -> Iterator[str]:
    for runs in _grouped(world.ledger.runs, lambda run: (run.machine, run.attempt.queue)):
        if (most := _most_at_once(runs)) > runs[0].machine.settings["concurrency"]:
            yield f"{runs[0].machine.name} ran {most} at once in the queue {runs[0].attempt.queue}."
    for machine, executors in world.executors.items():
        if executors.most_children > (machine.settings["bound"] or inf):
            yield f"{machine.name} had {executors.most_children} executors."
    if (limit := world.limit) is not None and not any(machine.lapses() for machine in world.executors):
        runs = [r for r in world.ledger.runs if r.attempt.queue == "bulk" and r.began > limit["at"]]
        runs = [run for run in runs if run.attempt.fire_id not in limit["held"]]
        if _most_at_once(runs) > (limit["concurrency"] or inf):
            yield f"{_most_at_once(runs)} ran at once in a queue that allows {limit['concurrency']}."
        for first, later in zip(runs, runs[limit["rate"] or len(runs) :], strict=False):
            if later.began - first.began < 0.999:
                yield f"{limit['rate'] + 1} began within a second, from {first} on."


def _most_at_once(runs: list[Run]) -> int:
    return max((sum(other.began <= run.began < other.ended for other in runs) for run in runs), default=0)


@_check
def trouble_stays_in_its_queue(world: World) -> Iterator[str]:
    began = {run.attempt.schedule_id: run.began for run in reversed(world.ledger.runs)}
    for schedule, added in world.added.items():
        start, end = added["at"], added["at"] + NOTICED_S
        if added["do"] == "probe" and began.get(schedule, inf) > end:
            there = [m for m in world.executors if m.started <= end and min(m.crashed, m.exited) >= start]
            if any(m.started < start for m in there) and all(_is_fit(m, start, end) for m in there):
                yield f"Schedule {schedule}, alone in its queue, waited {began.get(schedule, inf) - start:.1f} s."


def _is_fit(machine: Machine, start: float, end: float) -> bool:
    has_room = not machine.settings["bound"] and machine.no_processes_until + 2 < start
    return has_room and machine.stopped > end and not machine.was_troubled(start - SLACK_S, end)


@_check
def stops_in_time(world: World) -> Iterator[str]:
    for machine in world.executors:
        latest = machine.grace_end() + KILL_AFTER_S * machine.settings["isolated"] + 0.5
        if machine.was_troubled(machine.stopped, latest) or machine.stopped == inf:
            continue
        if min(machine.exited, world.turns.now) > latest:
            yield f"{machine.name} had not left {latest - machine.stopped:.1f} s after its stop."
        for run in world.ledger.runs:
            if run.machine is machine and run.began > machine.stopped + 0.6:
                yield f"{run} began {run.began - machine.stopped:.1f} s after the stop."
            is_cut = run.machine is machine and run.how == "killed" and run.asked == inf and not run.was_shot
            if is_cut and run.ended == machine.exited < machine.grace_end():
                yield f"{run} was not given its grace."


@_check
def prompts_arrive_once(world: World) -> Iterator[str]:
    for first, second in combinations(world.handed, 2):
        if first.fire_id == second.fire_id and second.at > first.acknowledged:
            yield f"Prompt {first.fire_id} came again after it had been acknowledged."
    answered = {each.fire_id for each in world.handed if each.until != inf}
    for fire in world.observer.fires(state="delivered"):
        if fire.id not in answered:
            yield f"Prompt {fire.id} is delivered, and no agent got it."


@_check
def all_work_ends(world: World) -> Iterator[str]:
    if not world.is_calm:
        yield f"{CALM_WITHIN_S:.0f} s after the last fault, {' and '.join(world.open_work())}."


@_check
def rests_when_idle(world: World) -> Iterator[str]:
    for machine, calls in world.idle_calls.items():
        if calls > 40 * IDLE_S:
            yield f"{machine.name} went to the store {calls} times in {IDLE_S:.0f} idle seconds."
    for machine, children in world.idle_children.items():
        if children:
            yield f"{machine.name} kept {children} idle processes."


@_check
def the_store_is_sound(world: World) -> Iterator[str]:
    yield from map(str, audit(world.observer))


def _grouped(runs: Iterable[Run], key: Callable[[Run], Hashable]) -> Iterable[list[Run]]:
    groups: dict[Hashable, list[Run]] = {}
    for run in runs:
        groups.setdefault(key(run), []).append(run)
    return groups.values()
