"""A zone's year, cut at its clock changes into spans of one offset each."""

from bisect import bisect_left
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from duebook.time.durations import DAY_MS, HOUR_MS
from duebook.time.years import FIRST_REGULAR_YEAR, first_day, year_like, year_of
from duebook.time.zones import zone_info

# zoneinfo does not list changes, so they are found by probing. No two have come this close since 1970.
PROBE_MS = 4 * DAY_MS
# O7: a fixed time inside a shorter gap fires as the gap ends. Inside a longer one it is lost, as in Debian's cron.
MADE_UP_BELOW_MS = 3 * HOUR_MS

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SECOND = timedelta(seconds=1)


class Span(NamedTuple):
    """The instants in [start, end), during which the wall time is the instant plus the offset."""

    start_ms: int
    end_ms: int
    offset_ms: int
    gap_ms: int  # how much wall time was skipped at the start
    fold_end_ms: int  # before this instant, wall times are in their second pass


@lru_cache(maxsize=16_384)
def spans(zone: str, year: int) -> tuple[Span, ...]:
    """The spans that make up a UTC year, in order."""
    start_ms, end_ms = first_day(year) * DAY_MS, first_day(year + 1) * DAY_MS
    if (like := year_like(year)) != year:
        shift_ms = start_ms - first_day(like) * DAY_MS
        return tuple(
            Span(start + shift_ms, end + shift_ms, offset, gap, fold_end + shift_ms)
            for start, end, offset, gap, fold_end in spans(zone, like)
        )
    # A fold that began in the old year may reach into this one.
    early_ms = start_ms - PROBE_MS
    found = [Span(start_ms, end_ms, _offset_ms(zone, early_ms), 0, start_ms)]
    for change_ms in _changes(zone, early_ms, end_ms):
        previous = found.pop()
        if change_ms > start_ms:
            found.append(previous._replace(end_ms=change_ms))
        offset_ms = _offset_ms(zone, change_ms)
        step_ms = offset_ms - previous.offset_ms
        begins_ms = max(change_ms, start_ms)
        gap_ms = max(step_ms, 0) if change_ms >= start_ms else 0
        found.append(Span(begins_ms, end_ms, offset_ms, gap_ms, max(change_ms - step_ms, begins_ms)))
    return tuple(found)


def spans_between(zone: str, start_ms: int, end_ms: int) -> Iterator[Span]:
    """The spans that overlap [start, end), in order."""
    for year in range(year_of(start_ms), year_of(end_ms - 1) + 1):
        for span in spans(zone, year):
            if span.end_ms > start_ms and span.start_ms < end_ms:
                yield span


def long_gaps(zone: str, first_ms: int, last_ms: int) -> list[int]:
    """The instants from `first` to `last` at which a gap ends that is not made up. No yearly rule has one."""
    end_ms = min(last_ms + 1, first_day(FIRST_REGULAR_YEAR) * DAY_MS)
    near = spans_between(zone, first_ms, end_ms) if first_ms < end_ms else ()
    return [span.start_ms for span in near if span.gap_ms >= MADE_UP_BELOW_MS and span.start_ms >= first_ms]


def _offset_ms(zone: str, ms: int) -> int:
    offset = (_EPOCH + _SECOND * (ms // 1000)).astimezone(zone_info(zone)).utcoffset()
    return offset // _SECOND * 1000 if offset else 0


def _changes(zone: str, after_ms: int, before_ms: int) -> Iterator[int]:
    probes = [(ms, _offset_ms(zone, ms)) for ms in (*range(after_ms, before_ms, PROBE_MS), before_ms - 1000)]
    for (low_ms, old_ms), (high_ms, new_ms) in pairwise(probes):
        if old_ms != new_ms:
            yield _first_with_offset(zone, new_ms, range(low_ms, high_ms + 1, 1000))


def _first_with_offset(zone: str, offset_ms: int, instants: range) -> int:
    return instants[bisect_left(instants, True, key=lambda ms: _offset_ms(zone, ms) == offset_ms)]
