"""A third reckoning of occurrences, for the invariants. It shares no code with the model or the product.

Where they turn local times into instants, this watches the local clock, a quarter of an hour at a time, as a
cron daemon does. That is exact in zones whose offsets and changes fall on quarter hours.
"""

import re
from calendar import Calendar
from collections.abc import Callable, Sequence
from datetime import date, datetime, timedelta
from functools import cache, lru_cache, partial
from importlib.resources import files
from itertools import chain
from zoneinfo import ZoneInfo

from croniter import croniter

from duebook_model.records import Rule, Schedule

QUARTER_MS = 900_000
QUARTER = timedelta(minutes=15)
LONGEST_WATCH_MS = 26 * 3_600_000
MOST_WATCHED = 3_000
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


def has_due(schedule: Schedule, wall: int) -> bool:
    """Whether an occurrence is due and not yet accounted for. In a long range it looks at the last day alone."""
    if schedule.state != "active" or used_up(schedule):
        return False
    last = wall - offset_ms(schedule)
    found = between(schedule, schedule.cursor + 1, last)
    return bool(between(schedule, last - LONGEST_WATCH_MS, last) if found is None else found)


def between(schedule: Schedule, first: int, last: int) -> Sequence[int] | None:
    """The occurrences from `first` to `last`, both included. None if the range is too long to watch."""
    rule, exclude = schedule.plan.rule, schedule.plan.exclude
    first = max(first, schedule.plan.start or 0)
    last = last if schedule.end is None else min(last, schedule.end - 1)
    found: Sequence[int]
    if rule.kind == "once":
        return [schedule.anchor] if first <= schedule.anchor <= last else []
    if rule.every_ms is not None:
        found = range(first + (schedule.anchor - first) % rule.every_ms, last + 1, rule.every_ms)
        if exclude is None:
            return found
        if len(found) > MOST_WATCHED:
            return None
    elif last - first > LONGEST_WATCH_MS:
        return None
    else:
        quarters = range(first // QUARTER_MS, last // QUARTER_MS + 1)
        watched = map(_watcher(rule, schedule.anchor), quarters)
        found = [at for at in chain.from_iterable(watched) if first <= at <= last]
    if exclude is None:
        return found
    dates = {
        quarter: str(_local(exclude.zone, quarter).date()) for quarter in {at // QUARTER_MS for at in found}
    }
    shut = {
        quarter for quarter, day in dates.items() if any(low <= day <= high for low, high in exclude.dates)
    }
    return [at for at in found if at // QUARTER_MS not in shut]


@cache
def zone_info(name: str) -> ZoneInfo:
    with files("tzdata.zoneinfo").joinpath(name).open("rb") as data:
        return ZoneInfo.from_file(data)


@lru_cache(maxsize=100_000)
def _local(zone: str, quarter: int) -> datetime:
    return datetime.fromtimestamp(quarter * 900, zone_info(zone)).replace(tzinfo=None)


@lru_cache(maxsize=2_000)
def _watcher(rule: Rule, anchor: int) -> Callable[[int], tuple[int, ...]]:
    return lru_cache(maxsize=2_000)(partial(_in_quarter, rule, anchor))


def _in_quarter(rule: Rule, anchor: int, quarter: int) -> tuple[int, ...]:
    """What a cron or calendar rule yields in this quarter of an hour."""
    zone = str(rule.zone)
    origin = _local(zone, anchor // QUARTER_MS)

    def matches(local: datetime) -> list[int]:
        """As milliseconds after the local time `local`."""
        if rule.cron is not None:
            return [minute * 60_000 for minute in _matching_minutes(rule.cron, local)]
        on_step = local.time() == origin.time() and _is_a_step(rule, origin.date(), local.date())
        return [anchor % QUARTER_MS] if on_step else []

    local = _local(zone, quarter)
    if rule.cron is None and quarter == anchor // QUARTER_MS:
        return (anchor,)
    found = matches(local)
    if rule.cron is None or not any(_fields(rule.cron)[2][:2]):  # it has fixed times
        if local.fold:
            return ()
        expected = _local(zone, quarter - 1) + QUARTER
        skipped = [expected + index * QUARTER for index in range((local - expected) // QUARTER)]
        if len(skipped) < 12 and any(map(matches, skipped)):
            found = sorted({0, *found})
    return tuple([quarter * QUARTER_MS + each for each in found])


def _is_a_step(rule: Rule, origin: date, day: date) -> bool:
    """Whether a calendar rule comes round on this date. The origin's own date has the anchor alone."""
    if rule.days is not None:
        return day != origin and (day - origin).days % rule.days == 0
    months = (day.year - origin.year) * 12 + day.month - origin.month
    ends_short_month = day.day < origin.day and (day + timedelta(1)).day == 1
    return months != 0 and months % (rule.months or 1) == 0 and (day.day == origin.day or ends_short_month)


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
    fields[index] = ",".join(_as_croniter_reads(term, index) for term in text.split(","))
    fields[index] = re.sub(r"([a-z]{3})[a-z]+", r"\1", fields[index])
    values = croniter.expand(" ".join(fields))[0][index]
    return set(range(60)) if "*" in values else {int(value) for value in values}


def _as_croniter_reads(term: str, index: int) -> str:
    """It takes a range of one value for the whole field, and ends an open range of weekdays on Saturday."""
    span, _, step = term.partition("/")
    first, _, last = span.partition("-")
    if first == "*" or not (last or step):
        return term
    last = last or ("59", "23", "31", "12", "7")[index]
    whole_week = index == 4 and last == "7" != first
    if _values(first, index) == _values(last, index) and not whole_week:
        return first
    return f"{first}-{last}/{step or 1}"
