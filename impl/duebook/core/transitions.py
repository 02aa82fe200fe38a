"""How schedules advance, and how fires are made, started and ended (rules A and F).

Every change of a schedule's or a fire's state is in this file, but for a correction's withdrawal. The hot paths
append their events directly; `Change.log` is the same with keywords.
"""

from collections.abc import Callable

import attrs

from duebook.core.change import PROVISIONAL, Change, Span
from duebook.core.occurrences import exhausted, first_after, newest, next_occurrence, span_of
from duebook.core.plan import UNREADABLE, Action
from duebook.core.records import Fire, Holder, Schedule
from duebook.core.staging import (
    first_in_line,
    move_up,
    place,
    restage,
    restage_all,
    restage_session,
    stale_at,
)
from duebook.core.words import FireEnd, FireKind, ScheduleEnd, Way


def advance(change: Change, schedule: Schedule) -> None:
    """Account for everything that time has brought to a schedule."""
    if schedule.state != "active" and schedule.state != "paused":
        restage(change, schedule)
        return
    terms = schedule.terms
    if schedule.end is not None and change.wall >= schedule.end:
        expire(change, schedule)
        return
    if terms.kind == UNREADABLE:
        pause(change, schedule, UNREADABLE)  # a damaged row is set aside here, so that it holds up no other
        return
    if schedule.open and terms.missed == "skip" and terms.action.session is not None:
        end_waiting(
            change, schedule, "missed", "unreachable", lambda f: change.wall >= stale_at(change, f)
        )  # A2
    offset = schedule.offset_ms if terms.jitter_ms else 0
    if schedule.next is not None and schedule.next + offset <= change.wall:
        _catch_up(change, schedule, schedule.next, offset)
        if not schedule.open:
            finish(change, schedule)
    restage(change, schedule)


def expire(change: Change, schedule: Schedule) -> None:
    """A1: end a schedule whose window has closed, if it has."""
    if schedule.end is None or change.wall < schedule.end or schedule.ended:
        return
    if schedule.next is not None:
        span = span_of(schedule, schedule.cursor, schedule.end - 1, change.limits.count_cap)
        if span is not None:
            change.log("skipped", schedule, reason="window", span=span)
            schedule.cursor = span[1]
    _end_schedule(change, schedule, "expired")
    end_waiting(change, schedule, "missed", "window", lambda fire: not fire.aside)
    if schedule.session is not None and not change.session(schedule.session).stopped:
        notice = attrs.evolve(schedule.terms.action, delivery="followup", check=None, until_success=False)
        make_fire(change, schedule, "notice", notice, schedule.brief)
    restage(change, schedule)


def _catch_up(change: Change, schedule: Schedule, first: int, offset: int) -> None:
    """A3 to A6: give each occurrence that has come, from `first` on, a fire or a recorded skip."""
    terms, limits = schedule.terms, change.limits
    through = change.wall - offset
    missed_through = change.since - limits.grace_ms - offset - 1
    may_repeat = first <= schedule.rewound
    following = first_after(schedule, first)
    if (following is None or following > through) and (first > missed_through or terms.missed != "skip"):
        owed = [(first, first, 1)]  # what A4 and A5 come to for one occurrence that is not skipped
        schedule.cursor = first
    else:
        owed = _owed(change, schedule, missed_through, through)
        schedule.cursor = newest(schedule, first, through, 1)[0]
        following = first_after(schedule, schedule.cursor)
    for index, span in enumerate(owed):
        if terms.times is not None and schedule.made >= terms.times:
            left = span[0], owed[-1][1], sum(count for _, _, count in owed[index:])
            change.log("skipped", schedule, reason="times", span=left)
            break
        if may_repeat and change.has_fired(schedule, span[1]):
            change.log("skipped", schedule, reason="repeated", span=span)
        elif (
            schedule.open
            and terms.overlap == "coalesce"
            and (absorber := change.newest_unattempted(schedule))
        ):
            absorber.count += span[2]
            change.log("absorbed", schedule, absorber, span=span)
        else:
            make_fire(change, schedule, "occurrence", terms.action, schedule.brief, span, offset)
            schedule.made += 1
    schedule.next = None if following is None or exhausted(schedule) else following


