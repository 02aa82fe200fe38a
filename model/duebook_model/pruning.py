"""W10: a record goes only when it is both beyond the length of the log and past its `keep`."""

from collections.abc import Iterable
from typing import TypeVar

from duebook_model import sessions
from duebook_model.draft import Draft
from duebook_model.records import Fire, Schedule, Session

FIRE_ENDINGS = ("delivered", "completed", "failed", "missed", "cancelled")

Kept = TypeVar("Kept", Fire, Schedule, Session)


def prune(d: Draft) -> None:
    excess = len(d.events) - d.limits.keep_events
    if excess < d.limits.prune_batch:
        return
    count = min(excess, 8 * d.limits.prune_batch)
    gone, d.events = d.events[:count], d.events[count:]
    for event in gone:
        if event.fire is not None and event.kind in FIRE_ENDINGS:
            d.change_fire(event.fire, unlogged=True)
    touched = {event.schedule for event in gone if event.schedule is not None}
    for fire in _past_keep(d, [fire for fire in d.fires.values() if fire.unlogged]):
        touched.add(d.change_fire(fire.id, keep=None).schedule)
    for schedule in _past_keep(d, d.schedules.values()):
        touched.add(d.change_schedule(schedule.id, keep=None).id)
    for id in touched:
        _review(d, d.schedules[id])
    for session in _past_keep(d, d.sessions.values()):
        if sessions.live(d, session.id) or any(each.in_scope_of(session.id) for each in d.schedules.values()):
            sessions.renew(d, session)
        else:
            del d.sessions[session.id]


def _past_keep(d: Draft, records: Iterable[Kept]) -> list[Kept]:
    past = [record for record in records if record.keep is not None and record.keep <= d.age]
    return sorted(past, key=lambda record: (record.keep, record.id))[: 8 * d.limits.prune_batch]


def _review(d: Draft, schedule: Schedule) -> None:
    live = not schedule.ended or schedule.keep is not None
    for newer, fire in enumerate(reversed(d.fires_of(schedule.id))):
        recent = live and newer < d.limits.keep_fires
        if fire.unlogged and fire.keep is None and not recent:
            del d.fires[fire.id]
    if not live and not d.fires_of(schedule.id) and all(event.schedule != schedule.id for event in d.events):
        del d.schedules[schedule.id]
