"""How often a schedule will fire. Each fire of a prompt costs a model's turn, so the tools bound this and report it."""

from duebook.core import records
from duebook.core.occurrences import span_of
from duebook.plans import Plan
from duebook.report.views import Schedule
from duebook.time.durations import DAY_MS

_SAMPLED_OCCURRENCES = 100
_SAMPLED_DAYS = 28
_COUNT_CAP = 1_000_000


def shortest_gap_ms(plan: Plan, now_ms: int) -> int | None:
    """Between two occurrences of its rule. None if that is never less than a day."""
    rule = plan.terms.rule
    if rule is None:
        return plan.terms.every_ms or None
    gaps, last = list[int](), rule.after(now_ms)
    while last is not None and len(gaps) < _SAMPLED_OCCURRENCES and (following := rule.after(last)):
        gaps.append(following - last)
        last = following
    return min(gaps, default=None)


def fires_to_come(schedule: Schedule) -> int | None:
    """None if it has no end."""
    record = schedule.record
    left = None if record.terms.times is None else record.terms.times - record.made
    if record.end is None and record.terms.kind != "once":
        return left
    counted = _occurrences(record, (record.end or record.anchor + 1) - record.offset_ms)
    return counted if left is None else min(left, counted)


def fires_a_day(schedule: Schedule) -> float:
    record = schedule.record
    return _occurrences(record, (record.next or 0) + _SAMPLED_DAYS * DAY_MS) / _SAMPLED_DAYS


def _occurrences(record: records.Schedule, before_ms: int) -> int:
    span = None if record.next is None else span_of(record, record.next - 1, before_ms - 1, _COUNT_CAP)
    return 0 if span is None else span[2]
