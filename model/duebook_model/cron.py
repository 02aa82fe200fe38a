"""O5 to O7: the instants that a cron expression yields in a zone.

Each date is asked whether it matches, and each matching local time is then turned into instants.
Days are numbered from 1970-01-01.
"""

import calendar
import re
from bisect import bisect_left
from collections.abc import Callable, Iterator
from datetime import date, datetime, timedelta
from functools import cache, lru_cache
from importlib.resources import files
from zoneinfo import ZoneInfo

from attrs import frozen

DAY_MS = 86_400_000
EPOCH = datetime(1970, 1, 1)
MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
WEEKDAYS = ("sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday")
MINUTE, HOUR, DAY, MONTH, WEEKDAY = (0, 59, ()), (0, 23, ()), (1, 31, ()), (1, 12, MONTHS), (0, 7, WEEKDAYS)
TERM = re.compile(r"(?:\*|([a-z]+|[0-9]+)(?:-([a-z]+|[0-9]+))?)(?:/([0-9]+))?")
SPECIAL = {
    "L": re.compile(r"l"),
    "L-n": re.compile(r"l-([0-9]+)"),
    "LW": re.compile(r"lw"),
    "nW": re.compile(r"([0-9]+)w"),
    "dL": re.compile(r"([0-9]+|(?:sun|mon|tue|wed|thu|fri|sat)[a-z]*)l"),
    "d#n": re.compile(r"([0-9]+|[a-z]+)#([0-9]+)"),
}

Test = Callable[[date], bool]


@frozen(eq=False)
class Dates:
    """The three fields that choose dates. A day or weekday field is a test for each of its terms."""

    days: tuple[Test, ...]
    months: tuple[int, ...]
    weekdays: tuple[Test, ...]
    one_is_enough: bool

    def match(self, day: date) -> bool:
        """O6."""
        fields = (any(test(day) for test in field) for field in (self.days, self.weekdays))
        return day.month in self.months and (any(fields) if self.one_is_enough else all(fields))


@frozen(eq=False)
class Cron:
    times_ms: tuple[int, ...]  # since local midnight
    dates: Dates
    every_pass: bool
    zone: ZoneInfo


@lru_cache(maxsize=4096)
def parse(expression: str, zone: str) -> Cron | None:
    """O5, O6: None if the expression or the zone is invalid."""
    try:
        minute, hour, day, month, weekday = MACROS.get(expression.strip().lower(), expression).lower().split()
        times_ms = tuple(
            (h * 60 + m) * 60_000 for h in _values(hour, *HOUR) for m in _values(minute, *MINUTE)
        )
        cron = Cron(times_ms, _dates(day, month, weekday), "*" in (minute[0], hour[0]), load_zone(zone))
    except ValueError:
        return None
    return cron if any(_days_of(cron.dates, year) for year in _TWINS.values()) else None


def special_forms(expression: str) -> set[str]:
    """Which of O5's terms with L, W or # a valid expression uses. Only the count of rules reached asks."""
    terms = re.split(r"[\s,]+", expression.lower())
    return {name for name, form in SPECIAL.items() if any(map(form.fullmatch, terms))}


@lru_cache(maxsize=4096)
def _dates(day: str, month: str, weekday: str) -> Dates:
    days, weekdays = map(_day_term, day.split(",")), map(_weekday_term, weekday.split(","))
    return Dates(tuple(days), tuple(_values(month, *MONTH)), tuple(weekdays), "*" not in (day[0], weekday[0]))


def _day_term(term: str) -> Test:
    if SPECIAL["L"].fullmatch(term):
        return lambda day: day.day == month_length(day)
    if (match := SPECIAL["L-n"].fullmatch(term)) and (back := int(match[1])) <= 30:
        return lambda day: day.day == month_length(day) - back
    if SPECIAL["LW"].fullmatch(term):
        return lambda day: day.day == max(_working_days(day.replace(day=1)))
    if match := SPECIAL["nW"].fullmatch(term):
        (n,) = _values(match[1], *DAY)
        return lambda day: (
            n <= month_length(day)
            and day.day == min(_working_days(day.replace(day=1)), key=lambda each: abs(each - n))
        )
    values = _values(term, *DAY)
    return lambda day: day.day in values


def _weekday_term(term: str) -> Test:
    if match := SPECIAL["dL"].fullmatch(term):
        is_weekday = _weekday_term(match[1])
        return lambda day: is_weekday(day) and day.day + 7 > month_length(day)
    if (match := SPECIAL["d#n"].fullmatch(term)) and 1 <= (n := int(match[2])) <= 5:
        is_weekday = _weekday_term(match[1])
        return lambda day: is_weekday(day) and 7 * (n - 1) < day.day <= 7 * n
    values = _values(term, *WEEKDAY)
    return lambda day: day.isoweekday() % 7 in values


def month_length(day: date) -> int:
    return calendar.monthrange(day.year, day.month)[1]


@cache
def _working_days(first: date) -> list[int]:
    """The days from Monday to Friday of the month that starts on this date."""
    return [n for n in range(1, month_length(first) + 1) if first.replace(day=n).isoweekday() <= 5]


def _values(text: str, low: int, top: int, names: tuple[str, ...]) -> list[int]:
    def number(word: str) -> int:
        named = (low + index for index, name in enumerate(names) if len(word) >= 3 and name.startswith(word))
        return next(named, -1) if word.isalpha() else int(word)

    values: set[int] = set()
    for term in text.split(","):
        if not (match := TERM.fullmatch(term)):
            raise ValueError(term)
        a, b, step = match.groups()
        first = number(a) if a else low
        last = number(b) if b else first if a and not step else top
        if names is WEEKDAYS and last == 0 < first:
            last = 7
        if not (low <= first <= last <= top and 1 <= int(step or 1) <= (len(names) or top - low + 1)):
            raise ValueError(term)
        values.update(range(first, last + 1, int(step or 1)))
    return sorted({value % 7 for value in values} if names is WEEKDAYS else values)


