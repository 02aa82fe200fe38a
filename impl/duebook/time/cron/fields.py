"""The wall times that five cron fields match, with no zone in sight.

A wall time is milliseconds since 1970-01-01 00:00 on the wall. Ranges are half-open.
"""

from bisect import bisect_left
from collections.abc import Iterator
from functools import lru_cache

import attrs

from duebook.time.cron.syntax import COLUMNS, DAY, WEEKDAY, MovingDay, field_values, moving_days
from duebook.time.durations import DAY_MS, HOUR_MS, MINUTE_MS
from duebook.time.misspelled import Misspelled
from duebook.time.years import first_day, month_length, shape, year_of


@attrs.frozen(eq=False)
class CronDays:
    """The three fields that choose days. Rules that agree on them share one of these."""

    days: tuple[int, ...]
    months: tuple[int, ...]
    weekdays: tuple[int, ...]
    moving_days: tuple[MovingDay, ...]
    moving_weekdays: tuple[MovingDay, ...]
    either: bool  # the day of the month and the weekday are ORed

    def between(self, start: int, end: int) -> int:
        """The matching days in [start, end) as bits: bit 0 is the day `start`."""
        year = year_of(start * DAY_MS)
        day, bits, length = _year_bits(self, year)
        bits >>= start - day
        while (day := day + length) < end:
            year += 1
            _, more, length = _year_bits(self, year)
            bits |= more << (day - start)
        return bits & ((1 << (end - start)) - 1)


@attrs.frozen(eq=False)
class CronFields:
    minutes: tuple[int, ...]
    hours: tuple[int, ...]
    calendar: CronDays
    times_ms: tuple[int, ...]  # the matching times of day, ascending
    fixed_time: bool  # neither the minute nor the hour starts with *

    def first(self, start_ms: int, end_ms: int) -> int | None:
        """The earliest match in the range."""
        day, time_ms = divmod(start_ms, DAY_MS)
        index = bisect_left(self.times_ms, time_ms)
        if index == len(self.times_ms):
            day, index = day + 1, 0
        bits = self.calendar.between(day, max(day, end_ms // DAY_MS) + 1)
        if not bits:
            return None
        if not bits & 1:
            day, index = day + (bits & -bits).bit_length() - 1, 0
        found_ms = day * DAY_MS + self.times_ms[index]
        return found_ms if found_ms < end_ms else None

    def backward(self, start_ms: int, end_ms: int) -> Iterator[int]:
        """The matches in the range, latest first."""
        start_day = start_ms // DAY_MS
        bits = self.calendar.between(start_day, end_ms // DAY_MS + 1)
        while bits:
            ahead = bits.bit_length() - 1
            bits ^= 1 << ahead
            midnight_ms = (start_day + ahead) * DAY_MS
            low = bisect_left(self.times_ms, start_ms - midnight_ms)
            for index in reversed(range(low, bisect_left(self.times_ms, end_ms - midnight_ms))):
                yield midnight_ms + self.times_ms[index]

    def count(self, start_ms: int, end_ms: int) -> int:
        """How many matches the range holds: whole days, less what lies outside on the first and last."""
        start_day, start_time_ms = divmod(start_ms, DAY_MS)
        end_day, end_time_ms = divmod(end_ms, DAY_MS)
        bits = self.calendar.between(start_day, end_day + 1)
        total = bits.bit_count() * len(self.times_ms)
        if bits & 1:
            total -= bisect_left(self.times_ms, start_time_ms)
        if bits >> (end_day - start_day):
            total -= len(self.times_ms) - bisect_left(self.times_ms, end_time_ms)
        return total


@lru_cache(maxsize=32_768)
def cron_fields(expression: str) -> CronFields:
    """Reads five fields joined by single spaces."""
    texts = expression.split(" ")
    minutes, hours, days, months, weekdays = map(field_values, COLUMNS, texts)
    minute_star, hour_star, day_star, _, weekday_star = (text.startswith("*") for text in texts)
    either = not day_star and not weekday_star
    moving = moving_days(DAY, texts[2]), moving_days(WEEKDAY, texts[4])
    calendar = _shared_days(days, months, weekdays, *moving, either)
    # These 28 years hold every shape of year.
    if not any(_year_bits(calendar, year)[1] for year in range(2024, 2052)):
        wanted = f"a day {texts[2]}" if texts[4] == "*" else f"a day {texts[2]} that is also {texts[4]}"
        raise Misspelled(f"never fires: none of its months has {wanted}. Write a day that they have.")
    return CronFields(minutes, hours, calendar, _times_ms(minutes, hours), not minute_star and not hour_star)


_shared_days = lru_cache(maxsize=4096)(CronDays)


@lru_cache(maxsize=4096)
def _times_ms(minutes: tuple[int, ...], hours: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(hour * HOUR_MS + minute * MINUTE_MS for hour in hours for minute in minutes)


@lru_cache(maxsize=16_384)
def _year_bits(calendar: CronDays, year: int) -> tuple[int, int, int]:
    """The year's first day, its matching days as bits, and its length."""
    first_weekday = shape(year)[1]
    in_month = sum(1 << (day - 1) for day in calendar.days)
    in_week = sum(1 << ((weekday - first_weekday) % 7) for weekday in calendar.weekdays)
    in_year = in_week * _EVERY_SEVENTH_BIT
    bits = start = 0
    for month in range(1, 13):
        length = month_length(year, month)
        if month in calendar.months:
            by_date = in_month | _moving_bits(calendar.moving_days, length, first_weekday + start)
            by_weekday = in_year >> start | _moving_bits(
                calendar.moving_weekdays, length, first_weekday + start
            )
            matching = by_date | by_weekday if calendar.either else by_date & by_weekday
            bits |= (matching & ((1 << length) - 1)) << start
        start += length
    return first_day(year), bits, start


def _moving_bits(days: tuple[MovingDay, ...], length: int, first_weekday: int) -> int:
    bits = 0
    for day in days:
        if date := day.date_in(length, first_weekday % 7):
            bits |= 1 << (date - 1)
    return bits


_EVERY_SEVENTH_BIT = sum(1 << day for day in range(0, 366, 7))
