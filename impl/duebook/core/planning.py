"""The commands that turn plans into schedules: `add` and `edit` (V1, V2, U1 to U5)."""

from collections.abc import Iterator, Sequence
from functools import partial
from operator import attrgetter
from typing import Any

from duebook.core.change import PAGE, Change, by_id
from duebook.core.occurrences import exhausted, first_after, next_occurrence
from duebook.core.payloads import brief_of, is_name
from duebook.core.plan import MAX_PRIORITY, UNREADABLE, Plan, Terms
from duebook.core.records import Schedule
from duebook.core.sessions import DAY_MS, admit
from duebook.core.staging import restage, restage_all
from duebook.core.transitions import (
    advance,
    begin_afresh,
    delete,
    finish,
    rewind,
    take_present_action,
    watch,
    withdraw,
)
from duebook.core.words import AddResult
from duebook.errors import Refused, quoted
from duebook.time.instants import MAX_INSTANT_MS, format_instant

MIN_INTERVAL_MS = 1000
MAX_JITTER_MS = 86_400_000

Key = tuple[str | None, str]


def add(
    change: Change, plans: Sequence[Plan], scope: Key | None, deferring: bool = False
) -> Iterator[list[tuple[Schedule, AddResult]]]:
    """U1 and U4: store the plans, after deleting the schedules in `scope` that none of them names.

    Yields the replies a page at a time, each after it is saved, so memory stays bounded.
    """
    change.news = True
    if scope is not None:
        wanted = {plan.key for plan in plans if plan.owner == scope[0]}
        for schedule in sorted(change.merge(change.rows.prefixed(*scope, wanted)), key=by_id):
            delete(change, schedule)
    seen: set[Key] = set()
    for index in range(0, len(plans), PAGE):
        page = plans[index : index + PAGE]
        keyed = _keyed(change, page)
        replies: list[tuple[Schedule, AddResult]] = [
            (_create(change, plan), "created")
            if plan.key is None
            else _put(change, plan, plan.key, keyed, seen, deferring)
            for plan in page
        ]
        change.flush()
        yield replies


def _keyed(change: Change, plans: Sequence[Plan]) -> dict[Key, Schedule]:
    """The schedules that have these plans' keys.

    Only those that will change are locked. A repeated request may be part of an application's long transaction.
    """
    named = [((plan.owner, plan.key), plan) for plan in plans if plan.key is not None]
    if not named:
        return {}
    found = {(s.owner, s.key or ""): s for s in change.rows.keyed(dict(named), lock=False)}
    if changing := {key for key, plan in named if key in found and not _is_unchanged(found[key], plan)}:
        found = {key: schedule for key, schedule in found.items() if key not in changing}
        found |= {(s.owner, s.key or ""): s for s in change.merge(change.rows.keyed(changing, lock=True))}
    return found


def _is_unchanged(old: Schedule, plan: Plan) -> bool:
    same = old.plan.same_but_for_payload(plan) and old.brief == brief_of(plan.payload)
    return same and old.state != "cancelled"


def _put(
    change: Change, plan: Plan, key: str, keyed: dict[Key, Schedule], seen: set[Key], deferring: bool
) -> tuple[Schedule, AddResult]:
    """U3: a plan with a key leaves alone, edits or replaces the schedule that has the key."""
    name = plan.owner, key
    repeated = name in seen
    seen.add(name)
    if (old := keyed.get(name)) is not None:
        if _is_unchanged(old, plan):
            old.long_payload = plan.payload
            return old, "unchanged"
        if repeated:
            raise Refused("duplicate_key", f"The key {quoted(key)} is given to two different schedules.")
        _validate(plan)
        advance(change, old)
        if _has_had_its_run(old, plan, deferring):
            old.long_payload = plan.payload
            new_policy = plan.with_timing_of(old.plan)
            if old.ended or new_policy.same_but_for_payload(old.plan):
                return old, "unchanged"
            _revise(change, old, new_policy, rearm=False, rewindow=False)
            return old, "edited"
        fixed = (old.terms.start, old.session, old.creator)
        same = fixed == (plan.terms.start, plan.terms.action.session, plan.creator)
        if same and not old.ended and old.terms.kind != UNREADABLE and not _spent(old, plan):
            _revise(change, old, plan, rearm=False, rewindow=False)
            return old, "edited"
        delete(change, old)
        old.key = old.keep = None
        change.redefined[old] = None
        change.log("replaced", old)
    keyed[name] = _create(change, plan)
    return keyed[name], "created"


_work_of = attrgetter("terms.action.kind", "terms.action.target", "terms.action.principal", "creator")


def _has_had_its_run(old: Schedule, plan: Plan, deferring: bool) -> bool:
    """U3: the same work for the same time never runs again because a policy, such as its retries, has changed."""
    if old.state == "cancelled" or not (old.ended or exhausted(old)):
        return False
    both_once = old.terms.kind == "once" == plan.terms.kind
    same_time = old.plan.timing() == plan.timing() or (deferring and both_once and old.made > 0)
    return same_time and _work_of(old) == _work_of(plan) and old.brief == brief_of(plan.payload)


