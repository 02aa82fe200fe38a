"""Past and coming fires as marks on one axis, with now in the middle."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from duebook.core.occurrences import first_after
from duebook.core.records import Schedule
from duebook.store.browsing import fire_marks
from duebook.store.transaction import Transaction

SPANS = {"10m": 600_000, "1h": 3_600_000, "6h": 21_600_000, "1d": 86_400_000, "7d": 604_800_000}
"""How far the axis reaches to each side."""
MARKS = 24
"""The most on each side of one row. A band stands for the rest."""


class Mark(NamedTuple):
    percent: float
    at: int
    state: str
    fire: int | None = None


class Row(NamedTuple):
    schedule: Schedule
    marks: list[Mark]
    bands: list[tuple[float, float]]


class Timeline(NamedTuple):
    span: str
    ticks: list[int]
    rows: list[Row]


def coming(schedule: Schedule, now: int) -> Iterator[int]:
    """When its fires will be due. Of the occurrences that are overdue, only the first is given."""
    times, occurrence = schedule.terms.times, schedule.next
    made = schedule.made
    while occurrence is not None and (times is None or made < times):
        yield occurrence + schedule.offset_ms
        occurrence, made = first_after(schedule, max(occurrence, now - schedule.offset_ms)), made + 1


def timeline(transaction: Transaction, schedules: list[Schedule], span: str | None) -> Timeline:
    now = transaction.wall_ms
    if span not in SPANS or span is None:
        span = _fitting_span(schedules, now)
    reach = SPANS[span]

    def percent(at: int) -> float:
        return round(min(max(50 + 50 * (at - now) / reach, 0), 100), 2)

    rows = []
    for schedule in schedules:
        past = [
            Mark(percent(due), due, s, id) for id, due, s in fire_marks(transaction, schedule.id, MARKS + 1)
        ]
        ahead = [
            Mark(percent(due), due, "coming" if due > now else "overdue")
            for due in islice(coming(schedule, now), MARKS + 1)
        ]
        bands = []
        if len(past) > MARKS and past[MARKS].percent > 0:
            bands.append((percent(schedule.created), past[MARKS - 1].percent))
        if len(ahead) > MARKS and ahead[MARKS].percent < 100:
            bands.append((ahead[MARKS - 1].percent, 100 if schedule.end is None else percent(schedule.end)))
        shown = [m for m in past[:MARKS] + ahead[:MARKS] if abs(m.at - now) <= reach or m.state == "overdue"]
        rows.append(Row(schedule, sorted(shown, key=lambda mark: (mark.state == "failed", mark.at)), bands))
    return Timeline(span, [now + step * reach // 2 for step in range(-2, 3)], rows)


def _fitting_span(schedules: Iterable[Schedule], now: int) -> str:
    """The shortest in which most rows have a few marks."""
    distances = sorted(
        max((abs(due - now) for due in islice(coming(schedule, now), 3)), default=abs(now - schedule.created))
        for schedule in schedules
    )
    middle = distances[len(distances) // 2] if distances else 0
    return next((name for name, reach in SPANS.items() if middle <= reach), "7d")
