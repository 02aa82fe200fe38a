"""One command's view of the state: the records that it has loaded, what it did to them, and its events."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Any, Protocol, cast

from duebook.core import locks
from duebook.core.lanes import HELD
from duebook.core.payloads import brief_of
from duebook.core.plan import Action
from duebook.core.records import EVERY_QUEUE, NEVER, Fire, Holder, Limits, Queue, Schedule, Session
from duebook.core.words import Way
from duebook.errors import Refused

PROVISIONAL = 2**62
"""New records count from here until they are saved, when a store can give out all their ids in one call."""

PAGE = 2000
"""A command that goes through more records than this saves them as it goes, so that its memory is bounded."""

FIRST_WAKES = 8
"""How many of the earliest wakes `Rows.first_wakes` gives."""

by_id = attrgetter("id")

Span = tuple[int, int, int]
Logged = tuple[str, Schedule | None, Fire | None, int | None, int | None, str | None, str | None]
"""An event before it has an id: kind, schedule, fire, attempt, last, reason, and the rarer fields as JSON."""


class Rows(Protocol):
    """What a store's transaction gives to the transitions. `duebook.store.transaction` explains each.

    In a write, a schedule or session is locked before it is returned, and a schedule's lock guards its fires.
    `known` holds the schedules that are in memory already: a fire is attached to one of those, and the schedules
    of the other fires are added to it. Only `schedules` loads long payloads.
    """

    wall_ms: int
    steady_ms: int
    mark_ms: int
    steady_mark_ms: int
    age_ms: int
    peaks: list[int]
    retried_ms: int | None
    limits: Limits
    bare_holders: Sequence[Holder]

    def schedules(self, ids: Collection[int]) -> list[Schedule]: ...
    def due(self, line: str | None, page: Callable[[], int]) -> Iterator[Schedule]: ...
    def due_lines(self) -> list[tuple[str, int, int]]: ...
    def first_wake(self, host: Holder | None = None) -> int | None: ...
    def first_wakes(self) -> list[tuple[int, int]]: ...
    def unarchived_schedules(self, after_id: int, limit: int, revivable_too: bool) -> list[Schedule]: ...
    def schedules_with_max_late(self, after_id: int, limit: int) -> list[Schedule]: ...
    def keyed(self, keys: Collection[tuple[str | None, str]], lock: bool) -> list[Schedule]: ...
    def prefixed(self, owner: str | None, prefix: str, but: Collection[str | None]) -> list[Schedule]: ...

    def bare_fires(self, ids: Collection[int], known: dict[int, Schedule]) -> list[Fire]: ...
    def open_fires(self, schedule: Schedule, first_id: int, limit: int) -> list[Fire]: ...
    def unattempted_fires(self, schedule: Schedule, limit: int) -> list[Fire]: ...
    def fires_by_lateness(self, schedule: Schedule, limit: int, offset: int) -> list[Fire]: ...
    def missed_after(self, schedule: int, instant: int) -> list[int]: ...
    def fire_of(self, schedule: int, occurrence: int) -> list[int]: ...
    def lane_heads(self) -> list[tuple[str, int, int]]: ...
    def ready(self, lane: str, expected: int) -> Iterator[tuple[int, int, str]]: ...
    def shelve_orphan(self, fire: int) -> None: ...
    def held_by(self, holder: str) -> list[int]: ...
    def killed(self, holder: str) -> list[int]: ...
    def losses_of(self, fire: int) -> int: ...

    def session(self, session: str) -> Session | None: ...
    def scope(self, session: str) -> list[Schedule]: ...
    def sessions_served(self, host: Holder) -> list[str]: ...
    def due_in_scope(self, host: Holder, page: int) -> Iterator[Schedule]: ...
    def open_in_scope(self, host: Holder) -> list[Schedule]: ...
    def waiting_in_scope(self, host: Holder, commands: bool) -> list[int]: ...

    def guard_locks(self, names: Collection[str]) -> None: ...
    def contenders(self, names: Collection[str]) -> list[locks.Contender]: ...
    def move_waiting(self, lanes: dict[int, str]) -> None: ...
    def behind_a_schedule(self, fires: Collection[int]) -> set[int]: ...

    def queues(self) -> list[Queue]: ...
    def queue_to_change(self, name: str) -> Queue: ...
    def save_queue(self, queue: Queue) -> None: ...
    def reserve(self, queue: Queue) -> bool: ...
    def running(self) -> list[tuple[int, Action, Way | None, int]]: ...
    def count_starts(self, queue: str, after: int, before: int) -> int: ...
    def nth_start(self, queue: str, after: int, n: int) -> int | None: ...

    def seize(self, holder: Holder) -> bool: ...
    def exclude_others(self) -> bool: ...
    def take_ids(self, schedules: int, fires: int, events: int) -> tuple[Sequence[int], ...]: ...
    def save(self, change: Change, event_ids: Sequence[int], events: list[tuple[Any, ...]]) -> None: ...
    def event_range(self) -> tuple[int, int] | None: ...
    def prune(self, through_event: int, most: int, is_live: Callable[[Session], bool]) -> None: ...


class Change:
    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self.wall = wall = rows.wall_ms
        self.steady = rows.steady_ms
        self.limits = rows.limits
        self.holders = {holder.id: holder for holder in rows.bare_holders}
        self.since = wall  # W5: lateness is judged from when the sweep under way began
        for holder in rows.bare_holders:
            if (
                holder.sweep_since is not None
                and abs(wall - (holder.sweep_seen or 0)) <= self.limits.grace_ms
            ):
                self.since = min(self.since, holder.sweep_since)
        self.news = False  # whether sleeping workers have reason to look again
        self.news_for: set[str | None] = set()  # and the sessions whose hosts have
        self.last_event = 0  # the last that it has saved
        self.lane_heads: Sequence[tuple[str, int, int]] = ()  # as a worker's claim found them
        self._saved_events = 0
        self._queues: dict[str, Queue] | None = None
        self._forget()

    def concerns(self, session: str | None) -> bool:
        """Whether it has news for the holders that have this `session`, which is None for a worker."""
        return self.news if session is None else session in self.news_for

    def ring_everyone(self) -> None:
        self.news = True
        self.news_for.update(holder.session for holder in self.holders.values())

    def _forget(self) -> None:
        self.schedules: dict[int, Schedule] = {}
        self.fires: dict[int, Fire] = {}
        self.sessions: dict[str, Session] = {}
        self._scopes: dict[str, list[Schedule]] = {}
        # A record that an event names is saved anyway; these also take those that changed without one.
        self.changed_schedules: dict[Schedule, None] = {}
        self.redefined: dict[Schedule, None] = {}  # more than their progress changed
        self.changed_sessions: dict[Session, None] = {}
        self.changed_holders: dict[Holder, None] = {}
        self.released: list[str] = []
        self.afterwards: dict[Schedule, Callable[[Change, Schedule], None]] = {}
        """What is left to do for a schedule's wake, before that is read or saved."""
        self._forget_saved()

    def _forget_saved(self) -> None:
        self.events: list[Logged] = []
        self.noteworthy: list[int] = []  # the places in `events` of those that notifications tell of
        self.new_schedules: list[Schedule] = []
        self.new_fires: list[Fire] = []
        self.new_payloads: dict[tuple[Schedule, str], str] = {}
        self.new_starts: list[tuple[Queue, int, int]] = []  # with the fire and attempt that began
        self.changed_fires: dict[Fire, None] = {}
        self.revised_fires: dict[Fire, None] = {}  # more than their progress changed
        self.reoccurring: list[Fire] = []  # they no longer have the occurrence that they had
        self.reworded: list[Schedule] = []  # they had a long payload, and have another now
        self.left_locks: set[str] = set()  # a fire had them, and has another action now

    @property
    def logged(self) -> int:
        """How many events it has logged."""
        return self._saved_events + len(self.events)

    @property
    def queues(self) -> dict[str, Queue]:
        """Those that are held or have a limit."""
        if self._queues is None:
            self._queues = {queue.id: queue for queue in self.rows.queues()}
        return self._queues

    def is_held(self, queue: str) -> bool:
        """Q1: whether this queue, or every queue, is held for maintenance."""
        queues = self.queues
        return bool(queues) and any(queues[each].held for each in (queue, EVERY_QUEUE) if each in queues)

    def log(
        self,
        kind: str,
        schedule: Schedule | None = None,
        fire: Fire | None = None,
        *,
        attempt: int | None = None,
        reason: str | None = None,
        span: Span | None = None,
        **rare: object,
    ) -> None:
        last = None
        if span is not None:
            first, last, count = span
            if first != last or count != 1:
                rare.update(first=first, occurrences=count)
        self.events.append((kind, schedule, fire, attempt, last, reason, json.dumps(rare) if rare else None))

    def notify(self) -> None:
        """Have notifications tell of the event that has just been logged."""
        self.noteworthy.append(len(self.events) - 1)

    def log_attempt(self, kind: str, fire: Fire, **rare: Any) -> None:
        """Log an event that names a fire and its latest attempt."""
        self.log(kind, fire.schedule, fire, attempt=fire.attempt or None, **rare)

    def merge(self, loaded: Iterable[Schedule]) -> list[Schedule]:
        """Take loaded schedules into memory. Where one is there already, that newer record is returned instead."""
        keep = self.schedules.setdefault
        return [keep(schedule.id, schedule) for schedule in loaded]

    def merge_fires(self, loaded: Iterable[Fire]) -> None:
        known = self.fires
        for fire in loaded:
            if known.setdefault(fire.id, fire) is fire and fire.lane is not None:
                fire.schedule.fires.append(fire)

    def keep(self, fires: Sequence[Fire]) -> None:
        """Begin with fires and their schedules from an earlier change, which the store has found to be current."""
        self.fires.update({fire.id: fire for fire in fires})
        self.schedules.update({fire.schedule.id: fire.schedule for fire in fires})

    def schedule(self, schedule_id: int) -> Schedule:
        if schedule_id not in self.schedules and not self.merge(self.rows.schedules([schedule_id])):
            raise no_schedule(schedule_id)
        return self.schedules[schedule_id]

    def load_fires(self, ids: Iterable[int]) -> None:
        if absent := [fire_id for fire_id in ids if fire_id not in self.fires]:
            known = dict(self.schedules)
            fires = self.rows.bare_fires(absent, known)
            self.merge([schedule for id, schedule in known.items() if id not in self.schedules])
            self.merge_fires(fires)

    def fire(self, fire_id: int) -> Fire:
        self.load_fires([fire_id])
        if fire_id not in self.fires:
            raise no_fire(fire_id)
        return self.fires[fire_id]

    def each_open(self, schedule: Schedule) -> Iterator[Fire]:
        """The fires that it has open now, in order, loaded as they are asked for.

        In a long line, those that were loaded only for this are saved and dropped once their turn is over.
        """
        in_memory = sorted(schedule.fires, key=by_id)
        if len(in_memory) >= schedule.open + schedule.asides:
            return iter(in_memory)
        return self._each_stored(schedule, [fire for fire in in_memory if fire.id >= PROVISIONAL])

    def _each_stored(self, schedule: Schedule, unsaved: list[Fire]) -> Iterator[Fire]:
        first_id, limit, none_yet = schedule.open_from, min(4, PAGE), True
        last = set(unsaved)  # a spill stores them, and they must not come twice
        while True:
            page = self.rows.open_fires(schedule, first_id, limit)
            loaded = [fire for fire in page if fire.id not in self.fires]
            self.merge_fires(loaded)
            for fire in [self.fires[stored.id] for stored in page]:
                if fire.lane is not None and fire not in last:
                    if none_yet:
                        schedule.open_from, none_yet = fire.id, False
                    yield fire
            if len(page) < limit:
                break
            if limit == PAGE:
                self._spill(loaded)
            first_id, limit = page[-1].id + 1, min(8 * limit, PAGE)
        yield from (fire for fire in unsaved if fire.lane is not None)

    def stored_by_lateness(self, schedule: Schedule) -> Iterator[Fire]:
        """Its waiting fires of kind `occurrence` that are not in memory, most overdue first. Only to be read."""
        offset, limit = 0, min(4, PAGE)
        while len(schedule.fires) < schedule.open + schedule.asides:
            page = self.rows.fires_by_lateness(schedule, limit, offset)
            yield from (fire for fire in page if fire.id not in self.fires)
            if len(page) < limit:
                return
            offset, limit = offset + limit, min(8 * limit, PAGE)

    def all_open(self, schedule: Schedule) -> list[Fire]:
        """Its open fires in order, all in memory at once."""
        if (count := schedule.open + schedule.asides) > len(schedule.fires):
            self.merge_fires(self.rows.open_fires(schedule, schedule.open_from, PROVISIONAL))
        return sorted(schedule.fires, key=by_id) if count else []

    def newest_unattempted(self, schedule: Schedule) -> Fire | None:
        """Its newest waiting fire of kind `occurrence` that has had no attempt."""
        if len(schedule.fires) < schedule.open + schedule.asides:
            in_memory = sum(fire.schedule is schedule for fire in self.fires.values())
            self.merge_fires(self.rows.unattempted_fires(schedule, in_memory + 1))
        fresh = [fire for fire in schedule.fires if fire.kind == "occurrence" and not fire.attempt]
        return max(fresh, key=by_id, default=None)

    def store_payload(self, schedule: Schedule, payload: str) -> str:
        """Returns its brief."""
        brief = brief_of(payload)
        if brief is not payload:
            self.new_payloads[schedule, brief] = payload
        return brief

    def held_by(self, holder: Holder) -> list[Fire]:
        self.load_fires(self.rows.held_by(holder.id))
        lane = "@" + holder.id
        return sorted((fire for fire in self.fires.values() if fire.lane == lane), key=by_id)

    def missed_after(self, schedule: Schedule, instant: int) -> list[Fire]:
        """Its fires that were missed without an attempt, and whose occurrence is after this instant."""
        ids = self.rows.missed_after(schedule.id, instant)
        self.load_fires(ids)
        return [self.fires[fire_id] for fire_id in ids]

    def holds_locks(self) -> bool:
        """Whether a record in memory has a lock, so that the stored lines for locks may be out of date."""
        return (
            bool(self.left_locks)
            or bool([f for f in self.fires.values() if f.action.lock is not None])
            or bool([s for s in self.schedules.values() if s.terms.action.lock is not None])
        )

    def has_fired(self, schedule: Schedule, occurrence: int) -> bool:
        self.load_fires(self.rows.fire_of(schedule.id, occurrence))
        return any(f.occurrence == occurrence and f.schedule is schedule for f in self.fires.values())

    def session(self, session_id: str) -> Session:
        """S2: a session that has no record is given one."""
        session = self.sessions.get(session_id)
        if session is None:
            session = self.rows.session(session_id)
            if session is None:
                session = Session(session_id)
                self.renew(session)
            self.sessions[session_id] = session
        return session

    def renew(self, session: Session) -> None:
        """S2: keep a session's record for a while, even if nothing uses it."""
        session.keep = self.rows.age_ms + self.limits.keep_keys_ms
        self.changed_sessions[session] = None

    def is_live(self, session: Session) -> bool:
        """S1: whether a host serves it."""
        return session.hosts > 0 or any(h.patterns and h.serves(session.id) for h in self.holders.values())

    def scope(self, session_id: str) -> list[Schedule]:
        """The session's scope in order, less the schedules that had ended with no open fire."""
        if session_id not in self._scopes:
            new = [s for s in self.new_schedules if session_id in (s.session, s.creator)]
            self._scopes[session_id] = sorted(self.merge(self.rows.scope(session_id)), key=by_id) + new
        return self._scopes[session_id]

    def scope_of(self, host: Holder) -> list[Schedule]:
        """For a host that has a `session`: the few schedules in its scope, found session by session."""
        sessions = self.rows.sessions_served(host) if host.patterns else [host.session or ""]
        return list(dict.fromkeys(schedule for session in sessions for schedule in self.scope(session)))

    def add_schedule(self, schedule: Schedule) -> None:
        schedule.id = PROVISIONAL + len(self.new_schedules)
        self.new_schedules.append(schedule)
        if self._scopes:
            for session, scope in self._scopes.items():
                if session in (schedule.session, schedule.creator):
                    scope.append(schedule)

    def flush(self) -> None:
        """Give the new records their ids and hand everything to the store. Memory is then empty."""
        self.catch_up_on_wakes()
        self._save()
        self._forget()

    def catch_up_on_wakes(self) -> None:
        while self.afterwards:
            schedule, finish = self.afterwards.popitem()
            finish(self, schedule)

    def save_so_far(self) -> None:
        """Between transitions, let the store's queries see what has been done. The records stay in memory."""
        self._spill([])
        self.changed_fires.clear()
        self.changed_schedules.clear()
        self.redefined.clear()

    def _spill(self, finished: list[Fire]) -> None:
        """Save in the middle of a transition, and drop these fires. Every other record stays in use."""
        self._save()
        dropped = set(finished)
        self.schedules.update({schedule.id: schedule for schedule in self.new_schedules})
        self.changed_schedules.update(dict.fromkeys(self.new_schedules))
        kept = {fire.id: fire for fire in self.fires.values() if fire not in dropped}
        self.fires.clear()
        self.fires.update(kept)
        for schedule in {fire.schedule for fire in finished}:
            schedule.fires[:] = [fire for fire in schedule.fires if fire not in dropped]
        changed = [fire for fire in (*self.changed_fires, *self.new_fires) if fire not in dropped]
        self._forget_saved()
        self.changed_fires = dict.fromkeys(changed)

    def _save(self) -> None:
        if not (
            self.events
            or self.changed_holders
            or self.changed_schedules
            or self.changed_fires
            or self.revised_fires
            or self.changed_sessions
        ):
            return
        new_schedules, new_fires = self.new_schedules, self.new_fires
        schedule_ids, fire_ids, event_ids = self.rows.take_ids(
            len(new_schedules), len(new_fires), len(self.events)
        )
        for added, added_id in zip(new_schedules, schedule_ids, strict=True):
            added.id = added_id
            if added.terms.jitter_ms:  # the offset comes from the id
                added.wake = min(added.next_due or 0, added.end or NEVER, added.alert_at or NEVER)
        for made, made_id in zip(new_fires, fire_ids, strict=True):
            made.id = made_id
        schedules, fires = self.changed_schedules, self.changed_fires
        fires.update(self.revised_fires)
        # Each event takes its stored form in place: twice as many live tuples would set off the garbage collector.
        events = cast("list[tuple[Any, ...]]", self.events)
        for index, id in enumerate(event_ids):
            kind, schedule, fire, attempt, last, reason, rare = events[index]
            if schedule is None:
                events[index] = kind, None, None, None, attempt, last, reason, rare
                continue
            if fire is not None:
                fires[fire] = None
                fire = fire.id
            events[index] = kind, schedule.id, fire, schedule.last_event, attempt, last, reason, rare
            schedule.last_event = id
            schedules[schedule] = None
        lines = set(self.left_locks)
        for fire in fires:
            if fire.state == "running":
                continue
            if fire.action.lock is not None:
                lines.add(fire.action.lock)
            if fire.state == "waiting" and fire.lane != HELD:
                self.news = True
                self.news_for.update((fire.schedule.creator, fire.action.session))
        for schedule in schedules:
            if schedule.creator is not None or schedule.terms.action.session is not None:
                self.news_for.update((schedule.creator, schedule.session))
        for host in self.holders.values():
            if host.patterns and any(map(host.serves, self.news_for)):
                self.news |= host.session is None
                self.news_for.add(host.session)
        for added in new_schedules:
            del schedules[added]
        for made in new_fires:
            fires.pop(made, None)
        if events:
            self.last_event = event_ids[-1]
        self._saved_events += len(events)
        if lines:
            self.rows.guard_locks(lines)
        self.rows.save(self, event_ids, events)
        if lines and (moved := locks.pass_on(self.rows, lines)):
            self.ring_everyone()
            for fire in self.fires.values():
                fire.lane = moved.get(fire.id, fire.lane)


def no_schedule(schedule_id: object) -> Refused:
    return Refused("schedule_not_found", f"There is no schedule {schedule_id}.")


def no_fire(fire_id: object) -> Refused:
    return Refused("fire_not_found", f"There is no fire {fire_id}.")
