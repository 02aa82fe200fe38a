"""The audit of rows: that each is readable and legal, and that its derived columns follow from the rest."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import get_args

from duebook.core.change import Change
from duebook.core.lanes import HELD, IN_LINE
from duebook.core.occurrences import exhausted, next_occurrence
from duebook.core.payloads import brief_of, is_name
from duebook.core.plan import UNREADABLE, Action, read_action
from duebook.core.records import Fire, Schedule
from duebook.core.staging import cut_off, restage_all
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
_FILED = "SELECT id, session, line, lock, lock_due FROM schedules WHERE id BETWEEN ?1 AND ?2"
_SEARCH_KEYS = "SELECT min(id), action, task_key, queue_key FROM fires GROUP BY action, task_key, queue_key"
_LOCKS = f"SELECT id, lock FROM fires WHERE schedule_id BETWEEN ?1 AND ?2 AND {_OPEN}"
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
    ("I12", "Fire {} runs beside another that has its lock.",
     "SELECT max(id) FROM fires WHERE state = 'running' AND lock IS NOT NULL GROUP BY lock HAVING count(*) > 1"),
    ("I10", "Fire {} waits for a lock that no fire has.",
     f"""SELECT id FROM fires f WHERE lane = '{IN_LINE}' AND NOT EXISTS (
        SELECT 1 FROM fires WHERE lock = f.lock AND lane <> '{HELD}' AND lane <> '{IN_LINE}')"""),
    ("I12", "Fire {} keeps a place in its queue's rate, but is not running.",
     "SELECT id FROM fires WHERE metered = 1 AND state <> 'running'"),
    ("I1", "Fire {} was killed, but is neither running nor cancelled.",
     "SELECT id FROM fires WHERE killed = 1 AND state NOT IN ('running', 'cancelled')"),
    ("I1", "Fire {} is open, but is marked as only an ended one can be.",
     f"SELECT id FROM fires WHERE {_OPEN} AND (unlogged = 1 OR handled IS NOT NULL OR keep IS NOT NULL)"),
    ("derived", "Fire {} counts as a failure that nobody has seen to, and is not one.",
     "SELECT id FROM fires WHERE outstanding = 1 AND (state <> 'failed' OR handled IS NOT NULL)"),
    ("I1", "Schedule {} has not ended, but is marked as only an ended one can be.",
     """SELECT id FROM schedules WHERE state IN ('active', 'paused')
        AND (state_before IS NOT NULL OR keep IS NOT NULL)"""),
    ("I3", "Schedule {} has two fires for one occurrence.",
     "SELECT schedule_id FROM fires WHERE occurrence IS NOT NULL GROUP BY occurrence, schedule_id HAVING count(*) > 1"),
    ("I1", "Fire {} is in no known state.", f"SELECT id FROM fires WHERE state NOT IN {OPEN_STATES + ENDED_STATES}"),
    ("derived", "Fire {} has ended, but is still in a lane.",
     f"SELECT id FROM fires WHERE lane IS NOT NULL AND NOT {_OPEN}"),
    ("I2", "Fire {} is ready, or was started, before it is due.",
     """SELECT id FROM fires f WHERE (ready < due OR started < due) AND kind NOT IN ('rerun', 'backfill')
        AND ((kind = 'occurrence' AND attempt = 0)
            OR EXISTS (SELECT 1 FROM schedules s WHERE s.id = f.schedule_id AND rewound < 0))"""),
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
    for fire, text, *keys in transaction.query(_SEARCH_KEYS):
        if (action := read_action(text)).kind != UNREADABLE and keys != [action.task_key, action.queue_key]:
            yield "derived", f"A search would miss fire {fire}: it is filed under another task or queue."
    for table, last_id in zip(("schedules", "fires", "log"), transaction.last_ids(), strict=True):
        if (highest := transaction.query(f"SELECT max(id) FROM {table}")[0][0] or 0) > last_id:
            yield (
                "derived",
                f"The table {table} reaches id {highest}, but the last id given out is {last_id}.",
            )


def audit_payloads(transaction: Transaction) -> Iterator[Finding]:
    for page in pages(transaction, PAYLOADS):
        for schedule, name, body in page:
            if brief_of(body) != name:
                yield UNREADABLE, f"A long payload of schedule {schedule} has been changed."


def audit_holders(transaction: Transaction) -> Iterator[Finding]:
    hosted, sessions = [holder.session for holder in transaction.holders], lookups.sessions(transaction)
    resuming = Counter(action.session for _, action, way, _ in transaction.running() if way == "resume")
    for each in sessions:
        if each.resuming != resuming[each.id]:
            yield "derived", f"Session {each.id} counts {each.resuming} resumes, and has {resuming[each.id]}."
    counted = {session.id: session.hosts for session in sessions}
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
    filed = {row[0]: row[1:] for row in transaction.query(_FILED, *bounds)}
    locks: dict[int, str | None] = dict(transaction.query(_LOCKS, *bounds))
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
        (session, *filing), action = filed[schedule.id], schedule.terms.action
        if session != schedule.session:
            yield "I8", f"{name} is filed under session {session}, and prompts {schedule.session}."
        if not schedule.ended and filing != [action.line, action.lock, schedule.lock_due]:
            yield "derived", f"{name} is filed under another queue, priority or lock than it has."
        if any(fire.id < open_from[schedule.id] for fire in own):
            yield "derived", f"{name} has an open fire below its open_from."
        for fire in own:
            yield from _audit_open_fire(change, fire, payloads)
            if locks[fire.id] != fire.action.lock:
                yield "I12", f"Fire {fire.id} is filed under another lock than it has."
        if all(fire.lane is not None and fire.action.kind != UNREADABLE for fire in own):
            yield from _audit_derived(
                change, schedule, own, same_zone_data or not schedule.terms.follows_zone
            )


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
        if cut_off(fire) and fire.schedule.wake != 0:
            yield "I1", f"{name} is waiting, though its schedule has ended."
        if not fire.aside and (fire.action, fire.brief) != (fire.schedule.terms.action, fire.schedule.brief):
            yield "P2", f"{name} is waiting to run another action than its schedule has."
    elif holder is None or fire.lane != f"@{holder.id}":
        yield "I5", f"{name} is running, but holder {fire.holder} does not hold it."
    elif fire.way == "handover" and not holder.serves(fire.action.session):
        yield "I8", f"{name} is for session {fire.action.session}, and was handed to holder {holder.id}."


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
    change.catch_up_on_wakes()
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
