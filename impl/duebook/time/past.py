"""Times that have passed, as people write them. With no full date, each is the latest such time."""

import re
from contextlib import suppress
from datetime import date, datetime

from duebook.errors import Refused, quoted
from duebook.time.durations import DAY_MS, parse_duration
from duebook.time.instants import from_datetime, parse_end, parse_instant, to_datetime
from duebook.time.misspelled import Misspelled
from duebook.time.spelling import Spelling, take_apart

_MAX_CHARS = 200
_RELATIVE = re.compile(r"\((?:in [^()]*|[^()]* ago|now)\)\s*$")


def parse_past_instant(text: str, zone: str, field: str, now_ms: int) -> int:
    """As `parse_instant`, but a time without a full date is the latest such time that has passed.

    A time may be pasted as Duebook shows it, with `(3 h ago)` after it.
    """
    text = _RELATIVE.sub("", text) if len(text) <= _MAX_CHARS else text
    try:
        found = parse_instant(text, zone, field, now_ms)
    except Refused as refusal:  # such as `Mon 1 Mar`, whose weekday fits the last 1 March and not the next
        try:
            return parse_instant(text, zone, field, now_ms - 365 * DAY_MS)
        except Refused:
            raise refusal from None
    if found <= now_ms or (parts := take_apart(text)).year is not None or parts.days_ahead is not None:
        return found
    if parts.month is not None and parts.weekday is not None:
        return found
    days = 9 * 366 if parts.month is not None else 8 if parts.weekday is not None else 2
    found = now_ms - days * DAY_MS
    while (later := parse_instant(text, zone, field, found)) <= now_ms:
        found = later
    return found


def parse_since(given: object, zone: str, field: str, now_ms: int) -> int:
    """The start of a stretch of the past: a length before now, a time, or a day from its midnight."""
    if isinstance(given, datetime):
        return from_datetime(given, field)
    if not isinstance(given, str | date):
        return now_ms - parse_duration(given, field)
    text = str(given).strip()
    if re.search("[a-zA-Z]", text):  # a bare number may be a year, a date or a count of any unit
        with suppress(Refused):
            return now_ms - parse_duration(re.sub("^-|^last |ago$", "", text.lower()), field)
    day = _day_alone(text)
    try:
        return parse_past_instant(f"00:00 {text}" if day and day.day is None else text, zone, field, now_ms)
    except Refused as refusal:
        if not re.search("is not a date and time|is a bare number", refusal.message):
            raise
    advice = "Write it like 90m, 1d, 09:00, yesterday or 2030-03-01."
    raise Refused("invalid_time", f"{field} {quoted(given)} is neither a length of time nor a time. {advice}")


def parse_until(given: object, zone: str, field: str, now_ms: int) -> int:
    """The first instant after a stretch of the past. A day with no time is included."""
    with suppress(Refused):
        return parse_end(given, zone, field)
    found = parse_since(given, zone, field, now_ms)
    if isinstance(given, str) and _day_alone(given):
        return parse_end(to_datetime(found, zone).date(), zone, field)
    return found


def _day_alone(text: str) -> Spelling | None:
    with suppress(Misspelled):
        if len(text) <= _MAX_CHARS and (parts := take_apart(text, day_alone=True)).clock_ms is None:
            return parts
    return None
