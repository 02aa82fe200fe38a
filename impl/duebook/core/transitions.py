"""How schedules advance, and how fires are made, started and ended (rules A and F).

Every change of a schedule's or a fire's state is in this file. The hot paths append their events directly;
`Change.log` is the same with keywords.
"""

from collections.abc import Callable
from itertools import islice, takewhile

import attrs

from duebook.core.change import PROVISIONAL, Change, Span
from duebook.core.lanes import HELD
from duebook.core.occurrences import exhausted, first_after, newest, next_occurrence, span_of
from duebook.core.plan import UNREADABLE, Action
from duebook.core.records import Fire, Holder, Schedule, readings_text
from duebook.core.staging import (
    cut_off,
    first_in_line,
    move_up,
    place,
    restage,
    restage_all,
    restage_prompts,
    stale_at,
    stale_times,
)
from duebook.core.words import FireEnd, FireKind, ScheduleEnd, ScheduleState, Way

# Time passing


def advance(change: Change, schedule: Schedule) -> None:
    """Account for everything that time has brought to a schedule."""
    wall, terms = change.wall, schedule.terms
    if schedule.state != "active":
        if schedule.state != "paused":
            if schedule.wake == 0:
                clear(change, schedule)
            restage(change, schedule)
            return
        if schedule.resume_at is not None and wall >= schedule.resume_at:  # A9
            former = schedule.former_text
            _resume_as_of(change, schedule, schedule.resume_at - 1)
            schedule.former_text = former
    if schedule.end is not None and wall >= schedule.end:
        expire(change, schedule)
        return
    if terms.kind == UNREADABLE:
        _set_aside(change, schedule)
        return
    if schedule.open and terms.perishable:
        _drop_stale(change, schedule)
    offset = schedule.offset_ms if terms.jitter_ms else 0
    if schedule.next is not None and schedule.next + offset <= wall:
        _catch_up(change, schedule, schedule.next, offset)
    if schedule.alert_at is not None and wall >= schedule.alert_at and schedule.state == "active":  # A8
        schedule.alert_at = None
        change.log("overdue", schedule)
        change.notify()
    if not schedule.open:
        finish(change, schedule)
    restage(change, schedule)


def _set_aside(change: Change, schedule: Schedule) -> None:
    """A schedule whose row has been damaged is paused, so that it holds up no other. `check` and `status` name it."""
    if schedule.state == "active":
        pause(change, schedule, UNREADABLE)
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
    clear(change, schedule)
    if schedule.before == "paused":
        restage_all(change, schedule)
    if (
        schedule.session is not None
        and not schedule.satisfied
        and not change.session(schedule.session).stopped
    ):
        notice = attrs.evolve(
            schedule.terms.action, delivery="followup", check=None, until_success=False, approved=True
        )
        make_fire(change, schedule, "notice", notice, schedule.brief)
    restage(change, schedule)


def _drop_stale(change: Change, schedule: Schedule) -> None:
    """A2: give up the waiting fires that are too late, or whose session cannot be reached."""
    passed = takewhile(lambda time: change.wall >= time, stale_times(change, schedule))
    count = len(list(islice(passed, change.limits.batch)))  # so that the search ends at the last of them
    stale = (fire for fire in change.each_open(schedule) if change.wall >= stale_at(change, fire))
    for fire in islice(stale, count):
        drop(change, fire)


def drop(change: Change, fire: Fire) -> None:
    """A2: end a stale fire, unless it stands for a later occurrence too, which may still run."""
    schedule, last = fire.schedule, fire.last
    if (max_late_ms := schedule.terms.max_late_ms) is None:
        end_fire(change, fire, "missed", "unreachable")
    elif not (
        not fire.attempt
        and last is not None
        and last > (fire.occurrence or 0)
        and change.wall <= last + schedule.offset_ms + max_late_ms
        and shift(change, fire, last)
    ):
        end_fire(change, fire, "missed", "late")


