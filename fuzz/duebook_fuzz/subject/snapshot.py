"""The whole state of a store, read quickly enough to do so after every move.

Every row of every table is read each time. A row is decoded only if it differs from what was read before.
"""

from collections.abc import Callable
from operator import itemgetter
from types import SimpleNamespace
from typing import Generic, TypeVar, cast

from duebook.core.records import Event, Fire, Holder, Schedule, Session
from duebook.store import lookups, rows
from duebook.store.rows import Columns, Row
from duebook.store.transaction import Transaction
from duebook_fuzz.subject import translate
from duebook_fuzz.trace import Json

R = TypeVar("R")


class Table(Generic[R]):
    def __init__(
        self, name: str, columns: Columns, decode: Callable[[Row], R], as_json: Callable[[R], Json]
    ) -> None:
        self._select = f"SELECT {columns.listed} FROM {name} ORDER BY id"
        self._id_column = columns.names.index("id")
        self._decode, self._as_json = decode, as_json
        self._rows: list[Row] = []
        self._known: dict[object, tuple[Row, R, Json]] = {}
        self.json: list[Json] = []

    @property
    def records(self) -> list[R]:
        return [record for _, record, _ in self._known.values()]

    def read(self, transaction: Transaction) -> bool:
        """Returns whether anything has changed."""
        found = transaction.query(self._select)
        if found == self._rows:
            return False
        earlier, known, id_column = self._known.get, {}, self._id_column
        for row in found:
            entry = earlier(row[id_column])
            if entry is None or entry[0] != row:
                record = self._decode(row)
                entry = row, record, self._as_json(record)
            known[row[id_column]] = entry
        self._rows, self._known, self.json = found, known, [entry[2] for entry in known.values()]
        return True


class Snapshot:
    def __init__(self) -> None:
        self.schedules = Table("schedules", rows.SCHEDULE, self._schedule, translate.schedule_json)
        self.fires = Table("fires", rows.FIRE, self._fire, translate.fire_json)
        self.sessions = Table("sessions", rows.SESSION, lambda row: Session(*row), translate.session_json)
        self.events: Table[Event] = Table("events", rows.EVENT, rows.event_from, translate.event_json)
        self.holders: list[Holder] = []
        self.payloads: dict[tuple[int, str], str] = {}  # the long ones, by schedule and name
        self.changed = False  # in anything but the clocks, leases, sweeps and rates, since the reading before

    def _schedule(self, row: Row) -> Schedule:
        (schedule,) = rows.schedules_from([row])
        schedule.long_payload = self.payloads.get((schedule.id, schedule.brief))
        return schedule

    def _fire(self, row: Row) -> Fire:
        (fire,) = rows.fires_from([row], {row[0]: cast(Schedule, SimpleNamespace(id=row[0]))})
        fire.long_payload = self.payloads.get((fire.schedule.id, fire.brief))
        return fire

    def read(self, t: Transaction) -> Json:
        holders = sorted(t.holders, key=lambda holder: holder.id)
        self.payloads = {
            (id, name): body for id, name, body in t.query(f"SELECT {rows.PAYLOAD.listed} FROM payloads")
        }
        changes = [table.read(t) for table in (self.schedules, self.fires, self.sessions, self.events)]
        self.changed = any(changes) or [h.suspect for h in holders] != [h.suspect for h in self.holders]
        self.holders = holders
        clock = t.steady_mark_ms, t.age_ms, t.peaks, t.retried_ms
        return translate.header_json(t.limits, t.mark_ms, clock, t.last_ids()) | {
            "schedules": self.schedules.json,
            "fires": self.fires.json,
            "holders": [translate.holder_json(holder) for holder in holders],
            # A server may sort text by its locale.
            "sessions": sorted(self.sessions.json, key=itemgetter("id")),
            "queues": sorted(map(translate.queue_json, lookups.queues(t)), key=itemgetter("id")),
            "events": self.events.json,
        }
