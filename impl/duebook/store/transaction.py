"""A transaction's rows as records: the part that SQLite and PostgreSQL share."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from duebook.core.change import Change
from duebook.core.records import Fire, Holder, Limits, Schedule, Session
from duebook.core.values import MAX_NAME
from duebook.store import rows
from duebook.store.queries import Queries
from duebook.store.rows import Columns, Row

_AFTER_EVERY_KEY = chr(0x10FFFF) * (MAX_NAME + 1)


class Transaction(ABC):
    """Implements `duebook.core.change.Rows`. A store sets the readings, mark, limits and holders at its start."""

    sql: type[Queries] = Queries
    wall_ms: int
    steady_ms: int
    mark_ms: int
    limits: Limits
    holders: list[Holder]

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

    def execute(self, sql: str, *parameters: Any) -> None:
        """`query` for a statement with no result, which a store need not wait for."""
        self.query(sql, *parameters)

    def skip_ids(self, schedule: int, fire: int, event: int) -> None:
        """In an empty store, count these as the last ids given out."""
        self.take_ids(schedule, fire, event)

    def schedules(self, ids: Collection[int]) -> list[Schedule]:
        return rows.schedules_from(self.query(self.sql.schedules, self.id_list(ids)))

    def due_schedules(self, limit: int) -> list[Schedule]:
        return rows.schedules_from(self.query(self.sql.due_schedules, self.wall_ms, limit))

    def unarchived_schedules(self, after_id: int, limit: int) -> list[Schedule]:
        return rows.schedules_from(self.query(self.sql.unarchived_schedules, after_id, limit))

    def scope(self, session: str) -> list[Schedule]:
        return rows.schedules_from(self.query(self.sql.scope, session))

    def keyed(self, keys: Collection[tuple[str | None, str]]) -> list[Schedule]:
        by_owner: dict[str, list[str]] = {}
        for owner, key in keys:
            by_owner.setdefault(owner or "", []).append(key)
        found = [row for o, k in by_owner.items() for row in self.query(self.sql.keyed, o, self.id_list(k))]
        return rows.schedules_from(found)

    def prefixed(self, owner: str | None, prefix: str) -> list[Schedule]:
        return rows.schedules_from(
            self.query(self.sql.prefixed, owner or "", prefix, prefix + _AFTER_EVERY_KEY)
        )

    def first_wake(self) -> int | None:
        wake: int | None = self.query(self.sql.first_wake)[0][0]
        return wake

    def fires(self, ids: Collection[int], known: dict[int, Schedule]) -> list[Fire]:
        return self.with_schedules(self.query(self.sql.fires, self.id_list(ids)), known)

    def with_schedules(self, fire_rows: list[Row], known: dict[int, Schedule]) -> list[Fire]:
        if absent := {row[0] for row in fire_rows} - known.keys():
            known.update({schedule.id: schedule for schedule in self.schedules(absent)})
        return rows.fires_from(fire_rows, known)

    def open_fires(self, schedule: Schedule) -> list[Fire]:
        found = self.query(self.sql.open_fires, schedule.id, schedule.open_from)
        return rows.fires_from(found, {schedule.id: schedule})

    def lanes(self) -> list[tuple[str, int]]:
        return self.query(self.sql.lanes)

    def ready(self, lane: str, limit: int) -> list[tuple[int, int]]:
        return self.query(self.sql.ready, lane, self.wall_ms, limit)

    def shelve_orphan(self, fire: int) -> None:
        """Take a fire out of its lane if its schedule's row is gone. The audit still reports it."""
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
        if change.changed_fires:
            self._write(self.update, "fires", rows.FIRE_PROGRESS, change.changed_fires)
        if change.new_fires:
            self._write(self.insert, "fires", rows.NEW_FIRE, change.new_fires)
            if ended := [fire for fire in change.new_fires if fire.lane is None]:
                self._write(self.update, "fires", rows.FIRE_PROGRESS, ended)
        for fire in change.withdrawn:
            self.execute(self.sql.withdraw, fire.id)
        if event_rows:
            self.insert("events", rows.EVENT, event_rows)
        for holder_id in change.released:
            self.execute(self.sql.release, holder_id)
        for holder in change.changed_holders:
            self.save_holder(holder)
        for session in change.changed_sessions:
            self.execute(_SAVE_SESSION, *rows.SESSION.of(session))

    def save_holder(self, holder: Holder) -> None:
        self.execute(_SAVE_HOLDER, *rows.HOLDER.of(holder))

    @staticmethod
    def _write(write: Any, table: str, columns: Columns, records: Collection[Any]) -> None:
        write(table, columns, map(columns.of, records))


_SAVE_HOLDER = rows.HOLDER.upsert("holders")
_SAVE_SESSION = rows.SESSION.upsert("sessions")
