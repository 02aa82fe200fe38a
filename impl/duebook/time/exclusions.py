"""A rule less the instants that fall on excluded local dates."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator
from datetime import date
from functools import lru_cache
from typing import TYPE_CHECKING

import attrs

from duebook.errors import Refused, quoted
from duebook.time.durations import DAY_MS
from duebook.time.spans import spans_between
from duebook.time.years import day_of

if TYPE_CHECKING:
    from duebook.time.recurrence import Recurrence

MAX_EXCLUSIONS = 1000

Exclusions = tuple[tuple[str, str], ...]
"""Ranges of local dates such as ("2030-12-24", "2030-12-26"), both included: in order, and none touching the next."""


@attrs.frozen
class Excluding:
    """`edges` are the instants at which exclusion starts, stops, starts again and so on."""

    rule: Recurrence
    edges: tuple[int, ...]
    exact: bool  # the rule's count ignores the cap

    def after(self, ms: int, anchor: int) -> int | None:
        while (found := self.rule.after(ms, anchor)) is not None:
            passed = bisect_right(self.edges, found)
            if passed % 2 == 0:
                break
            ms = self.edges[passed] - 1
        return found

    def newest(self, after_ms: int, through_ms: int, n: int, anchor: int) -> list[int]:
        found: list[int] = []
        for low_ms, high_ms in self._allowed(after_ms, through_ms):
            found += reversed(self.rule.newest(low_ms, high_ms, n - len(found), anchor))
            if len(found) >= n:
                break
        return found[::-1]

    def count(self, after_ms: int, through_ms: int, cap: int, anchor: int) -> int:
        total = 0
        for low_ms, high_ms in self._allowed(after_ms, through_ms):
            total += self.rule.count(low_ms, high_ms, cap - total, anchor)
            if total >= cap and not self.exact:
                break
        return total

    def _allowed(self, after_ms: int, through_ms: int) -> Iterator[tuple[int, int]]:
        """The parts of (after, through] that are not excluded, each as (low, high], the latest first."""
        first, last = bisect_right(self.edges, after_ms + 1), bisect_right(self.edges, through_ms)
        # The edges cut time into numbered parts, of which the even ones are allowed.
        for part in range(last - last % 2, first - 1, -2):
            low_ms = self.edges[part - 1] - 1 if part > first else after_ms
            yield low_ms, self.edges[part] - 1 if part < last else through_ms


@lru_cache(maxsize=1024)
def excluded_instants(exclude: Exclusions, zone: str) -> tuple[int, ...]:
    """The edges for `Excluding`. Where clocks go back over midnight, one local date is two stretches of time."""
    edges: list[int] = []
    for start_wall_ms, end_wall_ms in _wall_ranges(exclude):
        # No offset is as large as a day, so only the day on each side of a midnight depends on the zone.
        stretches = [(start_wall_ms + DAY_MS, end_wall_ms - DAY_MS)]
        stretches += [
            (
                max(span.start_ms, start_wall_ms - span.offset_ms),
                min(span.end_ms, end_wall_ms - span.offset_ms),
            )
            for midnight_ms in (start_wall_ms, end_wall_ms)
            for span in spans_between(zone, midnight_ms - DAY_MS, midnight_ms + DAY_MS)
        ]
        for start_ms, end_ms in sorted(stretch for stretch in stretches if stretch[0] < stretch[1]):
            if edges and start_ms <= edges[-1]:
                edges[-1] = max(edges[-1], end_ms)
            else:
                edges += start_ms, end_ms
    return tuple(edges)


def _wall_ranges(exclude: Exclusions) -> Iterator[tuple[int, int]]:
    """Each range from its first midnight to its last, on the wall."""
    if len(exclude) > MAX_EXCLUSIONS:
        raise Refused("invalid_rule", f"exclude has more than {MAX_EXCLUSIONS} separate dates or ranges.")
    earliest = 0
    for dates in exclude:
        first, last = map(_day, dates)
        if not earliest <= first <= last:
            raise Refused(
                "invalid_rule", f"exclude has {quoted(dates)} out of order, or touching another range."
            )
        earliest = last + 2
        yield first * DAY_MS, (last + 1) * DAY_MS


def _day(text: str) -> int:
    try:
        day = date.fromisoformat(text)
    except ValueError:
        day = date.min
    if day.isoformat() != text or not 1970 <= day.year <= 9998:
        raise Refused("invalid_rule", f"exclude has {quoted(text)}, which is not a date from 1970 to 9998.")
    return day_of(day.year, day.month, day.day)