def _owed(change: Change, schedule: Schedule, missed_through: int, through: int) -> list[Span]:
    """A4 and A5: the spans of occurrences that are each owed a fire. Those that are not are logged as skipped."""
    terms, cursor, cap = schedule.terms, schedule.cursor, change.limits.count_cap
    missed = span_of(schedule, cursor, missed_through, cap)
    timely_after = max(cursor, missed_through)
    if missed is not None and terms.missed == "skip":
        change.log("skipped", schedule, reason="missed", span=missed)
        if terms.kind == "once":
            schedule.outcome = "missed"
    if terms.overlap == "coalesce":
        span = span_of(schedule, timely_after if terms.missed == "skip" else cursor, through, cap)
        return [] if span is None else [span]
    owed = [missed] if missed is not None and terms.missed == "latest" else []
    if terms.missed == "all":
        owed = _singly(change, schedule, cursor, missed_through)
    return owed + _singly(change, schedule, timely_after, through)


def _singly(change: Change, schedule: Schedule, after: int, through: int) -> list[Span]:
    first = first_after(schedule, after)
    if first is None or first > through:
        return []
    kept = newest(schedule, first, through, change.limits.catch_up)
    if (older := span_of(schedule, after, kept[0] - 1, change.limits.count_cap)) is not None:
        change.log("skipped", schedule, reason="overflow", span=older)
    return [(occurrence, occurrence, 1) for occurrence in kept]


def make_fire(
    change: Change,
    schedule: Schedule,
    kind: FireKind,
    action: Action,
    brief: str,
    span: Span | None = None,
    offset: int = 0,
) -> Fire:
    """F1: make a waiting fire, for a span of occurrences or, without one, for now."""
    fire_id = PROVISIONAL + len(change.new_fires)
    if span is None:
        fire = Fire(schedule, action, fire_id, brief, kind, None, 0, change.wall, change.wall)
        change.log("made", schedule, fire, reason=kind)
    else:
        first, last, count = span
        fire = Fire(schedule, action, fire_id, brief, kind, last, count, last + offset, last + offset)
        if first == last:
            change.events.append(("made", schedule, fire, None, last, None, None))
        else:
            change.log("made", schedule, fire, span=span)
    if action.check is not None:
        fire.checking = 1
    if span is None and fire.aside:
        schedule.asides += 1
    else:
        schedule.open += 1
    schedule.fires.append(fire)
    change.new_fires.append(fire)
    change.fires[fire_id] = fire
    place(change, fire, behind=schedule.open > 1)
    return fire


def start_fire(change: Change, fire: Fire, holder: Holder, lane: str, way: Way) -> None:
    """F4: begin the fire's next attempt. `lane` is the holder's."""
    fire.state = "running"
    fire.attempt += 1
    fire.holder = holder.id
    fire.lane = lane
    fire.way = way
    fire.started = change.wall
    change.events.append(("started", fire.schedule, fire, fire.attempt, None, None, None))
    if way == "resume":
        _count_resume(change, fire, +1)
    elif way == "check":
        restage(change, fire.schedule)  # a running fire cannot turn stale


def _count_resume(change: Change, fire: Fire, difference: int) -> None:
    """S4: a session is resumed for one fire at a time."""
    session = change.session(fire.action.target)
    session.resuming += difference
    change.changed_sessions[session] = None
    restage_session(change, session.id)


def wait_again(change: Change, fire: Fire) -> None:
    """F5: an attempt is over and the fire is not. It waits for another, unless there can be none."""
    schedule = fire.schedule
    if fire.action.session is not None and change.session(fire.action.session).stopped:
        end_fire(change, fire, "cancelled", "stopped")
    elif not fire.aside and schedule.state == "expired":
        end_fire(change, fire, "missed", "window")
    elif not fire.aside and schedule.ended:
        end_fire(change, fire, "cancelled", "deleted")
    else:
        fire.state = "waiting"
        in_line = schedule.open > 1 and schedule.terms.overlap == "coalesce"
        place(change, fire, behind=in_line and first_in_line(change, schedule) is not fire)
        restage(change, schedule)
        if fire.way == "resume":
            _count_resume(change, fire, -1)


