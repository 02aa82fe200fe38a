"""Lengths of time, as people write them and read them."""

from __future__ import annotations

import math
import re
from datetime import timedelta
from typing import TYPE_CHECKING

from duebook.errors import Refused, quoted
from duebook.time.misspelled import Misspelled

if TYPE_CHECKING:
    from fractions import Fraction

SECOND_MS = 1000
MINUTE_MS = 60 * SECOND_MS
HOUR_MS = 60 * MINUTE_MS
DAY_MS = 24 * HOUR_MS
MAX_DURATION_MS = 365_000 * DAY_MS

_MAX_CHARS = 100
_UNIT_MS = {
    name: unit_ms
    for unit_ms, names in [
        (1, "ms msec msecs millisecond milliseconds"),
        (SECOND_MS, "s sec secs second seconds"),
        (MINUTE_MS, "m min mins minute minutes"),
        (HOUR_MS, "h hr hrs hour hours"),
        (DAY_MS, "d day days"),
        (7 * DAY_MS, "w wk wks week weeks"),
    ]
    for name in names.split()
}
_UNIT_MONTHS = dict.fromkeys(["mo", "mos", "mon", "mons", "mth", "mths", "month", "months"], 1)
_UNIT_MONTHS |= dict.fromkeys(["y", "yr", "yrs", "year", "years"], 12)
_NUMBER = r"(?:[0-9]+(?:\.[0-9]+)?|\.[0-9]+)"
_PART = re.compile(rf"({_NUMBER}) ?([a-z]+)(?:,? and |, | )?")
_ISO = re.compile(rf"p((?:{_NUMBER}[ymwd])*)(?:t((?:{_NUMBER}[hms])+))?")
_ADVICE = "Write a number of seconds, or a number with a unit: 90s, 10m, 1h30m, 7d."


def parse_duration(value: object, field: str) -> int:
    """Milliseconds, rounded up. A bare number is seconds, and a day is 24 hours."""
    if isinstance(value, timedelta):
        exact_ms: Fraction | float = value / timedelta(milliseconds=1)
    elif isinstance(value, int) and not isinstance(value, bool):
        exact_ms = value * SECOND_MS
    elif isinstance(value, float) and math.isfinite(value):
        # To the microsecond first, as timedelta does, or 0.1 + 0.2 would round up to 301 ms.
        exact_ms = round(value * SECOND_MS, 3) or value
    elif isinstance(value, str) and len(value) <= _MAX_CHARS:
        exact_ms = _read(value, field)
    else:
        raise _refusal(field, value, f"is not a duration. {_ADVICE}")
    if exact_ms < 0:
        raise _refusal(field, value, f"is negative. {_ADVICE}")
    if exact_ms > MAX_DURATION_MS:
        raise _refusal(field, value, f"is too long. Write at most {format_duration(MAX_DURATION_MS)}.")
    return math.ceil(exact_ms)


def format_duration(ms: int) -> str:
    """The exact length, such as 1h30m. `parse_duration` reads it back."""
    text, rest_ms = "-" if ms < 0 else "", abs(ms)
    for unit in ("d", "h", "m", "s", "ms"):
        amount, rest_ms = divmod(rest_ms, _UNIT_MS[unit])
        if amount:
            text += f"{amount}{unit}"
    return text or "0s"


def format_interval(every_ms: int = 0, days: int = 0, months: int = 0) -> str:
    """An interval as `parse_every` reads it back: whole days of real time are in hours, since 1d keeps local time."""
    if months:
        return f"{months}mo" if months % 12 else f"{months // 12}y"
    if days:
        return f"{days}d" if days % 7 else f"{days // 7}w"
    return format_duration(every_ms) if every_ms % DAY_MS else f"{every_ms // HOUR_MS}h"


def format_relative(delta_ms: int) -> str:
    """A rough distance from now, such as "in 4 min" or "3 h ago"."""
    distance_ms = abs(delta_ms)
    if distance_ms < SECOND_MS:
        return "now"
    for unit, unit_ms, limit in [
        ("s", SECOND_MS, 60),
        ("min", MINUTE_MS, 120),
        ("h", HOUR_MS, 48),
        ("days", DAY_MS, 730),
        ("years", 31_556_952_000, math.inf),
    ]:
        amount = (distance_ms + unit_ms // 2) // unit_ms
        text = "1 h" if (amount, unit) == (60, "min") else f"{amount} {unit}"
        if amount < limit:
            break
    return f"in {text}" if delta_ms > 0 else f"{text} ago"


def duration_parts(value: str) -> tuple[Fraction, Fraction, bool]:
    """The months and the milliseconds that a text adds up to, and whether no unit in it is shorter than a day."""
    from fractions import Fraction

    if len(value) > _MAX_CHARS:
        raise Misspelled(f"is not a duration. {_ADVICE}")
    text = " ".join(value.lower().split())
    sign = -1 if text.startswith("-") else 1
    text = re.sub(r"^an? ", "1 ", re.sub(r"^([+-] ?|in |every )", "", text))
    if re.fullmatch(_NUMBER, text):
        return Fraction(0), sign * Fraction(text) * SECOND_MS, False
    if minutes_or_months := re.fullmatch(rf"\s*({_NUMBER})\s*M\s*", value):
        number = minutes_or_months[1]
        raise Misspelled(
            f"could be minutes or months. Write {number}m for minutes, or {number}mo for months."
        )
    if iso := _ISO.fullmatch(text):
        text = iso[1].replace("m", "mo") + (iso[2] or "")
    months, total_ms, last_unit_ms, position = Fraction(0), Fraction(0), math.inf, 0
    while position < len(text) or position == 0:
        part = _PART.match(text, position)
        if not part or not (part[2] in _UNIT_MS or part[2] in _UNIT_MONTHS):
            raise Misspelled(f"is not a duration. {_ADVICE}")
        unit_ms = _UNIT_MS.get(part[2]) or _UNIT_MONTHS[part[2]] * 30 * DAY_MS  # only to rank the units
        # In 1m2d, the m most likely means months.
        if unit_ms >= last_unit_ms:
            raise Misspelled("must give each unit once, the largest first. Write it like 1h30m.")
        last_unit_ms, position = unit_ms, part.end()
        months += Fraction(part[1]) * _UNIT_MONTHS.get(part[2], 0)
        total_ms += Fraction(part[1]) * _UNIT_MS.get(part[2], 0)
    return sign * months, sign * total_ms, last_unit_ms >= DAY_MS


def _read(value: str, field: str) -> Fraction:
    try:
        months, ms, _ = duration_parts(value)
    except Misspelled as problem:
        raise _refusal(field, value, str(problem)) from None
    if months:
        raise _refusal(field, value, "uses months or years, which vary in length. Write days, such as 30d.")
    return ms


def _refusal(field: str, value: object, problem: str) -> Refused:
    return Refused("invalid_duration", f"{field} {quoted(value)} {problem}")
