"""O1 to O4: the occurrences of a schedule. A range is `(low, high]`, cut down to the window."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

from duebook_model import calendars, cron
from duebook_model.records import LAST_INSTANT, Exclude, Rule, Schedule, Span

Runs = Iterator[Sequence[int]]
"""Instants as ascending runs that are not empty, so that billions of them need not be listed."""


def yielded(rule: Rule, anchor: int, low: int, high: int, backward: bool = False) -> Runs:
    """O1: what a rule yields in a range. With `backward`, the last run comes first."""
    if low >= high:
        return
    if rule.kind == "once":
        if low < anchor <= high:
            yield (anchor,)
    elif rule.every_ms is not None:
        first = low + rule.every_ms - (low - anchor) % rule.every_ms
        if first <= high:
            yield range(first, high + 1, rule.every_ms)
    elif rule.kind == "calendar":
        yield from calendars.by_step(rule.days, rule.months, str(rule.zone), anchor, low, high, backward)
    elif parsed := cron.parse(rule.cron, rule.zone):
        yield from cron.by_day(parsed, low, high, backward)


def not_excluded(
    rule: Rule, anchor: int, exclude: Exclude | None, low: int, high: int, backward: bool = False
) -> Runs:
    """O9: what a rule yields in a range on the dates that are not excluded."""
    runs = yielded(rule, anchor, max(low, -1), min(high, LAST_INSTANT), backward)
    return runs if exclude is None else calendars.without(runs, exclude.dates, exclude.zone, backward)


def _in_window(schedule: Schedule, low: int, high: int) -> tuple[int, int]:
    """The part of a range that lies in `[start, end)`."""
    last = LAST_INSTANT if schedule.end is None else schedule.end - 1
    return max(low, (schedule.plan.start or 0) - 1), min(high, last)


def _occurrences(schedule: Schedule, low: int, high: int, backward: bool = False) -> Runs:
    low, high = _in_window(schedule, low, high)
    return not_excluded(schedule.plan.rule, schedule.anchor, schedule.plan.exclude, low, high, backward)


def scatter(number: int) -> int:
    """O2: neighbouring numbers give results that are far apart."""
    return number % 2**20 * 2654435761 % 2**32


def offset_ms(schedule: Schedule) -> int:
    """O2: how long after each occurrence its fire is due."""
    return scatter(schedule.id) % (schedule.plan.jitter_ms + 1)


def used_up(schedule: Schedule) -> bool:
    return schedule.plan.times is not None and schedule.made >= schedule.plan.times


def exhausted(schedule: Schedule) -> bool:
    """O3: whether it will make no more fires of its own accord."""
    return schedule.satisfied or (schedule.once and schedule.cursor >= schedule.anchor) or used_up(schedule)


def next_occurrence(schedule: Schedule) -> int | None:
    """O3: the first that is not yet accounted for, if the schedule is going."""
    return first_after_cursor(schedule) if schedule.state == "active" and not exhausted(schedule) else None


def next_due(schedule: Schedule) -> int | None:
    occurrence = next_occurrence(schedule)
    return None if occurrence is None else occurrence + offset_ms(schedule)


def first_after_cursor(schedule: Schedule) -> int | None:
    low, high = _in_window(schedule, schedule.cursor, LAST_INSTANT)
    return _first(schedule.plan.rule, schedule.anchor, schedule.plan.exclude, low, high)


@lru_cache(maxsize=4096)
def _first(rule: Rule, anchor: int, exclude: Exclude | None, low: int, high: int) -> int | None:
    """Every sweep asks this of every schedule, so the answer is remembered."""
    return next((run[0] for run in not_excluded(rule, anchor, exclude, low, high)), None)


def newest(schedule: Schedule, low: int, high: int, most: int) -> list[int]:
    """The last `most` occurrences of a range, oldest first."""
    found: list[int] = []
    for run in _occurrences(schedule, low, high, backward=True):
        found[:0] = run[len(found) - most :]
        if len(found) == most:
            break
    return found


def span(schedule: Schedule, low: int, high: int, count_cap: int) -> Span | None:
    """O4: the first and last occurrence of a range, and their count."""
    first, count = None, 0
    for run in _occurrences(schedule, low, high):
        first = run[0] if first is None else first
        count += len(run)
        if schedule.plan.rule.kind in ("cron", "calendar") and count >= count_cap:
            count = count_cap
            break
    return None if first is None else Span(first, newest(schedule, low, high, 1)[0], count)
