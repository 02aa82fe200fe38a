"""One interface to every rule that recurs: a cron rule, an interval in real time or on the calendar.

Many schedules share one rule, so each question brings the schedule's `anchor`: the instant that an interval
counts from. A cron rule ignores it. Every answer lies from 0 to MAX_INSTANT_MS, and takes a time that does not
grow with the number of occurrences passed over.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Protocol

from duebook.time.exclusions import Excluding, Exclusions, excluded_instants
from duebook.time.intervals import CalendarInterval, Interval


class Recurrence(Protocol):
    def after(self, ms: int, anchor: int) -> int | None:
        """The first occurrence strictly later than the instant, if there is one."""

    def newest(self, after_ms: int, through_ms: int, n: int, anchor: int) -> Sequence[int]:
        """The newest `n` occurrences in (after, through], ascending."""

    def count(self, after_ms: int, through_ms: int, cap: int, anchor: int) -> int:
        """How many occurrences lie in (after, through]. Only an interval in real time counts past `cap`."""


@lru_cache(maxsize=8192)
def recurrence(
    zone: str,
    *,
    cron: str | None = None,
    every_ms: int = 0,
    days: int = 0,
    months: int = 0,
    exclude: Exclusions = (),
) -> Recurrence:
    """The rule that one of `cron`, `every_ms`, `days` and `months` gives, less the excluded local dates."""
    rule: Recurrence
    if cron is not None:
        from duebook.time.cron.rule import parse_cron  # only stores that hold a cron rule pay for this import

        rule = parse_cron(cron, zone)
    else:
        rule = Interval(every_ms) if every_ms else CalendarInterval(days, months, zone)
    return Excluding(rule, excluded_instants(exclude, zone), exact=bool(every_ms)) if exclude else rule
