"""A third reckoning of occurrences, for the invariants. It shares no code with the model or the product.

Where they turn local times into instants, this watches the local clock, a quarter of an hour at a time, as a
cron daemon does. That is exact in zones whose offsets and changes fall on quarter hours.
"""

import re
from calendar import Calendar
from collections.abc import Sequence
from datetime import date, datetime, timedelta
from functools import cache, lru_cache
from importlib.resources import files
from zoneinfo import ZoneInfo

from croniter import croniter

from duebook_model.records import Schedule

QUARTER_MS = 900_000
QUARTER = timedelta(minutes=15)
LONGEST_CRON_RANGE_MS = 26 * 3_600_000
NICKNAMES = {
    "@hourly": "0 * * * *",
    **dict.fromkeys(("@daily", "@midnight"), "0 0 * * *"),
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    **dict.fromkeys(("@yearly", "@annually"), "0 0 1 1 *"),
}


def offset_ms(schedule: Schedule) -> int:
    return ((schedule.id & 0xFFFFF) * 2654435761 & 0xFFFFFFFF) % (schedule.plan.jitter_ms + 1)


def used_up(schedule: Schedule) -> bool:
    spent = schedule.plan.times is not None and schedule.made >= schedule.plan.times
    return (
        spent
        or schedule.satisfied
        or (schedule.plan.rule.kind == "once" and schedule.cursor >= schedule.anchor)
    )


def between(schedule: Schedule, first: int, last: int) -> Sequence[int] | None:
    """The occurrences from `first` to `last`, both included. None if a cron range is too long to watch."""
    rule = schedule.plan.rule
    first = max(first, schedule.plan.start or 0)
    last = last if schedule.end is None else min(last, schedule.end - 1)
    if rule.every_ms is not None:
        return range(first + (schedule.anchor - first) % rule.every_ms, last + 1, rule.every_ms)
    if rule.cron is None or rule.zone is None:
        return [schedule.anchor] if first <= schedule.anchor <= last else []
    if last - first > LONGEST_CRON_RANGE_MS:
        return None
    quarters = range(first // QUARTER_MS, last // QUARTER_MS + 1)
    return [at for each in quarters for at in _in_quarter(rule.cron, rule.zone, each) if first <= at <= last]


@cache
def zone_info(name: str) -> ZoneInfo:
    with files("tzdata.zoneinfo").joinpath(name).open("rb") as data:
        return ZoneInfo.from_file(data)


@lru_cache(maxsize=100_000)
def _local(zone: str, quarter: int) -> datetime:
    return datetime.fromtimestamp(quarter * 900, zone_info(zone)).replace(tzinfo=None)


@lru_cache(maxsize=200_000)
def _in_quarter(cron: str, zone: str, quarter: int) -> tuple[int, ...]:
    local = _local(zone, quarter)
    minutes = _matching_minutes(cron, local)
    if not any(_fields(cron)[2][:2]):
        if local.fold:
            return ()
        expected = _local(zone, quarter - 1) + QUARTER
        skipped = [expected + index * QUARTER for index in range((local - expected) // QUARTER)]
        if len(skipped) < 12 and any(_matching_minutes(cron, each) for each in skipped):
            minutes = sorted({0, *minutes})
    return tuple([quarter * QUARTER_MS + minute * 60_000 for minute in minutes])


def _matching_minutes(cron: str, local: datetime) -> list[int]:
    (minutes, hours, months), (days, weekdays), starred = _fields(cron)
    day = any(_day_matches(term, local.date()) for term in days)
    weekday = any(_weekday_matches(term, local.date()) for term in weekdays)
    on_day = (day and weekday) if starred[2] or starred[4] else (day or weekday)
    if not (on_day and local.hour in hours and local.month in months):
        return []
    return [index for index in range(15) if local.minute + index in minutes]


def _day_matches(term: str, day: date) -> bool:
    if not term.startswith("l") and not term.endswith("w"):
        return day.day in _values(term, 2)
    month = [each for each in Calendar().itermonthdates(day.year, day.month) if each.month == day.month]
    working = [each for each in month if each.isoweekday() <= 5]
    if term == "lw":
        return day == working[-1]
    if term.endswith("w"):
        wanted = int(term[:-1])
        return wanted <= len(month) and day == min(working, key=lambda each: abs(each.day - wanted))
    return len(month) - day.day == int(term[2:] or 0)


def _weekday_matches(term: str, day: date) -> bool:
    name, _, nth = term.removesuffix("l").partition("#")
    if day.isoweekday() % 7 not in _values(name, 4):
        return False
    if term.endswith("l"):
        return (day + timedelta(weeks=1)).month != day.month
    return not nth or (day.day + 6) // 7 == int(nth)


@cache
def _fields(cron: str) -> tuple[list[set[int]], list[list[str]], list[bool]]:
    """The minutes, hours and months; the terms of the day and the weekday; and which fields start with a star."""
    fields = NICKNAMES.get(cron.strip().lower(), cron.lower()).split()
    return (
        [_values(fields[index], index) for index in (0, 1, 3)],
        [fields[index].split(",") for index in (2, 4)],
        [text.startswith("*") for text in fields],
    )


@cache
def _values(text: str, index: int) -> set[int]:
    """What croniter makes of plain text in the field at this index. It wants names of three letters."""
    fields = ["*"] * 5
    fields[index] = re.sub(r"([a-z]{3})[a-z]+", r"\1", text)
    values = croniter.expand(" ".join(fields))[0][index]
    return set(range(60)) if "*" in values else {int(value) for value in values}
