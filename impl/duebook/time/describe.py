"""Rules in plain words, and warnings about those that rarely mean what they say."""

from collections.abc import Callable, Sequence
from itertools import groupby, pairwise

from duebook.time.cron.fields import CronDays
from duebook.time.cron.rule import CronRule, parse_cron
from duebook.time.cron.syntax import COLUMNS, DAY, HOUR, MINUTE, MONTH, Column, MovingDay, field_values
from duebook.time.durations import format_interval
from duebook.time.instants import to_datetime
from duebook.time.years import MONTH_DAYS, MONTHS, WEEKDAYS

_MOST_TIMES_LISTED = 6
_NTH_WORDS = {1: "first", 2: "second", 3: "third", 4: "fourth", 5: "fifth", -1: "last"}
_STEP_WORDS = {MINUTE: ("minute", "hour"), HOUR: ("hour", "day"), MONTH: ("month", "year")}


def describe_rule(
    zone: str, anchor: int, *, cron: str | None = None, every_ms: int = 0, days: int = 0, months: int = 0
) -> str:
    """Any recurring rule, such as "every 2 weeks on Tuesday at 10:00 (Europe/London)" or "every 90m"."""
    if cron is not None:
        return f"{describe_cron(parse_cron(cron, zone))} ({zone})"
    if every_ms:
        return f"every {format_interval(every_ms)}"
    first = to_datetime(anchor, zone)
    if days:
        weeks, rest = divmod(days, 7)
        when = (
            _every(days, "day") if rest else f"{_every(weeks, 'week')} on {WEEKDAYS[first.isoweekday() % 7]}"
        )
    elif months % 12:
        short = " (or the last day of a shorter month)" if first.day > 28 else ""
        when = f"{_every(months, 'month')} on the {ordinal(first.day)}{short}"
    else:
        short = " (or the 28th)" if (first.month, first.day) == (2, 29) else ""
        when = f"{_every(months // 12, 'year')} on {first.day} {MONTHS[first.month - 1]}{short}"
    return f"{when} at {first:%H:%M:%S}".removesuffix(":00") + f" ({zone})"


def describe_exclusions(exclude: Sequence[Sequence[str]], most: int = 6) -> str:
    """Such as "2030-12-24 to 2030-12-26 and 2031-01-01". Past `most` ranges, the rest are only counted."""
    shown = [first if first == last else f"{first} to {last}" for first, last in exclude[:most]]
    return _joined([*shown, f"{len(exclude) - most} more"] if len(exclude) > most else shown or ["nothing"])


def _every(n: int, unit: str) -> str:
    return f"every {unit}" if n == 1 else f"every {n} {unit}s"


def describe_cron(rule: CronRule) -> str:
    """The rule without its zone, such as "at 09:00 on weekdays"."""
    fields = rule.fields
    times, days = _times(fields.minutes, fields.hours), _days(fields.calendar)
    if days == "every day" and times.startswith("every"):
        return times
    return f"{times} {days}"


def cron_warnings(rule: CronRule) -> list[str]:
    """What the rule does that its writer may not expect."""
    texts = rule.expression.split(" ")
    warnings = [_day_fields_warning(rule.fields.calendar)]
    warnings += map(_step_warning, COLUMNS, texts)
    warnings.append(_short_months_warning(rule.fields.calendar))
    return [warning for warning in warnings if warning]


def _times(minutes: Sequence[int], hours: Sequence[int]) -> str:
    minute_step, hour_step = _even_step(minutes, 60), _even_step(hours, 24)
    few = len(minutes) * len(hours) <= _MOST_TIMES_LISTED
    if len(minutes) == 1 and hour_step and len(hours) > 3:
        every = "every hour" if hour_step == 1 else f"every {hour_step} hours"
        return f"{every} at :{minutes[0]:02}" if minutes[0] else every
    if few:
        return "at " + _joined([f"{hour:02}:{minute:02}" for hour in hours for minute in minutes])
    if minute_step and len(minutes) > 1:
        every = "every minute" if minute_step == 1 else f"every {minute_step} minutes"
    elif len(minutes) == 1:
        every = "every hour"
    else:
        every = "every hour at " + _listed(minutes, lambda minute: f":{minute:02}")
    if len(hours) == 24:
        return every
    runs = _runs(hours)
    if len(minutes) == 1 and all(len(run) == 1 for run in runs):
        return "at " + _joined([f"{hour:02}:{minutes[0]:02}" for hour in hours])
    stretches = [
        f"at {run[0]:02}:{minutes[0]:02}"
        if len(run) == len(minutes) == 1
        else f"from {run[0]:02}:{minutes[0]:02} to {run[-1]:02}:{minutes[-1]:02}"
        for run in runs
    ]
    return f"{every} {_joined(stretches)}"


def _days(calendar: CronDays) -> str:
    any_day, any_weekday = len(calendar.days) == 31, len(calendar.weekdays) == 7
    months = "" if len(calendar.months) == 12 else _listed(calendar.months, lambda month: MONTHS[month - 1])
    within = f" in {months}" if months else ""
    if (any_day or any_weekday) if calendar.either else (any_day and any_weekday):
        return f"every day{within}"
    of_month = f" of {months or 'every month'}"
    weekdays = _weekdays(calendar) + (of_month if calendar.moving_weekdays else within)
    if any_day:
        return f"on {weekdays}"
    dates = f"on {_dates(calendar)}{of_month}"
    if any_weekday:
        return dates
    if calendar.either:
        return f"{dates}, and also on {weekdays}"
    return f"{dates}, but only on {_weekdays(calendar)}"


