"""The derived columns that tell a store's indexes what is next: a fire's lane and a schedule's wake.

A *lane* groups the waiting fires that the same holders can take, so that a worker reads none that it cannot. A
schedule's *wake* is when time alone will next bring it something to do. A transition calls `place` for a fire that
has begun to wait, and `restage` when it is done with the schedule.
"""

from duebook.core.change import Change
from duebook.core.plan import lane_for
from duebook.core.records import HELD, INBOX, NEVER, Fire, Schedule


def restage(change: Change, schedule: Schedule) -> None:
    """A7: work out the schedule's wake."""
    state = schedule.state
    if state != "active" and state != "paused":
        schedule.wake = NEVER if schedule.open or schedule.asides else None
        return
    terms, wake = schedule.terms, NEVER
    if schedule.open and terms.missed == "skip" and terms.action.session is not None:
        wake = min(stale_at(change, fire) for fire in change.each_open(schedule))
    if schedule.next is not None:
        wake = min(wake, schedule.next + schedule.offset_ms if terms.jitter_ms else schedule.next)
    if schedule.end is not None:
        wake = min(wake, schedule.end)
    schedule.wake = wake


def place(change: Change, fire: Fire, behind: bool) -> None:
    """F2 and F3: put a waiting fire in its lane. `behind` says that its schedule has an older open ordinary fire."""
    schedule, action = fire.schedule, fire.action
    if (schedule.state == "paused" or (behind and schedule.terms.overlap == "coalesce")) and not fire.aside:
        lane = HELD
    elif action.session is None or fire.checking:
        lane = action.lane
    else:
        session = change.session(action.session)
        if session.hosts or session.resuming or not _reachable(change, fire):
            lane = INBOX
        else:
            lane = lane_for("job", action.queue, session.machine)  # S4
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


def restage_all(change: Change, schedule: Schedule) -> None:
    """For a change of state or policy, which may free or hold any of its fires."""
    behind = False
    for fire in change.each_open(schedule):
        if fire.state == "waiting":
            place(change, fire, behind)
        behind = behind or not fire.aside
    restage(change, schedule)


def restage_session(change: Change, session_id: str) -> None:
    """For a change in whether a session is live or can be resumed."""
    for schedule in change.scope(session_id):
        if schedule.asides or (schedule.open and schedule.session == session_id):
            wake = schedule.wake
            restage_all(change, schedule)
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


def _reachable(change: Change, fire: Fire) -> bool:
    """S3: whether the fire's session is open in a host, or can still be resumed for it."""
    session = change.session(fire.action.target)
    return session.hosts > 0 or (session.resume is not None and fire.failures <= fire.action.retries)
