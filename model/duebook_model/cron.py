"""O5 to O7: the instants that a cron expression yields in a zone.

croniter walks the calendar, on naive times. The syntax and the zone are applied here, because croniter
accepts more than O5 does and follows another rule at clock changes. Days are numbered from 1970-01-01.
"""

import calendar
import re
from bisect import bisect_left
from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import cache, lru_cache
from importlib.resources import files
from zoneinfo import ZoneInfo

from attrs import frozen
from croniter import CroniterBadDateError, croniter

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
FIELDS = ((0, 59, ()), (0, 23, ()), (1, 31, ()), (1, 12, MONTHS), (0, 7, WEEKDAYS))
TERM = re.compile(r"(?:\*|([a-z]+|[0-9]+)(?:-([a-z]+|[0-9]+))?)(?:/([0-9]+))?")


@frozen(eq=False)
class Cron:
    times_ms: tuple[int, ...]  # since local midnight
    day_rules: tuple[str, ...]  # for croniter; a day matches if it matches any
    every_pass: bool
    zone: ZoneInfo


@lru_cache(maxsize=4096)
def parse(expression: str, zone: str) -> Cron | None:
    """O5, O6: None if the expression or the zone is invalid."""
    fields = MACROS.get(expression.strip().lower(), expression).lower().split()
    try:
        minutes, hours, *dates = (_values(text, *kind) for text, kind in zip(fields, FIELDS, strict=True))
        zone_info = load_zone(zone)
    except ValueError:
        return None
    days, months, weekdays = (",".join(map(str, values)) for values in dates)
    day_rules: tuple[str, ...] = (f"0 0 {days} {months} {weekdays}",)
    if fields[2][0] != "*" and fields[4][0] != "*":
        day_rules = (f"0 0 {days} {months} *", f"0 0 * {months} {weekdays}")
    times_ms = tuple((hour * 60 + minute) * 60_000 for hour in hours for minute in minutes)
    cron = Cron(times_ms, day_rules, "*" in (fields[0][0], fields[1][0]), zone_info)
    # Twenty-eight years hold every kind of year.
    return cron if any(_days_of(day_rules, year) for year in range(2000, 2028)) else None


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
def _days_of(day_rules: tuple[str, ...], year: int) -> list[int]:
    """The matching days of a year. Years of one length that start on one weekday share their answer."""
    start = (datetime(year, 1, 1) - EPOCH).days
    twin = _TWINS[calendar.isleap(year), calendar.weekday(year, 1, 1)]
    return sorted({start + day for rule in day_rules for day in _walk_year(rule, twin)})


_TWINS = {(calendar.isleap(year), calendar.weekday(year, 1, 1)): year for year in range(2000, 2028)}


@lru_cache(maxsize=4096)
def _walk_year(day_rule: str, year: int) -> list[int]:
    start = datetime(year, 1, 1)
    walk = croniter(day_rule, start - timedelta(minutes=1), day_or=False, max_years_between_matches=2)
    days = []
    try:
        while (day := walk.get_next(datetime)).year == year:
            days.append((day - start).days)
    except CroniterBadDateError:  # no match is left
        pass
    return days


def _year(day: int) -> int:
    return (EPOCH + timedelta(days=day)).year


def _readings(zone: ZoneInfo, local_ms: int) -> tuple[int, int]:
    """A local time as an instant, by the offsets before and after a clock change. They differ only in one."""
    local = EPOCH + timedelta(milliseconds=local_ms)
    before, after = (round(local.replace(tzinfo=zone, fold=fold).timestamp() * 1000) for fold in (0, 1))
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


def _instants(cron: Cron, local_ms: int) -> tuple[int, ...]:
    """O7: what one matching local minute yields."""
    before, after = _readings(cron.zone, local_ms)
    if before <= after:
        return (before, after) if cron.every_pass else (before,)
    if cron.every_pass or before - after >= 3 * 3_600_000:
        return ()
    seconds = range(after // 1000, before // 1000 + 1)
    new_offset = timedelta(milliseconds=local_ms - after)
    gap_end = bisect_left(
        seconds, True, key=lambda second: datetime.fromtimestamp(second, cron.zone).utcoffset() == new_offset
    )
    return (seconds[gap_end] * 1000,)


@lru_cache(maxsize=64)
def _of_local_day(cron: Cron, day: int) -> list[int]:
    if day not in _days_of(cron.day_rules, _year(day)):
        return []
    if (midnight := _plain_midnight(cron.zone, day)) is not None:
        return [midnight + time_ms for time_ms in cron.times_ms]
    return [instant for time_ms in cron.times_ms for instant in _instants(cron, day * DAY_MS + time_ms)]


@lru_cache(maxsize=2048)
def _of_utc_day(cron: Cron, day: int) -> list[int]:
    near = sorted(_of_local_day(cron, day - 1) + _of_local_day(cron, day) + _of_local_day(cron, day + 1))
    return list(dict.fromkeys(near[bisect_left(near, day * DAY_MS) : bisect_left(near, (day + 1) * DAY_MS)]))


def by_day(cron: Cron, low: int, high: int, backward: bool = False) -> Iterator[list[int]]:
    """The instants in `(low, high]`, one ascending list a day. With `backward`, the last day comes first."""
    first, last = (low + 1) // DAY_MS, high // DAY_MS
    years = range(_year(first), _year(last) + 1)
    for year in reversed(years) if backward else years:
        days = _candidate_days(cron.day_rules, year)
        days = days[bisect_left(days, first) : bisect_left(days, last + 1)]
        for day in reversed(days) if backward else days:
            instants = _of_utc_day(cron, day)
            if inside := instants[bisect_left(instants, low + 1) : bisect_left(instants, high + 1)]:
                yield inside


@lru_cache(maxsize=4096)
def _candidate_days(day_rules: tuple[str, ...], year: int) -> list[int]:
    """The UTC days of a year that touch a matching local day in some zone."""
    first, after = ((datetime(each, 1, 1) - EPOCH).days for each in (year, year + 1))
    near = {day + shift for day in _days_of(day_rules, year) for shift in (-1, 0, 1)}
    return sorted(day for day in near | {first, after - 1} if first <= day < after)
