"""The columns that the product derives for its indexes, held against the model's definitions."""

from duebook.core.plan import lane_for
from duebook.core.records import HELD, INBOX, NEVER
from duebook_fuzz.subject.snapshot import Snapshot
from duebook_fuzz.trace import Failure
from duebook_model import Clocks, State, leases, lifecycle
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
        suspects = (fire.id for fire in leases.running_fires(d, holder.id) if leases.suspect(fire))
        _same("suspect of holder", holder.id, holder.suspect, next(suspects, None))
    for session in snapshot.sessions.records:
        _same(
            "hosts of session",
            session.id,
            session.hosts,
            [h.session for h in state.holders].count(session.id),
        )


def _lane(d: Draft, fire: Fire) -> str | None:
    if fire.state != "waiting":
        return f"@{fire.holder}" if fire.state == "running" else None
    if lifecycle.held(d, fire):
        return HELD
    action = fire.action
    match lifecycle.way_in_worker(d, fire):
        case None:
            return INBOX
        case "task":
            return lane_for("task", action.queue, action.target)
        case "resume":
            return lane_for("job", action.queue, d.sessions[action.target].machine)
    return lane_for("job", action.queue, action.machine)


def _same(what: str, id: object, stored: object, expected: object) -> None:
    if stored != expected:
        raise Failure("derived", f"{what} {id}: the store has {stored}, and the model gives {expected}")
