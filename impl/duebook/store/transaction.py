"""A transaction's rows as records: the part that SQLite and PostgreSQL share."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache
from typing import Any

from duebook.core.change import PAGE, Change
from duebook.core.payloads import is_name
from duebook.core.records import Fire, Holder, Limits, Schedule, Session
from duebook.store import rows
from duebook.store.queries import Queries
from duebook.store.rows import Columns, Row
from duebook.values import MAX_NAME

AFTER_EVERY_NAME = chr(0x10FFFF) * (MAX_NAME + 1)


class Transaction(ABC):
    """Implements `duebook.core.change.Rows`. A store sets the readings, mark, limits and holders at its start."""

    sql: type[Queries] = Queries
    wall_ms: int
    steady_ms: int
    mark_ms: int
    limits: Limits
    holders: list[Holder]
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
    def still_current(self, schedules: Collection[Schedule], last_event: int) -> bool:
        """Lock these schedules, and tell whether they and their fires are as this process last saved them.

        `last_event` is the last event id of that save.
        """

    @abstractmethod
    def seize(self, holder: Holder) -> bool:
        """Lock another holder's record, unless it is in use or has changed since it was read."""

    @abstractmethod
    def exclude_others(self) -> bool:
        """Keep other writers out for a correction. False if another process has made it meanwhile."""

    def be_impatient(self, pass_over: bool) -> None:  # noqa: B027 (nothing to do with one writer at a time)
        """Keep a worker from waiting long for rows that another transaction has locked.

        It either gives up with `store_busy` after a moment or, with `pass_over`, works on the other rows only.
        """

    def execute(self, sql: str, *parameters: Any) -> None:
        """`query` for a statement with no result, which a store need not wait for."""
        self.query(sql, *parameters)

    def skip_ids(self, schedule: int, fire: int, event: int) -> None:
        """In an empty store, count these as the last ids given out."""
        self.take_ids(schedule, fire, event)

    def schedules(self, ids: Collection[int]) -> list[Schedule]:
        return rows.schedules_from(self.query(self.sql.schedules, self.id_list(ids)))

    def bare_schedules(self, ids: Collection[int]) -> list[Schedule]:
        return rows.schedules_from(self.query(self.sql.bare_schedules, self.id_list(ids)))

    def due_schedules(self, limit: int) -> list[Schedule]:
        return rows.schedules_from(self.query(self.sql.due_schedules, self.wall_ms, limit))

    def unarchived_schedules(self, after_id: int, limit: int) -> list[Schedule]:
        return rows.schedules_from(self.query(self.sql.unarchived_schedules, after_id, limit))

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

    def prefixed(self, owner: str | None, prefix: str) -> list[Schedule]:
        return rows.schedules_from(
            self.query(self.sql.prefixed, owner or "", prefix, prefix + AFTER_EVERY_NAME)
        )

    def first_wake(self) -> int | None:
        wake: int | None = self.query(self.sql.first_wake)[0][0]
        return wake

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
            if is_name(record.brief) and record.long_payload is None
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

    def lanes(self) -> list[tuple[str, int]]:
        """Each lane that a worker could serve, and when its first fire is ready."""
        return [(lane, ready) for lane, ready, _ in self.lane_heads()]

    def lane_heads(self) -> list[tuple[str, int, int]]:
        """`lanes`, with the id of that fire."""
        return self.query(self.sql.lanes)

    def ready(self, lane: str, expected: int) -> Iterator[tuple[int, int]]:
        """The time and id of a lane's ready fires, in order. Past `expected`, they are read on demand."""
        after, limit = (-1, 0), expected
        while page := self.query(self.sql.ready, lane, self.wall_ms, *after, limit):
            yield from self._takeable(page)
            if len(page) < limit:
                return
            after, limit = page[-1], min(2 * limit, PAGE)

    def _takeable(self, ready: list[Row]) -> list[Row]:
        return ready

    def shelve_orphan(self, fire: int) -> None:
        """Take a fire out of its lane if its schedule's row is gone, or it would head the lane for ever."""
        self.execute(self.sql.shelve_orphan, fire)

    def held_by(self, holder: str) -> list[int]:
        return [fire_id for (fire_id,) in self.query(self.sql.held_by, "@" + holder)]

    def fire_of(self, schedule: int, occurrence: int) -> list[int]:
        return [fire_id for (fire_id,) in self.query(self.sql.fire_of, schedule, occurrence)]

    def session(self, session: str) -> Session | None:
        found = self.query(self.sql.session, session)
        return Session(*found[0]) if found else None

    def event_range(self) -> tuple[int, int] | None:
        oldest, last = self.query(self.sql.event_range)[0]
        return None if oldest is None else (oldest, last)

    def prune(self, through_event: int) -> None:
        for statement in self.sql.prune:
            self.query(statement, through_event)

    def save(self, change: Change, event_rows: list[Row]) -> None:
        # Before the new schedules, since a key may pass from an old schedule to a new one.
        if change.redefined:
            self._write(self.update, "schedules", rows.SCHEDULE_DEFINITION, change.redefined)
        if change.changed_schedules:
            self._write(self.update, "schedules", rows.SCHEDULE_PROGRESS, change.changed_schedules)
        if change.new_schedules:
            self._write(self.insert, "schedules", rows.NEW_SCHEDULE, change.new_schedules)
        for (schedule, name), body in change.new_payloads.items():
            self.execute(self.sql.save_payload, schedule.id, name, body)
        if change.changed_fires:
            self._write(self.update, "fires", rows.FIRE_PROGRESS, change.changed_fires)
        if change.new_fires:
            self._write(self.insert, "fires", rows.NEW_FIRE, change.new_fires)
            if ended := [fire for fire in change.new_fires if fire.lane is None]:
                self._write(self.update, "fires", rows.FIRE_PROGRESS, ended)
        for fire in change.withdrawn:
            self.execute(self.sql.withdraw, fire.id)
        for schedule in change.reworded:
            self.execute(self.sql.drop_unused_payloads, schedule.id, schedule.brief)
        if event_rows:
            self.insert("events", rows.EVENT, event_rows)
        if change.noteworthy and self.query("SELECT 1 FROM targets LIMIT 1"):
            told = [event_rows[index] for index in change.noteworthy]
            self.insert("outbox", rows.OUTBOX, [(*row[:5], row[8]) for row in told])
        for holder_id in change.released:
            self.execute(self.sql.release, holder_id)
        for holder in change.changed_holders:
            self.save_holder(holder)
        for session in change.changed_sessions:
            self.execute(_SAVE_SESSION, *rows.SESSION.of(session))

    def _note_holders(self, holder_rows: list[Row]) -> None:
        self.holders = [Holder(*row) for row in holder_rows]
        self._stored_holders = {row[0]: row for row in holder_rows}

    def save_holder(self, holder: Holder) -> None:
        """Only what has changed: `about` may be long, and a write beside this one may have changed the rest."""
        old, new = self._stored_holders.get(holder.id), rows.HOLDER.of(holder)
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


@cache
def _update_holder(*columns: str) -> str:
    return Columns(" ".join(["id", *columns])).update("holders")


_SAVE_HOLDER = rows.HOLDER.upsert("holders")
_SAVE_SESSION = rows.SESSION.upsert("sessions")
