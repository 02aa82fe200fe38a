"""The rules that speak of local dates: intervals on the calendar, and excluded dates."""

from calendar import monthrange
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, date, datetime, timedelta
from itertools import count, pairwise

from duebook_model.zones import DAY_MS, EPOCH, MILLISECOND, instants_of, load_zone

MAX_DAYS, MAX_MONTHS, MAX_EXCLUSIONS = 365_000, 12_000, 1000

Exclude = Sequence[Sequence[str]]  # pairs of dates, the first and the last that are excluded


def local(instant: int, zone: str) -> datetime:
    return (EPOCH.replace(tzinfo=UTC) + instant * MILLISECOND).astimezone(load_zone(zone))


def is_zone(zone: str) -> bool:
    try:
        load_zone(zone)
    except ValueError:
        return False
    return True


def is_interval(days: int | None, months: int | None, zone: str) -> bool:
    """Whether a calendar rule is valid."""
    by_days = months is None and days is not None and 1 <= days <= MAX_DAYS
    by_months = days is None and months is not None and 1 <= months <= MAX_MONTHS
    return (by_days or by_months) and is_zone(zone)


def by_step(
    days: int | None, months: int | None, zone: str, anchor: int, low: int, high: int, backward: bool = False
) -> Iterator[Sequence[int]]:
    """What a calendar rule yields in `(low, high]`, one run for each `k`. With `backward`, the last comes first."""
    origin = local(anchor, zone).replace(tzinfo=None)
    # Any `k` just outside the range would do to start from.
    edge = local(high if backward else low, zone).replace(tzinfo=None)
    months_apart = 12 * (edge.year - origin.year) + edge.month - origin.month
    near = (edge - origin).days // days if days else months_apart // (months or 1)
    for k in count(near + 2, -1) if backward else count(near - 1):
        for instant in (anchor,) if k == 0 else _step(origin, k * (days or 0), k * (months or 0), zone):
            if instant <= low if backward else instant > high:
                return
            if low < instant <= high:
                yield (instant,)


def _step(origin: datetime, days: int, months: int, zone: str) -> Sequence[int]:
    """What the anchor's local time yields, so many days or months on. Past the year 9999, an instant too late."""
    year, month = divmod(12 * origin.year + origin.month - 1 + months, 12)
    try:
        first = origin.replace(year=year, month=month + 1, day=1)
        moved = first.replace(day=min(origin.day, monthrange(year, month + 1)[1])) + timedelta(days=days)
    except (ValueError, OverflowError):
        return (2**62 if days + months > 0 else -1,)
    return instants_of(load_zone(zone), (moved - EPOCH) // MILLISECOND, fixed_time=True)


def is_exclude(exclude: Exclude) -> bool:
    """Whether these are ranges of dates, in order, with at least one date between each and the next."""
    try:
        ranges = [(date.fromisoformat(first), date.fromisoformat(last)) for first, last in exclude]
    except ValueError:
        return False
    return (
        len(ranges) <= MAX_EXCLUSIONS
        and [list(map(str, each)) for each in ranges] == list(map(list, exclude))
        and all(date(1970, 1, 1) <= first <= last <= date(9998, 12, 31) for first, last in ranges)
        and all((later[0] - earlier[1]).days > 1 for earlier, later in pairwise(ranges))
    )


def without(
    runs: Iterable[Sequence[int]], exclude: Exclude, zone: str, backward: bool = False
) -> Iterator[Sequence[int]]:
    """The runs, less each instant whose local date is excluded. `backward` says that the last run comes first.

    A run may hold billions of instants, so it is halved until each part is wholly kept or wholly dropped.
    """
    for run in runs:
        earliest, latest = _dates_within(run, zone) if exclude else ("", "")
        if all(latest < first or last < earliest for first, last in exclude):
            yield run
        elif not any(first <= earliest and latest <= last for first, last in exclude):
            halves = [run[: len(run) // 2], run[len(run) // 2 :]]
            yield from without(halves[::-1] if backward else halves, exclude, zone, backward)


def _dates_within(run: Sequence[int], zone: str) -> tuple[str, str]:
    """Two dates between which all the local dates of a run lie. They are exact unless the clocks may change."""
    first, last = local(run[0], zone), local(run[-1], zone)
    steady = run[-1] - run[0] <= DAY_MS and first.utcoffset() == last.utcoffset()
    margin = timedelta(days=0 if steady else 1)
    return str(first.date() - margin), str(last.date() + margin)
