"""F2, F3 and F9: whether a waiting fire may start, and in which way."""

from duebook_model import sessions
from duebook_model.draft import Draft
from duebook_model.occurrences import next_due
from duebook_model.records import Fire


def held_back(d: Draft, fire: Fire) -> bool:
    """F2: whether it waits for approval, for the end of a pause, or for the fire before it."""
    schedule = d.schedules[fire.schedule]
    if not fire.action.approved:
        return True
    if not fire.ordinary:
        return False
    if schedule.state == "paused":
        return True
    return schedule.plan.overlap == "coalesce" and any(
        other.schedule == schedule.id and other.id < fire.id and other.ordinary for other in d.open.values()
    )


def locked_out(d: Draft, fire: Fire) -> bool:
    """F9: whether another fire has its lock, or stands before it in the line for it."""
    if (lock := fire.action.lock) is None:
        return False
    for other in d.open.values():
        if other.action.lock == lock and other.state == "running":
            return True
        if other.action.lock == lock and _place(other) < _place(fire) and not held_back(d, other):
            return True
    for schedule in d.schedules.values():
        action = schedule.plan.action
        due = next_due(schedule) if action.lock == lock and action.approved else None
        if due is not None and (due, schedule.id) < _place(fire)[:2]:
            return True
    return False


def _place(fire: Fire) -> tuple[int, int, int]:
    """F9: a replay may be for a time in a false future, which it must not wait for."""
    return min(fire.due, fire.ready), fire.schedule, fire.id


def held(d: Draft, fire: Fire) -> bool:
    """F2: whether something other than time keeps it from starting."""
    return held_back(d, fire) or locked_out(d, fire)


def ready(d: Draft, fire: Fire) -> bool:
    """F3: whether it may start now."""
    if fire.state != "waiting":
        return False
    return d.wall >= fire.ready and not held(d, fire)


def way_in_worker(d: Draft, fire: Fire) -> str | None:
    """F3: how a worker would run it. None for a prompt that only a host can deliver."""
    if fire.action.kind != "prompt":
        return fire.action.kind
    if fire.checking:
        return "check"
    return "resume" if sessions.resumable(d, fire) else None
