"""`upcoming`: a rule's next times, with no store. They are those that `add` would give it."""

from datetime import datetime, timezone, tzinfo

from duebook import values
from duebook.core.planning import draft
from duebook.errors import Refused
from duebook.options import Dates, Duration, Instant
from duebook.plans import Door, Plan
from duebook.report.views import Schedule
from duebook.time.clock import SystemClock
from duebook.time.instants import from_datetime, parse_instant, to_datetime

MAX_UPCOMING = 10_000


def upcoming(
    cron: str | None = None,
    *,
    every: Duration | None = None,
    start: Instant | None = None,
    until: Instant | None = None,
    exclude: Dates | None = None,
    tz: str | tzinfo | None = None,
    after: datetime | str | None = None,
    n: int = 5,
) -> list[datetime]:
    """The next `n` occurrences strictly after `after` (by default now), as datetimes in the rule's zone.

    An interval with no `start` counts from `after`.
    """
    if values.is_blank(cron) == values.is_blank(every):
        raise Refused("invalid_selector", "Give exactly one of cron and every, such as cron='0 9 * * *'.")
    plan = Door(zone="UTC").plan(
        "any", cron=cron, every=every, start=start, until=until, exclude=exclude, tz=tz
    )
    wanted, zone = values.count(n, "n", 0, MAX_UPCOMING), plan.terms.zone
    if after is None:
        after_ms = SystemClock().read()[0]
    elif isinstance(after, str):
        after_ms = parse_instant(after, zone, "after")
    else:
        # `from_datetime` rounds up, which would hide an occurrence less than a millisecond later.
        after_ms = from_datetime(after, "after") - bool(after.microsecond % 1000)
    try:
        found = preview(plan, after_ms).coming_ms(wanted)
    except Refused as problem:
        if problem.code not in ("empty_window", "not_future"):
            raise
        found = []
    return [_comparable(to_datetime(ms, zone)) for ms in found]


def preview(plan: Plan, now_ms: int) -> Schedule:
    """The schedule that adding the plan at that time would make."""
    return Schedule(draft(plan, now_ms))


def _comparable(moment: datetime) -> datetime:
    """In a fold, Python holds the two passes equal, and neither equal to its own instant in UTC (PEP 495)."""
    offset = moment.utcoffset()
    if offset is None or offset == moment.replace(fold=1 - moment.fold).utcoffset():
        return moment
    return moment.replace(tzinfo=timezone(offset, moment.tzname() or ""))
