"""I3, I4 and I9: the spans that a command logged tile the range that each cursor passed over."""

from itertools import pairwise

from attrs import evolve

from duebook_fuzz.oracles import occurrences
from duebook_fuzz.oracles.change import REPLAYS, UNENDED, Change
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
        spanned = had + counts.get(fire.id, 0)
        right = (
            fire.count == spanned or fire.kind in REPLAYS or (change.corrected and 0 < fire.count < spanned)
        )
        require(right, "I4", "a fire's count is not its spans'", fire)
    for id in {schedule.id for schedule in change.changed_schedules} | spans.keys():
        old = change.old_schedules.get(id or 0)
        # A correction may give a one-shot its occurrence back. That it has one fire at most is checked by itself.
        if old and old.id in change.schedules and not (change.corrected and old.plan.rule.kind == "once"):
            _tile(
                change, old, change.schedules[old.id], sorted(spans.get(id, ()), key=lambda e: e.first or 0)
            )


def _tile(change: Change, old: Schedule, new: Schedule, spans: list[Event]) -> None:
    kinds = {event.kind for event in change.events if event.schedule == old.id}
    cursor = _starting_cursor(change, old, kinds)
    for span in _unnested(spans):
        first, last = span.first or 0, span.last or 0
        require(cursor < first <= last, "I3", "an occurrence is accounted for twice", span)
        require(not occurrences.between(old, cursor + 1, first - 1), "I4", "occurrences lost before", span)
        ends = occurrences.between(old, first, first) and occurrences.between(old, last, last)
        require(ends, "I4", "a span does not start and end on occurrences", span)
        if (inside := occurrences.between(old, first, last)) is not None:
            capped = old.plan.rule.kind != "every" and change.limits.count_cap <= (span.count or 0) <= len(
                inside
            )
            require(span.count == len(inside) or capped, "I4", f"{len(inside)} occurrences are in", span)
        _judge_lateness(change, old, span)
        cursor = last
    if "edited" in kinds:
        if not change.corrected:
            left = occurrences.has_due(evolve(old, cursor=cursor), change.wall)
            require(not left, "I4", "an edit lost past occurrences", old)
        moved_back = new.cursor < min(cursor, change.after.mark) and old.plan.rule.kind != "once"
        require(not moved_back, "I3", "an edit moved the cursor back", new)
    elif "resumed" in kinds and change.command["command"] == "resume":
        require(
            cursor <= new.cursor <= max(cursor, change.wall), "I4", "a resume did not go on from now", new
        )
    else:
        require(new.cursor == cursor, "I4", f"occurrences are accounted for up to {cursor}", new)


def _starting_cursor(change: Change, old: Schedule, kinds: set[str]) -> int:
    """Where the accounts go on from, after what a wrong clock or a pause has taken out of them."""
    cursor = old.cursor
    if old.plan.rule.kind == "once":
        return cursor
    if change.corrected and (old.state in UNENDED or _revived(change, old)):
        cursor = min(cursor, change.wall)
    if "forwarded" in kinds:
        require(change.leapt, "I4", "occurrences were passed over, though the clock did not leap", old)
        cursor = max(at for at in old.former if at <= change.wall + change.limits.correction_ms)
    if "reopened" in kinds and not _revived(change, old):
        cursor = min(cursor, change.after.mark)
    if "resumed" in kinds and old.resume_at is not None and old.resume_at <= change.wall:
        cursor = max(cursor, old.resume_at - 1 - occurrences.offset_ms(old))
    return cursor


def _revived(change: Change, old: Schedule) -> bool:
    """A replay reopens a schedule too, but only after the correction has been made."""
    kinds = [e.kind for e in change.events if e.schedule == old.id and e.kind in ("reopened", "rewound")]
    return kinds[:2] == ["reopened", "rewound"]


def _judge_lateness(change: Change, schedule: Schedule, span: Event) -> None:
    plan, grace_ms = schedule.plan, change.limits.grace_ms
    sweeps = [holder.sweep for holder in change.before.holders if holder.sweep]
    since = min(
        [change.wall] + [sweep.since for sweep in sweeps if abs(change.wall - sweep.seen) <= grace_ms]
    )
    if plan.max_late_ms is not None:
        lapsed_before = change.wall - plan.max_late_ms - occurrences.offset_ms(schedule)
    else:
        lapsed_before = since - grace_ms - occurrences.offset_ms(schedule) if plan.missed == "skip" else 0
    if span.reason == "missed":
        require(
            (span.last or 0) < lapsed_before, "I4", "an occurrence that is owed was skipped as missed", span
        )
    elif span.fire is not None:
        require((span.first or 0) >= lapsed_before, "I9", "a lapsed occurrence got a fire", span)


def _unnested(spans: list[Event]) -> list[Event]:
    """A skip for `times` may reach across an `overflow`, which it does not count (A6). The two are one span."""
    for index, (outer, inner) in enumerate(pairwise(spans)):
        if (outer.reason, inner.reason) == ("times", "overflow") and (inner.last or 0) < (outer.last or 0):
            both = evolve(outer, count=(outer.count or 0) + (inner.count or 0))
            return [*spans[:index], both, *spans[index + 2 :]]
    return spans
