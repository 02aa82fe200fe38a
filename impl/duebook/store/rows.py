"""Records as rows, and back. Each list of columns is in the order of its record's fields."""

import json
from collections.abc import Callable
from functools import cached_property, lru_cache
from itertools import starmap
from typing import Any

from duebook.core.plan import read_action, read_terms
from duebook.core.records import Event, Fire, Holder, Limits, Schedule

Row = tuple[Any, ...]

# Columns are named as fields are, but for these.
_FIELD = {
    "terms": "terms.text",
    "action": "action.text",
    "payload": "brief",
    "schedule_id": "schedule.id",
    "end_at": "end",
    "state_before": "before",
    "former": "former_text",
    "wakes": "wakes_text",
    "patterns": "patterns_text",
    "lock_due": "lock_due if r.terms.action.lock is not None else None",  # which spares most a call
}


class Columns:
    def __init__(self, names: str, **fields: str) -> None:
        self.names = names.split()
        self.listed = ", ".join(self.names)
        self._fields = [(_FIELD | fields).get(name, name) for name in self.names]

    @cached_property
    def of(self) -> Callable[[Any], Row]:
        """A record's row. Python runs these attribute reads three times as fast as it runs an `attrgetter`."""
        function: Callable[[Any], Row] = eval(
            f"lambda r: ({''.join(f'r.{field}, ' for field in self._fields)})"
        )
        return function

    def insert(self, table: str) -> str:
        values = ", ".join(f"?{number}" for number in range(1, len(self.names) + 1))
        return f"INSERT INTO {table} ({self.listed}) VALUES ({values})"

    def upsert(self, table: str) -> str:
        updates = ", ".join(f"{name} = excluded.{name}" for name in self.names[1:])
        return f"{self.insert(table)} ON CONFLICT (id) DO UPDATE SET {updates}"

    def update(self, table: str) -> str:
        """The first column is the id."""
        updates = ", ".join(f"{name} = ?{number}" for number, name in enumerate(self.names[1:], 2))
        return f"UPDATE {table} SET {updates} WHERE id = ?1"


# A record's columns are written in groups, so that the hot paths convert no more than they change.
_BIRTH = "terms id payload anchor end_at created key owner creator"
_PROGRESS = """cursor state made streak outcome state_before succeeded alert_at keep
    next wake open asides open_from last_event"""
_SELDOM = "digest satisfied rewound began former bad_reports resume_at"
_FILING = {
    "line": "terms.action.line",
    "lock": "terms.action.lock",
}  # with `session`: what indexes need of the terms
SCHEDULE = Columns(f"{_BIRTH} {_PROGRESS} {_SELDOM} trace")
WHOLE_SCHEDULE = Columns(f"{_BIRTH} {_PROGRESS} {_SELDOM} trace session line lock lock_due", **_FILING)
NEW_SCHEDULE = Columns(
    f"{_BIRTH} cursor alert_at next wake last_event began former trace session line lock lock_due", **_FILING
)
SCHEDULE_PROGRESS = Columns(f"id {_PROGRESS} lock_due")
SCHEDULE_DEFINITION = Columns(
    f"id terms payload anchor end_at key creator {_SELDOM} session line lock", **_FILING
)

_MAKING = "schedule_id action id payload kind occurrence first last count due ready checking cause"
_ATTEMPT = "state lane attempt holder way started metered"
_ENDING = "failures losses ended result error exit_code keep"
_REVISED = "report postponements news killed handled outstanding freed"
_OF_ACTION = {name: f"action.{name}" for name in ("lock", "task_key", "queue_key")}  # what indexes need of it
_FILED = " ".join(_OF_ACTION)
FIRE = Columns(f"{_MAKING} {_ATTEMPT} {_ENDING} {_REVISED} unlogged")
WHOLE_FIRE = Columns(f"{_MAKING} {_ATTEMPT} {_ENDING} {_REVISED} unlogged {_FILED}", **_OF_ACTION)
NEW_FIRE = Columns(f"{_MAKING} {_ATTEMPT} {_FILED}", **_OF_ACTION)
FIRE_PROGRESS = Columns(f"id due ready checking {_ATTEMPT} {_ENDING}")
FIRE_SUCCESS = Columns(
    "id state lane metered ended result error exit_code keep"
)  # all that a completion changes
FIRE_REVISION = Columns(f"id action payload occurrence last count lane {_REVISED} {_FILED}", **_OF_ACTION)

HOLDER = Columns("id kind session machine port about granted until sweep_since sweep_seen suspect patterns")
SESSION = Columns("id resume machine child stopped hosts resuming wakes keep")
QUEUE = Columns("id held concurrency rate per_ms")
START = Columns("fire_id attempt queue at")
PAYLOAD = Columns("schedule_id name body")
OUTBOX = Columns("id at kind schedule_id fire_id reason")
EVENT = Columns("id at kind schedule_id fire_id previous attempt last reason rare")


def schedules_from(rows: list[Row]) -> list[Schedule]:
    schedules = list(starmap(Schedule, rows))
    for schedule, row in zip(schedules, rows, strict=True):
        schedule.terms = read_terms(row[0])
    return schedules


def fires_from(rows: list[Row], schedules: dict[int, Schedule]) -> list[Fire]:
    """A fire whose schedule's row is gone is left out; the audit reports it."""
    return [Fire(schedules[row[0]], read_action(row[1]), *row[2:]) for row in rows if row[0] in schedules]


def holder_from(row: Row) -> Holder:
    holder = Holder(*row[:-1])
    if row[-1] is not None:
        holder.patterns = tuple(map(tuple, json.loads(row[-1])))
    return holder


def event_from(row: Row) -> Event:
    id, at, kind, schedule, fire, _, attempt, last, reason, rare = row
    span = {} if last is None else {"first": last, "last": last, "occurrences": 1}
    return Event(id, at, kind, schedule, fire, attempt, reason=reason, **span | json.loads(rare or "{}"))


def listed_event_from(row: Row) -> Event:
    """A damaged event must not hide the others."""
    try:
        return event_from(row)
    except (ValueError, TypeError):
        return event_from((*row[:-1], None))._replace(error="The rest of this event is unreadable.")


@lru_cache(maxsize=16)
def limits_from(text: str) -> Limits:
    return Limits(**json.loads(text))
