"""The audit of rows: that each is readable and legal, and that its derived columns follow from the rest."""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import get_args

from duebook.core.change import Change
from duebook.core.occurrences import exhausted, next_occurrence
from duebook.core.payloads import brief_of, is_name
from duebook.core.plan import UNREADABLE, Action
from duebook.core.records import Fire, Schedule
from duebook.core.staging import restage_all
from duebook.core.words import FireEnd, ScheduleState
from duebook.store import lookups, rows
from duebook.store.copying import PAYLOADS, pages
from duebook.store.queries import FIRES
from duebook.store.transaction import Transaction
from duebook.time.instants import MAX_INSTANT_MS
from duebook.time.zones import zone_data_version

Finding = tuple[str, str]

SCHEDULE_STATES = get_args(ScheduleState)
OPEN_STATES = ("waiting", "running")
ENDED_STATES = get_args(FireEnd)

_OPEN = "state IN ('waiting', 'running')"
_PAYLOAD_OF = "SELECT 1 FROM payloads p WHERE name = payload AND p.schedule_id = "
_PAYLOAD_NEEDS: dict[str, dict[str, type]] = {
    "task": {},
    "job": {"argv": list, "cwd": str},
    "prompt": {"text": str},
}

# Each query gives the ids of the rows that break a rule.
_STRAYS = [
    ("I11", "Fire {} belongs to no schedule.",
     "SELECT id FROM fires f WHERE NOT EXISTS (SELECT 1 FROM schedules s WHERE s.id = f.schedule_id)"),
    ("I11", "There is output of fire {}, which does not exist.",
     "SELECT DISTINCT fire_id FROM output o WHERE NOT EXISTS (SELECT 1 FROM fires f WHERE f.id = o.fire_id)"),
    (UNREADABLE, "The long payload of schedule {} is missing.",
     f"""SELECT id FROM schedules s WHERE payload LIKE '#%' AND wake IS NOT NULL AND NOT EXISTS ({_PAYLOAD_OF}s.id)"""),
    (UNREADABLE, "The long payload of fire {} is missing.",
     f"""SELECT id FROM fires f WHERE payload LIKE '#%' AND {_OPEN} AND NOT EXISTS ({_PAYLOAD_OF}f.schedule_id)"""),
    ("derived", "Session {} counts other resumes than are running.",
     """SELECT id FROM sessions WHERE resuming <> (
        SELECT count(*) FROM fires f JOIN schedules s ON s.id = f.schedule_id
        WHERE lane < 'held' AND way = 'resume' AND sessions.id = coalesce(s.session, s.creator))"""),
    ("I3", "Schedule {} has two fires for one occurrence.",
     "SELECT schedule_id FROM fires WHERE occurrence IS NOT NULL GROUP BY occurrence, schedule_id HAVING count(*) > 1"),
    ("I1", "Fire {} is in no known state.", f"SELECT id FROM fires WHERE state NOT IN {OPEN_STATES + ENDED_STATES}"),
    ("derived", "Fire {} has ended, but is still in a lane.",
     f"SELECT id FROM fires WHERE lane IS NOT NULL AND NOT {_OPEN}"),
    ("I2", "Fire {} is ready, or was started, before it is due.",
     "SELECT id FROM fires WHERE ready < due OR started < due"),
    ("I2", "Fire {} is due before its occurrence.",
     """SELECT id FROM fires f WHERE due < occurrence
        AND (attempt = 0 OR EXISTS (SELECT 1 FROM schedules s WHERE s.id = f.schedule_id AND rewound < 0))"""),
    ("I1", "Schedule {} has not ended, though its session is stopped.",
     """SELECT id FROM schedules WHERE session IN (SELECT id FROM sessions WHERE stopped = 1)
        AND state IN ('active', 'paused')"""),
]  # fmt: skip


def audit_references(transaction: Transaction) -> Iterator[Finding]:
    for rule, message, query in _STRAYS:
        for (stray,) in transaction.query(f"{query} LIMIT 100"):
            yield rule, message.format(stray)
    for table, last_id in zip(("schedules", "fires", "events"), transaction.last_ids(), strict=True):
        if (highest := transaction.query(f"SELECT max(id) FROM {table}")[0][0] or 0) > last_id:
            yield "derived", f"The {table} reach id {highest}, but the last id given out is {last_id}."


def audit_payloads(transaction: Transaction) -> Iterator[Finding]:
    for page in pages(transaction, PAYLOADS):
        for schedule, name, body in page:
            if brief_of(body) != name:
                yield UNREADABLE, f"A long payload of schedule {schedule} has been changed."


def audit_holders(transaction: Transaction) -> Iterator[Finding]:
    hosted = [holder.session for holder in transaction.holders]
    counted = {session.id: session.hosts for session in lookups.sessions(transaction)}
    for session in sorted({*counted, *filter(None, hosted)}):
        if counted.get(session) != hosted.count(session):
            yield (
                "derived",
                f"Session {session} counts {counted.get(session)} hosts, and has {hosted.count(session)}.",
            )
    for holder in transaction.holders:
        if holder.until < holder.granted:
            yield "I6", f"The lease of holder {holder.id} ends before it was granted."
        if holder.suspect is not None and holder.suspect not in transaction.held_by(holder.id):
            yield "derived", f"Holder {holder.id} has the suspect {holder.suspect}, which it is not running."