def _weekdays(calendar: CronDays) -> str:
    from_monday = sorted(weekday or 7 for weekday in calendar.weekdays)
    plain = [WEEKDAYS[weekday % 7] + "s" for weekday in from_monday]
    if from_monday == [1, 2, 3, 4, 5]:
        plain = ["weekdays"]
    in_order = sorted(calendar.moving_weekdays, key=lambda day: (day.n % 7, day.weekday or 7))
    return _joined([*plain, *map(_moving, in_order)])


def _dates(calendar: CronDays) -> str:
    days = calendar.days
    plain = ["odd days"] if list(days) == list(range(1, 32, 2)) else _items(days, ordinal)
    plain[:1] = [f"the {first}" for first in plain[:1]]
    return _joined([*plain, *map(_moving, calendar.moving_days)])


def _moving(day: MovingDay) -> str:
    if day.form == "#":
        return f"the {_NTH_WORDS[day.n]} {WEEKDAYS[day.weekday]}"
    if day.form == "W":
        return f"the weekday nearest the {ordinal(day.n)}"
    if day.form == "LW":
        return "the last weekday"
    if day.n < 2:
        return "the day before the last day" if day.n else "the last day"
    return f"the day {day.n} days before the last day"


def ordinal(day: int) -> str:
    return f"{day}{'th' if 11 <= day <= 13 else {1: 'st', 2: 'nd', 3: 'rd'}.get(day % 10, 'th')}"


def _day_fields_warning(calendar: CronDays) -> str | None:
    any_day, any_weekday = len(calendar.days) == 31, len(calendar.weekdays) == 7
    if calendar.either and any_day != any_weekday:
        full = "day of month" if any_day else "weekday"
        return (
            f"The day of month and the weekday are ORed, and the {full} matches every day, so the rule "
            f"fires every day. Write * as the {full}."
        )
    if any_day or any_weekday:
        return None
    dates, weekdays = _dates(calendar), _weekdays(calendar)
    if not calendar.either:
        return f"A day field starts with *, so both must match: it fires on {dates} only on {weekdays}."
    return (
        f"The day of month and the weekday are ORed, as in cron: it fires on {dates}, and also on "
        f"{'all ' if calendar.weekdays else ''}{weekdays}. For one weekday in the month, write * as the day, and the "
        "weekday like mon#1 (the first Monday) or friL (the last Friday)."
    )


def _step_warning(column: Column, text: str) -> str | None:
    """Only for a step over the whole field: one with a range of its own says where it ends."""
    start, _, step_text = text.partition("/")
    if not step_text.isdigit() or "-" in start or "," in start or (step := int(step_text)) == 1:
        return None
    if column is DAY:
        return (
            f"The step in {text} starts again each month, so fires are not always {step} days apart. "
            f"For even spacing, use an interval: every {step}d."
        )
    if column.size % step == 0:
        return None
    unit, whole = _STEP_WORDS.get(column, ("day", "week"))
    values = field_values(column, text)
    warning = (
        f"The step in {text} starts again each {whole}, so fires are not always {step} {unit}s apart: "
        f"it matches {column.name} {_listed(values, str)}."
    )
    return (
        warning if column is MONTH else f"{warning} For even spacing, use an interval: every {step}{unit[0]}."
    )


def _short_months_warning(calendar: CronDays) -> str | None:
    """Only for a late day that stands alone: 28-31 and */2 lose nothing that their writer counted on."""
    days = calendar.days
    late = [run[0] for run in _runs(days) if run[0] > 28]
    late = sorted(late + [day.n for day in calendar.moving_days if day.form == "W" and day.n > 28])
    stepped = (
        len(days) > 2 and len({later - earlier for earlier, later in pairwise(days)}) == 1 and days[0] < 29
    )
    if not late or stepped or MovingDay("L") in calendar.moving_days:
        return None
    lacking = [
        MONTHS[month - 1] + (" (outside leap years)" if late[-1] == 29 else "")
        for month in calendar.months
        if late[-1] > (28 if month == 2 else MONTH_DAYS[month - 1])
    ]
    if not lacking:
        return None
    return (
        f"There is no day {late[-1]} in {_joined(lacking)}, and that fire is not moved to another day. "
        "To fire every time, write a day up to 28, or L for the last day of the month."
    )


def _even_step(values: Sequence[int], size: int) -> int | None:
    """The step, if the values cut the whole field into equal parts from 0."""
    step = size // len(values)
    return step if size % step == 0 and list(values) == list(range(0, size, step)) else None


def _runs(values: Sequence[int]) -> list[list[int]]:
    groups = groupby(enumerate(values), key=lambda pair: pair[1] - pair[0])
    return [[value for _, value in group] for _, group in groups]


def _listed(values: Sequence[int], word: Callable[[int], str]) -> str:
    return _joined(_items(values, word))


def _items(values: Sequence[int], word: Callable[[int], str]) -> list[str]:
    items: list[str] = []
    for run in _runs(values):
        items += [f"{word(run[0])} to {word(run[-1])}"] if len(run) > 2 else map(word, run)
    return items


def _joined(items: Sequence[str]) -> str:
    return f"{', '.join(items[:-1])} and {items[-1]}" if len(items) > 1 else items[0]
