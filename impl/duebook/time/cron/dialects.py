"""Other programs' cron rules. One that has a single meaning is converted; for the rest, advice gives the rule.

The danger is the weekday: Quartz and AWS count Sunday as 1, and cron and Spring count it as 0. So a converted
rule always names its weekdays.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress

from duebook.time.cron.fields import cron_fields
from duebook.time.cron.phrases import phrase_as_rule
from duebook.time.cron.syntax import COLUMNS, FORM, WEEKDAY, Column, five_fields, forward, value_of
from duebook.time.durations import HOUR_MS, MINUTE_MS, format_interval
from duebook.time.misspelled import Misspelled
from duebook.time.years import WEEKDAYS

_AWS = re.compile(r"cron ?\((.*)\)", re.IGNORECASE)
_YEARS = re.compile(r"[*?]|(\*/\d+|(19|20|21)\d\d([-,/]\d+)*)", re.ASCII)
_SECONDS = re.compile(r"[*0-9][-*,/0-9]*")
_RANGE = re.compile(r"(\w+)(?:-(\w+))?(?:/(\d+))?", re.ASCII)
_SCATTERED = re.compile(r"(?:h(?:\((\d+)-(\d+)\))?|(\d*)~(\d*))(?:/(\d+))?", re.ASCII | re.IGNORECASE)
_WEEKDAY_NUMBER = re.compile(r"(?<![#/\d])\d+", re.ASCII)
_NAMES = [name[:3].lower() for name in WEEKDAYS]
_STEP_UNITS = ("m", "h", "d", "mo", "d")
_UNIT_MS = (MINUTE_MS, HOUR_MS)


def standard_form(text: str) -> tuple[str, str | None]:
    """The five fields that the engine takes, and the zone that the dialect assumes, if any."""
    if wrapped := _AWS.fullmatch(text):
        return _from_aws(wrapped[1].split()), "UTC"
    try:
        return _checked(five_fields(text)), None
    except Misspelled:
        fields = text.split()
        if len(fields) == 5 and "?" in (fields[2], fields[4]) and not _numbers_weekdays(fields):
            with suppress(Misspelled):
                return _converted(fields, sunday=1), None
        for advise in _ADVISERS:
            with suppress(Misspelled):  # advice is given only if the rule that it offers is sound
                if advice := advise(fields):
                    break
        else:
            if len(fields) == 5 and "?" in (fields[2], fields[4]):
                _converted(fields, sunday=1)  # the fault is not the ?, so let it be named
            raise
    raise Misspelled(advice)


def beyond_field(fields: Sequence[str]) -> tuple[str, str] | None:
    """For a step longer than its field, such as */90 minutes: the rule as cron runs it, and the interval meant."""
    actual, meant = list(fields), None
    for index, column in enumerate(COLUMNS):
        start, _, step = fields[index].partition("/")
        if step.isascii() and step.isdigit() and int(step) > column.size and "," not in start:
            actual[index] = str(column.low) if start == "*" else start.partition("-")[0]
            if start == "*" and index in (2, 4) and "*" not in (fields[2], fields[4]):
                actual[index] = f"*/{column.size}"  # without its star, either day field would be enough
            meant = f"{int(step)}{_STEP_UNITS[index]}"
    return (_checked(actual), meant) if meant else None


def _checked(fields: Sequence[str]) -> str:
    cron_fields(expression := " ".join(fields))
    return expression


def _numbers_weekdays(fields: Sequence[str]) -> bool:
    return bool(_WEEKDAY_NUMBER.search(fields[4]))


def _converted(fields: Sequence[str], sunday: int) -> str:
    """Five fields of a dialect that has ?, lets a range wrap round, and gives Sunday this number."""
    texts = [
        "*"
        if text == "?" and index in (2, 4)
        else ",".join(_item(column, item, sunday) for item in text.split(","))
        for index, (column, text) in enumerate(zip(COLUMNS, fields, strict=True))
    ]
    return _checked(texts)


def _item(column: Column, item: str, sunday: int) -> str:
    if column is WEEKDAY:
        if item.upper() == "L" and sunday:
            return "sat"
        item = item if sunday else re.sub(r"^0-7", "0-6", item)
        item = _WEEKDAY_NUMBER.sub(lambda number: _weekday_name(int(number[0]), sunday), item)
    if match := _RANGE.fullmatch(item):
        first, last, step = match.groups()
        if column is WEEKDAY and step and not last and sunday:
            return f"{first}-sat/{step}"  # their week ends on Saturday
        with suppress(Misspelled):
            if last and (start := value_of(column, first)) > (end := value_of(column, last)):
                return forward(column, start, end, int(step or 1) or 1)
    return item


def _weekday_name(number: int, sunday: int) -> str:
    if not sunday <= number <= 7:
        raise Misspelled(f"has {number} as a weekday, but they run from {sunday} (Sunday) to 7. Write names.")
    return _NAMES[(number - sunday) % 7]


def _from_aws(fields: list[str]) -> str:
    if len(fields) == 5:
        if _numbers_weekdays(fields):
            readings = _readings(fields, "AWS", "cron")
            raise Misspelled(f"has AWS's wrapper round five fields, though AWS writes six. {readings}")
        return _converted(fields, sunday=1)
    if len(fields) != 6 or not _YEARS.fullmatch(fields[5]):
        raise Misspelled(f"is not as AWS writes a rule: minute, hour, day, month, weekday and year. {FORM}")
    expression = _converted(fields[:5], sunday=1)
    if {fields[2], fields[4]}.isdisjoint("*?"):
        raise Misspelled("gives both a day and a weekday, which AWS does not allow. Write ? as one of them.")
    if years := _about_years(fields[5]):
        raise Misspelled(f"is an AWS rule for certain years. Write '{expression}' in UTC.{years}")
    return expression


def _readings(fields: Sequence[str], from_one: str | None, from_zero: str | None) -> str:
    """The rule to write, or both where the programs named number the weekdays differently."""
    readings = {}
    for programs, sunday in ((from_one, 1), (from_zero, 0)):
        if programs:
            with suppress(Misspelled):
                readings[_converted(fields, sunday)] = f"{programs}, where Sunday is {sunday}"
    if not readings:
        _converted(fields, sunday=0 if from_zero else 1)
    if not _numbers_weekdays(fields):
        return f"Write '{next(iter(readings))}'."
    return f"Write {', or '.join(f'{rule!r} if it is from {whence}' for rule, whence in readings.items())}."


def _about_years(years: str) -> str:
    return (
        "" if years in "*?" else f" There is no field for the year: keep to {years} with a start and an end."
    )


def _question_mark(fields: list[str]) -> str | None:
    if len(fields) != 5 or "?" not in (fields[2], fields[4]):
        return None
    readings = _readings(fields, "Quartz or AWS", "Spring or Kubernetes")
    return f"has ? beside numbered weekdays, which programs count differently. {readings}"


def _extra_fields(fields: list[str]) -> str | None:
    """Quartz and Spring put seconds first, and Quartz may add a year. AWS has the year alone."""
    if len(fields) not in (6, 7):
        return None
    found = []
    # Where the ? stands tells the two apart, unless it is the fifth field.
    year_last = len(fields) == 6 and _YEARS.fullmatch(fields[5]) and fields[5] != "?" and fields[3] != "?"
    if year_last and ("?" in (fields[2], fields[4]) or fields[5] != "*"):
        with suppress(Misspelled):
            found.append(
                f"ends in a year, as in AWS. {_readings(fields[:5], 'AWS', None)}{_about_years(fields[5])}"
            )
    if _SECONDS.fullmatch(fields[0]) and (len(fields) == 6 or _YEARS.fullmatch(fields[6])):
        with suppress(Misspelled):
            found.append(_seconds_first(fields))
    if not found:
        return None
    if year_last and len(found) == 1 and "?" not in fields and fields[5] == "*":
        with suppress(Misspelled):
            found.append(f"If instead the last field is the year, write '{_checked(fields[:5])}'.")
    return f"has {len(fields)} fields, and {' '.join(found)}"


def _seconds_first(fields: list[str]) -> str:
    seconds, rest, years = fields[0], fields[1:6], "".join(fields[6:])
    quartz = "Quartz" if "?" in rest or years else None  # Quartz insists on one ?
    spring = None if years else "Spring or node-cron"
    advice = _readings(rest, quartz, spring)
    step = re.fullmatch(r"\*|[*0]/(\d+)", seconds)
    if step and set(rest) <= {"*", "?", "*/1", "0/1"}:
        advice = f"Use an interval: every {step[1] or 1}s."
    elif not seconds.isdigit():
        advice += " That fires once in each of its minutes; for more, use an interval such as every 20s."
    elif int(seconds):
        advice += f" That fires at second 0, not {seconds}."
    return f"starts with seconds, as in {'Quartz' if years else 'Quartz and Spring'}. {advice}{_about_years(years)}"


def _scattered(fields: list[str]) -> str | None:
    """Jenkins's H and cronie's ~ choose a value for each job. Here jitter does that."""
    if len(fields) != 5:
        return None
    rule, jitter_ms, marks = [], 0, set()
    for index, (column, text) in enumerate(zip(COLUMNS, fields, strict=True)):
        items = text.split(",")
        for place, item in enumerate(items):
            if match := _SCATTERED.fullmatch(item):
                marks.add("cronie's ~" if "~" in item else "Jenkins's H")
                low, high = int(match[1] or match[3] or column.low), int(match[2] or match[4] or column.high)
                whole = (low, high) == (column.low, column.high)
                items[place] = f"{'*' if whole else f'{low}-{high}'}/{match[5]}" if match[5] else str(low)
                if index < len(_UNIT_MS):
                    jitter_ms = max(
                        jitter_ms, min(int(match[5] or high - low + 1), column.size) * _UNIT_MS[index]
                    )
        rule.append(",".join(items))
    if not marks:
        return None
    jitter = f", with jitter {format_interval(jitter_ms)} to spread the load" if jitter_ms > 0 else ""
    return f"has {' and '.join(sorted(marks))}, which picks a value for each job. Write '{_checked(rule)}'{jitter}."


def _long_step(fields: list[str]) -> str | None:
    if len(fields) != 5 or not (readings := beyond_field(fields)):
        return None
    return (
        "has a step longer than its field, so cron would match only that field's first value. "
        f"For that, write '{readings[0]}'. For even spacing, use an interval: every {readings[1]}."
    )


def _other_lasts(fields: list[str]) -> str | None:
    if len(fields) != 5:
        return None
    day = re.sub(r"(?i)(?<=\d-)L\b", "31", fields[2])
    weekday = re.sub(r"(?i)\bL(\d)\b|\b(\w+)#(?:L|-1)\b", lambda last: f"{last[1] or last[2]}L", fields[4])
    rule = [*fields[:2], day, fields[3], weekday]
    return (
        None
        if rule == fields
        else f"has another program's way to say the last day. Write '{_checked(rule)}'."
    )


def _with_command(fields: list[str]) -> str | None:
    if len(fields) < 6 or not re.search(r"[a-z]", fields[5], re.IGNORECASE):
        return None
    return f"has more after its five fields. Write '{_checked(fields[:5])}', and give a command by itself."


def _in_words(fields: list[str]) -> str | None:
    advice = phrase_as_rule(" ".join(fields))
    return advice and f"is in words, not fields. Write {advice}."


_ADVISERS: tuple[Callable[[list[str]], str | None], ...] = (
    _question_mark,
    _extra_fields,
    _scattered,
    _long_step,
    _other_lasts,
    _with_command,
    _in_words,
)
