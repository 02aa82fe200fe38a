"""Cron rules in a zone, with Debian's behaviour at clock changes.

A rule whose minute or hour starts with * fires at every real minute that matches. Any other has a fixed
time: it fires in a fold's first pass only, and once at the end of a gap of under 3 hours.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import islice

import attrs

from duebook.errors import Refused, quoted
from duebook.time.cron.fields import CronFields, cron_fields
from duebook.time.cron.syntax import FORM, five_fields
from duebook.time.durations import DAY_MS
from duebook.time.instants import MAX_INSTANT_MS
from duebook.time.misspelled import Misspelled
from duebook.time.spans import MADE_UP_BELOW_MS, Span, spans
from duebook.time.years import first_day, year_like, year_of
from duebook.time.zones import parse_zone

MAX_EXPRESSION_CHARS = 1000

_END_MS = MAX_INSTANT_MS + 1
_END_YEAR = year_of(_END_MS)


@attrs.frozen
class CronRule:
    """A `Recurrence` that needs no anchor. Made by `parse_cron`."""

    expression: str
    zone: str

    @property
    def fields(self) -> CronFields:
        return cron_fields(self.expression)

    def after(self, ms: int, anchor: int = 0) -> int | None:
        """The first occurrence strictly later than the instant, if there is one."""
        return _after(self.expression, self.zone, ms)

    def newest(self, after_ms: int, through_ms: int, n: int, anchor: int = 0) -> list[int]:
        """The newest `n` occurrences in (after, through], ascending."""
        start_ms, end_ms = max(after_ms + 1, 0), min(through_ms + 1, _END_MS)
        if start_ms >= end_ms or n <= 0:
            return []
        return list(islice(_backward(self.fields, self.zone, start_ms, end_ms), n))[::-1]

    def count(self, after_ms: int, through_ms: int, cap: int, anchor: int = 0) -> int:
        """How many occurrences lie in (after, through], or `cap` if that is fewer."""
        start_ms, end_ms = max(after_ms + 1, 0), min(through_ms + 1, _END_MS)
        if start_ms >= end_ms:
            return 0
        fields, first_year, last_year = self.fields, year_of(start_ms), year_of(end_ms - 1)
        total = 0
        for year in range(first_year, last_year + 1):
            if first_year < year < last_year:
                total += _count_whole_year(fields, self.zone, year_like(year))
            else:
                total += _count(fields, self.zone, year, start_ms, end_ms)
            if total >= cap:
                return cap
        return total


def parse_cron(expression: object, zone: str, field: str = "cron") -> CronRule:
    """Checks an expression and a zone."""
    if not isinstance(expression, str) or len(expression) > MAX_EXPRESSION_CHARS:
        raise Refused(
            "invalid_rule",
            f"{field} {quoted(expression)} is not text of at most {MAX_EXPRESSION_CHARS} characters. {FORM}",
        )
    try:
        return _rule(expression, zone if isinstance(zone, str) else parse_zone(zone))
    except Misspelled as problem:
        raise Refused("invalid_rule", f"{field} {quoted(expression)} {problem}") from None


_known_zone = lru_cache(maxsize=1024)(parse_zone)


@lru_cache(maxsize=131_072)
def _rule(expression: str, zone: str) -> CronRule:
    expression = " ".join(five_fields(expression))
    cron_fields(expression)
    return CronRule(expression, _known_zone(zone))


@lru_cache(maxsize=65_536)
def _after(expression: str, zone: str, ms: int) -> int | None:
    start_ms = max(ms + 1, 0)
    if start_ms >= _END_MS:
        return None
    fields = cron_fields(expression)
    for year in range(year_of(start_ms), _END_YEAR):
        for span in spans(zone, year):
            if span.end_ms > start_ms:
                made_up, low_ms = _opening(fields, span, start_ms)
                if made_up:
                    return span.start_ms
                wall_ms = fields.first(low_ms + span.offset_ms, span.end_ms + span.offset_ms)
                if wall_ms is not None:
                    return wall_ms - span.offset_ms
    return None


def _opening(fields: CronFields, span: Span, start_ms: int) -> tuple[bool, int]:
    """From `start_ms` on: whether a gap is made up as the span starts, and where plain matching begins."""
    if not fields.fixed_time:
        return False, max(start_ms, span.start_ms)
    if start_ms <= span.start_ms and 0 < span.gap_ms < MADE_UP_BELOW_MS:
        wall_ms = span.start_ms + span.offset_ms
        if fields.first(wall_ms - span.gap_ms, wall_ms) is not None:
            # A plain match at the same instant is the same occurrence.
            return True, span.start_ms + 1
    return False, max(start_ms, span.fold_end_ms)


def _backward(fields: CronFields, zone: str, start_ms: int, end_ms: int) -> Iterator[int]:
    for year in range(year_of(end_ms - 1), year_of(start_ms) - 1, -1):
        for span in reversed(spans(zone, year)):
            if span.start_ms < end_ms:
                made_up, low_ms = _opening(fields, span, start_ms)
                high_ms = min(end_ms, span.end_ms)
                if low_ms < high_ms:
                    for wall_ms in fields.backward(low_ms + span.offset_ms, high_ms + span.offset_ms):
                        yield wall_ms - span.offset_ms
                if made_up:
                    yield span.start_ms


def _count(fields: CronFields, zone: str, year: int, start_ms: int, end_ms: int) -> int:
    total = 0
    for span in spans(zone, year):
        if span.start_ms < end_ms:
            made_up, low_ms = _opening(fields, span, start_ms)
            high_ms = min(end_ms, span.end_ms)
            total += made_up
            if low_ms < high_ms:
                total += fields.count(low_ms + span.offset_ms, high_ms + span.offset_ms)
    return total


@lru_cache(maxsize=16_384)
def _count_whole_year(fields: CronFields, zone: str, year: int) -> int:
    return _count(fields, zone, year, first_day(year) * DAY_MS, first_day(year + 1) * DAY_MS)
