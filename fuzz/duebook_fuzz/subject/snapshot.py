"""The whole state of a store, read quickly enough to do so after every move.

Of a store in memory, only the rows that SQLite says were touched are read again. Of any other, every row is. A row
is decoded only if it differs from what was read before.
"""

from collections.abc import Callable, Iterable
from itertools import chain
from operator import attrgetter, itemgetter
from typing import Any, Generic, TypeVar

from duebook.core.records import Fire, Holder, Schedule
from duebook.store import lookups
from duebook.store.rows import Row
from duebook.store.transaction import Transaction
from duebook_fuzz.subject import tables, translate
from duebook_fuzz.trace import Json

R = TypeVar("R")
Touched = dict[str, set[int]] | None
"""The rowids that may have changed in each table, or None if any may have."""


class Table(Generic[R]):
    def __init__(self, layout: tables.Layout[R], as_json: Callable[[R], Any]) -> None:
        self._layout, self._as_json = layout, as_json
        self._select = f"SELECT {layout.columns.listed} FROM {layout.name}"
        self._select_one = f"{self._select} WHERE id = ?1"
        self._id_of = itemgetter(layout.columns.names.index("id"))
        self._rows: dict[Any, Row] = {}
        self._json: dict[Any, Any] = {}
        self.records: dict[Any, R] = {}  # by id
        self.json: list[Any] = []  # in the order of their ids
        self.changes: list[tuple[R | None, R | None]] = []  # each record before the latest reading, and after

    def json_of(self, id: int) -> Any:
        return self._json.get(id)

    def present(self, whole: bool) -> Iterable[R]:
        """All the records, or those that the latest reading found new or changed."""
        return self.records.values() if whole else [new for _, new in self.changes if new is not None]

    def read(self, transaction: Transaction, touched: Touched) -> None:
        self.changes = []
        if touched is not None and self._layout.name not in touched:
            return
        if touched is not None and self._layout.id_is_rowid:
            for id in sorted(touched[self._layout.name]):
                found = transaction.query(self._select_one, id)
                self._take(id, found[0] if found else None)
        else:
            found = transaction.query(self._select)
            rows = dict(zip(map(self._id_of, found), found, strict=True))
            if rows != self._rows:
                for id in sorted(rows.keys() | self._rows.keys()):
                    self._take(id, rows.get(id))
        if self.changes:
            self.json = list(map(self._json.__getitem__, sorted(self._json)))

    def _take(self, id: Any, row: Row | None) -> None:
        if row == self._rows.get(id):
            return
        if row is None:
            del self._rows[id], self._json[id]
            self.changes.append((self.records.pop(id), None))
        else:
            record = self._layout.decode(row)
            self.changes.append((self.records.get(id), record))
            self._rows[id], self.records[id], self._json[id] = row, record, self._as_json(record)


class Snapshot:
    def __init__(self) -> None:
        self.schedules = Table(tables.SCHEDULES, self._schedule_json)
        self.fires = Table(tables.FIRES, self._fire_json)
        self.sessions = Table(tables.SESSIONS, translate.session_json)
        self.packs = Table(tables.PACKS, lambda events: list(map(translate.event_json, events)))
        self.outbox = Table(tables.OUTBOX, list)
        self.holders: list[Holder] = []
        self.payloads: dict[tuple[int, str], str] = {}
        self.output: dict[tuple[int, int], bytes] = {}
        self.queues: list[Json] = []
        self.earlier_queues: list[Json] = []  # before the latest reading
        self._events: list[Json] = []
        self._company: list[object] = []
        # What the latest reading found changed:
        self.changed = False  # anything but the clocks, leases, sweeps and rates
        self.company_changed = False  # the sessions, or who the holders are and what they suspect
        self.payloads_changed = False

    def _schedule_json(self, schedule: Schedule) -> Json:
        schedule.long_payload = self.payloads.get((schedule.id, schedule.brief))
        return translate.schedule_json(schedule)

    def _fire_json(self, fire: Fire) -> Json:
        fire.long_payload = self.payloads.get((fire.schedule.id, fire.brief))
        return translate.fire_json(fire)

    def read(self, t: Transaction, touched: Touched) -> Json:
        payloads, output, company = self.payloads, self.output, self._company
        self.earlier_queues = self.queues
        if touched is None or tables.PAYLOADS in touched:
            self.payloads = tables.payloads(t)
        if touched is None or tables.OUTPUT in touched:
            self.output = tables.output(t)
        if touched is None or not tables.QUEUES.isdisjoint(touched):
            self.queues = sorted(map(translate.queue_json, lookups.queues(t)), key=itemgetter("id"))
        self.holders = sorted(t.holders, key=_id)
        self._company = list(map(_standing, self.holders))
        self.payloads_changed = self.payloads is not payloads and self.payloads != payloads
        self.changed = self.payloads_changed or self.output != output
        for table in (self.schedules, self.fires, self.sessions, self.packs, self.outbox):
            table.read(t, touched)
            self.changed = self.changed or bool(table.changes)
        if self.packs.changes:
            self._events = list(chain.from_iterable(self.packs.json))
        self.company_changed = bool(self.sessions.changes) or self._company != company
        self.changed |= self.company_changed
        clock = t.steady_mark_ms, t.age_ms, t.peaks, t.retried_ms
        return translate.header_json(t.limits, t.mark_ms, clock, t.last_ids()) | {
            "schedules": self.schedules.json,
            "fires": self.fires.json,
            "holders": list(map(translate.holder_json, self.holders)),
            "sessions": self.sessions.json,
            "queues": self.queues,
            "events": self._events,
        }


_id = attrgetter("id")
_standing = attrgetter("id", "session", "patterns", "suspect")
