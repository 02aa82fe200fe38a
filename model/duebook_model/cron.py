"""O5 to O7: an expression is read (O5), it matches local dates and times (O6), and those yield instants (O7)."""

import re
from bisect import bisect_right
from calendar import monthrange
from collections.abc import Iterator
from datetime import date, timedelta
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

from attrs import frozen

from duebook_model.zones import DAY_MS, EPOCH, instants_of, load_zone, offsets_ms

MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
MONTH_NAMES = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
WEEKDAY_NAMES = ("sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday")
TERM = re.compile(r"(?:\*|([a-z]+|[0-9]+)(?:-([a-z]+|[0-9]+))?)(?:/([0-9]+))?")


class Field(NamedTuple):
    low: int
    top: int
    names: tuple[str, ...] = ()


MINUTE, HOUR, DAY = Field(0, 59), Field(0, 23), Field(1, 31)
MONTH, WEEKDAY = Field(1, 12, MONTH_NAMES), Field(0, 7, WEEKDAY_NAMES)


class Page(NamedTuple):
    """A month as a wall calendar lays it out, which is all that the day and weekday fields ask of it."""

    first_weekday: int  # Sunday is 0
    length: int

    def days_on(self, *weekdays: int) -> list[int]:
        return [day for day in range(1, self.length + 1) if (self.first_weekday + day - 1) % 7 in weekdays]


PAGES = [Page(first_weekday, length) for first_weekday in range(7) for length in (28, 29, 30, 31)]


@frozen(eq=False)
class Cron:
    times_ms: list[int]  # since local midnight
    months: list[int]
    days: dict[Page, list[int]]
    fixed_times: bool
    zone: ZoneInfo


# O5: reading an expression


@lru_cache(maxsize=4096)
def parse(expression: str, zone: str) -> Cron | None:
    """None if the expression or the zone is invalid."""
    try:
        minute, hour, day, month, weekday = MACROS.get(expression.strip().lower(), expression).lower().split()
        cron = Cron(
            times_ms=[(h * 60 + m) * 60_000 for h in _values(hour, HOUR) for m in _values(minute, MINUTE)],
            months=_values(month, MONTH),
            days={page: _matching_days(day, weekday, page) for page in PAGES},
            fixed_times=not minute.startswith("*") and not hour.startswith("*"),
            zone=load_zone(zone),
        )
    except ValueError:
        return None
    # In any 28 years of this century, each month has every page that it can have.
    return cron if any(_matching_dates(cron, date(2000, 1, 1), date(2027, 12, 31))) else None


def _values(text: str, field: Field) -> list[int]:
    """Step 1: the values of a comma list of `*`, `a` or `a-b`, each with an optional `/step`."""
    values: set[int] = set()
    for term in text.split(","):
        if not (match := TERM.fullmatch(term)):
            raise ValueError(term)
        a, b, step = match.groups()
        first = _number(a, field) if a else field.low
        last = _number(b, field) if b else first if a and not step else field.top
        if field is WEEKDAY and last == 0 < first:
            last = 7
        longest_step = 7 if field is WEEKDAY else field.top - field.low + 1
        if not (field.low <= first <= last <= field.top and 1 <= int(step or 1) <= longest_step):
            raise ValueError(term)
        values.update(range(first, last + 1, int(step or 1)))
    return sorted({value % 7 for value in values} if field is WEEKDAY else values)


def _number(word: str, field: Field) -> int:
    """Digits, or the first three letters or more of a name."""
    for number, name in enumerate(field.names, field.low):
        if len(word) >= 3 and name.startswith(word):
            return number
    return int(word)


def _day_term(term: str, page: Page) -> list[int]:
    """Step 2: the days that one term of the day field names, whether or not the month has them."""
    if term == "l":
        return [page.length]
    if (match := re.fullmatch(r"l-([0-9]+)", term)) and int(match[1]) <= 30:
        return [page.length - int(match[1])]
    if term == "lw":
        return page.days_on(1, 2, 3, 4, 5)[-1:]
    if re.fullmatch(r"[0-9]+w", term):
        (n,) = _values(term[:-1], DAY)
        return [min(page.days_on(1, 2, 3, 4, 5), key=lambda day: abs(day - n))] if n <= page.length else []
    return _values(term, DAY)


def _weekday_term(term: str, page: Page) -> list[int]:
    """Step 3: the days that one term of the weekday field names."""
    if re.fullmatch(r"[0-9a-z]+l", term):
        return page.days_on(*_values(term[:-1], WEEKDAY))[-1:]
    if (match := re.fullmatch(r"([0-9a-z]+)#([0-9]+)", term)) and 1 <= (n := int(match[2])) <= 5:
        return page.days_on(*_values(match[1], WEEKDAY))[n - 1 : n]
    return page.days_on(*_values(term, WEEKDAY))


# O6: the local dates that match


def _matching_days(day: str, weekday: str, page: Page) -> list[int]:
    """The day and the weekday must both match. If neither field starts with `*`, one is enough."""
    by_day = {each for term in day.split(",") for each in _day_term(term, page) if 1 <= each <= page.length}
    by_weekday = {each for term in weekday.split(",") for each in _weekday_term(term, page)}
    both_must = day.startswith("*") or weekday.startswith("*")
    return sorted(by_day & by_weekday if both_must else by_day | by_weekday)


def _matching_dates(cron: Cron, first: date, last: date, backward: bool = False) -> Iterator[date]:
    """From `first` to `last`, both included."""
    order = -1 if backward else 1
    for months_since_year_0 in range(12 * first.year + first.month - 1, 12 * last.year + last.month)[::order]:
        year, month = months_since_year_0 // 12, months_since_year_0 % 12 + 1
        if month in cron.months:
            page = Page(date(year, month, 1).isoweekday() % 7, monthrange(year, month)[1])
            dates = [date(year, month, day) for day in cron.days[page][::order]]
            yield from (each for each in dates if first <= each <= last)


# O7: the instants that they yield


def by_day(cron: Cron, low: int, high: int, backward: bool = False) -> Iterator[list[int]]:
    """The instants in `(low, high]`, as an ascending list for each day. With `backward`, the last day comes first."""
    # No zone is a whole day from UTC.
    first, last = (EPOCH.date() + timedelta(days=day) for day in (low // DAY_MS - 1, high // DAY_MS + 1))
    days = (_instants_on(cron, each) for each in _matching_dates(cron, first, last, backward))
    for instants in _untangled(days):
        if inside := instants[bisect_right(instants, low) : bisect_right(instants, high)]:
            yield inside


@lru_cache(maxsize=4096)
def _instants_on(cron: Cron, day: date) -> list[int]:
    """What the matching times of one local date yield."""
    midnight = (day - EPOCH.date()).days * DAY_MS
    offsets = {*offsets_ms(cron.zone, midnight), *offsets_ms(cron.zone, midnight + DAY_MS)}
    if (
        len(offsets) == 1
    ):  # the clocks do not change on this date, so its times need not be asked about singly
        start = midnight - offsets.pop()
        return [start + time_ms for time_ms in cron.times_ms]
    yielded = (instants_of(cron.zone, midnight + time_ms, cron.fixed_times) for time_ms in cron.times_ms)
    return sorted({instant for instants in yielded for instant in instants})


def _untangled(days: Iterator[list[int]]) -> Iterator[list[int]]:
    """A clock change at midnight can mix the instants of two dates, or give both the same one. Those are joined."""
    held: list[int] = []
    for instants in filter(None, days):
        if held and held[0] <= instants[-1] and instants[0] <= held[-1]:
            held = sorted({*held, *instants})
        else:
            yield held
            held = instants
    yield held
