"""W3: which due schedules a holder advances, and in what order."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from operator import attrgetter

from duebook.core.change import Change
from duebook.core.records import Holder, Schedule
from duebook.core.transitions import advance

_by_wake = attrgetter("wake", "id")
_by_place = attrgetter("terms.action.line", "wake", "id")


def sweep(change: Change, me: Holder, limit: int, backlog: bool) -> bool:
    """Returns whether it has left some for its next step. `backlog` says that its last step did."""
    if not me.is_host and not limit:
        return False
    change.catch_up_on_wakes()
    due = _due_for_host(change, me) if me.is_host else _due_for_worker(change, limit, backlog)
    enough, changed = change.logged + change.limits.batch, change.changed_schedules
    for schedule in due:
        if change.logged >= enough:
            return True
        advance(change, schedule)
        changed[schedule] = None  # even if its wake was wrong, or it would be swept for ever
    return not me.is_host and len(due) >= limit


def _due(change: Change, schedules: Iterable[Schedule]) -> list[Schedule]:
    wall = change.wall
    return [schedule for schedule in schedules if schedule.wake is not None and schedule.wake <= wall]


def _due_for_host(change: Change, host: Holder) -> list[Schedule]:
    if host.session is not None:
        return sorted(_due(change, change.scope_of(host)), key=_by_wake)
    most = change.limits.batch + 1  # each of them logs an event
    change.merge(list(islice(change.rows.due_in_scope(host, most), most + len(change.schedules))))
    return sorted(filter(host.attends, _due(change, change.schedules.values())), key=_by_wake)


def _due_for_worker(change: Change, limit: int, backlog: bool) -> list[Schedule]:
    """Usually all that is due fits one step, and one query finds it. Only a backlog is read queue by queue."""
    if not backlog:
        found = list(islice(change.rows.due(None, lambda: limit + 1), limit + 1))
        change.merge(found)
        backlog = len(found) > limit
    due = _due(change, change.schedules.values())
    if len(due) <= 1 and not backlog:
        return due
    in_memory: dict[str, list[Schedule]] = defaultdict(list)
    for schedule in sorted(due, key=_by_place):
        in_memory[schedule.terms.action.queue].append(schedule)
    turns = _Turns(limit)
    queues = {queue: iter(schedules) for queue, schedules in in_memory.items()}
    if backlog:
        known = set(change.schedules)
        for queue, lines in _due_lines(change, limit).items():
            stored = _stored(change, lines, known, turns.share)
            queues[queue] = heapq.merge(queues[queue], stored, key=_by_place) if queue in queues else stored
    return change.merge(turns.take(list(queues.values())))


def _due_lines(change: Change, limit: int) -> dict[str, list[str]]:
    """The lines that have something due, by queue, less the queues whose turn cannot come in this step."""
    lines: dict[str, list[str]] = defaultdict(list)
    heads = []
    for line, wake, schedule_id in sorted(change.rows.due_lines()):
        queue = line.rpartition("/")[0]
        if queue not in lines and schedule_id not in change.schedules:
            heads.append((-wake, schedule_id, queue))
        lines[queue].append(line)
    if len(heads) > limit:
        in_memory = {schedule.terms.action.queue for schedule in change.schedules.values()}
        for _, _, queue in sorted(head for head in heads if head[2] not in in_memory)[limit:]:
            del lines[queue]
    return lines


def _stored(
    change: Change, lines: list[str], known: set[int], share: Callable[[], int]
) -> Iterator[Schedule]:
    return (
        schedule for line in lines for schedule in change.rows.due(line, share) if schedule.id not in known
    )


class _Turns:
    """The queues take turns, so that a backlog in one delays no other."""

    def __init__(self, limit: int) -> None:
        self._left, self._queues = limit, 1

    def share(self) -> int:
        """How many more a queue will probably be asked for."""
        return max(1, -(-self._left // self._queues))

    def take(self, queues: list[Iterator[Schedule]]) -> list[Schedule]:
        taken: list[Schedule] = []
        while len(queues) > 1 and self._left:
            self._queues = len(queues)
            heads = [(schedule, queue) for queue in queues if (schedule := next(queue, None)) is not None]
            queues = [queue for _, queue in heads]
            turn = sorted((schedule for schedule, _ in heads), key=lambda s: (-(s.wake or 0), s.id))[
                : self._left
            ]
            taken += turn
            self._left -= len(turn)
        self._queues = 1
        return taken + list(islice(queues[0], self._left)) if queues else taken