def _catch_up(change: Change, schedule: Schedule, first: int, offset: int) -> None:
    """A3 to A6: give each occurrence that has come, from `first` on, a fire or a recorded skip."""
    terms = schedule.terms
    through = change.wall - offset
    missed_through = change.since - change.limits.grace_ms - offset - 1
    if terms.max_late_ms is not None:
        lapsed_through = through - terms.max_late_ms - 1
    else:
        lapsed_through = missed_through if terms.missed == "skip" else -1
    may_repeat = first <= schedule.rewound
    following = None if terms.recurrence is None else first_after(schedule, first)
    if (following is None or following > through) and first > lapsed_through:
        owed = [(first, first, 1)]  # what A4 and A5 come to for one occurrence that has not lapsed
        schedule.cursor = first
    else:
        owed = _owed(change, schedule, lapsed_through, missed_through, through)
        schedule.cursor = newest(schedule, first, through, 1)[0]
        following = first_after(schedule, schedule.cursor)
    coalescing = terms.overlap == "coalesce" and schedule.open
    if coalescing and owed and terms.action.session is not None:
        _rearm_stranded(change, schedule)
    for index, span in enumerate(owed):
        if terms.times is not None and schedule.made >= terms.times:
            left = span[0], owed[-1][1], sum(count for _, _, count in owed[index:])
            change.log("skipped", schedule, reason="times", span=left)
            break
        if may_repeat and change.has_fired(schedule, span[1]):
            change.log("skipped", schedule, reason="repeated", span=span)
        elif coalescing and (absorber := change.newest_unattempted(schedule)):
            absorber.count += span[2]
            absorber.last = span[1]
            change.revised_fires[absorber] = None
            change.log("absorbed", schedule, absorber, span=span)
        else:
            make_fire(change, schedule, "occurrence", terms.action, schedule.brief, span, offset)
            schedule.made += 1
    schedule.next = None if following is None or exhausted(schedule) else following


def _owed(
    change: Change, schedule: Schedule, lapsed_through: int, missed_through: int, through: int
) -> list[Span]:
    """A4 and A5: the spans of occurrences that are each owed a fire. Those that are not are logged as skipped."""
    terms, cap = schedule.terms, change.limits.count_cap
    if (lapsed := span_of(schedule, schedule.cursor, lapsed_through, cap)) is not None:
        change.log("skipped", schedule, reason="missed", span=lapsed)
        if terms.kind == "once":
            schedule.outcome = "missed"
    after = max(schedule.cursor, lapsed_through)
    if terms.overlap == "coalesce":
        return [span] if (span := span_of(schedule, after, through, cap)) else []
    if terms.missed == "skip":
        return _singly(change, schedule, after, through)
    if terms.missed == "all":
        missed = _singly(change, schedule, after, missed_through)
    else:
        missed = [span] if (span := span_of(schedule, after, missed_through, cap)) else []
    return missed + _singly(change, schedule, max(after, missed_through), through)


def _singly(change: Change, schedule: Schedule, after: int, through: int) -> list[Span]:
    first = first_after(schedule, after)
    if first is None or first > through:
        return []
    kept = newest(schedule, first, through, change.limits.catch_up)
    if (older := span_of(schedule, after, kept[0] - 1, change.limits.count_cap)) is not None:
        change.log("skipped", schedule, reason="overflow", span=older)
    return [(occurrence, occurrence, 1) for occurrence in kept]


def _rearm_stranded(change: Change, schedule: Schedule) -> None:
    """A6: a prompt whose resumes failed gets one more try at each occurrence, or it would block them for ever."""
    if (fire := first_in_line(change, schedule)) is not None and fire.stranded:
        fire.failures = fire.action.retries
        change.log_attempt("rearmed", fire)
        place(change, fire, behind=False)


