"""F2, F3 and F9: whether a waiting fire may start, and in which way."""

from duebook_model import sessions
from duebook_model.draft import Draft
from duebook_model.occurrences import next_due
from duebook_model.records import Fire


def held_back(d: Draft, fire: Fire) -> bool:
    """F2."""
    schedule = d.schedules[fire.schedule]
    if not fire.action.approved:
        d.reach("F2 not approved")
        return True
    if not fire.ordinary:
        return False
    if schedule.state == "paused":
        d.reach("F2 paused")
        return True
    if schedule.plan.overlap == "coalesce" and any(
        other.schedule == schedule.id and other.id < fire.id and other.ordinary for other in d.open.values()
    ):
        d.reach("F2 behind")
        return True
    return False


def locked_out(d: Draft, fire: Fire) -> bool:
    """F9."""
    if (lock := fire.action.lock) is None:
        return False
    for other in d.open.values():
        if other.action.lock == lock and other.state == "running":
            d.reach("F9 running")
            return True
        if other.action.lock == lock and _place(other) < _place(fire) and not held_back(d, other):
            d.reach("F9 in line")
            return True
    for schedule in d.schedules.values():
        action = schedule.plan.action
        due = next_due(schedule) if action.lock == lock and action.approved else None
        if due is not None and (due, schedule.id) < _place(fire)[:2]:
            d.reach("F9 not swept")
            return True
    return False


def _place(fire: Fire) -> tuple[int, int, int]:
    """F9: a replay may be for a time in a false future, which it must not wait for."""
    return min(fire.due, fire.ready), fire.schedule, fire.id


def held(d: Draft, fire: Fire) -> bool:
    """F2."""
    return held_back(d, fire) or locked_out(d, fire)


def ready(d: Draft, fire: Fire) -> bool:
    """F3."""
    if fire.state != "waiting":
        return False
    d.edge("F3 ready", d.wall - fire.ready)
    return d.wall >= fire.ready and not held(d, fire)


def way_in_worker(d: Draft, fire: Fire) -> str | None:
    """F3."""
    if fire.action.kind != "prompt":
        return fire.action.kind
    if fire.checking:
        return "check"
    return "resume" if sessions.resumable(d, fire) else None
