"""Takes a written time apart. What the parts mean in a zone is for `instants` to say."""

import re
from typing import NamedTuple

from duebook.time.durations import DAY_MS, HOUR_MS, MINUTE_MS, SECOND_MS
from duebook.time.misspelled import EXAMPLE, Misspelled
from duebook.time.years import MONTHS, WEEKDAYS

_MONTH = r"(?P<month>(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*)\.?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?(?![\d:]| ?[ap]\.?m\b)"
_YEAR = r"(?:,?[ -](?P<year>\d{4})(?![\d:]))?"
_FLAGS = re.ASCII | re.IGNORECASE
_DATES = [
    re.compile(pattern, _FLAGS)
    for pattern in (
        r"(?P<year>\d{4})(?P<mark>[-/.])(?P<month>\d\d?)(?P=mark)(?P<day>\d\d?)(?!\d)",
        r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)(?=t\d)",
        rf"(?P<year>\d{{4}})[ /-]{_MONTH}[ /-]{_DAY}",
        rf"{_MONTH} {_DAY}{_YEAR}",
        rf"{_DAY}(?: of |[ -]){_MONTH}{_YEAR}",
    )
]
_SECOND = r"(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?"
_CLOCKS = [
    re.compile(pattern, _FLAGS)
    for pattern in (
        rf"t?(?P<hour>\d\d?)(?:[:.](?P<minute>\d\d)(?::{_SECOND})?)? ?(?P<half>[ap])\.?m\b\.?",
        rf"t?(?P<hour>\d\d?):(?P<minute>\d\d)(?::{_SECOND})?(?![\d:])",
        rf"t(?P<hour>\d\d)(?:(?P<minute>\d\d)(?:{_SECOND})?)?(?![\d:])",
    )
]
_OFFSET = re.compile(
    r"(?:utc|gmt)? ?(?P<sign>[+-])(?P<hour>\d\d?)(?::?(?P<minute>\d\d)(?::(?P<second>\d\d))?)?(?![\d:])"
    r"|(?:z|utc|gmt)(?![\w/])",
    _FLAGS,
)
_WEEKDAY = re.compile(r"((?:sun|mon|tue|wed|thu|fri|sat)[a-z]*)\b\.?", _FLAGS)
_DAYS_AHEAD = {"yesterday": -1, "today": 0, "tomorrow": 1}
_NEAR_DAY = re.compile(rf"({'|'.join(_DAYS_AHEAD)})\b", _FLAGS)
_FILLER = re.compile(r"[ ,]*(?:(?:at|on) )?", _FLAGS)
_ZONE = re.compile(r"\[!?([^\]]+)\]|\(([^)]+)\)|([a-z]+/[\w/+ -]+|[a-z]{2,}[\w+-]*)", _FLAGS)
# As `date` prints it: Mon Mar 1 09:00:00 UTC 2027.
_YEAR_AT_END = re.compile(r"([a-z]{3} \d\d?) (\d\d:\d\d:\d\d(?: \S+){0,2}) (\d{4})$", _FLAGS)
_YEAR_LAST = re.compile(r"(?<![\d/.:-])\d\d?([-/.])\d\d?\1\d{2,4}\b|^\d\d?/\d\d?\b", _FLAGS)


class Spelling(NamedTuple):
    """The parts that were written. Sunday is weekday 0, and tomorrow is 1 day ahead."""

    year: int | None = None
    month: int | None = None
    day: int | None = None
    weekday: int | None = None
    days_ahead: int | None = None
    clock_ms: int | None = None
    offset_ms: int | None = None
    zone: str | None = None


def name_index(word: str, names: tuple[str, ...]) -> int | None:
    """The position of a month or weekday given by its first three letters or more."""
    if len(word) < 3:
        return None
    return next((index for index, name in enumerate(names) if name.lower().startswith(word.lower())), None)