def watch(schedule: Schedule, instant: int) -> None:
    """A8: count the time without a success from this instant, or from when the schedule can first run."""
    terms = schedule.terms
    if terms.alert_after_ms is None:
        schedule.alert_at = None
    else:
        first_chance = max(terms.start or 0, schedule.anchor if terms.kind == "once" else 0)
        schedule.alert_at = max(instant, first_chance) + terms.alert_after_ms


def begin_afresh(change: Change, schedule: Schedule, instant: int) -> None:
    """V3: nobody has asked for a recurring schedule's occurrences up to this instant."""
    if schedule.terms.kind != "once":
        schedule.began = schedule.cursor = max(schedule.cursor, instant)
        schedule.former_text = readings_text(change.rows.peaks)


def rewind(change: Change, schedule: Schedule, cursor: int) -> None:
    """Lower the cursor. From then on, an occurrence up to the old one is checked for a fire that it already has."""
    if cursor < schedule.cursor:
        schedule.rewound = max(schedule.rewound, schedule.cursor)
        schedule.cursor = cursor
        change.redefined[schedule] = None


# Fires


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
        fire = Fire(schedule, action, fire_id, brief, kind, None, None, None, 0, change.wall, change.wall)
        change.log("made", schedule, fire, reason=kind)
    else:
        first, last, count = span
        due = last + offset
        fire = Fire(schedule, action, fire_id, brief, kind, last, first, last, count, due, due)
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
    if span is not None and schedule.open == 1 and action.goes_straight:
        fire.lane = action.lane  # what `place` comes to for most fires
    else:
        place(change, fire, schedule.open > 1)
    return fire


def start_fire(change: Change, fire: Fire, holder: Holder, lane: str, way: Way) -> None:
    """F4: begin the fire's next attempt. `lane` is the holder's."""
    fire.state = "running"
    fire.attempt += 1
    fire.holder = holder.id
    fire.lane = lane
    fire.way = way
    fire.started = change.wall
    schedule = fire.schedule
    change.events.append(("started", schedule, fire, fire.attempt, None, None, None))
    if way == "resume":
        _count_resume(change, fire, +1)
    if schedule.terms.perishable:
        restage(change, schedule)  # a running fire cannot turn stale


def _count_resume(change: Change, fire: Fire, difference: int) -> None:
    """S4: a session is resumed for one fire at a time."""
    session = change.session(fire.action.target)
    session.resuming += difference
    change.changed_sessions[session] = None
    restage_prompts(change, change.scope(session.id))


def wait_again(change: Change, fire: Fire) -> None:
    """F5: an attempt is over and the fire is not. It waits for another, unless there can be none."""
    schedule = fire.schedule
    if fire.action.session is not None and change.session(fire.action.session).stopped:
        end_fire(change, fire, "cancelled", "stopped")
    elif (ending := cut_off(fire)) is not None:
        end_fire(change, fire, *ending)
    else:
        fire.state = "waiting"
        take_present_action(change, fire)
        in_line = schedule.open > 1 and schedule.terms.overlap == "coalesce"
        place(change, fire, behind=in_line and first_in_line(change, schedule) is not fire)
        restage(change, schedule)
        if fire.way == "resume":
            _count_resume(change, fire, -1)


def take_present_action(change: Change, fire: Fire) -> None:
    """F11: a waiting fire runs what its schedule says now. The caller then places it."""
    schedule, alarm = fire.schedule, fire.schedule.terms.on_failure
    if not fire.aside and schedule.terms.kind != UNREADABLE:
        action, brief = schedule.terms.action, schedule.brief
    elif fire.kind == "alarm" and alarm is not None and alarm.session == fire.action.session:
        action, brief = alarm, change.store_payload(schedule, schedule.terms.on_failure_payload)
    else:
        return
    if brief != fire.brief or (action is not fire.action and action != fire.action):
        was_stranded = fire.stranded
        fire.checking = int(action.check is not None and (bool(fire.checking) or fire.action.check is None))
        if fire.action.lock is not None:
            change.left_locks.add(fire.action.lock)
        fire.action, fire.brief, fire.long_payload, fire.lane = action, brief, None, HELD
        if fire.stranded and not was_stranded:  # it keeps its try, whose failure will raise the alarm
            fire.failures = action.retries
        change.revised_fires[fire] = None


