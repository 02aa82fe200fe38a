"""What a waiting fire waits for, for people. No rule reads this."""

from typing import Literal, NamedTuple

from duebook.core.change import Change
from duebook.core.lanes import HELD, IN_LINE, INBOX
from duebook.core.queues import full_for_ms, places_left
from duebook.core.records import EVERY_QUEUE, NEVER, Fire
from duebook.core.staging import first_in_line

Cause = Literal[
    "approval",
    "pause",
    "earlier_fire",
    "lock",
    "time",
    "maintenance",
    "session",
    "concurrency",
    "rate",
    "worker",
]


class Wait(NamedTuple):
    cause: Cause
    name: str | None = None  # of the lock, queue or session; `*` is every queue
    fire: int | None = None  # the one that it waits behind
    until: int | None = None  # when time alone ends the wait


def what_it_waits_for(change: Change, fire: Fire) -> Wait | None:
    """The first cause that applies, in the order of `Cause`."""
    schedule, action = fire.schedule, fire.action
    if fire.state != "waiting":
        return None
    if not action.approved:
        return Wait("approval")
    if fire.lane == HELD:
        if schedule.state == "paused":
            return Wait("pause", until=schedule.resume_at)
        first = first_in_line(change, schedule)
        return Wait("earlier_fire", fire=None if first is None else first.id)
    if action.lock is not None and (fire.lane == IN_LINE or change.rows.behind_a_schedule([fire.id])):
        front = [each.id for each in change.rows.contenders([action.lock]) if each.lane != IN_LINE]
        return Wait("lock", action.lock, next((each for each in front if each != fire.id), None))
    if fire.ready > change.wall:
        return Wait("time", until=fire.ready)
    queue = change.queues.get(action.queue)
    if change.is_held(action.queue):
        return Wait("maintenance", action.queue if queue is not None and queue.held else EVERY_QUEUE)
    if fire.lane == INBOX:
        return Wait("session", action.session)
    if queue is not None and queue.limited and (full_ms := full_for_ms(change, queue)):
        if places_left(change, queue)[0] <= 0:
            return Wait("concurrency", queue.id)
        return Wait("rate", queue.id, until=None if full_ms == NEVER else change.wall + full_ms)
    return Wait("worker", action.queue)