def audit_page(transaction: Transaction, page: list[Schedule], payloads: bool) -> Iterator[Finding]:
    """Uses the records up: their derived fields are worked out again in place."""
    change, bounds = Change(transaction), (page[0].id, page[-1].id)
    change.merge(page)
    found = transaction.query(f"{FIRES} WHERE schedule_id BETWEEN ?1 AND ?2 AND {_OPEN}", *bounds)
    change.merge_fires(fires := rows.fires_from(found, change.schedules))
    open_fires = defaultdict(list)
    for fire in fires:
        open_fires[fire.schedule.id].append(fire)
    sessions: dict[int, str | None] = dict(
        transaction.query("SELECT id, session FROM schedules WHERE id BETWEEN ?1 AND ?2", *bounds)
    )
    open_from = {schedule.id: schedule.open_from for schedule in page}  # restaging one may touch another's
    same_zone_data = transaction.query("SELECT zone_data FROM store")[0][0] in ("", zone_data_version())
    for schedule in page:
        name, own = f"Schedule {schedule.id}", open_fires.get(schedule.id, [])
        if damage := _damage(schedule, payloads):
            if not schedule.ended:  # deleting it is the cure
                yield UNREADABLE, f"{name} is {damage}."
            continue
        if schedule.state not in SCHEDULE_STATES:
            yield "I1", f"{name} is in no known state."
            continue
        if sessions[schedule.id] != schedule.session:
            yield (
                "I8",
                f"{name} is filed under session {sessions[schedule.id]}, and prompts {schedule.session}.",
            )
        if any(fire.id < open_from[schedule.id] for fire in own):
            yield "derived", f"{name} has an open fire below its open_from."
        for fire in own:
            yield from _audit_open_fire(change, fire, payloads)
        if all(fire.lane is not None and fire.action.kind != UNREADABLE for fire in own):
            yield from _audit_derived(change, schedule, own, same_zone_data or schedule.terms.cron is None)


def is_readable(schedule: Schedule) -> bool:
    instants = (schedule.anchor, schedule.end, schedule.created, schedule.next, max(schedule.cursor, 0))
    return schedule.terms.kind != UNREADABLE and all(0 <= (ms or 0) <= MAX_INSTANT_MS for ms in instants)


def _damage(schedule: Schedule, payloads: bool) -> str | None:
    if not is_readable(schedule):
        return (
            schedule.terms.label
            if schedule.terms.kind == UNREADABLE
            else "unreadable: a time is out of range"
        )
    if payloads and not _fits(schedule.terms.action, schedule.brief):
        return f"unreadable: its payload is not a {schedule.terms.action.kind}'s"
    return None


def _fits(action: Action, brief: str) -> bool:
    if is_name(brief):
        return True  # `audit_payloads` holds it against its name
    try:
        body = json.loads(brief)
    except (ValueError, RecursionError):
        return False
    needs = _PAYLOAD_NEEDS[action.kind]
    return isinstance(body, dict) and all(isinstance(body.get(name), kind) for name, kind in needs.items())


def _audit_open_fire(change: Change, fire: Fire, payloads: bool) -> Iterator[Finding]:
    name, holder = f"Fire {fire.id}", change.holders.get(fire.holder or "")
    if fire.action.kind == UNREADABLE or (payloads and not _fits(fire.action, fire.brief)):
        yield UNREADABLE, f"{name} has an unreadable action."
    if fire.lane is None:
        yield "I10", f"{name} is {fire.state} in no lane, where no holder will find it."
    elif fire.state == "waiting":
        if fire.schedule.ended and not fire.aside:
            yield "I1", f"{name} is waiting, though its schedule has ended."
    elif holder is None or fire.lane != f"@{holder.id}":
        yield "I5", f"{name} is running, but holder {fire.holder} does not hold it."
    elif fire.way == "handover" and holder.session != fire.action.session:
        yield "I8", f"{name} is for session {fire.action.session}, and was handed to {holder.session}."


def _audit_derived(
    change: Change, schedule: Schedule, fires: list[Fire], can_compute: bool
) -> Iterator[Finding]:
    stored = {name: getattr(schedule, name) for name in ("next", "wake", "open", "asides")}
    lanes = [fire.lane for fire in fires]
    schedule.asides = sum(fire.aside for fire in fires)
    schedule.open = len(fires) - schedule.asides
    if can_compute:
        schedule.next = next_occurrence(schedule)
    restage_all(change, schedule)
    for name, value in stored.items():
        if value != (due := getattr(schedule, name)):
            yield (
                "derived",
                f"Schedule {schedule.id} has {name} = {value}, where {due} follows from the rest.",
            )
    for fire, lane in zip(fires, lanes, strict=True):
        if lane != fire.lane:
            yield "derived", f"Fire {fire.id} is in lane {lane}, where {fire.lane} follows from the rest."
    if not schedule.ended and not schedule.open and exhausted(schedule):
        yield "I10", f"Schedule {schedule.id} has nothing left to do, but has not ended."
