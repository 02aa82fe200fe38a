"""Rules that step from an anchor: by a length of real time, or by days or months on a zone's calendar."""

from datetime import date
from itertools import islice

import attrs

from duebook.errors import Refused
from duebook.time.durations import DAY_MS, MAX_DURATION_MS
from duebook.time.instants import MAX_INSTANT_MS
from duebook.time.spans import MADE_UP_BELOW_MS, long_gaps, spans_between
from duebook.time.years import date_of, day_of, month_length
from duebook.time.zones import zone_info

MAX_DAYS = MAX_DURATION_MS // DAY_MS
MAX_MONTHS = 12_000

_AVERAGE_MONTH_MS = 2_629_746_000


@attrs.frozen
class Interval:
    """O1: the anchor, plus any whole number of times `every_ms`."""

    every_ms: int

    def after(self, ms: int, anchor: int) -> int | None:
        if ms < 0:
            ms = -1
        found = ms + self.every_ms - (ms - anchor) % self.every_ms
        return found if found <= MAX_INSTANT_MS else None

    def newest(self, after_ms: int, through_ms: int, n: int, anchor: int) -> range:
        return self._between(after_ms, through_ms, anchor)[-n:] if n > 0 else range(0)

    def count(self, after_ms: int, through_ms: int, cap: int, anchor: int) -> int:
        return len(self._between(after_ms, through_ms, anchor))

    def _between(self, after_ms: int, through_ms: int, anchor: int) -> range:
        first = self.after(after_ms, anchor)
        return range(0) if first is None else range(first, min(through_ms, MAX_INSTANT_MS) + 1, self.every_ms)


@attrs.frozen
class CalendarInterval:
    """The anchor's local time of day, on every so many days or months from its local date.

    The steps are numbered, with the anchor as step 0. Each is reckoned from the anchor, so a step that was
    moved, to the end of a short month or of a gap in the clock, does not move the next.
    """

    days: int
    months: int
    zone: str

    def __attrs_post_init__(self) -> None:
        steps, most = (self.days, MAX_DAYS) if self.days else (self.months, MAX_MONTHS)
        if not 1 <= steps <= most or (self.days and self.months):
            raise Refused(
                "invalid_rule", f"A calendar interval is 1 to {MAX_DAYS} days, or 1 to {MAX_MONTHS} months."
            )
        zone_info(self.zone)

    def after(self, ms: int, anchor: int) -> int | None:
        origin = _Origin(self, anchor)
        step = origin.first_step_after(ms)
        while (found := origin.place(step))[1]:
            step += 1
        return found[0] if found[0] <= MAX_INSTANT_MS else None

    def newest(self, after_ms: int, through_ms: int, n: int, anchor: int) -> list[int]:
        origin = _Origin(self, anchor)
        places = map(origin.place, reversed(origin.steps(after_ms, through_ms)))
        return list(islice((ms for ms, lost in places if not lost), max(n, 0)))[::-1]

    def count(self, after_ms: int, through_ms: int, cap: int, anchor: int) -> int:
        origin = _Origin(self, anchor)
        steps = origin.steps(after_ms, through_ms)
        lost = sum(
            origin.place(step)[1]
            for gap_end_ms in long_gaps(self.zone, max(after_ms + 1, 0), min(through_ms, MAX_INSTANT_MS))
            for step in origin.steps(gap_end_ms - 1, gap_end_ms)
        )
        return min(len(steps) - lost, cap)


class _Origin:
    """A calendar interval with its anchor: where each numbered step falls."""

    __slots__ = ("anchor", "date", "rule", "wall_ms")

    def __init__(self, rule: CalendarInterval, anchor: int) -> None:
        self.rule, self.anchor = rule, min(max(anchor, 0), MAX_INSTANT_MS)
        self.wall_ms = self.anchor + next(spans_between(rule.zone, self.anchor, self.anchor + 1)).offset_ms
        self.date: date = date_of(self.wall_ms // DAY_MS)

    def place(self, step: int) -> tuple[int, bool]:
        """A step's instant, and whether it is lost in a long gap. A step in any gap is placed at the gap's end."""
        if step == 0:
            return self.anchor, False
        if self.rule.days:
            wall_ms = self.wall_ms + step * self.rule.days * DAY_MS
        else:
            year, month = divmod(self.date.year * 12 + self.date.month - 1 + step * self.rule.months, 12)
            day = day_of(year, month + 1, min(self.date.day, month_length(year, month + 1)))
            wall_ms = day * DAY_MS + self.wall_ms % DAY_MS
        if -DAY_MS < wall_ms < MAX_INSTANT_MS + DAY_MS:
            # The first span whose clock gets as far as this wall time holds its first pass.
            for span in spans_between(self.rule.zone, wall_ms - DAY_MS, wall_ms + DAY_MS):
                if (ms := wall_ms - span.offset_ms) < span.start_ms:
                    return span.start_ms, span.gap_ms >= MADE_UP_BELOW_MS
                if ms < span.end_ms:
                    return ms, False
        return wall_ms, False  # outside the range of instants, in any zone

    def first_step_after(self, ms: int) -> int:
        ms = min(max(ms, -1), MAX_INSTANT_MS)
        step = (ms - self.anchor) // (self.rule.days * DAY_MS or self.rule.months * _AVERAGE_MONTH_MS)
        while self.place(step)[0] > ms:
            step -= 1
        while self.place(step + 1)[0] <= ms:
            step += 1
        return step + 1

    def steps(self, after_ms: int, through_ms: int) -> range:
        """The steps that are placed in (after, through]."""
        return range(self.first_step_after(after_ms), self.first_step_after(through_ms))
