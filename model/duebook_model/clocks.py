"""C3 to C6: the mark, and corrections."""

from duebook_model.draft import Draft
from duebook_model.lifecycle import end_if_finished
from duebook_model.records import Fire


def read_wall(d: Draft) -> None:
    """C3."""
    d.edge("C3 threshold", d.wall - (d.mark - d.limits.correction_ms))
    if d.wall < d.mark - d.limits.correction_ms:
        _correct(d)
        d.mark = d.wall
    d.mark = max(d.mark, d.wall)


def _correct(d: Draft) -> None:
    """C4."""
    d.reach("C4")
    d.log("corrected", first=d.mark, last=d.wall)
    for schedule in list(d.schedules.values()):
        fires = d.open_fires(schedule.id)
        if not fires and (schedule.ended or schedule.cursor <= d.wall):
            continue
        if not schedule.ended and not schedule.once:
            d.change_schedule(schedule.id, cursor=min(schedule.cursor, d.wall))
        for fire in fires:
            if fire.occurrence is None or fire.attempt > 0:
                _lower(d, fire)
            elif fire.occurrence > d.wall:
                _withdraw(d, fire)
        d.log("rewound", schedule.id)
        end_if_finished(d, schedule.id)


def _withdraw(d: Draft, fire: Fire) -> None:
    """C5."""
    d.reach("C5")
    schedule = d.schedules[fire.schedule]
    cursor = -1 if schedule.once and schedule.anchor == fire.occurrence else schedule.cursor
    d.change_schedule(schedule.id, cursor=cursor, made=schedule.made - 1)
    d.log_fire("cancelled", d.change_fire(fire.id, state="cancelled", occurrence=None), "correction")


def _lower(d: Draft, fire: Fire) -> None:
    """C6."""
    d.reach("C6")
    start = d.schedules[fire.schedule].plan.start
    floor = max(d.wall, start) if fire.ordinary and start is not None else d.wall
    d.change_fire(fire.id, due=min(fire.due, floor), ready=min(fire.ready, floor))
