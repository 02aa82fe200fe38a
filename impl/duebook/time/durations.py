"""Lengths of time, as people write them and read them."""

import math
import re
from datetime import timedelta
from fractions import Fraction

from duebook.errors import Refused, quoted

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
_NUMBER = r"(?:[0-9]+(?:\.[0-9]+)?|\.[0-9]+)"
_PART = re.compile(rf"({_NUMBER}) ?([a-z]+)(?:,? and |, | )?")
_ISO = re.compile(rf"p((?:{_NUMBER}[ymwd])*)(?:t((?:{_NUMBER}[hms])+))?")
_CALENDAR_UNIT = re.compile(r"(mo|mon|mth|month|y|yr|year)s?")
_ADVICE = "Write a number of seconds, or a number with a unit: 90s, 10m, 1h30m, 7d."


def parse_duration(value: object, field: str) -> int:
    """Milliseconds, rounded up. A bare number is seconds, and a day is 24 hours."""
    if isinstance(value, timedelta):
        exact_ms: Fraction | int = Fraction(value // timedelta(microseconds=1), 1000)
    elif isinstance(value, int) and not isinstance(value, bool):
        exact_ms = value * SECOND_MS
    elif isinstance(value, float) and math.isfinite(value):
        # To the microsecond first, as timedelta does, or 0.1 + 0.2 would round up to 301 ms.
        exact_ms = Fraction(round(Fraction(value) * 1_000_000), 1000) or Fraction(value)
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


def _read(value: str, field: str) -> Fraction:
    text = " ".join(value.lower().split())
    sign = -1 if text.startswith("-") else 1
    text = re.sub(r"^([+-] ?|in |every )", "", text)
    if re.fullmatch(_NUMBER, text):
        return sign * Fraction(text) * SECOND_MS
    if minutes_or_months := re.fullmatch(rf"\s*({_NUMBER})\s*M\s*", value):
        number = minutes_or_months[1]
        raise _refusal(
            field, value, f"could be minutes or months. Write {number}m for minutes, or days such as 30d."
        )
    if iso := _ISO.fullmatch(text):
        text = iso[1].replace("m", "mo") + (iso[2] or "")
    total_ms, last_unit_ms, position = Fraction(0), math.inf, 0
    while position < len(text) or position == 0:
        part = _PART.match(text, position)
        if part and _CALENDAR_UNIT.fullmatch(part[2]):
            raise _refusal(
                field,
                value,
                "uses months or years, which vary in length. Write days, such as 30d, or use a cron rule.",
            )
        if not part or part[2] not in _UNIT_MS:
            raise _refusal(field, value, f"is not a duration. {_ADVICE}")
        # In 1m2d, the m most likely means months.
        if _UNIT_MS[part[2]] >= last_unit_ms:
            raise _refusal(field, value, "must give each unit once, the largest first. Write it like 1h30m.")
        last_unit_ms, position = _UNIT_MS[part[2]], part.end()
        total_ms += Fraction(part[1]) * _UNIT_MS[part[2]]
    return sign * total_ms


def _refusal(field: str, value: object, problem: str) -> Refused:
    return Refused("invalid_duration", f"{field} {quoted(value)} {problem}")
