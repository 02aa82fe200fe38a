"""What a store does when the wall clock, or the zone data, turns out to have been wrong (rules C)."""

from collections.abc import Iterator

from duebook.core.change import PAGE, Change
from duebook.core.occurrences import next_occurrence, span_of
from duebook.core.records import NEVER, Fire, Schedule, readings_text
from duebook.core.staging import restage, restage_all
from duebook.core.transitions import finish, give_up_occurrence, pause, reopen, rewind, shift, watch, withdraw


def is_correction(change: Change) -> bool:
    """C3: whether the clock has gone so far back that the time since is taken for a false future."""
    return change.wall < change.rows.mark_ms - change.limits.correction_ms


def _surely_passed_ms(change: Change) -> int:
    """C9: the time since the mark that both clocks agree on. One clock that is read as both cannot vouch for itself."""
    passed_ms = max(0, min(change.wall - change.rows.mark_ms, change.steady - change.rows.steady_mark_ms))
    return min(passed_ms, change.limits.grace_ms) if change.steady == change.wall else passed_ms


def returns_at(change: Change) -> int:
    """C8: from when the clock counts as having leapt back to where a correction took it from, if no command comes."""
    rows, margin_ms = change.rows, change.limits.correction_ms
    if not rows.peaks:
        return NEVER
    if (change.wall - rows.mark_ms) - (change.steady - rows.steady_mark_ms) > margin_ms:
        vouched_ms = 0  # the clocks are too far apart already, and waiting keeps them so
    elif change.steady == change.wall:
        vouched_ms = change.limits.grace_ms
    else:
        return NEVER
    return max(rows.peaks[-1] - margin_ms, rows.mark_ms + vouched_ms + margin_ms + 1)


def read_clock(change: Change) -> None:
    """C3: note the readings, and undo what was done by a clock that has turned out to be wrong."""
    rows, wall = change.rows, change.wall
    if is_correction(change):
        if rows.exclude_others():
            _correct(change)
    elif wall > rows.mark_ms:
        if wall >= returns_at(change):
            if not rows.exclude_others():
                return
            _uncorrect(change)
        rows.age_ms += _surely_passed_ms(change)
        rows.mark_ms, rows.steady_mark_ms = wall, change.steady
        if rows.peaks:
            rows.peaks = [peak for peak in rows.peaks if peak > wall]


def _put(instants: list[int], instant: int) -> list[int]:
    """C7: add an instant to a descending list, in place of those that it covers."""
    return [*[each for each in instants if each > instant], instant]


def _correct(change: Change) -> None:
    """C4: undo what was done for the time after now."""
    rows, wall = change.rows, change.wall
    change.log("corrected", first=rows.mark_ms, last=wall)
    mark = least_began = rows.mark_ms
    rows.mark_ms, rows.steady_mark_ms = wall, change.steady
    change.news = True
    for schedule in _each(change, revivable_too=True):
        revivable = _is_revivable(change, schedule)
        ahead = not schedule.ended and (schedule.cursor > wall or _resumed_early(change, schedule))
        if revivable or ahead or schedule.open or schedule.asides:
            began = schedule.began
            _rewind_schedule(change, schedule, revivable, mark)
            if schedule.began < began:
                least_began = min(least_began, began)
    rows.peaks = _put(_put(rows.peaks, mark), least_began)


def _is_revivable(change: Change, schedule: Schedule) -> bool:
    """Whether it was only the false future that ended it, before it had run."""
    ends_at = {"expired": schedule.end, "missed": schedule.anchor}.get(schedule.state)
    return (
        ends_at is not None
        and schedule.created <= change.wall < ends_at
        and not schedule.sealed
        and (schedule.session is None or not change.session(schedule.session).stopped)
    )


def _resumed_early(change: Change, schedule: Schedule) -> bool:
    return schedule.state == "active" and schedule.resume_at is not None and schedule.resume_at > change.wall


