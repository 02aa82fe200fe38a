"""A third reckoning of occurrences, for the invariants. It shares no code with the model or the product.

Where they turn local times into instants, this watches the local clock, a quarter of an hour at a time, as a
cron daemon does. That is exact in zones whose offsets and changes fall on quarter hours.
"""

import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import cache, lru_cache
from importlib.resources import files
from zoneinfo import ZoneInfo

from croniter import croniter

from duebook_model.records import Schedule

QUARTER_MS = 900_000
QUARTER = timedelta(minutes=15)
LONGEST_CRON_RANGE_MS = 26 * 3_600_000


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
    if not any(_fields(cron)[1][:2]):
        if local.fold:
            return ()
        expected = _local(zone, quarter - 1) + QUARTER
        skipped = [expected + index * QUARTER for index in range((local - expected) // QUARTER)]
        if len(skipped) < 12 and any(_matching_minutes(cron, each) for each in skipped):
            minutes = sorted({0, *minutes})
    return tuple([quarter * QUARTER_MS + minute * 60_000 for minute in minutes])


def _matching_minutes(cron: str, local: datetime) -> list[int]:
    (minutes, hours, days, months, weekdays), starred = _fields(cron)
    day, weekday = local.day in days, local.isoweekday() % 7 in weekdays
    on_day = (day and weekday) if starred[2] or starred[4] else (day or weekday)
    if not (on_day and local.hour in hours and local.month in months):
        return []
    return [index for index in range(15) if local.minute + index in minutes]


@cache
def _fields(cron: str) -> tuple[list[set[int]], list[bool]]:
    """The values of each field, and whether it starts with a star."""
    cron = re.sub(r"(?<![@a-z])([a-z]{3})[a-z]+", r"\1", cron.strip().lower())  # croniter wants short names
    expanded = croniter.expand(cron)[0]
    values = [set(range(60)) if "*" in each else {int(value) for value in each} for each in expanded]
    if cron.startswith("@"):
        return values, ["*" in each for each in expanded]
    return values, [text.startswith("*") for text in cron.split()]
