"""Excluded dates as people write them: one date, a range, or a list of either."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import date, datetime
from itertools import islice

from duebook.errors import Refused, quoted
from duebook.time.exclusions import MAX_EXCLUSIONS, Exclusions
from duebook.time.misspelled import Misspelled
from duebook.time.spelling import take_apart
from duebook.time.years import WEEKDAYS

_MAX_GIVEN = 10 * MAX_EXCLUSIONS
_MAX_CHARS = 100
_ADVICE = "Write dates like 2030-12-25, and ranges like 2030-12-24..2030-12-26."
_ISO = r"\d{4}-\d\d?-\d\d?"
# The comma in "Dec 25, 2030" or "Wed, 25 Dec 2030" parts nothing.
_INNER_COMMA = re.compile(r",(?= ?\d{4}(?![-/.\d]| [a-z]{3}))|(?:(?<=day)|(?<=mon|tue|wed|thu|fri|sat|sun)),")
_BETWEEN_ITEMS = re.compile(rf"[,;\r\n]| and |(?<=\d)[ \t]+(?={_ISO})")
_BETWEEN_ENDS = re.compile(r"\.\.+|--?|[/:~\N{EN DASH}\N{EM DASH}]|\b(?:to|through|until)\b")


def parse_exclusions(value: object, field: str = "exclude") -> Exclusions:
    """Text, a `date`, or a collection of these and of (first, last) pairs. Both ends of a range are excluded."""
    several = isinstance(value, Iterable) and not isinstance(value, str | bytes | bytearray)
    if isinstance(value, Mapping) and not all(isinstance(day, date) for day in value):
        several = False  # a mapping by date, such as a table of holidays and their names, is a list of dates
    given = list(islice(value, _MAX_GIVEN + 1)) if several else [value]  # type: ignore[call-overload]
    ranges = list(islice((dates for item in given for dates in _ranges(item, field)), _MAX_GIVEN + 1))
    merged: list[list[date]] = []
    for first, last in sorted(ranges):
        if merged and (first - merged[-1][1]).days <= 1:
            merged[-1][1] = max(merged[-1][1], last)
        else:
            merged.append([first, last])
    if max(len(given), len(ranges)) > _MAX_GIVEN or len(merged) > MAX_EXCLUSIONS:
        message = (
            f"{field} has more than {MAX_EXCLUSIONS:,} separate dates or ranges. Leave out those long past."
        )
        raise Refused("invalid_rule", message)
    return tuple((first.isoformat(), last.isoformat()) for first, last in merged)


def _ranges(item: object, field: str) -> Iterator[tuple[date, date]]:
    pieces = [] if item is None else [item]
    if isinstance(item, str) and len(item) <= _MAX_GIVEN * _MAX_CHARS // 4:
        text = _INNER_COMMA.sub(" ", re.sub(r"[^\S\r\n]+", " ", item.lower()))
        pieces = [piece for each in _BETWEEN_ITEMS.split(text) if (piece := each.strip(" '\"[]"))]
    for piece in pieces:
        try:
            first, last = _ends(piece)
            if last < first:
                raise Misspelled("ends before it starts. Write the earlier date first.")
        except Misspelled as problem:
            raise Refused("invalid_time", f"{field} {quoted(piece)} {problem}") from None
        yield first, last


def _ends(piece: object) -> tuple[date, date]:
    if isinstance(piece, list | tuple) and len(piece) == 2:
        return _date(piece[0]), _date(piece[1])
    try:
        return _date(piece), _date(piece)
    except Misspelled:
        if isinstance(piece, str) and len(piece) <= _MAX_CHARS:
            for mark in _BETWEEN_ENDS.finditer(piece):
                with suppress(Misspelled):
                    first = _date(piece[: mark.start()])
                    break
            else:
                raise
            return first, _date(piece[mark.end() :])
        raise


def _date(value: object) -> date:
    if isinstance(value, datetime):
        raise Misspelled("has a time of day, but whole local dates are excluded. Pass its date().")
    day = value if isinstance(value, date) else _read(value)
    if not 1970 <= day.year <= 9998:
        raise Misspelled("is out of range. Write a date in the years 1970 to 9998.")
    return day


def _read(text: object) -> date:
    if not isinstance(text, str) or len(text) > _MAX_CHARS:
        raise Misspelled(f"is not a date. {_ADVICE}")
    try:
        parts = take_apart(re.sub(r"^\s*(\d{4})(\d\d)(\d\d)\s*$", r"\1-\2-\3", text), day_alone=True)
    except Misspelled as problem:
        cause = str(problem).partition(". ")[0] if "ambiguous" in str(problem) else "is not a date"
        raise Misspelled(f"{cause}. {_ADVICE}") from None
    if parts.clock_ms is not None or parts.zone is not None or parts.offset_ms is not None:
        raise Misspelled(
            f"has more than a date, but whole dates in the schedule's zone are excluded. {_ADVICE}"
        )
    if parts.day is None and parts.weekday is not None:
        raise Misspelled(
            "is a weekday. To leave it out every week, write a cron rule such as '0 9 * * mon-fri'."
        )
    if parts.year is None or parts.month is None or parts.day is None:
        raise Misspelled(f"needs a full date, with its year. {_ADVICE}")
    try:
        day = date(parts.year, parts.month, parts.day)
    except ValueError:
        raise Misspelled(f"has no such date. {_ADVICE}") from None
    if parts.weekday not in (None, day.isoweekday() % 7):
        raise Misspelled(
            f"has the wrong weekday: {day} is a {WEEKDAYS[day.isoweekday() % 7]}. Write the date alone."
        )
    return day
