"""Which cron expressions are accepted, and the values that each field stands for."""

import re
from functools import lru_cache
from typing import Literal, NamedTuple

from duebook.errors import quoted
from duebook.time.misspelled import Misspelled
from duebook.time.spelling import name_index
from duebook.time.years import MONTHS, WEEKDAYS

MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
FORM = "Write five fields (minute, hour, day of month, month, weekday), such as '0 9 * * 1-5'."


class Column(NamedTuple):
    """One of the five fields. `size` is how many different values it has."""

    name: str
    low: int
    high: int
    size: int
    names: tuple[str, ...] = ()


MINUTE = Column("minute", 0, 59, 60)
HOUR = Column("hour", 0, 23, 24)
DAY = Column("day of month", 1, 31, 31)
MONTH = Column("month", 1, 12, 12, MONTHS)
WEEKDAY = Column("weekday", 0, 7, 7, WEEKDAYS)
COLUMNS = (MINUTE, HOUR, DAY, MONTH, WEEKDAY)

_ITEM = re.compile(r"(?:\*|(\w+)(?:-(\w+))?)(?:/(\d+))?", re.ASCII)
_FROM_END = re.compile(r"L(?:-(\d+))?", re.ASCII)
_NEAREST = re.compile(r"(\d+)W", re.ASCII)
_NTH = re.compile(r"(\d+|[a-z]{3,})(?:L|#(\d+))", re.ASCII | re.IGNORECASE)
_MOVING_FORMS = {DAY: " It also takes L, L-3, LW and 15W.", WEEKDAY: " It also takes friL and mon#1."}


class MovingDay(NamedTuple):
    """A day whose date differs from month to month.

    `L` is `n` days before the last, `LW` the last day from Monday to Friday, and `W` the one of those nearest to
    day `n`. `#` is the `n`th such `weekday`, or the last if `n` is -1.
    """

    form: Literal["L", "LW", "W", "#"]
    n: int = 0
    weekday: int = 0

    def date_in(self, length: int, first_weekday: int) -> int | None:
        """Its date in a month of this many days that starts on this weekday, if that month has it."""
        if self.form == "L":
            date = length - self.n
        elif self.form == "#":
            first = 1 + (self.weekday - first_weekday) % 7
            date = first + 7 * (self.n - 1 if self.n > 0 else (length - first) // 7)
        else:
            date = self.n or length
            weekday = (first_weekday + date - 1) % 7
            if weekday == 6 and date <= length:
                date += -1 if date > 1 else 2
            elif weekday == 0:
                date += -2 if date == length else 1
        return date if 1 <= date <= length else None


def five_fields(expression: str) -> list[str]:
    """The fields as written, with a macro expanded."""
    fields = expression.split()
    if fields and fields[0].startswith("@"):
        macro = " ".join(fields).lower()
        if macro in MACROS:
            return MACROS[macro].split()
        if macro == "@reboot":
            raise Misspelled(f"is not a time. Put the line in a crontab, and import that. {FORM}")
        raise Misspelled(f"is not a known macro. Write five fields, or one of {', '.join(MACROS)}.")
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
    """The values that a field matches in every month alike, ascending. Sunday is 0."""
    plain = (item for item in text.split(",") if not _moving_day(column, item))
    values = {value for item in plain for value in _item_values(column, item)}
    return tuple(sorted({value % 7 for value in values} if column is WEEKDAY else values))


@lru_cache(maxsize=4096)
def moving_days(column: Column, text: str) -> tuple[MovingDay, ...]:
    """The items of a field that are written with L, W or #."""
    return tuple(sorted({day for item in text.split(",") if (day := _moving_day(column, item))}))


def _moving_day(column: Column, item: str) -> MovingDay | None:
    word = item.upper()
    if column is DAY and word == "LW":
        return MovingDay("LW")
    if column is DAY and (match := _FROM_END.fullmatch(word)):
        if int(match[1] or 0) > 30:
            raise Misspelled(f"has {quoted(item)}, which no month is long enough for. Write L-1 to L-30.")
        return MovingDay("L", int(match[1] or 0))
    if column is DAY and (match := _NEAREST.fullmatch(word)):
        return MovingDay("W", value_of(column, match[1]))
    if column is WEEKDAY and (match := _NTH.fullmatch(item)):
        if match[2] and not 1 <= int(match[2]) <= 5:
            raise Misspelled(
                f"has {quoted(item)}, but a weekday comes at most five times in a month. "
                f"Write {match[1]}#1 to {match[1]}#5, or {match[1]}L for the last."
            )
        return MovingDay("#", int(match[2] or -1), value_of(column, match[1]) % 7)
    return None


def _item_values(column: Column, item: str) -> range:
    if item == "?":
        raise Misspelled(f"has ? as its {column.name}, which crons read differently. Write * or a value.")
    match = _ITEM.fullmatch(item)
    if not match:
        raise _bad_value(column, item)
    first, last, step = match.groups()
    if step and not 1 <= int(step) <= column.size:
        raise Misspelled(
            f"has the step {quoted(item)}, but a step counts within the {column.name} field. "
            f"Write a step from 1 to {column.size}, or use an interval, such as every 90m."
        )
    start = value_of(column, first) if first else column.low
    end = value_of(column, last) if last else start if first and not step else column.high
    if column is WEEKDAY and end == 0 < start:
        end = 7
    if end < start:
        raise Misspelled(
            f"has the backward range {quoted(item)}, which crons read differently. "
            f"Write {forward(column, start, end, int(step or 1))}."
        )
    return range(start, end + 1, int(step or 1))


def value_of(column: Column, word: str) -> int:
    if word.isdigit() and column.low <= int(word) <= column.high:
        return int(word)
    index = name_index(word, column.names)
    if index is None:
        raise _bad_value(column, word)
    return column.low + index


def forward(column: Column, start: int, end: int, step: int) -> str:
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
        f"as a value, a list (1,3), a range (1-5), a step (*/2) or *.{_MOVING_FORMS.get(column, '')}"
    )
