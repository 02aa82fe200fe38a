"""C3 to C9: the mark, corrections, and the age by which history is kept."""

from duebook_model import sessions
from duebook_model.draft import Draft
from duebook_model.lifecycle import (
    can_shift,
    end_if_finished,
    give_up_occurrence,
    reopen,
    shift,
    watch,
    watched_until,
    withdraw,
)
from duebook_model.occurrences import span
from duebook_model.records import Fire, Schedule


def read_wall(d: Draft) -> None:
    """C3: every command begins by comparing the wall clock with its highest reading so far."""
    if d.wall < d.mark - d.limits.correction_ms:
        _correct(d)
    elif d.wall > d.mark:
        passed_ms = _surely_passed_ms(d)
        if d.wall - d.mark - passed_ms > d.limits.correction_ms:
            _take_back_correction(d)
        d.age += passed_ms
        d.peaks = tuple(peak for peak in d.peaks if peak > d.wall)
    else:
        return
    d.mark, d.steady_mark = d.wall, d.steady


def _correct(d: Draft) -> None:
    """C4: take the time after `wall` to have been a false future, and undo what it did."""
    d.log("corrected", first=d.mark, last=d.wall)
    before = list(d.schedules.values())
    for schedule in before:
        revivable = _revivable(d, schedule)
        ran_ahead = not schedule.ended and (schedule.cursor > d.wall or _resumed_early(d, schedule))
        if revivable or ran_ahead or d.open_fires(schedule.id):
            _rewind(d, schedule.id, revivable)
    d.peaks = _put(d.mark, d.peaks)
    if lowered := [old.began for old in before if d.schedules[old.id].began < old.began < d.mark]:
        d.peaks = _put(min(lowered), d.peaks)


def _revivable(d: Draft, schedule: Schedule) -> bool:
    """C4: a false future ended it."""
    if schedule.before is None or schedule.created > d.wall or sessions.stopped(d, schedule.plan.action):
        return False
    if schedule.state == "expired":
        return schedule.end is not None and schedule.end > d.wall
    return schedule.state == "missed" and schedule.anchor > d.wall


def _resumed_early(d: Draft, schedule: Schedule) -> bool:
    """C4: a false future ended its pause."""
    return schedule.state == "active" and schedule.resume_at is not None and schedule.resume_at > d.wall


def _rewind(d: Draft, id: int, revivable: bool) -> None:
    """C4, step by step."""
    if revivable:
        reopen(d, id, str(d.schedules[id].before))
        watch(d, id, d.wall)
    if not d.schedules[id].ended:
        for fire in d.fires_of(id):
            if fire.state == "missed" and _untried_and_ahead(d, fire):
                give_up_occurrence(d, fire)
    noted = []
    for fire in d.open_fires(id):
        if _has_absorbed_a_false_one_shot(d, fire):
            d.change_schedule(id, cursor=-1)
        if _untried_and_ahead(d, fire):
            noted.append(_take_out_of_future(d, fire))
        else:
            _lower(d, fire)
    _rewind_cursor(d, d.schedules[id], noted, revivable)
    schedule = d.schedules[id]
    if schedule.alert_at is not None and (until := watched_until(schedule, d.wall)) is not None:
        d.change_schedule(id, alert_at=min(schedule.alert_at, until))
    if _resumed_early(d, schedule):
        d.change_schedule(id, state="paused")
        d.log("paused", id)
    d.log("rewound", id)
    end_if_finished(d, id)


def _untried_and_ahead(d: Draft, fire: Fire) -> bool:
    return fire.attempt == 0 and fire.occurrence is not None and fire.occurrence > d.wall


def _has_absorbed_a_false_one_shot(d: Draft, fire: Fire) -> bool:
    """C4, step 3: a fire of an earlier rule may stand for a `once` as well, and C5 or C6 is about to end that."""
    schedule = d.schedules[fire.schedule]
    return schedule.once and fire.attempt == 0 and fire.last == schedule.anchor and schedule.anchor > d.wall


def _rewind_cursor(d: Draft, schedule: Schedule, noted: list[int], revived: bool) -> None:
    """C4, steps 4 and 5: occurrences after `wall` are owed again. The old cursor is remembered for C8."""
    if schedule.once:
        unused = all(fire.occurrence != schedule.anchor for fire in d.fires_of(schedule.id))
        missed_early = schedule.outcome == "missed" and not schedule.ended and schedule.anchor > d.wall
        if unused and (missed_early or (revived and schedule.outcome in (None, "missed"))):
            d.change_schedule(schedule.id, cursor=-1, outcome=None)
    elif not schedule.ended and schedule.cursor > d.wall:
        true_cursor = min([schedule.cursor, *(max(instant, schedule.began) for instant in noted)])
        former = schedule.former
        for instant in (true_cursor, schedule.began):
            if instant > d.wall:
                former = _put(min(instant, d.mark), _put(instant, former))
        d.change_schedule(schedule.id, cursor=d.wall, began=min(schedule.began, d.wall), former=former)


def _take_out_of_future(d: Draft, fire: Fire) -> int:
    """C5: returns the instant that it notes, after which the fire's occurrences have no fire."""
    assert fire.first is not None
    real = span(d.schedules[fire.schedule], fire.first - 1, d.wall, d.limits.count_cap)
    if real and can_shift(d, fire, real.last):
        shift(d, d.change_fire(fire.id, last=real.last, count=min(fire.count, real.count)), real.last)
        return real.last
    withdraw(d, fire, "correction")
    return fire.first - 1


def _lower(d: Draft, fire: Fire) -> None:
    """C6: the fire need not wait for a false future. Its `due` stays, since this reading may be the false one."""
    if fire.kind == "occurrence" and fire.attempt == 0:
        last = fire.occurrence if fire.last is not None and fire.last > d.wall else fire.last
        d.change_fire(fire.id, ready=min(fire.ready, max(fire.due, d.wall)), last=last)
    else:
        start = d.schedules[fire.schedule].plan.start
        floor = max(d.wall, start) if fire.bound_by_window and start else d.wall
        d.change_fire(fire.id, ready=min(fire.ready, floor))


def _put(instant: int, instants: tuple[int, ...]) -> tuple[int, ...]:
    """C7: add an instant to a descending list, in place of those at or below it."""
    higher = [each for each in instants if each > instant]
    return (*higher, instant)


def _take_back_correction(d: Draft) -> None:
    """C8: a clock that leaps back to where it was shows that the correction was the mistake."""
    reached = d.wall + d.limits.correction_ms
    if all(peak > reached for peak in d.peaks):
        return
    d.peaks = tuple(peak for peak in d.peaks if peak > reached)
    d.log("uncorrected", first=d.mark, last=d.wall)
    for schedule in list(d.schedules.values()):
        cursor = max((each for each in schedule.former if each <= reached), default=-1)
        if not schedule.ended and not schedule.once and cursor > schedule.cursor:
            former = tuple(each for each in schedule.former if each > cursor)
            d.change_schedule(schedule.id, cursor=cursor, began=cursor, former=former)
            if schedule.alert_at is not None:
                watch(d, schedule.id, d.wall)
            d.log("forwarded", schedule.id)


def _surely_passed_ms(d: Draft) -> int:
    """C9: count only the time that both clocks agree has passed."""
    passed = max(0, min(d.wall - d.mark, d.steady - d.steady_mark))
    return min(passed, d.limits.grace_ms) if d.steady == d.wall else passed
