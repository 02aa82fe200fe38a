"""The columns that the product derives for its indexes, held against the model's definitions."""

from collections.abc import Callable
from functools import cache, partial

from duebook.core import records
from duebook.core.lanes import HELD, IN_LINE, INBOX, lane_for
from duebook.core.payloads import is_name
from duebook.core.records import NEVER
from duebook_fuzz.subject.snapshot import Snapshot
from duebook_fuzz.trace import Failure
from duebook_model import Clocks, State, leases, lifecycle, readiness
from duebook_model.draft import Draft
from duebook_model.occurrences import next_occurrence
from duebook_model.records import Fire, Schedule


def check_derived(snapshot: Snapshot, state: State, whole: bool) -> None:
    """The snapshot's state is already known to equal `state`.

    Unless it is `whole`, a value is not worked out again if neither it nor a record that defines it has changed.
    """
    schedules = {each.id for pair in snapshot.schedules.changes for each in pair if each}
    fires = [each for pair in snapshot.fires.changes for each in pair if each]
    schedules.update([fire.schedule.id for fire in fires])
    _check_payloads(snapshot, whole)
    if not (whole or schedules or snapshot.company_changed):
        return
    d = Draft(state, Clocks(0, 0))
    if whole:
        schedules.update(d.schedules)
    elif snapshot.company_changed:  # who can take a prompt
        schedules.update([fire.schedule for fire in d.open.values() if fire.action.kind == "prompt"])
    for id in schedules & d.schedules.keys():
        _check_schedule(d, snapshot.schedules.records[id], d.schedules[id])
    # A waiting fire's lane also hangs on its schedule's other fires, and on those with its lock or its session.
    actions = [each.action for each in fires] + [f.action for f in d.open.values() if f.schedule in schedules]
    locks = {action.lock for action in actions} - {None}
    prompts = snapshot.company_changed or any(action.session is not None for action in actions)
    doubtful = {fire.id for fire in fires} | {
        fire.id
        for fire in d.open.values()
        if fire.schedule in schedules
        or fire.action.lock in locks
        or (prompts and fire.action.kind == "prompt")
    }
    first_for = cache(partial(_first_for_lock, d))
    for id in d.fires if whole else doubtful & d.fires.keys():
        _same("lane of fire", id, snapshot.fires.records[id].lane, _lane(d, d.fires[id], first_for))
    if whole or fires or snapshot.company_changed:
        _check_company(d, snapshot, state)


def _check_company(d: Draft, snapshot: Snapshot, state: State) -> None:
    running = d.running_fires()
    suspects = {fire.holder: fire.id for fire in reversed(running) if leases.suspect(d, fire)}
    for holder in snapshot.holders:
        _same("suspect of holder", holder.id, holder.suspect, suspects.get(holder.id))
    hosted = [holder.session for holder in state.holders]
    resumed = [fire.action.session for fire in running if fire.way == "resume"]
    for id, session in snapshot.sessions.records.items():
        expected = hosted.count(id), resumed.count(id)
        _same("(hosts, resuming) of session", id, (session.hosts, session.resuming), expected)


def _check_schedule(d: Draft, stored: records.Schedule, schedule: Schedule) -> None:
    fires = d.open_fires(schedule.id)
    wake = lifecycle.wake(d, schedule)
    if wake is None and (fires or not schedule.ended):
        wake = NEVER
    ordinary = sum([fire.ordinary for fire in fires])
    expected = (next_occurrence(schedule), wake, ordinary, len(fires) - ordinary)
    found = (stored.next, stored.wake, stored.open, stored.asides)
    _same("(next, wake, open, asides) of schedule", stored.id, found, expected)
    if fires and stored.open_from > fires[0].id:
        raise Failure("derived", f"open_from of schedule {stored.id} hides fire {fires[0].id}")


def _lane(d: Draft, fire: Fire, first_for: Callable[[str], Fire]) -> str | None:
    if fire.state != "waiting":
        return f"@{fire.holder}" if fire.state == "running" else None
    if readiness.held_back(d, fire):
        return HELD
    action = fire.action
    if action.lock is not None and first_for(action.lock) is not fire:
        return IN_LINE
    match readiness.way_in_worker(d, fire):
        case None:
            return INBOX
        case "task":
            return lane_for("task", action.queue, action.target, action.priority, fire.losses)
        case "resume":
            return lane_for("job", action.queue, d.sessions[action.target].machine, action.priority)
    return lane_for("job", action.queue, action.machine, action.priority)


def _first_for_lock(d: Draft, lock: str) -> Fire:
    """Steps 1 and 2 of F9. The product tests step 3 when it chooses, so no lane shows that."""
    rivals = [each for each in d.open.values() if each.action.lock == lock]
    line = [each for each in rivals if each.state == "running" or not readiness.held_back(d, each)]
    return min(
        line, key=lambda each: (each.state != "running", min(each.due, each.ready), each.schedule, each.id)
    )


def _check_payloads(snapshot: Snapshot, whole: bool) -> None:
    """A long payload stays while a row names it, and goes with its schedule or with an edit."""
    whole = whole or snapshot.payloads_changed
    named = {(each.id, each.brief) for each in snapshot.schedules.present(whole) if is_name(each.brief)}
    named |= {(each.schedule.id, each.brief) for each in snapshot.fires.present(whole) if is_name(each.brief)}
    lost = named - snapshot.payloads.keys()
    left = {each for each in snapshot.payloads if each[0] not in snapshot.schedules.records}
    for old, new in snapshot.schedules.changes:
        if old and new and old.brief != new.brief and (name := (old.id, old.brief)) in snapshot.payloads:
            left |= {name} - {(each.schedule.id, each.brief) for each in snapshot.fires.records.values()}
    if lost or left:
        raise Failure(
            "derived", f"the store has lost the payloads {lost or ''}, or kept {left or ''} too long"
        )


def _same(what: str, id: object, stored: object, expected: object) -> None:
    if stored != expected:
        raise Failure("derived", f"{what} {id}: the store has {stored}, and the model gives {expected}")