def _rewind_schedule(change: Change, schedule: Schedule, revive: bool, mark: int) -> None:
    wall, once = change.wall, schedule.terms.kind == "once"
    # At least 0, by which the audit knows that a correction may have let its fires start before their due times.
    schedule.rewound = max(schedule.rewound, schedule.cursor, 0)
    change.redefined[schedule] = None
    if revive:
        reopen(change, schedule, schedule.before or "active")
        watch(schedule, wall)
    if not schedule.ended:
        for fire in change.missed_after(schedule, wall):
            give_up_occurrence(change, fire)
    true_cursor = None
    for fire in change.each_open(schedule):
        if once and not fire.attempt and fire.last == schedule.anchor and schedule.anchor > wall:
            rewind(change, schedule, -1)  # a fire of an earlier rule may have absorbed it
        if (noted := _rewind_fire(change, fire)) is not None:
            true_cursor = noted if true_cursor is None else min(true_cursor, noted)
    if not schedule.ended and not once and schedule.cursor > wall:
        true_cursor = (
            schedule.cursor if true_cursor is None else min(schedule.cursor, max(true_cursor, schedule.began))
        )
        for instant in (true_cursor, schedule.began):
            if instant > wall:
                schedule.former_text = readings_text(_put(_put(schedule.former, instant), min(instant, mark)))
        rewind(change, schedule, wall)
        schedule.began = min(schedule.began, wall)
    missed_early = schedule.outcome == "missed" and not schedule.ended and schedule.anchor > wall
    if (
        once
        and (missed_early or (revive and schedule.outcome in (None, "missed")))
        and not change.has_fired(schedule, schedule.anchor)
    ):
        rewind(change, schedule, -1)
        schedule.outcome = None
    if (alert_at := schedule.alert_at) is not None:
        watch(schedule, wall)
        schedule.alert_at = min(alert_at, schedule.alert_at or alert_at)
    if _resumed_early(change, schedule):
        pause(change, schedule, until=schedule.resume_at)
    schedule.next = next_occurrence(schedule)
    change.log("rewound", schedule)
    finish(change, schedule)
    restage_all(change, schedule)


def _rewind_fire(change: Change, fire: Fire) -> int | None:
    """C5 and C6: move an open fire back to the corrected time, or withdraw it.

    For a fire of the false future, returns up to when its schedule's occurrences are really accounted for.
    """
    schedule, wall = fire.schedule, change.wall
    change.changed_fires[fire] = None
    if fire.replay or fire.aside or fire.news:
        fire.ready = min(fire.ready, wall)
    elif fire.kind != "occurrence" or fire.attempt or fire.occurrence is None or fire.first is None:
        # Its `due` stays, since this reading may be the false one.
        fire.ready = min(fire.ready, max(wall, schedule.terms.start or 0))
    elif fire.occurrence > wall:
        real = span_of(schedule, fire.first - 1, wall, change.limits.count_cap)
        if real is None or not shift(change, fire, real[1]):
            withdraw(change, fire, "correction")
            return fire.first - 1
        fire.last, fire.count = real[1], min(fire.count, real[2])
        return real[1]
    else:
        fire.ready = min(fire.ready, max(fire.due, wall))
        if (fire.last or 0) > wall:
            fire.last = fire.occurrence
            change.revised_fires[fire] = None
    return None


def _uncorrect(change: Change) -> None:
    """C8: put the cursors back where they were, so that nothing runs for the time that the clock leapt over."""
    rows, reach = change.rows, change.wall + change.limits.correction_ms
    rows.peaks = [peak for peak in rows.peaks if peak > reach]
    change.log("uncorrected", first=rows.mark_ms, last=change.wall)
    change.news = True
    for schedule in _each(change):
        if schedule.former_text is None or schedule.ended or schedule.terms.kind == "once":
            continue
        cursor = max((each for each in schedule.former if each <= reach), default=None)
        if cursor is not None and cursor > schedule.cursor:
            schedule.cursor = schedule.began = cursor
            schedule.former_text = readings_text([each for each in schedule.former if each > cursor])
            if schedule.alert_at is not None:
                watch(schedule, change.wall)
            schedule.next = next_occurrence(schedule)
            change.redefined[schedule] = None
            change.log("forwarded", schedule)
            restage(change, schedule)


def rezone(change: Change) -> None:
    """Recompute the stored next times, which the specification derives afresh, from newer zone data."""
    for schedule in _each(change):
        if schedule.terms.follows_zone and (due := next_occurrence(schedule)) != schedule.next:
            schedule.next = due
            change.log("rezoned", schedule)
            restage(change, schedule)
            change.news = True


def _each(change: Change, revivable_too: bool = False) -> Iterator[Schedule]:
    """Each schedule that has not ended or has open fires, in order, saved a page at a time to bound memory."""
    after_id = 0
    while page := change.rows.unarchived_schedules(after_id, PAGE, revivable_too):
        yield from change.merge(page)
        after_id = page[-1].id
        change.flush()
    change.flush()
