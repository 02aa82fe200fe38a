"""The commands that turn plans into schedules: `add` and `edit` (V1, V2, U1 to U5)."""

from collections.abc import Iterator, Sequence
from typing import Any

from duebook.core.change import PAGE, Change, by_id
from duebook.core.occurrences import exhausted, first_after, next_occurrence
from duebook.core.payloads import brief_of, is_name
from duebook.core.plan import UNREADABLE, Plan
from duebook.core.records import Schedule
from duebook.core.sessions import usable_session
from duebook.core.staging import restage, restage_all
from duebook.core.transitions import advance, delete, finish
from duebook.errors import Refused, quoted
from duebook.time.instants import MAX_INSTANT_MS, format_instant

MIN_INTERVAL_MS = 1000
MAX_JITTER_MS = 86_400_000

Key = tuple[str | None, str]


def add(change: Change, plans: Sequence[Plan], scope: Key | None) -> Iterator[list[tuple[Schedule, str]]]:
    """U1 and U4: store the plans, after deleting the schedules in `scope` that none of them names.

    Yields the replies a page at a time, each after it is saved, so memory stays bounded.
    """
    change.news = True
    if scope is not None:
        wanted = {plan.key for plan in plans if plan.owner == scope[0]}
        for schedule in sorted(change.merge(change.rows.prefixed(*scope)), key=by_id):
            if schedule.key not in wanted:
                delete(change, schedule)
    seen: set[Key] = set()
    for index in range(0, len(plans), PAGE):
        page = plans[index : index + PAGE]
        keyed = _keyed(change, page)
        replies = [
            (_create(change, plan), "created")
            if plan.key is None
            else _put(change, plan, plan.key, keyed, seen)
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
    change: Change, plan: Plan, key: str, keyed: dict[Key, Schedule], seen: set[Key]
) -> tuple[Schedule, str]:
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
        advance(change, old)
        fixed = (old.terms.start, old.session, old.creator)
        same = fixed == (plan.terms.start, plan.terms.action.session, plan.creator)
        if same and not old.ended and old.terms.kind != UNREADABLE and not _spent(old, plan):
            _revise(change, old, plan, rearm=False, rewindow=False)
            return old, "edited"
        delete(change, old)
        old.key = None
        change.redefined[old] = None
        change.log("replaced", old)
    keyed[name] = _create(change, plan)
    return keyed[name], "created"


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
    terms, wall = plan.terms, change.wall
    _validate(plan)
    if plan.creator is not None:
        _require_room(change, plan.creator)
    if terms.action.session is not None:
        _require_room(change, terms.action.session)
    anchor = _anchor(plan, wall, wall if terms.start is None else terms.start)
    end = _end(plan, wall)
    cursor = -1 if terms.kind == "once" else wall
    schedule = Schedule(terms, 0, plan.payload, anchor, end, wall, plan.key, plan.owner, plan.creator, cursor)
    schedule.trace = plan.trace
    _set_payload(change, schedule, plan.payload)
    schedule.next = first_after(schedule, cursor)
    if schedule.next is None:
        raise _empty_window(schedule, wall)
    change.add_schedule(schedule)
    change.events.append(("created", schedule, None, None, None, None, None))
    restage(change, schedule)
    return schedule


def _set_payload(change: Change, schedule: Schedule, payload: str) -> None:
    schedule.brief, schedule.long_payload = change.store_payload(schedule, payload), payload


def edit(change: Change, schedule: Schedule, changes: dict[str, Any]) -> None:
    """U5, for a schedule that has been advanced. `changes` names fields of the plan and of its terms."""
    rearm, rewindow = changes.get("after_ms") is not None, changes.get("for_ms") is not None
    _revise(change, schedule, schedule.plan.changed(changes), rearm, rewindow)


def _revise(change: Change, schedule: Schedule, plan: Plan, rearm: bool, rewindow: bool) -> None:
    old, terms, wall = schedule.plan, plan.terms, change.wall
    _validate(plan)
    if terms.action.session != schedule.session:
        raise Refused("invalid_action", "A schedule cannot move to or from a session. Add a new one instead.")
    was_exhausted = exhausted(schedule)
    rearm = rearm or plan.rule() != old.rule()
    if rearm:
        schedule.anchor = _anchor(plan, wall, max(wall, terms.start or 0))
        schedule.cursor = min(schedule.cursor, change.rows.mark_ms)  # a correction does not rewind a one-shot
    if rewindow or (plan.end, terms.for_ms) != (old.end, old.terms.for_ms):
        schedule.end = _end(plan, wall)
    if rearm and terms.kind == "once" and schedule.anchor <= schedule.cursor:
        raise Refused(
            "not_future",
            f"The schedule has already run up to {format_instant(schedule.cursor)}. Give a later time.",
        )
    if terms.kind != "once" and (rearm or was_exhausted):
        schedule.cursor = max(schedule.cursor, wall)
    old_brief, schedule.terms = schedule.brief, terms
    _set_payload(change, schedule, plan.payload)
    if (terms.action, schedule.brief) != (old.terms.action, old_brief):
        schedule.digest = None
    if schedule.brief != old_brief and is_name(old_brief):
        change.reworded.append(schedule)
    if rearm and first_after(schedule, schedule.cursor) is None:
        raise _empty_window(schedule, wall)
    schedule.next = next_occurrence(schedule)
    change.redefined[schedule] = None
    change.log("edited", schedule)
    finish(change, schedule)
    restage_all(change, schedule)


def _validate(plan: Plan) -> None:
    """V1: refuse a plan that makes no sense. An invalid cron is refused when its terms are made."""
    terms = plan.terms
    if terms.kind == "every" and terms.every_ms < MIN_INTERVAL_MS:
        raise Refused("frequency_too_high", f"every is {terms.every_ms} ms. The shortest interval is 1s.")
    if terms.for_ms is not None and plan.end is not None:
        raise Refused("invalid_window", "The window has both a length and an end. Give one of them.")
    if terms.times is not None and terms.times < 1:
        raise Refused("invalid_policy", f"times is {terms.times}. Give 1 or more.")
    if terms.pause_after is not None and terms.pause_after < 1:
        raise Refused("invalid_policy", f"pause_after is {terms.pause_after}. Give 1 or more.")
    if not 0 <= terms.jitter_ms <= MAX_JITTER_MS:
        raise Refused("invalid_policy", f"jitter is {terms.jitter_ms} ms. Give 0 to 24h.")
    if terms.action.check is not None and terms.action.kind != "prompt":
        raise Refused("invalid_action", "Only a prompt can have a check.")
    if (alarm := terms.on_failure) is not None:
        if alarm.check is not None:
            raise Refused("invalid_action", "on_failure cannot have a check.")
        if alarm.session not in (None, terms.action.session, plan.creator):
            raise Refused("invalid_action", "on_failure can only prompt the schedule's own session.")


def _require_room(change: Change, session_id: str) -> None:
    usable_session(change, session_id)
    cap = change.limits.session_cap
    if sum(not schedule.ended for schedule in change.scope(session_id)) >= cap:
        raise Refused(
            "too_many_schedules",
            f"This session already has {cap} schedules, which is the most allowed. Delete one first.",
        )


def _anchor(plan: Plan, wall: int, grid: int) -> int:
    """V2: the instant of a one-shot, or the one that an interval counts from, which is `grid`."""
    terms = plan.terms
    if terms.kind != "once":
        return grid if terms.kind == "every" else 0
    return _in_range(wall + (terms.after_ms or 0) if plan.at is None else plan.at, "The time")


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
