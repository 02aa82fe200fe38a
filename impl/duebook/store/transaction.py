"""A transaction's rows as records: the part that SQLite and PostgreSQL share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cache, cached_property, lru_cache
from typing import Any

import attrs

from duebook.core.change import PAGE, Change
from duebook.core.locks import Contender
from duebook.core.payloads import NAME_MARK, brief_of, is_name
from duebook.core.plan import Action, read_action
from duebook.core.records import NEVER, Fire, Holder, Limits, Queue, Schedule, Session
from duebook.core.words import Way
from duebook.store import facts, log, pruning, rows
from duebook.store.queries import Queries
from duebook.store.rows import Columns, Row
from duebook.store.scopes import AFTER_EVERY_NAME, served

_LONGEST_ABOUT = 1000
_ABOUT, _ABOUT_AT = "about/", rows.HOLDER.names.index("about")  # a longer one is the fact `about/HOLDER`
_name_of_about = lru_cache(maxsize=16)(brief_of)
_SCOPE = ("(session || '')", "(creator || '')")  # their own indexes would lead through ended schedules too


class Transaction(ABC):
    """Implements `duebook.core.change.Rows`. A store sets the readings, mark, limits and holders at its start."""

    sql: type[Queries] = Queries
    wall_ms: int
    steady_ms: int
    mark_ms: int
    steady_mark_ms: int
    age_ms: int
    peaks: list[int]
    retried_ms: int | None
    limits: Limits
    bare_holders: Sequence[Holder] = ()
    """Where one's `about` is long, it has only a name for that, since every transaction reads them."""
    has_queues = has_kills = True
    """False if the store knows that there is no such row, which spares it a query."""
    passed_over: Collection[int] = ()
    """The fires that were asked for and left out, because another transaction has them."""

    @abstractmethod
    def query(self, sql: str, *parameters: Any) -> list[Row]:
        """Run one statement, whose parameters are `?1`, `?2` and so on."""

    @abstractmethod
    def id_list(self, values: Collection[int] | Collection[str]) -> Any:
        """Many values as the one parameter of a query that takes a list."""

    @abstractmethod
    def insert(self, table: str, columns: Columns, values: Iterable[Row]) -> None: ...

    @abstractmethod
    def update(self, table: str, columns: Columns, values: Iterable[Row]) -> None:
        """The first column is the id."""

    @abstractmethod
    def take_ids(self, schedules: int, fires: int, events: int) -> tuple[Sequence[int], ...]:
        """That many new ids of each kind, ascending."""

    @abstractmethod
    def last_ids(self) -> tuple[int, int, int]:
        """The last schedule, fire and event id given out."""

    @abstractmethod
    def seize(self, holder: Holder) -> bool:
        """Lock another holder's record, unless it is in use or has changed since it was read."""

    @abstractmethod
    def exclude_others(self) -> bool:
        """Keep other writers out for a correction. False if another process has made it meanwhile."""

    @abstractmethod
    def skip_ids(self, schedule: int, fire: int, event: int) -> None:
        """Count these as the last ids given out."""

    def guard_locks(self, names: Collection[str]) -> None:  # noqa: B027 (nothing to do with one writer at a time)
        """Keep other writers from changing who stands in line for these locks."""

    def reserve(self, queue: Queue) -> bool:
        """Keep other writers from starting fires in a queue. False if one of them is doing so."""
        return True

    def be_impatient(self, pass_over: bool) -> None:  # noqa: B027 (nothing to do with one writer at a time)
        """Keep a worker from waiting long for rows that another transaction has locked.

        It either gives up with `store_busy` after a moment or, with `pass_over`, works on the other rows only.
        """

    def execute(self, sql: str, *parameters: Any) -> None:
        """`query` for a statement with no result, which a store need not wait for."""
        self.query(sql, *parameters)

    # Schedules

    def schedules(self, ids: Collection[int]) -> list[Schedule]:
        return rows.schedules_from(self.query(self.sql.schedules, self.id_list(ids)))

    def bare_schedules(self, ids: Collection[int]) -> list[Schedule]:
        return rows.schedules_from(self.query(self.sql.bare_schedules, self.id_list(ids)))

    def due(self, line: str | None, page: Callable[[], int]) -> Iterator[Schedule]:
        """The due schedules of a line, or of all, by wake. They are read `page()` at a time, on demand."""
        return self._due(self.sql.due, page) if line is None else self._due(self.sql.due_in_line, page, line)

    def due_in_scope(self, host: Holder, page: int) -> Iterator[Schedule]:
        scope, values = served(host, _SCOPE, 5)
        return self._due(self.sql.due_in_scope.replace("{scope}", scope), lambda: page, *values)

    def _due(self, sql: str, page: Callable[[], int], *values: str) -> Iterator[Schedule]:
        sql, after, least = _completed(sql, self.sql.free, self.sql.locking), (-NEVER, 0), 1
        while True:
            limit = max(page(), least)
            found = rows.schedules_from(self.query(sql, self.wall_ms, *after, limit, *values))
            if found:
                after = found[-1].wake or 0, found[-1].id
                yield from self._workable(found)
            if len(found) < limit:
                return
            least = min(2 * least, PAGE)

    def _workable(self, due: list[Schedule]) -> list[Schedule]:
        return due

    def due_lines(self) -> list[tuple[str, int, int]]:
        """Each line that has a schedule due, with the wake and id of its first."""
        return self.query(self.sql.due_lines, self.wall_ms)

    def unarchived_schedules(self, after_id: int, limit: int, revivable_too: bool) -> list[Schedule]:
        """Those that have not ended or have open fires; and perhaps those that have expired or been missed."""
        return rows.schedules_from(
            self.query(self.sql.unarchived_schedules, after_id, limit, int(revivable_too))
        )

    def schedules_with_max_late(self, after_id: int, limit: int) -> list[Schedule]:
        """Those that have open ordinary fires too. It reads the whole table, so only a hold asks."""
        return rows.schedules_from(self.query(self.sql.schedules_with_max_late, after_id, limit))

    def sessions_served(self, host: Holder) -> list[str]:
        """Its own session, and those with a record that its patterns match, in order."""
        found = set(filter(None, [host.session]))
        for prefix, _ in host.patterns:
            begun = self.query(
                "SELECT id FROM sessions WHERE id >= ?1 AND id < ?2", prefix, prefix + AFTER_EVERY_NAME
            )
            found.update(session for (session,) in begun if host.serves(session))
        return sorted(found)

    def open_in_scope(self, host: Holder) -> list[Schedule]:
        scope, values = served(host, _SCOPE, 1)
        found = self.query(self.sql.open_in_scope.replace("{scope}", scope), *values)
        return self.bare_schedules([id for (id,) in found])

    def scope(self, session: str) -> list[Schedule]:
        return rows.schedules_from(self.query(self.sql.scope, session))

    def keyed(self, keys: Collection[tuple[str | None, str]], lock: bool) -> list[Schedule]:
        return self._keyed(self.sql.keyed, keys)

    def _keyed(self, sql: str, keys: Collection[tuple[str | None, str]]) -> list[Schedule]:
        by_owner: dict[str, list[str]] = {}
        for owner, key in keys:
            by_owner.setdefault(owner or "", []).append(key)
        found = [row for o, k in by_owner.items() for row in self.query(sql, o, self.id_list(k))]
        return rows.schedules_from(found)

    def prefixed(self, owner: str | None, prefix: str, but: Collection[str | None] = ()) -> list[Schedule]:
        """An owner's schedules that are not sealed and whose keys start so, but for some keys."""
        found = self.query(self.sql.prefixed, owner or "", prefix, prefix + AFTER_EVERY_NAME)
        return self.bare_schedules([id for id, key in found if key not in but])

    def first_wake(self, host: Holder | None = None) -> int | None:
        """The earliest in the store, or in a host's scope."""
        if host is None:
            found = self.query(self.sql.first_wake)
        else:
            scope, values = served(host, _SCOPE, 1)
            found = self.query(self.sql.first_wake_in_scope.replace("{scope}", scope), *values)
        return found[0][0] if found else None

    def first_wakes(self) -> list[tuple[int, int]]:
        """The earliest few in the store, each with its schedule."""
        return self.query(self.sql.first_wakes)

    def still_current(self, schedules: Sequence[Schedule]) -> bool:
        """Lock these schedules, and tell whether no event has named one since it was read or saved."""
        ((count, total),) = self.query(self.sql.last_events, self.id_list([each.id for each in schedules]))
        # A last event only ever rises, so the sums are equal only if each is.
        return (count, total) == (len(schedules), sum([each.last_event or 0 for each in schedules]))

    # Fires

    def fires(self, ids: Collection[int], known: dict[int, Schedule]) -> list[Fire]:
        return self._with_payloads(self.bare_fires(ids, known))

    def bare_fires(self, ids: Collection[int], known: dict[int, Schedule]) -> list[Fire]:
        return self._attached(self.query(self.sql.fires, self.id_list(ids)), known)

    def with_schedules(self, fire_rows: list[Row], known: dict[int, Schedule]) -> list[Fire]:
        return self._with_payloads(self._attached(fire_rows, known))

    def _attached(self, fire_rows: list[Row], known: dict[int, Schedule]) -> list[Fire]:
        if absent := {row[0] for row in fire_rows} - known.keys():
            known.update({schedule.id: schedule for schedule in self.bare_schedules(absent)})
        return rows.fires_from(fire_rows, known)

    def _with_payloads(self, fires: list[Fire]) -> list[Fire]:
        self.load_payloads([*fires, *{fire.schedule for fire in fires}])
        return fires

    def load_payloads(self, records: Iterable[Fire | Schedule]) -> None:
        """Give these saved records their long payloads. Those that have the same one share one string."""
        wanted = [
            ((record.schedule if isinstance(record, Fire) else record).id, record)
            for record in records
            if record.brief[:1] == NAME_MARK and record.long_payload is None
        ]
        if wanted:
            ids, names = {id for id, _ in wanted}, {record.brief for _, record in wanted}
            found = self.query(self.sql.payloads, self.id_list(ids), self.id_list(names))
            bodies = {(id, name): body for id, name, body in found}
            for id, record in wanted:
                record.long_payload = bodies.get((id, record.brief))

    def open_fires(self, schedule: Schedule, first_id: int, limit: int) -> list[Fire]:
        found = self.query(self.sql.open_fires, schedule.id, first_id, limit)
        return rows.fires_from(found, {schedule.id: schedule})

    def unattempted_fires(self, schedule: Schedule, limit: int) -> list[Fire]:
        """Its newest waiting fires of kind `occurrence` that have had no attempt."""
        found = self.query(self.sql.unattempted_fires, schedule.id, schedule.open_from, limit)
        return rows.fires_from(found, {schedule.id: schedule})

    def fires_by_lateness(self, schedule: Schedule, limit: int, offset: int) -> list[Fire]:
        """Its waiting fires of kind `occurrence`, in the order in which a `max_late` would end them."""
        found = self.query(self.sql.fires_by_lateness, schedule.id, limit, offset)
        return rows.fires_from(found, {schedule.id: schedule})

    def lanes(self) -> list[tuple[str, int]]:
        """Each lane that a worker could serve, and when its first fire is ready."""
        return [(lane, ready) for lane, ready, _ in self.lane_heads()]

    def lane_heads(self) -> list[tuple[str, int, int]]:
        """`lanes`, with the id of that fire."""
        return self.query(self.sql.lanes)

    def ready(self, lane: str, expected: int) -> Iterator[tuple[int, int, str]]:
        """The time, id and brief of a lane's ready fires, in order. Past `expected`, they are read on demand."""
        after, limit = (-1, 0), expected
        while page := self.query(self.sql.ready, lane, self.wall_ms, *after, limit):
            yield from self._takeable(page)
            if len(page) < limit:
                return
            after, limit = page[-1][:2], min(2 * limit, PAGE)

    def _takeable(self, ready: list[Row]) -> list[Row]:
        return ready

    def shelve_orphan(self, fire: int) -> None:
        """Take a fire out of its lane if its schedule's row is gone, or it would head the lane for ever."""
        self.execute(self.sql.shelve_orphan, fire)

    def held_by(self, holder: str) -> list[int]:
        return [fire_id for (fire_id,) in self.query(self.sql.held_by, "@" + holder)]

    def fire_of(self, schedule: int, occurrence: int) -> list[int]:
        return [fire_id for (fire_id,) in self.query(self.sql.fire_of, schedule, occurrence)]

    def missed_after(self, schedule: int, instant: int) -> list[int]:
        return [fire_id for (fire_id,) in self.query(self.sql.missed_after, schedule, instant)]

    def waiting_in_scope(self, host: Holder, commands: bool) -> list[int]:
        """The fires of a host's scope that wait for a host or, with `commands`, for a machine."""
        scope, values = served(host, _SCOPE, 2)
        sql = self.sql.waiting_in_scope.replace("{scope}", scope)
        return [fire_id for (fire_id,) in self.query(sql, "task" if commands else "job", *values)]

    def killed(self, holder: str) -> list[int]:
        """The holder's running fires that it must stop, in order."""
        found = self.query(self.sql.killed) if self.has_kills else []
        return [fire_id for fire_id, lane in found if lane == "@" + holder]

    def losses_of(self, fire: int) -> int:
        return sum(losses for (losses,) in self.query(self.sql.losses_of, fire))

    # Locks and queues

    def contenders(self, names: Collection[str]) -> list[Contender]:
        """For each lock, the fire at its front and the first in its line, if it has them."""
        found = self.query(self.sql.contenders, self.id_list(names))
        return [
            Contender(place, schedule, id, read_action(action), *rest)
            for place, schedule, id, action, *rest in found
        ]

    def move_waiting(self, lanes: dict[int, str]) -> None:
        by_lane: dict[str, list[int]] = {}
        for fire, lane in lanes.items():
            by_lane.setdefault(lane, []).append(fire)
        for lane, fires in by_lane.items():
            self.execute(self.sql.move_waiting, self.id_list(fires), lane)

    def behind_a_schedule(self, fires: Collection[int]) -> set[int]:
        """Those that must wait for a fire which a schedule with their lock has yet to make."""
        return {fire_id for (fire_id,) in self.query(self.sql.behind_a_schedule, self.id_list(fires))}

    def queues(self) -> list[Queue]:
        return [Queue(*row) for row in self.query(self.sql.queues)] if self.has_queues else []

    def queue_to_change(self, name: str) -> Queue:
        """Its record, made if need be. `save_queue` must follow."""
        return Queue(*self.query(self.sql.queue_to_change, name)[0])

    def save_queue(self, queue: Queue) -> None:
        if queue.held or queue.limited:
            self.execute(_SAVE_QUEUE, *rows.QUEUE.of(queue))
        else:
            self.execute("DELETE FROM queues WHERE id = ?1", queue.id)
        if queue.rate is None:
            self.execute(self.sql.drop_starts, queue.id, -NEVER, NEVER)

    def running(self) -> list[tuple[int, Action, Way | None, int]]:
        """Each running fire's id, action and way, and whether it is metered."""
        return [
            (id, read_action(action), way, metered)
            for id, action, way, metered in self.query(self.sql.running)
        ]

    def count_starts(self, queue: str, after: int, before: int) -> int:
        return int(self.query(self.sql.count_starts, queue, after, before)[0][0])

    def nth_start(self, queue: str, after: int, n: int) -> int | None:
        found = self.query(self.sql.nth_start, queue, after, n)
        return found[0][0] if found else None

    # The rest

    def session(self, session: str) -> Session | None:
        found = self.query(self.sql.session, session)
        return Session(*found[0]) if found else None

    def event_range(self) -> tuple[int, int] | None:
        oldest, last = self.query(self.sql.event_range)[0]
        return None if oldest is None else (oldest, last)

    def prune(self, through_event: int, most: int, is_live: Callable[[Session], bool]) -> None:
        pruning.prune(self, through_event, most, is_live)

    def save(self, change: Change, event_ids: Sequence[int], events: list[Row]) -> None:
        # Old rows go before new ones, since a key or an occurrence may pass from an old one to a new one.
        if change.redefined:
            self._write(self.update, "schedules", rows.SCHEDULE_DEFINITION, change.redefined)
        if change.changed_schedules:
            self._write(self.update, "schedules", rows.SCHEDULE_PROGRESS, change.changed_schedules)
        if change.new_schedules:
            self._write(self.insert, "schedules", rows.NEW_SCHEDULE, change.new_schedules)
        for (schedule, name), body in change.new_payloads.items():
            self.execute(self.sql.save_payload, schedule.id, name, body)
        if change.reoccurring:
            self.execute(self.sql.forget_occurrences, self.id_list([fire.id for fire in change.reoccurring]))
        if change.revised_fires:
            self._write(self.update, "fires", rows.FIRE_REVISION, change.revised_fires)
        if change.changed_fires:
            completed = [fire for fire in change.changed_fires if fire.state == "completed"]
            if completed:
                self._write(self.update, "fires", rows.FIRE_SUCCESS, completed)
            if len(completed) < len(change.changed_fires):
                others = [fire for fire in change.changed_fires if fire.state != "completed"]
                self._write(self.update, "fires", rows.FIRE_PROGRESS, others)
        if change.new_fires:
            self._write(self.insert, "fires", rows.NEW_FIRE, change.new_fires)
            # The few that have changed in more than what an insert holds.
            if eventful := [f for f in change.new_fires if f.lane is None or f in change.revised_fires]:
                self._write(self.update, "fires", rows.FIRE_REVISION, eventful)
                self._write(self.update, "fires", rows.FIRE_PROGRESS, eventful)
        if change.new_starts:
            self._save_starts(change.new_starts)
        for schedule in change.reworded:
            self.execute(self.sql.drop_unused_payloads, schedule.id, schedule.brief)
        if events:
            self.insert("log", log.PACK, log.packed(event_ids, change.wall, events))
        if change.noteworthy and self.query("SELECT 1 FROM targets LIMIT 1"):
            told = [(event_ids[n], change.wall, *events[n][:3], events[n][6]) for n in change.noteworthy]
            self.insert("outbox", rows.OUTBOX, told)
        for holder_id in change.released:
            self.execute(self.sql.release, holder_id)
            self.execute("DELETE FROM facts WHERE name = ?1", _ABOUT + holder_id)
            self._stored_holders.pop(holder_id, None)
        for holder in change.changed_holders:
            self.save_holder(holder)
        for session in change.changed_sessions:
            self.execute(_SAVE_SESSION, *rows.SESSION.of(session))

    def _save_starts(self, starts: list[tuple[Queue, int, int]]) -> None:
        now = self.steady_ms
        for queue in {queue for queue, _, _ in starts}:
            self.execute(self.sql.drop_starts, queue.id, -NEVER, now - (queue.per_ms or 0))
            self.execute(self.sql.drop_starts, queue.id, now + (queue.per_ms or 0), NEVER)
        self.insert("starts", rows.START, [(fire, attempt, queue.id, now) for queue, fire, attempt in starts])

    def _note_holders(self, holder_rows: list[Row]) -> None:
        self.bare_holders = [rows.holder_from(row) for row in holder_rows]
        self._stored_holders = {row[0]: row for row in holder_rows}

    @cached_property
    def holders(self) -> list[Holder]:
        return [
            attrs.evolve(each, about=facts.get(self, _ABOUT + each.id) or "{}")
            if is_name(each.about)
            else each
            for each in self.bare_holders
        ]

    def save_holder(self, holder: Holder) -> None:
        """Only what has changed, since a write beside this one may have changed the rest."""
        old, new = self._stored_holders.get(holder.id), rows.HOLDER.of(holder)
        if len(holder.about) > _LONGEST_ABOUT:
            new = rows.HOLDER.of(attrs.evolve(holder, about=_name_of_about(holder.about)))
            if old is None or old[_ABOUT_AT] != new[_ABOUT_AT]:
                facts.put(self, _ABOUT + holder.id, holder.about, ...)
        self._stored_holders[holder.id] = new
        if old is None:
            self.execute(_SAVE_HOLDER, *new)
        elif changed := {
            n: now for n, was, now in zip(rows.HOLDER.names, old, new, strict=True) if was != now
        }:
            self.execute(_update_holder(*changed), holder.id, *changed.values())

    @staticmethod
    def _write(write: Any, table: str, columns: Columns, records: Collection[Any]) -> None:
        write(table, columns, map(columns.of, records))


@lru_cache(maxsize=64)
def _completed(due: str, free: str, locking: str) -> str:
    return due.replace("{free}", free) + locking


@cache
def _update_holder(*columns: str) -> str:
    return Columns(" ".join(["id", *columns])).update("holders")


_SAVE_HOLDER = rows.HOLDER.upsert("holders")
_SAVE_QUEUE = rows.QUEUE.update("queues")
_SAVE_SESSION = rows.SESSION.upsert("sessions")
