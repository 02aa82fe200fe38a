"""Instants: integer milliseconds since the epoch, to and from text and datetimes."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from typing import TYPE_CHECKING

from duebook.errors import Refused, quoted
from duebook.time.durations import DAY_MS
from duebook.time.misspelled import EXAMPLE, Misspelled
from duebook.time.years import WEEKDAYS
from duebook.time.zones import parse_zone, zone_info

if TYPE_CHECKING:
    from duebook.time.spelling import Spelling

# The end of 9998, which leaves datetime a year for offsets and look-ahead.
MAX_INSTANT_MS = 253_370_764_799_999
# The time of a one-shot that stands for a crontab's @reboot line. It never comes.
AT_BOOT_MS = MAX_INSTANT_MS - 999

_MAX_CHARS = 200
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_YEARS = range(1969, 10_000)
_LAST_DAY = date(9999, 1, 1)
_LEAP_DAY_SEARCH_YEARS = 9


def parse_instant(text: object, zone: str | None, field: str, now_ms: int | None = None) -> int:
    """The instant that a text names. A time without an offset or a zone of its own is read in `zone`.

    Given `now_ms`, a time without a full date is the next such time.
    """
    from duebook.time.spelling import take_apart  # its patterns are slow to compile

    label = f"{field} {quoted(text)}"
    if not isinstance(text, str) or len(text) > _MAX_CHARS:
        raise Refused("invalid_time", f"{label} is not a date and time. Write it like {EXAMPLE}.")
    if now_ms is not None and text.strip().lower() == "now":
        return now_ms
    try:
        parts = take_apart(text)
        return _in_range(_resolve(parts, zone, label, now_ms), label)
    except Misspelled as problem:
        message = f"{label} {problem}"
        if now_ms is not None:
            message = message.replace(f"like {EXAMPLE}.", f"like 17:30, 'tomorrow 9am' or {EXAMPLE}.")
        raise Refused("invalid_time", message) from None


def parse_end(
    value: object, zone: str | None, field: str, now_ms: int | None = None, start_ms: int = 0
) -> int:
    """The first instant after a window or a pause: from text, an aware datetime or a `date`.

    A day with no time is included, so the answer is the midnight that ends it (in UTC, if there is no zone).
    An end that names no day of its own, as in `09:00` to `17:00`, is the next such time after the start.
    """
    from duebook.time.spelling import take_apart

    if isinstance(value, datetime):
        return from_datetime(value, field)
    text = value.isoformat() if isinstance(value, date) else value
    parts = None
    if isinstance(text, str) and len(text) <= _MAX_CHARS:
        with suppress(Misspelled):
            parts = take_apart(text, day_alone=True)
    if parts is None:
        return parse_instant(text, zone, field, now_ms)

    def read(from_ms: int | None) -> int:
        if parts.clock_ms is not None:
            return parse_instant(text, zone, field, from_ms)
        label = f"{field} {quoted(text)}"
        try:
            end_ms = _resolve(
                parts._replace(clock_ms=DAY_MS), zone or "UTC", label, from_ms, any_midnight=True
            )
        except Misspelled as problem:
            raise Refused("invalid_time", f"{label} {problem}") from None
        return _in_range(end_ms - (end_ms == MAX_INSTANT_MS + 1), label)

    end_ms = read(now_ms)
    return (
        read(start_ms)
        if now_ms is not None and now_ms < end_ms <= start_ms and parts.days_ahead is None
        else end_ms
    )


def from_datetime(dt: datetime, field: str) -> int:
    """An aware datetime's instant, rounded up so that nothing is early. In a fold, `dt.fold` decides."""
    if not isinstance(dt, datetime):
        raise Refused(
            "invalid_time", f"{field} {quoted(dt)} is not a datetime. Pass one like datetime.now(UTC)."
        )
    zone = dt.tzinfo
    fixed = type(zone) is timezone
    if not fixed and (zone is None or dt.utcoffset() is None):
        raise Refused(
            "naive_datetime",
            f"{field} {dt.isoformat()} has no zone. Give it tzinfo=UTC or tzinfo=ZoneInfo('Asia/Shanghai').",
        )
    ms = -((_EPOCH - dt) // _MILLISECOND)
    if not 0 <= ms <= MAX_INSTANT_MS:
        raise _out_of_range(f"{field} {dt.isoformat()}")
    if not fixed:
        other = dt.replace(fold=1 - dt.fold)
        if other.utcoffset() != dt.utcoffset():
            first, second = (other, dt) if dt.fold else (dt, other)
            if _ms(first) > _ms(second):
                raise _unclear(f"{field} {_written(dt.replace(tzinfo=None))}", first, second)
    return ms


def to_datetime(ms: int, zone: str = "UTC") -> datetime:
    """The instant as an aware datetime in the zone."""
    try:
        moment = _EPOCH + _MILLISECOND * ms
        return moment if zone == "UTC" else moment.astimezone(zone_info(zone))
    except OverflowError:  # from a damaged row, which must not hide the rest of a listing
        return to_datetime(MAX_INSTANT_MS if ms > 0 else 0, zone)


def format_instant(ms: int) -> str:
    """RFC 3339 in UTC: 2027-03-01T01:00:00Z."""
    return format_local(ms, "UTC").removesuffix("+00:00") + "Z"


def format_local(ms: int, zone: str) -> str:
    """RFC 3339 with the zone's offset: 2027-03-01T09:00:00+08:00."""
    return to_datetime(ms, zone).isoformat(timespec="milliseconds" if ms % 1000 else "seconds")


def format_human(ms: int, zone: str) -> str:
    """For a table: Mon 2027-03-01 09:00:00 CST."""
    moment = to_datetime(ms, zone)
    return f"{_weekday_name(moment)[:3]} {moment:%Y-%m-%d %H:%M:%S %Z}"


def _resolve(
    parts: Spelling, default_zone: str | None, label: str, now_ms: int | None, any_midnight: bool = False
) -> int:
    if parts.year is None and now_ms is None:
        raise Misspelled(f"needs a full date. Write it like {EXAMPLE}.")
    zone, abbreviation = _zone_of(parts, default_zone, label)
    clock = timedelta(milliseconds=parts.clock_ms or 0)
    settled = parts.year is not None or parts.days_ahead is not None
    for day in _days(parts, to_datetime(now_ms or 0).astimezone(zone).date(), label):
        if day > _LAST_DAY:
            break
        first = datetime(day.year, day.month, day.day, tzinfo=zone) + clock
        second = first.replace(fold=1)
        if settled or max(_ms(first), _ms(second)) > (now_ms or 0):
            if parts.weekday is not None and WEEKDAYS[parts.weekday] != _weekday_name(day):
                raise Misspelled(
                    f"has the wrong weekday: {day} is a {_weekday_name(day)}. Write the date alone."
                )
            # Where the clocks change at midnight, the old offset's midnight is the one that ends the day.
            return _choose(first, first if any_midnight else second, parts, abbreviation, label)
    raise _out_of_range(label)


def _zone_of(parts: Spelling, default_zone: str | None, label: str) -> tuple[tzinfo, str | None]:
    """The zone to read the time in, and an abbreviation that the time must have there."""
    if parts.zone is not None:
        try:
            named = zone_info(parse_zone(parts.zone, f"{label}: the zone"))
        except Refused:
            if not (parts.zone.isalpha() and len(parts.zone) <= 5):
                raise
            if parts.offset_ms is None:
                if default_zone is None:
                    raise
                return zone_info(parse_zone(default_zone)), parts.zone
            # Beside a numeric offset an abbreviation adds nothing, but any other word might.
            if not parts.zone.endswith("T"):
                raise
        else:
            # By RFC 9557, Z before a zone gives the instant and says nothing of the local offset.
            if parts.offset_ms != 0:
                return named, None
    if parts.offset_ms is not None:
        return timezone(_MILLISECOND * parts.offset_ms), None
    if default_zone is None:
        raise Refused(
            "invalid_time_zone",
            f"{label} is a local time with no zone. Give a zone such as Asia/Shanghai, "
            f"or write an offset like {EXAMPLE}.",
        )
    return zone_info(parse_zone(default_zone)), None


def _days(parts: Spelling, today: date, label: str) -> Iterator[date]:
    """The days that the text may mean, earliest first."""
    if parts.days_ahead is not None:
        yield today + timedelta(days=parts.days_ahead)
    elif parts.month is None or parts.day is None:
        week = (today + timedelta(days=ahead) for ahead in range(8))
        yield from (day for day in week if parts.weekday in (None, day.isoweekday() % 7))
    else:
        if parts.year is not None and parts.year not in _YEARS:
            raise _out_of_range(label)
        exists = False
        for year in [parts.year] if parts.year else range(today.year, today.year + _LEAP_DAY_SEARCH_YEARS):
            try:
                day = date(year, parts.month, parts.day)
            except ValueError:
                continue
            exists = True
            yield day
        if not exists:
            raise Misspelled(f"has no such date. Write year, month and day, like {EXAMPLE}.")


def _choose(first: datetime, second: datetime, parts: Spelling, abbreviation: str | None, label: str) -> int:
    """The one instant that a local time means, given its readings before and after a clock change."""
    if _ms(first) > _ms(second):
        raise _unclear(label, first, second)
    readings = [first, second]
    if abbreviation is not None:
        readings = [moment for moment in readings if f"{moment:%Z}".upper() == abbreviation.upper()]
        if not readings:
            parse_zone(abbreviation, f"{label}: the zone")
    if parts.offset_ms is not None:
        readings = [moment for moment in readings if moment.utcoffset() == _MILLISECOND * parts.offset_ms]
    if not readings:
        raise Misspelled(f"has an offset that {first.tzinfo} does not have then. Write {_written(first)}.")
    if _ms(readings[0]) != _ms(readings[-1]):
        raise _unclear(label, first, second)
    return _ms(readings[0])


def _unclear(label: str, first: datetime, second: datetime) -> Refused:
    if _ms(first) < _ms(second):
        code, problem = "ambiguous_time", f"happens twice in {first.tzinfo}"
    else:
        code, problem = "nonexistent_time", f"does not exist in {first.tzinfo}, where the clocks skip it"
    earlier, later = sorted((first, second), key=_ms)
    return Refused(code, f"{label} {problem}. Write {_written(earlier)} or {_written(later)}.")


def _written(moment: datetime) -> str:
    return moment.isoformat(timespec="auto" if moment.second or moment.microsecond else "minutes")


def _ms(moment: datetime) -> int:
    return (moment - _EPOCH) // _MILLISECOND


def _weekday_name(day: date) -> str:
    return WEEKDAYS[day.isoweekday() % 7]


def _in_range(ms: int, label: str) -> int:
    if not 0 <= ms <= MAX_INSTANT_MS:
        raise _out_of_range(label)
    return ms


def _out_of_range(label: str) -> Refused:
    return Refused("time_out_of_range", f"{label} is out of range. Write a time in the years 1970 to 9998.")
