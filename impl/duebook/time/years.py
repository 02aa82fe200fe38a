"""The calendar a year at a time. Days are counted from the epoch."""

from datetime import date

from duebook.time.durations import DAY_MS

_EPOCH_ORDINAL = date(1970, 1, 1).toordinal()

# Zone data lists single clock changes up to 2087. After that every zone follows one yearly rule.
_FIRST_REGULAR_YEAR = 2101


def year_of(ms: int) -> int:
    return date.fromordinal(ms // DAY_MS + _EPOCH_ORDINAL).year


def first_day(year: int) -> int:
    past = year - 1
    return past * 365 + past // 4 - past // 100 + past // 400 + 1 - _EPOCH_ORDINAL


def shape(year: int) -> tuple[bool, int]:
    """Whether it is a leap year, and the weekday it starts on (Sunday is 0). There are 14 shapes."""
    return first_day(year + 1) - first_day(year) == 366, (first_day(year) + 4) % 7


_REGULAR_YEARS = {shape(year): year for year in range(_FIRST_REGULAR_YEAR, _FIRST_REGULAR_YEAR + 28)}


def year_like(year: int) -> int:
    """A year with the same calendar and, in every zone, the same clock changes."""
    return year if year < _FIRST_REGULAR_YEAR else _REGULAR_YEARS[shape(year)]
