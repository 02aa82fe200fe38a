"""What a store does when the wall clock, or the zone data, turns out to have been wrong (rules C)."""

from collections.abc import Iterator

from duebook.core.change import PAGE, Change
from duebook.core.occurrences import next_occurrence
from duebook.core.records import Fire, Schedule
from duebook.core.staging import restage, restage_all
from duebook.core.transitions import close_fire, finish


def is_correction(change: Change) -> bool:
    return change.wall < change.rows.mark_ms - change.limits.correction_ms


def read_clock(change: Change) -> None:
    """C3 and C4: note the wall reading. After a long step back, undo what was done for the false future."""
    rows, wall = change.rows, change.wall
    if not (is_correction(change) and rows.exclude_others()):
        rows.mark_ms = max(rows.mark_ms, wall)
        return
    change.log("corrected", first=rows.mark_ms, last=wall)
    rows.mark_ms = wall
    change.news = True
    for schedule in _unarchived(change):
        if schedule.cursor <= wall and not schedule.open and not schedule.asides:
            continue
        schedule.rewound = max(schedule.rewound, schedule.cursor)
        if not schedule.ended and schedule.terms.kind != "once":
            schedule.cursor = min(schedule.cursor, wall)
        for fire in change.each_open(schedule):
            _rewind_fire(change, fire)
        schedule.next = next_occurrence(schedule)
        change.redefined[schedule] = None
        change.log("rewound", schedule)
        finish(change, schedule)
        restage_all(change, schedule)


def _rewind_fire(change: Change, fire: Fire) -> None:
    schedule = fire.schedule
    if fire.kind != "occurrence" or fire.attempt:  # C6
        floor = change.wall if fire.aside else max(change.wall, schedule.terms.start or 0)
        fire.due, fire.ready = min(fire.due, floor), min(fire.ready, floor)
        change.changed_fires[fire] = None
    elif fire.occurrence is not None and fire.occurrence > change.wall:  # C5
        if schedule.terms.kind == "once" and schedule.anchor == fire.occurrence:
            schedule.cursor = -1
        schedule.made -= 1
        fire.occurrence = None
        change.withdrawn.append(fire)
        close_fire(change, fire, "cancelled", "correction")


def rezone(change: Change) -> None:
    """Recompute the stored next times, which the specification derives afresh, from newer zone data."""
    for schedule in _unarchived(change):
        if schedule.terms.rule is not None and (due := next_occurrence(schedule)) != schedule.next:
            schedule.next = due
            change.log("rezoned", schedule)
            restage(change, schedule)
            change.news = True


def _unarchived(change: Change) -> Iterator[Schedule]:
    """Each schedule that has not ended or has open fires, in order, saved a page at a time to bound memory."""
    after_id = 0
    while page := change.rows.unarchived_schedules(after_id, PAGE):
        yield from change.merge(page)
        after_id = page[-1].id
        change.flush()
    change.flush()
