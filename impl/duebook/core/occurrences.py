"""The instants that a schedule's rule yields inside its window (O1 to O4)."""

from collections.abc import Sequence

from duebook.core.change import Span
from duebook.core.records import Schedule
from duebook.time.instants import MAX_INSTANT_MS


def first_after(schedule: Schedule, instant: int) -> int | None:
    terms = schedule.terms
    if terms.start is not None and instant < terms.start:
        instant = terms.start - 1
    found: int | None
    if terms.kind == "once":
        found = schedule.anchor if schedule.anchor > instant else None
    elif terms.rule is not None:
        found = terms.rule.after(instant)
    elif terms.every_ms:
        found = instant + terms.every_ms - (instant - schedule.anchor) % terms.every_ms
    else:
        return None  # unreadable terms
    if found is None or found > MAX_INSTANT_MS or (schedule.end is not None and found >= schedule.end):
        return None
    return found


def newest(schedule: Schedule, first: int, through: int, n: int) -> Sequence[int]:
    """The newest `n` occurrences from `first`, which is one, to `through`, which is inside the window."""
    terms = schedule.terms
    if terms.rule is not None:
        return terms.rule.newest(first - 1, through, n)
    return range(first, through + 1, terms.every_ms)[-n:] if terms.every_ms else (first,)


def span_of(schedule: Schedule, after: int, through: int, count_cap: int) -> Span | None:
    """O4: the first and last occurrence of a range and their count, in a time that does not grow with its length."""
    first = first_after(schedule, after)
    if first is None or first > through:
        return None
    terms = schedule.terms
    last = newest(schedule, first, through, 1)[0]
    if terms.rule is not None:
        return first, last, terms.rule.count(first - 1, last, count_cap)
    return first, last, (last - first) // (terms.every_ms or 1) + 1


def exhausted(schedule: Schedule) -> bool:
    """O3: whether it has made the last fire that its rule and policies allow."""
    terms = schedule.terms
    return bool(
        (terms.kind == "once" and schedule.cursor >= schedule.anchor)
        or (terms.times is not None and schedule.made >= terms.times)
        or schedule.satisfied
    )


def next_occurrence(schedule: Schedule) -> int | None:
    """O3: the occurrence that it is waiting for."""
    if schedule.state != "active" or exhausted(schedule):
        return None
    return first_after(schedule, schedule.cursor)
