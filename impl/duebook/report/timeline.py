"""Past and coming fires as marks on one axis, with now in the middle."""

from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

from duebook.core.records import Schedule
from duebook.report import views
from duebook.report.times import coming, goes_on_until
from duebook.store import browsing
from duebook.store.transaction import Transaction

SPANS = {"10m": 600_000, "1h": 3_600_000, "6h": 21_600_000, "1d": 86_400_000, "7d": 604_800_000}
"""How far the axis reaches to each side."""
MARKS = 24
"""The most on each side of one row. A band stands for the rest, but failures are drawn over it."""
STEPS = 200
"""How finely each side of the axis tells times apart."""


class Mark(NamedTuple):
    percent: float
    at: int
    state: str
    fire: int | None = None


class Row(NamedTuple):
    schedule: views.Schedule
    marks: list[Mark]
    bands: list[tuple[float, float]]


class Timeline(NamedTuple):
    span: str
    ticks: list[int]
    rows: list[Row]


def timeline(transaction: Transaction, schedules: list[Schedule], span: str | None) -> Timeline:
    now = transaction.wall_ms
    if span not in SPANS or span is None:
        span = _fitting_span(schedules, now)
    reach = SPANS[span]
    ticks = [now + step * reach // 2 for step in range(-2, 3)]
    return Timeline(span, ticks, [_row(transaction, schedule, reach) for schedule in schedules])


def _row(transaction: Transaction, schedule: Schedule, reach: int) -> Row:
    now, step_ms = transaction.wall_ms, reach // STEPS

    def percent(at: int) -> float:
        return round(min(max(50 + 50 * (at - now) / reach, 0), 100), 2)

    fires = browsing.fire_marks(transaction, schedule.id, MARKS + 1)
    ahead = list(islice(coming(schedule, now), MARKS + 1))
    bands = []
    if len(fires) > MARKS and fires[MARKS][1] > now - reach:
        last_drawn, its_due, _ = fires[MARKS - 1]
        bands.append((percent(max(schedule.created, schedule.terms.start or 0)), percent(its_due)))
        fires[MARKS:] = browsing.failure_marks(transaction, schedule.id, last_drawn, now - reach, step_ms)
    if len(ahead) > MARKS and ahead.pop() < now + reach:
        end = goes_on_until(schedule, range(now, now + reach + 1, step_ms))
        bands.append((percent(ahead[-1]), percent(end)))
    marks = [Mark(percent(due), due, state, fire) for fire, due, state in fires]
    marks += [Mark(percent(due), due, "coming" if due > now else "overdue") for due in ahead]
    shown = [mark for mark in marks if abs(mark.at - now) <= reach or mark.state == "overdue"]
    return Row(
        views.Schedule(schedule), sorted(shown, key=lambda mark: (mark.state == "failed", mark.at)), bands
    )


def _fitting_span(schedules: Iterable[Schedule], now: int) -> str:
    """The shortest in which most rows have a few marks."""
    distances = sorted(
        max((abs(due - now) for due in islice(coming(schedule, now), 3)), default=abs(now - schedule.created))
        for schedule in schedules
    )
    middle = distances[len(distances) // 2] if distances else 0
    return next((name for name, reach in SPANS.items() if middle <= reach), "7d")
