"""The derived columns that tell a store's indexes what is next: a fire's lane and a schedule's wake.

A transition that may change either calls `restage` when it is done with the schedule.
"""

from duebook.core.change import Change
from duebook.core.plan import lane_for
from duebook.core.records import HELD, INBOX, NEVER, Fire, Schedule


def restage(change: Change, schedule: Schedule) -> None:
    """F2, F3 and A7."""
    terms, state = schedule.terms, schedule.state
    wake = NEVER
    if schedule.open or schedule.asides:
        in_line = terms.overlap == "coalesce" and (schedule.open > 1 or not schedule.fires)
        if in_line or schedule.asides or terms.action.session is not None:
            wake = _place_all(change, schedule)
        else:
            # No fire here waits for another, so the ones that are not in memory keep their lanes.
            for fire in schedule.fires:
                if fire.state == "waiting":
                    _place(change, fire, HELD if state == "paused" else fire.action.lane)
    elif state != "active" and state != "paused":
        schedule.wake = None
        return
    if state == "active" or state == "paused":
        if schedule.next is not None:
            wake = min(wake, schedule.next + schedule.offset_ms if terms.jitter_ms else schedule.next)
        if schedule.end is not None:
            wake = min(wake, schedule.end)
    schedule.wake = wake


def restage_all(change: Change, schedule: Schedule) -> None:
    """For a change of state or policy, which may free or hold any of its fires."""
    change.open_fires(schedule)
    restage(change, schedule)


def restage_session(change: Change, session_id: str) -> None:
    """For a change in whether a session is live or can be resumed."""
    for schedule in change.scope(session_id):
        if schedule.open or schedule.asides:
            wake = schedule.wake
            restage(change, schedule)
            if schedule.wake != wake:
                change.changed_schedules[schedule] = None
                change.news = True


def stale_at(change: Change, fire: Fire) -> int:
    """A2: when a fire is given up because its session cannot be reached."""
    if (
        fire.state == "waiting"
        and fire.kind == "occurrence"
        and fire.schedule.terms.missed == "skip"
        and fire.action.session is not None
        and not _reachable(change, fire)
    ):
        return fire.due + change.limits.grace_ms + 1
    return NEVER


def _place_all(change: Change, schedule: Schedule) -> int:
    """Set the lane of each waiting fire, and return when the first turns stale."""
    held = schedule.state == "paused"
    stale = NEVER
    for fire in change.open_fires(schedule):
        if fire.state == "waiting":
            _place(change, fire, HELD if held and not fire.aside else _free_lane(change, fire))
            stale = min(stale, stale_at(change, fire))
        if not fire.aside and schedule.terms.overlap == "coalesce":
            held = True
    return stale


def _place(change: Change, fire: Fire, lane: str) -> None:
    if fire.lane != lane:
        fire.lane = lane
        change.changed_fires[fire] = None


def _free_lane(change: Change, fire: Fire) -> str:
    action = fire.action
    if action.session is None or fire.checking:
        return action.lane
    session = change.session(action.session)
    if session.hosts or not _reachable(change, fire) or _being_resumed(change, session.id):
        return INBOX
    return lane_for("job", action.queue, session.machine)  # S4


def _reachable(change: Change, fire: Fire) -> bool:
    """S3."""
    session = change.session(fire.action.target)
    return session.hosts > 0 or (session.resume is not None and fire.failures <= fire.action.retries)


def _being_resumed(change: Change, session_id: str) -> bool:
    return any(
        fire.state == "running" and fire.way == "resume" and fire.action.target == session_id
        for schedule in change.scope(session_id)
        for fire in change.open_fires(schedule)
    )
