"""A command that brings work forward must ring those who sleep. Without the ring it waits for their next poll."""

from duebook.core.change import Change
from duebook.core.lanes import HELD, IN_LINE, INBOX
from duebook.core.records import NEVER, Fire, Schedule
from duebook_fuzz.subject.snapshot import Snapshot
from duebook_fuzz.trace import Failure

Times = dict[tuple[str | None, str], int]
"""When some work is due, by who would do it (a session's host, or None for a worker) and what it is."""


def check_rings(announced: list[Change], snapshot: Snapshot) -> None:
    """`announced` is what the command gave to the store to ring about."""
    for old_schedule, schedule in snapshot.schedules.changes:
        if schedule and (times := _of_schedule(schedule)):
            _require_rings(announced, schedule, _of_schedule(old_schedule) if old_schedule else {}, times)
    for old_fire, fire in snapshot.fires.changes:
        if fire and (times := _of_fire(fire)):
            _require_rings(announced, fire, _of_fire(old_fire) if old_fire else {}, times)


def _require_rings(announced: list[Change], record: Schedule | Fire, before: Times, after: Times) -> None:
    for (session, what), at in after.items():
        sooner = at < before.get((session, what), NEVER)
        if sooner and not any(change.concerns(session) for change in announced):
            work = f"the {what} of {type(record).__name__.lower()} {record.id}"
            raise Failure("ring", f"{work} came forward with no ring for {session or 'the workers'}")


def _of_schedule(schedule: Schedule) -> Times:
    if schedule.ended:
        return {}
    due = schedule.next_due if schedule.state == "active" else schedule.resume_at
    return {
        (None, what): at for what, at in (("next occurrence", due), ("end", schedule.end)) if at is not None
    }


def _of_fire(fire: Fire) -> Times:
    times: Times = {}
    if fire.state == "running" and fire.killed and fire.way != "handover":
        times[None, "kill"] = 0
    if fire.state == "waiting" and fire.lane not in (HELD, IN_LINE):
        if fire.lane != INBOX:
            times[None, f"start in lane {fire.lane}"] = fire.ready
        if fire.action.session is not None and not fire.checking:
            times[fire.action.session, "handover"] = fire.ready
    return times