def _close(change: Change, fire: Fire, state: FireEnd, reason: str | None) -> bool:
    """Set the state in which a fire ends, and log it. Returns whether the fire is ordinary."""
    schedule = fire.schedule
    fire.state = state
    fire.lane = None
    fire.ended = change.wall
    change.events.append((state, schedule, fire, fire.attempt or None, None, reason, None))
    schedule.fires.remove(fire)
    ordinary = fire.kind != "notice" and fire.kind != "alarm"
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
    if state == "failed" or fire.result is not None or fire.way != "task":
        _keep(change, fire, state)
    ordinary = _close(change, fire, state, reason)
    if was_resuming and state == "delivered":
        change.notify()  # nobody was there to see what the session did
    if ordinary:
        schedule.outcome = state
        if state == "completed" or state == "delivered":
            schedule.streak = 0
            schedule.succeeded = change.wall
            if schedule.terms.alert_after_ms is not None and not schedule.ended:
                watch(schedule, change.wall)
        elif state == "failed":
            change.notify()
            if schedule.terms.kind == "once":
                fire.outstanding = 1
                change.revised_fires[fire] = None
            count_failure(change, fire)
        if schedule.open:
            move_up(change, schedule)
        elif schedule.next is None:
            finish(change, schedule)
    restage(change, schedule)
    if was_resuming:
        _count_resume(change, fire, -1)


def _keep(change: Change, fire: Fire, state: FireEnd) -> None:
    """F6: a failure, or anything that left a result or output, outlasts the log for a while."""
    if state == "failed":
        fire.keep = change.rows.age_ms + change.limits.keep_failures_ms
    elif fire.result is not None or fire.way not in ("task", None):
        fire.keep = change.rows.age_ms + change.limits.keep_results_ms


def end_waiting(
    change: Change,
    schedule: Schedule,
    ending: Callable[[Fire], tuple[FireEnd, str] | None],
    most: int | None = None,
) -> None:
    """F6 for the waiting fires that `ending` gives a state and a reason, in order, at a fixed cost for each."""
    endings = ((fire, ending(fire)) for fire in change.each_open(schedule) if fire.state == "waiting")
    for fire, how in islice(((fire, how) for fire, how in endings if how is not None), most):
        _keep(change, fire, how[0])
        if _close(change, fire, *how):
            schedule.outcome = how[0]
            finish(change, schedule)
    move_up(change, schedule)
    restage(change, schedule)


def clear(change: Change, schedule: Schedule) -> None:
    """F8: end a batch of an ended schedule's fires that can never start. It stays due while there are more."""
    schedule.wake = 0
    end_waiting(change, schedule, cut_off, change.limits.batch)


def give_up_occurrence(change: Change, fire: Fire) -> None:
    """F10: the fire no longer counts for its occurrence, which can then get another."""
    schedule = fire.schedule
    if schedule.terms.kind == "once" and schedule.anchor == fire.occurrence:
        rewind(change, schedule, -1)
    schedule.made -= 1
    _set_occurrence(change, fire, None)


def withdraw(change: Change, fire: Fire, reason: str) -> None:
    """F10: take back a fire that should not have been made. The caller restages the schedule."""
    if fire.occurrence is not None:
        give_up_occurrence(change, fire)
    _close(change, fire, "cancelled", reason)


def shift(change: Change, fire: Fire, occurrence: int) -> bool:
    """F10: make a waiting fire that of another occurrence, unless that has its own."""
    if change.has_fired(fire.schedule, occurrence):
        return False
    _set_occurrence(change, fire, occurrence)
    fire.due = fire.ready = occurrence + fire.schedule.offset_ms
    change.log_attempt("shifted", fire)
    restage(change, fire.schedule)
    return True


