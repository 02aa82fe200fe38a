"""When a schedule's coming fires will be due, with its jitter, its window and its `times`."""

from bisect import bisect_left
from collections.abc import Iterator

from duebook.core.occurrences import first_after, span_of
from duebook.core.records import Schedule
from duebook.time.instants import AT_BOOT_MS


def coming(schedule: Schedule, now_ms: int = 0) -> Iterator[int]:
    """Of the occurrences that are overdue at `now_ms`, only the first is given."""
    times, made, occurrence = schedule.terms.times, schedule.made, schedule.next
    offset_ms, end = schedule.offset_ms, schedule.end
    while occurrence is not None and occurrence != AT_BOOT_MS and (times is None or made < times):
        if end is not None and occurrence + offset_ms >= end:  # jitter has put it outside the window
            return
        yield occurrence + offset_ms
        occurrence, made = first_after(schedule, max(occurrence, now_ms - offset_ms)), made + 1


def goes_on_until(schedule: Schedule, instants: range) -> int:
    """The first of `instants` by which its window or its `times` will have run out; else the last of them."""
    times, first = schedule.terms.times, schedule.next

    def over(instant: int) -> bool:
        if first is None or (schedule.end is not None and instant >= schedule.end):
            return True
        if times is None:
            return False
        left = times - schedule.made
        span = span_of(schedule, max(first, instants.start) - 1, instant - schedule.offset_ms, left)
        return span is not None and span[2] >= left

    return instants[min(bisect_left(instants, True, key=over), len(instants) - 1)]
