"""The instants that a schedule's rule yields inside its window (O1 to O4)."""

from collections.abc import Sequence

from duebook.core.change import Span
from duebook.core.records import Schedule


def first_after(schedule: Schedule, instant: int) -> int | None:
    terms = schedule.terms
    if terms.start is not None and instant < terms.start:
        instant = terms.start - 1
    if terms.recurrence is not None:
        found = terms.recurrence.after(instant, schedule.anchor)
    else:
        found = schedule.anchor if schedule.anchor > instant and terms.kind == "once" else None
    return None if found is None or (schedule.end is not None and found >= schedule.end) else found


def newest(schedule: Schedule, first: int, through: int, n: int) -> Sequence[int]:
    """The newest `n` instants that the rule yields from `first` to `through`, whatever the window."""
    if (recurrence := schedule.terms.recurrence) is not None:
        return recurrence.newest(first - 1, through, n, schedule.anchor)
    return (schedule.anchor,) if first <= schedule.anchor <= through else ()


def span_of(schedule: Schedule, after: int, through: int, count_cap: int) -> Span | None:
    """O4: the first and last occurrence of a range and their count, in a time that does not grow with its length."""
    if schedule.end is not None:
        through = min(through, schedule.end - 1)
    first = first_after(schedule, after)
    if first is None or first > through:
        return None
    if (recurrence := schedule.terms.recurrence) is None:
        return first, first, 1
    last = newest(schedule, first, through, 1)[0]
    return first, last, recurrence.count(first - 1, last, count_cap, schedule.anchor)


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