@cache
def load_zone(name: str) -> ZoneInfo:
    """From the tzdata package, so that the answers do not depend on the system's files."""
    if name not in files("tzdata").joinpath("zones").read_text().split():
        raise ValueError(name)
    with files("tzdata.zoneinfo").joinpath(name).open("rb") as data:
        return ZoneInfo.from_file(data, name)


@lru_cache(maxsize=4096)
def _days_of(dates: Dates, year: int) -> list[int]:
    """The matching days of a year. Years of one length that start on one weekday share their answer."""
    start = (datetime(year, 1, 1) - EPOCH).days
    return [
        start + day for day in _walk_year(dates, _TWINS[calendar.isleap(year), calendar.weekday(year, 1, 1)])
    ]


# Twenty-eight years hold every kind of year.
_TWINS = {(calendar.isleap(year), calendar.weekday(year, 1, 1)): year for year in range(2000, 2028)}


@lru_cache(maxsize=4096)
def _walk_year(dates: Dates, year: int) -> list[int]:
    days = range(365 + calendar.isleap(year))
    return [day for day in days if dates.match(date(year, 1, 1) + timedelta(days=day))]


def _year(day: int) -> int:
    return (EPOCH + timedelta(days=day)).year


def offset_ms(local: datetime) -> int:
    return (local.utcoffset() or timedelta()) // timedelta(milliseconds=1)


def _readings(zone: ZoneInfo, local_ms: int) -> tuple[int, int]:
    """A local time as an instant, by the offsets before and after a clock change. They differ only in one."""
    local = EPOCH + timedelta(milliseconds=local_ms)
    before, after = (local_ms - offset_ms(local.replace(tzinfo=zone, fold=fold)) for fold in (0, 1))
    return before, after


@lru_cache(maxsize=200_000)
def _plain_midnight(zone: ZoneInfo, day: int) -> int | None:
    """The instant at which a local day starts, or None if the clocks change in it."""
    first, last = _readings(zone, day * DAY_MS), _readings(zone, (day + 1) * DAY_MS)
    return first[0] if first[0] == first[1] == last[0] - DAY_MS == last[1] - DAY_MS else None


def near_clock_change(zone: str, instant: int) -> bool:
    """Whether the offset changes within an hour of an instant. Only the count of rules reached asks."""
    before, after = (
        datetime.fromtimestamp(instant / 1000 + seconds, load_zone(zone)) for seconds in (-3600, 3600)
    )
    return before.utcoffset() != after.utcoffset()


def instants_of(zone: ZoneInfo, local_ms: int, every_pass: bool) -> tuple[int, ...]:
    """O7: what one matching local time yields."""
    before, after = _readings(zone, local_ms)
    if before <= after:
        return (before, after) if every_pass else (before,)
    if every_pass or before - after >= 3 * 3_600_000:
        return ()
    seconds = range(after // 1000, before // 1000 + 1)
    new_offset = timedelta(milliseconds=local_ms - after)
    gap_end = bisect_left(
        seconds, True, key=lambda second: datetime.fromtimestamp(second, zone).utcoffset() == new_offset
    )
    return (seconds[gap_end] * 1000,)


@lru_cache(maxsize=64)
def _of_local_day(cron: Cron, day: int) -> list[int]:
    if day not in _days_of(cron.dates, _year(day)):
        return []
    if (midnight := _plain_midnight(cron.zone, day)) is not None:
        return [midnight + time_ms for time_ms in cron.times_ms]
    local_times = (day * DAY_MS + time_ms for time_ms in cron.times_ms)
    return [
        instant for local_ms in local_times for instant in instants_of(cron.zone, local_ms, cron.every_pass)
    ]


@lru_cache(maxsize=2048)
def _of_utc_day(cron: Cron, day: int) -> list[int]:
    near = sorted(_of_local_day(cron, day - 1) + _of_local_day(cron, day) + _of_local_day(cron, day + 1))
    return list(dict.fromkeys(near[bisect_left(near, day * DAY_MS) : bisect_left(near, (day + 1) * DAY_MS)]))


def by_day(cron: Cron, low: int, high: int, backward: bool = False) -> Iterator[list[int]]:
    """The instants in `(low, high]`, one ascending list a day. With `backward`, the last day comes first."""
    first, last = (low + 1) // DAY_MS, high // DAY_MS
    years = range(_year(first), _year(last) + 1)
    for year in reversed(years) if backward else years:
        days = _candidate_days(cron.dates, year)
        days = days[bisect_left(days, first) : bisect_left(days, last + 1)]
        for day in reversed(days) if backward else days:
            instants = _of_utc_day(cron, day)
            if inside := instants[bisect_left(instants, low + 1) : bisect_left(instants, high + 1)]:
                yield inside


@lru_cache(maxsize=4096)
def _candidate_days(dates: Dates, year: int) -> list[int]:
    """The UTC days of a year that touch a matching local day in some zone."""
    first, after = ((datetime(each, 1, 1) - EPOCH).days for each in (year, year + 1))
    near = {day + shift for day in _days_of(dates, year) for shift in (-1, 0, 1)}
    return sorted(day for day in near | {first, after - 1} if first <= day < after)
