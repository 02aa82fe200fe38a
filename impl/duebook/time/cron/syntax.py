"""Which cron expressions are accepted, and the values that each field stands for."""

import re
from functools import lru_cache
from typing import NamedTuple, cast

from duebook.errors import quoted
from duebook.time.spelling import MONTHS, WEEKDAYS, Misspelled, name_index

MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
MONTH_DAYS = (31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)
FORM = "Write five fields (minute, hour, day of month, month, weekday), such as '0 9 * * 1-5'."


class Column(NamedTuple):
    """One of the five fields. `size` is how many different values it has."""

    name: str
    cronsim_name: str
    low: int
    high: int
    size: int
    names: tuple[str, ...] = ()


MINUTE = Column("minute", "MINUTE", 0, 59, 60)
HOUR = Column("hour", "HOUR", 0, 23, 24)
DAY = Column("day of month", "DAY", 1, 31, 31)
MONTH = Column("month", "MONTH", 1, 12, 12, MONTHS)
WEEKDAY = Column("weekday", "DOW", 0, 7, 7, WEEKDAYS)
COLUMNS = (MINUTE, HOUR, DAY, MONTH, WEEKDAY)

_ITEM = re.compile(r"(?:\*|(\w+)(?:-(\w+))?)(?:/(\d+))?", re.ASCII)
_EXTENSION = re.compile(r".*#.*|L(W|-\d+)?|\d+[LW]|[A-Z]{3}L", re.ASCII)


def five_fields(expression: str) -> list[str]:
    """The fields as written, with a macro expanded."""
    fields = expression.split()
    if fields and fields[0].startswith("@"):
        macro = " ".join(fields).lower()
        if macro in MACROS:
            return MACROS[macro].split()
        if macro == "@reboot":
            raise Misspelled(f"is not a time. {FORM}")
        if fields[0].lower() == "@every":
            raise Misspelled("is an interval, not a cron rule. Use an interval, such as every 90m.")
        raise Misspelled(f"is not a known macro. Write five fields, or one of {', '.join(MACROS)}.")
    if fields and fields[0].upper().startswith(("CRON_TZ=", "TZ=")):
        raise Misspelled(
            "starts with a zone. Write only the five fields, and give the zone as its own option."
        )
    if len(fields) > 5 and any(field[0] in ",-/" or field[-1] in ",-/" for field in fields):
        raise Misspelled(
            "has a space inside a field. Write lists, ranges and steps without one, as in mon,fri."
        )
    if len(fields) in (6, 7):
        raise Misspelled(f"has {len(fields)} fields, but there is none for seconds or years. {FORM}")
    if len(fields) != 5:
        raise Misspelled(f"is not a cron rule. {FORM}")
    return fields


@lru_cache(maxsize=4096)
def field_values(column: Column, text: str) -> tuple[int, ...]:
    """The values that a field matches, ascending. Sunday is 0."""
    from cronsim.cronsim import Field

    # cronsim also takes L, W and #, and reads odd nestings, so it is shown only checked, numeric items.
    numeric = ",".join(_numeric_item(column, item) for item in text.split(","))
    values = cast(set[int], Field[column.cronsim_name].parse(numeric))
    return tuple(sorted({value % 7 for value in values} if column is WEEKDAY else values))


def _numeric_item(column: Column, item: str) -> str:
    if item == "?":
        raise Misspelled(f"has ? as its {column.name}, which only Quartz reads. Write * instead.")
    if column in (DAY, WEEKDAY) and _EXTENSION.fullmatch(item.upper()):
        raise Misspelled(
            f"has {quoted(item)} as its {column.name}, but L, W and # are not supported. "
            "Write a range of days, such as 28-31 or 1-7, and check the date in the action."
        )
    match = _ITEM.fullmatch(item)
    if not match:
        raise _bad_value(column, item)
    first, last, step = match.groups()
    if step and not 1 <= int(step) <= column.size:
        raise Misspelled(
            f"has the step {quoted(item)}, but a step counts within the {column.name} field. "
            f"Write a step from 1 to {column.size}, or use an interval, such as every 90m."
        )
    suffix = f"/{step}" if step else ""
    if first is None:
        return f"*{suffix}"
    start = _value(column, first)
    if last is None:
        return f"{start}{suffix}"
    end = _value(column, last)
    if column is WEEKDAY and end == 0 < start:
        end = 7
    if end < start:
        raise Misspelled(
            f"has the backward range {quoted(item)}, which crons read differently. "
            f"Write {_forward(column, start, end, int(step or 1))}."
        )
    return f"{start}-{end}{suffix}"


def _value(column: Column, word: str) -> int:
    if word.isdigit() and column.low <= int(word) <= column.high:
        return int(word)
    index = name_index(word, column.names)
    if index is None:
        raise _bad_value(column, word)
    return column.low + index


def _forward(column: Column, start: int, end: int, step: int) -> str:
    """A backward range, written as what it most likely means."""
    top = column.low + column.size - 1
    values = [*range(start, top + 1), *range(column.low, end + 1)][::step]
    if column.names:
        return ",".join(column.names[value - column.low][:3].lower() for value in values)
    if step > 1:
        return ",".join(map(str, values))
    return ",".join(f"{a}-{b}" if a < b else str(a) for a, b in ((start, top), (column.low, end)))


def _bad_value(column: Column, text: str) -> Misspelled:
    names = f" or {column.names[0][:3].lower()} to {column.names[-1][:3].lower()}" if column.names else ""
    return Misspelled(
        f"has {quoted(text)} in its {column.name} field. Write {column.low} to {column.high}{names}, "
        "as a value, a list (1,3), a range (1-5), a step (*/2) or *."
    )
