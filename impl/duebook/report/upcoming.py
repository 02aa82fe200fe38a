"""`upcoming`: a cron rule's next times, with no store."""

from datetime import datetime, timezone, tzinfo

from duebook import values
from duebook.time.clock import SystemClock
from duebook.time.cron.rule import parse_cron
from duebook.time.instants import from_datetime, parse_instant, to_datetime
from duebook.time.zones import parse_zone

MAX_UPCOMING = 10_000


def upcoming(
    cron: str, *, tz: str | tzinfo = "UTC", after: datetime | str | None = None, n: int = 5
) -> list[datetime]:
    """The next `n` occurrences strictly after `after` (by default now), as datetimes in `tz`."""
    rule = parse_cron(cron, parse_zone(tz))
    wanted = values.count(n, "n", 0, MAX_UPCOMING)
    instant: int | None = SystemClock().read()[0]
    if isinstance(after, str):
        instant = parse_instant(after, rule.zone, "after")
    elif after is not None:
        # `from_datetime` rounds up, which would hide an occurrence less than a millisecond later.
        instant = from_datetime(after, "after") - bool(after.microsecond % 1000)
    found: list[datetime] = []
    while len(found) < wanted and instant is not None and (instant := rule.after(instant)) is not None:
        found.append(_comparable(to_datetime(instant, rule.zone)))
    return found


def _comparable(moment: datetime) -> datetime:
    """In a fold, Python holds the two passes equal, and neither equal to its own instant in UTC (PEP 495)."""
    offset = moment.utcoffset()
    if offset is None or offset == moment.replace(fold=1 - moment.fold).utcoffset():
        return moment
    return moment.replace(tzinfo=timezone(offset, moment.tzname() or ""))
