"""The derived columns that tell a store's indexes what is next: a fire's lane (`lanes.py`) and a schedule's wake.

A schedule's *wake* is when time alone will next bring it something to do. A transition calls `place` for a fire that
has begun to wait, and `restage` when it is done with the schedule.
"""

import heapq
from collections.abc import Callable, Iterator

from duebook.core.change import Change
from duebook.core.lanes import HELD, IN_LINE, INBOX, lane_for
from duebook.core.records import NEVER, Fire, Schedule
from duebook.core.words import FireEnd


def restage(change: Change, schedule: Schedule) -> None:
    """A7: work out the schedule's wake."""
    state = schedule.state
    if state != "active" and state != "paused":
        if not schedule.open:
            schedule.wake = NEVER if schedule.asides else None
        elif schedule.wake != 0 or not any(
            fire.state == "waiting" and cut_off(fire) for fire in change.each_open(schedule)
        ):
            schedule.wake = NEVER  # only clearing sets it to 0, so the fires are seldom looked at
        return
    terms, wake = schedule.terms, NEVER
    if schedule.next is not None:
        wake = schedule.next + schedule.offset_ms if terms.jitter_ms else schedule.next
    if schedule.end is not None:
        wake = min(wake, schedule.end)
    if (alarm_clock := schedule.alert_at if state == "active" else schedule.resume_at) is not None:
        wake = min(wake, alarm_clock)
    schedule.wake = wake
    if terms.perishable and schedule.open:
        change.afterwards[schedule] = (
            _wake_for_stale_fires  # once, however many of its fires this command changes
        )


def _wake_for_stale_fires(change: Change, schedule: Schedule) -> None:
    if schedule.wake is not None and not schedule.ended:
        schedule.wake = min(schedule.wake, next(stale_times(change, schedule), NEVER))
        change.changed_schedules[schedule] = None


def place(change: Change, fire: Fire, behind: bool) -> None:
    """F2 and F3: put a waiting fire in its lane. `behind` says that its schedule has an older open ordinary fire."""
    schedule, action = fire.schedule, fire.action
    if not action.approved or (
        (schedule.state == "paused" or (behind and schedule.terms.overlap == "coalesce")) and not fire.aside
    ):
        lane = HELD
    elif action.session is None or fire.checking:
        lane = action.lane_after(fire.losses) if fire.losses else action.lane
        if action.lock is not None and fire.lane != lane:
            lane = IN_LINE  # `locks.pass_on` lets the first in line out
    else:
        session = change.session(action.session)
        if change.is_live(session) or session.resuming or not _reachable(change, fire):
            lane = INBOX
        else:
            lane = lane_for("job", action.queue, session.machine, action.priority)  # S4
    if fire.lane != lane:
        fire.lane = lane
        change.changed_fires[fire] = None


def first_in_line(change: Change, schedule: Schedule) -> Fire | None:
    """Its oldest open ordinary fire, which is the only one that may start under `coalesce`."""
    return next((fire for fire in change.each_open(schedule) if not fire.aside), None)


def move_up(change: Change, schedule: Schedule) -> None:
    """F2: after an ordinary fire has ended, free the one that waited behind it."""
    if schedule.open and schedule.terms.overlap == "coalesce":
        first = first_in_line(change, schedule)
        if first is not None and first.state == "waiting":
            place(change, first, behind=False)


def restage_all(change: Change, schedule: Schedule, first: Callable[[Fire], None] | None = None) -> None:
    """For a change of state or policy, which may free or hold any of its fires. `first` is done to each that waits."""
    behind = False
    for fire in change.each_open(schedule):
        if fire.state == "waiting":
            if first is not None:
                first(fire)
            place(change, fire, behind)
        behind = behind or not fire.aside
    restage(change, schedule)


def restage_prompts(change: Change, schedules: list[Schedule]) -> None:
    """For a change in whether their sessions are live or can be resumed."""
    for schedule in schedules:
        if schedule.asides or (schedule.open and schedule.session is not None):
            restage_all(change, schedule)
            change.news |= schedule.terms.perishable


def cut_off(fire: Fire) -> tuple[FireEnd, str] | None:
    """F8 and F12: the state and reason with which a fire must end, if its schedule's end allows it no attempt."""
    schedule = fire.schedule
    if not schedule.ended or fire.aside:
        return None
    if schedule.state == "expired" and not fire.replay and not fire.news:
        return "missed", "window"
    return ("cancelled", "deleted") if schedule.sealed else None


def late_at(change: Change, fire: Fire) -> int:
    """A2: from when it is too late for a fire to start. A hold of its queue does not count against it."""
    max_late_ms = fire.schedule.terms.max_late_ms
    if max_late_ms is None or fire.kind != "occurrence" or fire.news:
        return NEVER
    return NEVER if change.is_held(fire.action.queue) else max(fire.due, fire.freed or 0) + max_late_ms + 1


def stale_at(change: Change, fire: Fire) -> int:
    """A2: when a waiting fire is given up, for being late or because its session cannot be reached."""
    terms = fire.schedule.terms
    if fire.state != "waiting" or fire.kind != "occurrence" or fire.news:
        return NEVER
    if terms.max_late_ms is not None:
        return late_at(change, fire)
    if terms.missed == "skip" and fire.action.session is not None and not _reachable(change, fire):
        return fire.due + change.limits.grace_ms + 1
    return NEVER


def stale_times(change: Change, schedule: Schedule) -> Iterator[int]:
    """`stale_at` for its fires, soonest first. Under a `max_late` they are read only as far as they are asked for."""
    terms = schedule.terms
    if terms.max_late_ms is None:
        return iter(sorted(stale_at(change, fire) for fire in change.each_open(schedule)))
    if change.is_held(terms.action.queue):  # none can turn late, and they pile up meanwhile
        return iter(())
    in_memory = sorted(stale_at(change, fire) for fire in schedule.fires)
    stored = (late_at(change, fire) for fire in change.stored_by_lateness(schedule))
    return heapq.merge(in_memory, (time for time in stored if time != NEVER))


def _reachable(change: Change, fire: Fire) -> bool:
    """S3: whether the fire's session is open in a host, or can still be resumed for it."""
    session = change.session(fire.action.target)
    return change.is_live(session) or (session.resume is not None and fire.failures <= fire.action.retries)
