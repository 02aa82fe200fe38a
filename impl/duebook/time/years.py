"""The calendar a year at a time. Days are counted from the epoch."""

from datetime import date

from duebook.time.durations import DAY_MS

MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
WEEKDAYS = ("Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday")

_EPOCH_ORDINAL = date(1970, 1, 1).toordinal()

# Zone data lists single clock changes up to 2087. After that every zone follows one yearly rule.
FIRST_REGULAR_YEAR = 2101

MONTH_DAYS = (31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)  # in a leap year


def year_of(ms: int) -> int:
    return date.fromordinal(ms // DAY_MS + _EPOCH_ORDINAL).year


def date_of(day: int) -> date:
    return date.fromordinal(day + _EPOCH_ORDINAL)


def day_of(year: int, month: int, day: int) -> int:
    """Unlike `date`, it takes any year."""
    return first_day(year) + sum(MONTH_DAYS[: month - 1]) - (month > 2 and not _is_leap(year)) + day - 1


def month_length(year: int, month: int) -> int:
    return 28 if month == 2 and not _is_leap(year) else MONTH_DAYS[month - 1]


def _is_leap(year: int) -> bool:
    return year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)


def first_day(year: int) -> int:
    past = year - 1
    return past * 365 + past // 4 - past // 100 + past // 400 + 1 - _EPOCH_ORDINAL


def shape(year: int) -> tuple[bool, int]:
    """Whether it is a leap year, and the weekday it starts on (Sunday is 0). There are 14 shapes."""
    return _is_leap(year), (first_day(year) + 4) % 7


_REGULAR_YEARS = {shape(year): year for year in range(FIRST_REGULAR_YEAR, FIRST_REGULAR_YEAR + 28)}


def year_like(year: int) -> int:
    """A year with the same calendar and, in every zone, the same clock changes."""
    return year if year < FIRST_REGULAR_YEAR else _REGULAR_YEARS[shape(year)]