def _spent(old: Schedule, plan: Plan) -> bool:
    """U3: it has made its last fire, and an edit would not get the plan another."""
    times = plan.terms.times
    return exhausted(old) and bool(
        old.satisfied
        or (old.terms.kind == "once" and plan.rule() == old.plan.rule())
        or (times is not None and old.made >= times)
    )


def _create(change: Change, plan: Plan) -> Schedule:
    """U2: make a new schedule."""
    terms = plan.terms
    _validate(plan)
    if plan.creator is not None:
        admit(change, plan.creator)
    if terms.action.session is not None:
        admit(change, terms.action.session)
    schedule = _armed(plan, change.wall)
    schedule.brief, schedule.trace = change.store_payload(schedule, plan.payload), plan.trace
    if terms.kind != "once":
        begin_afresh(change, schedule, change.wall)
    if terms.alert_after_ms is not None:
        watch(schedule, change.wall)
    change.add_schedule(schedule)
    change.events.append(("created", schedule, None, None, None, None, None))
    restage(change, schedule)
    return schedule


def draft(plan: Plan, wall: int) -> Schedule:
    """The schedule that a plan would become at `wall`, with the id 0. Nothing is stored."""
    _validate(plan)
    return _armed(plan, wall)


def _armed(plan: Plan, wall: int) -> Schedule:
    terms, anchor = plan.terms, _anchor(plan, wall, None)
    cursor = -1 if terms.kind == "once" else wall
    schedule = Schedule(
        terms, 0, "", anchor, _end(plan, wall), wall, plan.key, plan.owner, plan.creator, cursor
    )
    schedule.long_payload = plan.payload
    schedule.next = first_after(schedule, cursor)
    if schedule.next is None:
        raise _empty_window(schedule, wall)
    return schedule


def edit(change: Change, schedule: Schedule, changes: dict[str, Any]) -> None:
    """U5: change a schedule, which has been advanced. `changes` names fields of the plan and of its terms."""
    rearm, rewindow = changes.get("after_ms") is not None, changes.get("for_ms") is not None
    _revise(change, schedule, schedule.plan.changed(changes), rearm, rewindow)


def _revise(change: Change, schedule: Schedule, plan: Plan, rearm: bool, rewindow: bool) -> None:
    old, terms, wall = schedule.plan, plan.terms, change.wall
    _validate(plan)
    if terms.action.session != schedule.session:
        raise Refused("invalid_action", "A schedule cannot move to or from a session. Add a new one instead.")
    was_exhausted = exhausted(schedule)
    new_start = terms.start != old.terms.start
    rearm = rearm or plan.rule() != old.rule() or (new_start and terms.kind != "once")
    withdrew = rearm and old.terms.kind == "once"
    if withdrew:  # or a one-shot that is postponed when it is overdue would run twice
        for fire in change.each_open(schedule):
            if fire.state == "waiting" and fire.kind == "occurrence" and not fire.news:
                withdraw(change, fire, "rescheduled")
    if new_start:
        _withdraw_before(change, schedule, terms.start or 0)
    if rearm:
        schedule.anchor = _anchor(plan, wall, schedule)
        rewind(change, schedule, change.rows.mark_ms)  # a correction does not rewind a one-shot that ran
    rewindow = rewindow or (new_start and terms.for_ms is not None)
    if rewindow or (plan.end, terms.for_ms) != (old.end, old.terms.for_ms):
        schedule.end = _end(plan, wall)
    if rearm and terms.kind == "once" and schedule.anchor <= schedule.cursor:
        raise Refused(
            "not_future",
            f"The schedule has already run up to {format_instant(schedule.cursor)}. Give a later time.",
        )
    old_brief, schedule.terms = schedule.brief, terms
    excludes_others = _exclusions(terms) != _exclusions(old.terms)
    if rearm or was_exhausted:
        begin_afresh(change, schedule, wall)
    elif excludes_others:
        begin_afresh(change, schedule, wall - schedule.offset_ms)
    retimed = rearm or (excludes_others and terms.kind != "once") or (new_start and not exhausted(schedule))
    if retimed and first_after(schedule, schedule.cursor) is None:
        raise _empty_window(schedule, wall)
    schedule.brief, schedule.long_payload = change.store_payload(schedule, plan.payload), plan.payload
    if (schedule.brief, terms.action.check) != (old_brief, old.terms.action.check):
        schedule.digest = None
    if rearm or new_start or terms.alert_after_ms != old.terms.alert_after_ms:
        watch(schedule, wall)
    schedule.next = next_occurrence(schedule)
    change.redefined[schedule] = None
    change.log("edited", schedule)
    if _FOR_FIRES(terms) != _FOR_FIRES(old.terms) or schedule.brief != old_brief or withdrew or new_start:
        restage_all(change, schedule, partial(take_present_action, change))
    if schedule.brief != old_brief and is_name(old_brief):
        change.reworded.append(schedule)
    finish(change, schedule)
    restage(change, schedule)


