"""The columns that the product derives for its indexes, held against the model's definitions."""

from duebook.core.lanes import HELD, IN_LINE, INBOX, lane_for
from duebook.core.payloads import is_name
from duebook.core.records import NEVER
from duebook_fuzz.subject.snapshot import Snapshot
from duebook_fuzz.trace import Failure
from duebook_model import Clocks, State, leases, lifecycle, readiness
from duebook_model.draft import Draft
from duebook_model.occurrences import next_occurrence
from duebook_model.records import Fire


def check_derived(snapshot: Snapshot, state: State) -> None:
    """The snapshot's state is already known to equal `state`."""
    d = Draft(state, Clocks(0, 0))
    for stored, schedule in zip(snapshot.schedules.records, state.schedules, strict=True):
        fires = d.open_fires(schedule.id)
        wake = lifecycle.wake(d, schedule)
        if wake is None and (fires or not schedule.ended):
            wake = NEVER
        ordinary = sum([fire.ordinary for fire in fires])
        expected = (next_occurrence(schedule), wake, ordinary, len(fires) - ordinary)
        _same(
            "(next, wake, open, asides) of schedule",
            stored.id,
            (stored.next, stored.wake, stored.open, stored.asides),
            expected,
        )
        if fires and stored.open_from > fires[0].id:
            raise Failure("derived", f"open_from of schedule {stored.id} hides fire {fires[0].id}")
    for stored_fire, fire in zip(snapshot.fires.records, state.fires, strict=True):
        _same("lane of fire", fire.id, stored_fire.lane, _lane(d, fire))
    for holder in snapshot.holders:
        suspects = (fire.id for fire in d.running_fires(holder.id) if leases.suspect(d, fire))
        _same("suspect of holder", holder.id, holder.suspect, next(suspects, None))
    for session in snapshot.sessions.records:
        hosts = [holder.session for holder in state.holders].count(session.id)
        resuming = sum(
            (fire.way, fire.action.session) == ("resume", session.id) for fire in d.running_fires()
        )
        _same(
            "(hosts, resuming) of session", session.id, (session.hosts, session.resuming), (hosts, resuming)
        )
    _check_payloads(snapshot)


def _lane(d: Draft, fire: Fire) -> str | None:
    if fire.state != "waiting":
        return f"@{fire.holder}" if fire.state == "running" else None
    if readiness.held_back(d, fire):
        return HELD
    action = fire.action
    if action.lock is not None and _is_behind_for_its_lock(d, fire):
        return IN_LINE
    match readiness.way_in_worker(d, fire):
        case None:
            return INBOX
        case "task":
            return lane_for("task", action.queue, action.target, action.priority, fire.losses)
        case "resume":
            return lane_for("job", action.queue, d.sessions[action.target].machine, action.priority)
    return lane_for("job", action.queue, action.machine, action.priority)


def _is_behind_for_its_lock(d: Draft, fire: Fire) -> bool:
    """Steps 1 and 2 of F9. The product tests step 3 when it chooses, so no lane shows that."""
    rivals = [each for each in d.open.values() if each.action.lock == fire.action.lock]
    line = [each for each in rivals if each.state == "running" or not readiness.held_back(d, each)]
    first = min(
        line, key=lambda each: (each.state != "running", min(each.due, each.ready), each.schedule, each.id)
    )
    return first is not fire


def _check_payloads(snapshot: Snapshot) -> None:
    """A long payload stays while a row names it, and goes with its schedule."""
    named = {(each.id, each.brief) for each in snapshot.schedules.records}
    schedules = {id for id, _ in named}
    named |= {(fire.schedule.id, fire.brief) for fire in snapshot.fires.records}
    lost = {each for each in named if is_name(each[1])} - snapshot.payloads.keys()
    left = {each for each in snapshot.payloads if each[0] not in schedules}
    if lost or left:
        raise Failure(
            "derived", f"the store has lost the payloads {lost or ''}, or kept {left or ''} too long"
        )


def _same(what: str, id: object, stored: object, expected: object) -> None:
    if stored != expected:
        raise Failure("derived", f"{what} {id}: the store has {stored}, and the model gives {expected}")