def close_fire(change: Change, fire: Fire, state: FireEnd, reason: str | None) -> bool:
    """Set the state in which a fire ends, and log it. Returns whether the fire is ordinary."""
    schedule = fire.schedule
    fire.state = state
    fire.lane = None
    fire.ended = change.wall
    change.events.append((state, schedule, fire, fire.attempt or None, None, reason, None))
    schedule.fires.remove(fire)
    ordinary = fire.kind == "occurrence" or fire.kind == "triggered"
    if ordinary:
        schedule.open -= 1
    else:
        schedule.asides -= 1
    if not schedule.open and not schedule.asides and fire.id < PROVISIONAL:
        schedule.open_from = fire.id
    return ordinary


def end_fire(change: Change, fire: Fire, state: FireEnd, reason: str | None = None) -> None:
    """F6: end a fire, with all that follows for its schedule."""
    schedule = fire.schedule
    was_resuming = fire.way == "resume" and fire.state == "running"
    if close_fire(change, fire, state, reason):
        schedule.outcome = state
        if state == "completed" or state == "delivered":
            schedule.streak = 0
            if was_resuming:
                change.notify()
        elif state == "failed":
            change.notify()
            _after_failure(change, fire)
        if schedule.open:
            move_up(change, schedule)
        elif schedule.next is None:
            finish(change, schedule)
    restage(change, schedule)
    if was_resuming:
        _count_resume(change, fire, -1)


def end_waiting(
    change: Change, schedule: Schedule, state: FireEnd, reason: str, chosen: Callable[[Fire], object]
) -> None:
    """F6 for each chosen waiting fire in order, at a cost for each that does not grow with their number."""
    for fire in change.each_open(schedule):
        if fire.state == "waiting" and chosen(fire) and close_fire(change, fire, state, reason):
            schedule.outcome = state
            finish(change, schedule)
    move_up(change, schedule)
    restage(change, schedule)


def _after_failure(change: Change, fire: Fire) -> None:
    schedule, terms = fire.schedule, fire.schedule.terms
    schedule.streak += 1
    alarm = terms.on_failure
    if (
        alarm is not None
        and schedule.state != "cancelled"
        and (alarm.session is None or not change.session(alarm.session).stopped)
    ):
        brief = change.store_payload(schedule, terms.on_failure_payload)
        make_fire(change, schedule, "alarm", alarm, brief).cause = fire.id
    too_many = terms.pause_after is not None and schedule.streak >= terms.pause_after
    if too_many and schedule.state == "active" and not exhausted(schedule):
        advance(change, schedule)
        pause(change, schedule, "failures")


def finish(change: Change, schedule: Schedule) -> None:
    """F7: end a schedule that will make no more fires and has none open, if this is one."""
    if (
        not schedule.open
        and (schedule.state == "active" or schedule.state == "paused")
        and exhausted(schedule)
    ):
        outcome = schedule.outcome if schedule.terms.kind == "once" else None
        if outcome == "missed" or outcome == "failed" or outcome == "cancelled":
            _end_schedule(change, schedule, outcome)
        else:
            _end_schedule(change, schedule, "done")


def _end_schedule(change: Change, schedule: Schedule, state: ScheduleEnd) -> None:
    schedule.state = state
    schedule.next = None
    change.events.append(("ended", schedule, None, None, None, state, None))


def pause(change: Change, schedule: Schedule, reason: str | None = None) -> None:
    """U6: stop making fires and hold those that wait. The schedule has been advanced."""
    if schedule.state == "active":
        schedule.state = "paused"
        schedule.next = None
        change.log("paused", schedule, reason=reason)
        if reason is not None:
            change.notify()
    restage_all(change, schedule)


def resume(change: Change, schedule: Schedule) -> None:
    """U6: go on from now, passing over the occurrences of the pause. The schedule has been advanced."""
    if schedule.state == "paused":
        schedule.state = "active"
        schedule.streak = 0
        if schedule.terms.kind != "once":
            schedule.cursor = max(schedule.cursor, change.wall - schedule.offset_ms)
        schedule.next = next_occurrence(schedule)
        change.log("resumed", schedule)
        restage_all(change, schedule)


def delete(change: Change, schedule: Schedule) -> bool:
    """U8: cancel a schedule and its waiting fires. False if it had already ended."""
    advance(change, schedule)
    if schedule.ended:
        return False
    _end_schedule(change, schedule, "cancelled")
    end_waiting(change, schedule, "cancelled", "deleted", lambda fire: True)
    return True
