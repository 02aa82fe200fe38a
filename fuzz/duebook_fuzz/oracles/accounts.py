"""I3, I4 and I9: the spans that a command logged tile the range that each cursor passed over."""

from itertools import pairwise

from attrs import evolve

from duebook_fuzz.oracles import occurrences
from duebook_fuzz.oracles.change import Change
from duebook_fuzz.trace import require
from duebook_model.records import Event, Schedule


def check_accounts(change: Change) -> None:
    spans: dict[int | None, list[Event]] = {}
    counts: dict[int | None, int] = {}
    for event in change.events:
        if event.count is not None:
            spans.setdefault(event.schedule, []).append(event)
            counts[event.fire] = counts.get(event.fire, 0) + event.count
    for fire in change.changed_fires:
        had = change.old_fires[fire.id].count if fire.id in change.old_fires else 0
        require(fire.count == had + counts.get(fire.id, 0), "I4", "a fire's count is not its spans'", fire)
    for id in {schedule.id for schedule in change.changed_schedules} | spans.keys():
        if old := change.old_schedules.get(id or 0):
            _tile(
                change, old, change.schedules[old.id], sorted(spans.get(id, ()), key=lambda e: e.first or 0)
            )


def _tile(change: Change, old: Schedule, new: Schedule, spans: list[Event]) -> None:
    own = [event for event in change.events if event.schedule == old.id]
    kinds = {event.kind for event in own}
    cursor = old.cursor
    if change.corrected and old.state in ("active", "paused") and old.plan.rule.kind != "once":
        cursor = min(cursor, change.wall)
    elif any(
        e.reason == "correction" and change.old_fires[e.fire or 0].occurrence == old.anchor for e in own
    ):
        cursor = -1
    for span in _unnested(spans):
        first, last = span.first or 0, span.last or 0
        require(cursor < first <= last, "I3", "an occurrence is accounted for twice", span)
        require(not occurrences.between(old, cursor + 1, first - 1), "I4", "occurrences lost before", span)
        ends = occurrences.between(old, first, first) and occurrences.between(old, last, last)
        require(ends, "I4", "a span does not start and end on occurrences", span)
        if (inside := occurrences.between(old, first, last)) is not None:
            capped = old.plan.rule.kind == "cron" and change.limits.count_cap <= (span.count or 0) <= len(
                inside
            )
            require(span.count == len(inside) or capped, "I4", f"{len(inside)} occurrences are in", span)
        _judge_lateness(change, old, span)
        cursor = last
    if "edited" in kinds:
        if old.state == "active" and not occurrences.used_up(old) and not change.corrected:
            left = occurrences.between(old, cursor + 1, change.wall - occurrences.offset_ms(old))
            require(not left, "I4", "an edit lost past occurrences", old)
        require(new.cursor >= min(cursor, change.after.mark), "I3", "an edit moved the cursor back", new)
    elif "resumed" in kinds:
        require(
            cursor <= new.cursor <= max(cursor, change.wall), "I4", "a resume did not go on from now", new
        )
    else:
        require(new.cursor == cursor, "I4", f"occurrences are accounted for up to {cursor}", new)


def _judge_lateness(change: Change, schedule: Schedule, span: Event) -> None:
    grace_ms = change.limits.grace_ms
    sweeps = [holder.sweep for holder in change.before.holders if holder.sweep]
    since = min(
        [change.wall] + [sweep.since for sweep in sweeps if abs(change.wall - sweep.seen) <= grace_ms]
    )
    timely_from = since - grace_ms - occurrences.offset_ms(schedule)
    if span.reason == "missed":
        right = schedule.plan.missed == "skip" and (span.last or 0) < timely_from
        require(right, "I4", "an occurrence that is owed was skipped as missed", span)
    elif span.fire is not None and schedule.plan.missed == "skip":
        require((span.first or 0) >= timely_from, "I9", "a missed occurrence got a fire", span)


def _unnested(spans: list[Event]) -> list[Event]:
    """A skip for `times` may reach across an `overflow`, which it does not count (A6). The two are one span."""
    for index, (outer, inner) in enumerate(pairwise(spans)):
        if (outer.reason, inner.reason) == ("times", "overflow") and (inner.last or 0) < (outer.last or 0):
            both = evolve(outer, count=(outer.count or 0) + (inner.count or 0))
            return [*spans[:index], both, *spans[index + 2 :]]
    return spans