def _withdraw_before(change: Change, schedule: Schedule, start: int) -> None:
    """U5: take back the fires that would start before the new window does, or go on waiting for the old one."""
    unopened = change.wall < (schedule.terms.start or 0)  # then only a wrong clock has made its fires
    for fire in change.each_open(schedule):
        bound = not (fire.aside or fire.replay or fire.news)
        if bound and (unopened or min(fire.due if fire.first is None else fire.first, fire.ready) < start):
            if fire.state == "running":
                raise Refused(
                    "fire_running",
                    f"Fire {fire.id} is running outside the new window. Edit start when it has ended.",
                )
            withdraw(change, fire, "rescheduled")


_FOR_FIRES = attrgetter("action", "on_failure", "on_failure_payload", "overlap")
"""An edit that changes none of these need not go through the waiting fires, however many they are."""


def _exclusions(terms: Terms) -> object:
    return terms.exclude and (terms.zone, terms.exclude)


def _validate(plan: Plan) -> None:
    """V1: refuse a plan that makes no sense. An invalid rule is refused when its terms are made."""
    if plan.terms.sound:
        return
    terms, action, alarm = plan.terms, plan.terms.action, plan.terms.on_failure
    if terms.kind == "every" and terms.every_ms < MIN_INTERVAL_MS:
        raise Refused("frequency_too_high", f"every is {terms.every_ms} ms. The shortest interval is 1s.")
    if terms.for_ms is not None and plan.end is not None:
        raise Refused("invalid_window", "The window has both a length and an end. Give one of them.")
    if (terms.times, terms.pause_after, terms.max_late_ms, terms.alert_after_ms) != (None, None, None, None):
        for name, value, unit in (
            ("times", terms.times, ""),
            ("pause_after", terms.pause_after, ""),
            ("max_late", terms.max_late_ms, " ms"),
            ("alert_after", terms.alert_after_ms, " ms"),
        ):
            if value is not None and value < 1:
                raise Refused("invalid_policy", f"{name} is {value}{unit}. Give 1{unit} or more.")
    if not 0 <= terms.jitter_ms <= MAX_JITTER_MS:
        raise Refused("invalid_policy", f"jitter is {terms.jitter_ms} ms. Give 0 to 24h.")
    for each in (action,) if alarm is None else (action, alarm):
        if abs(each.priority) > MAX_PRIORITY:
            raise Refused(
                "invalid_policy", f"priority is {each.priority}. Give -{MAX_PRIORITY} to {MAX_PRIORITY}."
            )
    if terms.exclude and terms.kind == "once":
        raise Refused(
            "invalid_policy", "A schedule that runs once cannot exclude dates. Give it another time."
        )
    if action.check is not None and action.kind != "prompt":
        raise Refused("invalid_action", "Only a prompt can have a check.")
    for each in (action,) if alarm is None else (action, alarm):
        if each.lock is not None and each.kind == "prompt":
            raise Refused(
                "invalid_action", "A prompt cannot have a lock. Its session takes one turn at a time."
            )
    if alarm is not None:
        if alarm.check is not None:
            raise Refused("invalid_action", "on_failure cannot have a check.")
        if alarm.session not in (None, action.session, plan.creator):
            raise Refused("invalid_action", "on_failure can only prompt the schedule's own session.")
    terms.sound = terms.for_ms is None and alarm is None


def _anchor(plan: Plan, wall: int, old: Schedule | None) -> int:
    """V2: the instant of a one-shot, or the one that an interval counts from. `old` is the schedule being edited."""
    terms, start = plan.terms, plan.terms.start
    if terms.kind == "once":
        return _in_range(wall + (terms.after_ms or 0) if plan.at is None else plan.at, "The time")
    if terms.kind == "every":
        is_new = old is None or old.terms.start != start
        return _in_range(start, "The start") if start is not None and (is_new or start > wall) else wall
    if terms.kind != "calendar":
        return 0
    if start is not None or old is None:
        return wall if start is None else start
    # It keeps the time of day that it had.
    if old.terms.kind == "calendar":
        return old.anchor
    if (every_ms := old.terms.every_ms) and every_ms % DAY_MS == 0:
        return _in_range(wall + every_ms - (wall - old.anchor) % every_ms, "The time")
    return wall


def _end(plan: Plan, wall: int) -> int | None:
    """V2: when the window closes, if it does."""
    terms = plan.terms
    end = plan.end if terms.for_ms is None else max(terms.start or 0, wall) + terms.for_ms
    if end is not None and _in_range(end, "The window's end") <= wall:
        raise Refused(
            "not_future",
            f"The window ends at {format_instant(end)}, but it is now {format_instant(wall)}. Give a later end.",
        )
    return end


def _in_range(instant: int, what: str) -> int:
    if not 0 <= instant <= MAX_INSTANT_MS:
        raise Refused("time_out_of_range", f"{what} is outside the years 1970 to 9998.")
    return instant


def _empty_window(schedule: Schedule, wall: int) -> Refused:
    start = format_instant(max(wall, schedule.terms.start or 0))
    end = "on" if schedule.end is None else f"to {format_instant(schedule.end)}"
    return Refused(
        "empty_window",
        f"The rule has no occurrence from {start} {end}, so it would never fire. "
        "Make the window longer or change the rule.",
    )