def take_apart(text: str, *, day_alone: bool = False) -> Spelling:
    """A day and a time of day in either order, then perhaps an offset and a zone.

    A date may always stand without a time. With `day_alone`, so may "Friday" and "tomorrow".
    """
    rest = " ".join(text.replace("\N{MINUS SIGN}", "-").split())
    if re.fullmatch(r"[+-]?[0-9.]+", rest) and rest.count(".") < 2:
        raise Misspelled(
            f"is a bare number, which could be seconds or milliseconds. Write it like {EXAMPLE}."
        )
    if _YEAR_LAST.search(rest):
        raise Misspelled(f"is ambiguous: day and month can be in either order. Write it like {EXAMPLE}.")
    rest = re.sub(r"\bnoon\b", "12:00", rest, flags=_FLAGS)
    rest = _YEAR_AT_END.sub(r"\1 \3 \2", rest)
    parts = Spelling()
    while step := _take_part(rest := rest[_end(_FILLER, rest) :], parts):
        parts, rest = step
    if zone := _ZONE.fullmatch(rest):
        # JavaScript ends a time with its offset and then the zone in prose, in parentheses.
        prose = zone[2] is not None and parts.offset_ms is not None and "/" not in zone[2]
        parts, rest = parts._replace(zone=None if prose else zone[1] or zone[2] or zone[3]), ""
    named_day = day_alone and (parts.weekday is not None or parts.days_ahead is not None)
    if rest or (parts.clock_ms is None and parts.day is None and not named_day):
        raise Misspelled(f"is not a date and time. Write it like {EXAMPLE}.")
    return parts


def _end(pattern: re.Pattern[str], text: str) -> int:
    return match.end() if (match := pattern.match(text)) else 0


def _take_part(text: str, parts: Spelling) -> tuple[Spelling, str] | None:
    """Reads one part that has not been seen yet from the start of the text."""
    if parts.day is None and parts.days_ahead is None:
        if match := _NEAR_DAY.match(text):
            return parts._replace(days_ahead=_DAYS_AHEAD[match[1].lower()]), text[match.end() :]
        for pattern in _DATES:
            if (match := pattern.match(text)) and (month := _month(match["month"])) is not None:
                year = int(match["year"]) if match["year"] else None
                return parts._replace(year=year, month=month, day=int(match["day"])), text[match.end() :]
    match = _WEEKDAY.match(text)
    if match and parts.weekday is None and (weekday := name_index(match[1], WEEKDAYS)) is not None:
        return parts._replace(weekday=weekday), text[match.end() :]
    if parts.clock_ms is None:
        for pattern in _CLOCKS:
            if match := pattern.match(text):
                return parts._replace(clock_ms=_clock_ms(match)), text[match.end() :]
    match = _OFFSET.match(text)
    # In 2027-03-01-09:00 the last part may as well be the time of day.
    if match and parts.offset_ms is None and (parts.clock_ms is not None or not match["sign"]):
        return parts._replace(offset_ms=_offset_ms(match)), text[match.end() :]
    return None


def _month(word: str) -> int | None:
    if word.isdigit():
        return int(word)
    return None if (index := name_index(word, MONTHS)) is None else index + 1


def _numbers(match: re.Match[str]) -> tuple[int, int, int]:
    return int(match["hour"] or 0), int(match["minute"] or 0), int(match["second"] or 0)


def _clock_ms(match: re.Match[str]) -> int:
    hour, minute, second = _numbers(match)
    if half := match.groupdict().get("half"):
        if not 1 <= hour <= 12:
            raise Misspelled("has am or pm with an hour outside 1 to 12. Write it like 9:30pm or 21:30.")
        hour = hour % 12 + (12 if half in "pP" else 0)
    fraction = match["fraction"] or "0"
    clock_ms = hour * HOUR_MS + minute * MINUTE_MS + second * SECOND_MS
    clock_ms += -(-int(fraction) * 1000 // int(10 ** len(fraction)))
    if minute > 59 or second > 59 or clock_ms > DAY_MS:
        raise Misspelled("has no such time of day. Write one from 00:00:00 to 23:59:59.")
    return clock_ms


def _offset_ms(match: re.Match[str]) -> int:
    hour, minute, second = _numbers(match)
    # No zone is further than 14 hours from UTC, so 09:00-17:00 is a stretch of the day.
    if hour > 14 or minute > 59 or second > 59:
        raise Misspelled("has no such offset. Write one like +08:00, -05:00 or Z.")
    offset_ms = hour * HOUR_MS + minute * MINUTE_MS + second * SECOND_MS
    return -offset_ms if match["sign"] == "-" else offset_ms
