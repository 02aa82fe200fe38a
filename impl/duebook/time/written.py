"""Recurring rules as people write them, turned into the few forms that the engine knows."""

import re
from typing import Literal, NamedTuple

from duebook.errors import Refused, quoted
from duebook.time.durations import DAY_MS, SECOND_MS, duration_parts, parse_duration
from duebook.time.intervals import MAX_MONTHS
from duebook.time.misspelled import Misspelled
from duebook.time.zones import parse_zone

_MAX_CHARS = 1000
_ZONE_PREFIX = re.compile(r"""(?:cron_)?tz ?= ?(["']?)([^\s"']+)\1;? """, re.IGNORECASE)
_INTERVAL = re.compile(r"@every (.+)|rate ?\((.+)\)", re.IGNORECASE)
_NAMED_INTERVALS = {
    "hourly": "1h",
    "daily": "1d",
    "weekly": "1w",
    "fortnight": "2w",
    "fortnightly": "2w",
    "monthly": "1mo",
    "quarter": "3mo",
    "quarterly": "3mo",
    "yearly": "1y",
    "annually": "1y",
    "half hour": "30m",
}


class WrittenRule(NamedTuple):
    """`zone` is set only if the text gave one. The other fields are those of `recurrence`."""

    kind: Literal["every", "calendar", "cron"]
    every_ms: int = 0
    days: int = 0
    months: int = 0
    cron: str | None = None
    zone: str | None = None


def parse_every(value: object, field: str = "every") -> WrittenRule:
    """An interval. Text in whole days, weeks, months or years keeps local time; anything else is real time."""
    if not isinstance(value, str) or len(value) > _MAX_CHARS:
        return _real_time(parse_duration(value, field), value, field)
    text = " ".join(value.split())
    if foreign := _INTERVAL.fullmatch(text):
        if foreign[2]:  # a day in AWS's rate() is 24 hours
            return _real_time(parse_duration(foreign[2], field), value, field)
        text = foreign[1]
    text = re.sub(r"^(every|each) ", "", text, flags=re.IGNORECASE)
    text = _NAMED_INTERVALS.get(text.lower(), text)
    if unit := re.fullmatch(r"(other )?(second|minute|hour|day|week|month|year)", text.lower()):
        text = f"{2 if unit[1] else 1} {unit[2]}"
    try:
        months, ms, in_days = duration_parts(text)
    except Misspelled as problem:
        from duebook.time.cron.phrases import advice_for_interval

        advice = advice_for_interval(text) or problem
        raise Refused("invalid_duration", f"{field} {quoted(value)} {advice}") from None
    if months:
        if ms or months.denominator != 1 or not 1 <= months <= MAX_MONTHS:
            problem_text = (
                f"is not a whole number of months from 1 to {MAX_MONTHS}, and months vary in length"
            )
            raise Refused(
                "invalid_duration",
                f"{field} {quoted(value)} {problem_text}. Write it like 1mo, 1y6mo or 45d.",
            )
        return WrittenRule("calendar", months=int(months))
    rule = _real_time(parse_duration(text, field), value, field)
    return WrittenRule("calendar", days=int(ms // DAY_MS)) if in_days and ms % DAY_MS == 0 else rule


def parse_rule(value: object, field: str = "cron", zone: str | None = None) -> WrittenRule:
    """A cron rule in any dialect that has one meaning. Some are intervals, and some bring their own zone.

    `zone` is the one that the user gave beside the rule, and None where a default would apply.
    """
    from duebook.time.cron.dialects import standard_form
    from duebook.time.cron.syntax import FORM

    if not isinstance(value, str) or len(value) > _MAX_CHARS:
        message = f"{field} {quoted(value)} is not text of at most {_MAX_CHARS} characters. {FORM}"
        raise Refused("invalid_rule", message)
    text, own_zone = " ".join(value.split()), None
    if len(text) > 2 and text[0] == text[-1] in "'\"`":
        text = text[1:-1].strip()
    if prefix := _ZONE_PREFIX.match(text):
        text, own_zone = text[prefix.end() :], parse_zone(prefix[2], f"{field} {quoted(value)}: the zone")
        if zone not in (None, own_zone):
            message = (
                f"{field} {quoted(value)} has the zone {own_zone}, but {zone} was given too. Give only one."
            )
            raise Refused("invalid_time_zone", message)
    if _INTERVAL.fullmatch(text):
        return parse_every(text, field)._replace(zone=own_zone)
    try:
        expression, usual_zone = standard_form(text)
    except Misspelled as problem:
        raise Refused("invalid_rule", f"{field} {quoted(value)} {problem}") from None
    return WrittenRule("cron", cron=expression, zone=own_zone or (None if zone else usual_zone))


def _real_time(every_ms: int, value: object, field: str) -> WrittenRule:
    if every_ms < SECOND_MS:
        raise Refused("frequency_too_high", f"{field} {quoted(value)} is too short. Give 1s or more.")
    return WrittenRule("every", every_ms)