def _set_occurrence(change: Change, fire: Fire, occurrence: int | None) -> None:
    fire.occurrence = occurrence
    change.reoccurring.append(fire)
    change.revised_fires[fire] = None


def count_failure(change: Change, fire: Fire) -> None:
    """F13: raise the alarm, and pause a schedule that keeps failing."""
    schedule, terms = fire.schedule, fire.schedule.terms
    schedule.streak += 1
    alarm = terms.on_failure
    if (
        alarm is not None
        and schedule.state != "cancelled"
        and schedule.asides < change.limits.aside_cap
        and (alarm.session is None or not change.session(alarm.session).stopped)
    ):
        brief = change.store_payload(schedule, terms.on_failure_payload)
        make_fire(change, schedule, "alarm", alarm, brief).cause = fire.id
    if terms.pause_after is not None and schedule.streak >= terms.pause_after:
        halt(change, schedule, "failures")


# Schedules


def halt(change: Change, schedule: Schedule, reason: str) -> None:
    """F13: pause a schedule that would otherwise go on, until somebody resumes it."""
    if schedule.state == "active" and not exhausted(schedule):
        advance(change, schedule)
        if schedule.state == "active":
            pause(change, schedule, reason)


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
    schedule.before = schedule.state
    schedule.state = state
    schedule.next = schedule.alert_at = None
    if schedule.key is not None:
        schedule.keep = change.rows.age_ms + change.limits.keep_keys_ms
    change.events.append(("ended", schedule, None, None, None, state, None))


def reopen(change: Change, schedule: Schedule, state: ScheduleState) -> None:
    """C4 and U13: bring back a schedule that has ended. The caller restages it."""
    schedule.state = state
    schedule.before = schedule.keep = None
    change.redefined[schedule] = None
    change.log("reopened", schedule)
    if schedule.asides:
        for fire in change.each_open(schedule):
            if fire.kind == "notice" and fire.state == "waiting":
                withdraw(change, fire, "correction")


def pause(change: Change, schedule: Schedule, reason: str | None = None, until: int | None = None) -> None:
    """U6: stop making fires and hold those that wait. `reason` says why, if nobody asked for it."""
    schedule.state, schedule.resume_at, schedule.next = "paused", until, None
    change.redefined[schedule] = None
    change.log("paused", schedule, reason=reason)
    if reason is not None:
        change.notify()
    restage_all(change, schedule)


def resume(change: Change, schedule: Schedule) -> None:
    """U6: go on from now, passing over the occurrences of the pause. The schedule has been advanced."""
    if schedule.state == "paused":
        schedule.resume_at = None
        _resume_as_of(change, schedule, change.wall)


def _resume_as_of(change: Change, schedule: Schedule, instant: int) -> None:
    schedule.state = "active"
    schedule.streak = schedule.bad_reports = 0
    begin_afresh(change, schedule, instant - schedule.offset_ms)
    watch(schedule, instant)
    schedule.next = next_occurrence(schedule)
    change.redefined[schedule] = None
    change.log("resumed", schedule)
    change.news = True
    restage_all(change, schedule)


def delete(change: Change, schedule: Schedule) -> bool:
    """U8: cancel a schedule and its waiting fires, for good. False if it had already ended."""
    advance(change, schedule)
    if schedule.sealed:
        return False
    if schedule.ended:
        schedule.before = None
        change.log("sealed", schedule)
        clear(change, schedule)
        return False
    was_paused = schedule.state == "paused"
    _end_schedule(change, schedule, "cancelled")
    schedule.before = schedule.keep = None
    clear(change, schedule)
    if was_paused:
        restage_all(change, schedule)
    if schedule.asides:
        end_waiting(change, schedule, lambda fire: ("cancelled", "deleted") if fire.aside else None)
    return True
