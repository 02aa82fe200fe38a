"""The named queries of the transitions, as SQLite takes them.

Parameters are `?1`, `?2`. PostgreSQL replaces the queries that lock rows, and rewrites `among` and `each_of`.
"""

from duebook.core.change import FIRST_WAKES
from duebook.core.lanes import HELD, IN_LINE, INBOX
from duebook.core.records import NEVER
from duebook.store.rows import FIRE, HOLDER, PAYLOAD, QUEUE, SCHEDULE, SESSION


def among(parameter: int) -> str:
    """A test of whether a value is in the list that `Transaction.id_list` has made into this parameter."""
    return f"IN (SELECT value FROM json_each(?{parameter}))"


def each_of(parameter: int) -> str:
    """That list as a table, whose column is `listed.value`."""
    return f"json_each(?{parameter}) AS listed"


BARE_SCHEDULES = f"SELECT {SCHEDULE.listed} FROM schedules"
"""Without their long payloads, which the rules do not need."""
SCHEDULES = f"""SELECT {SCHEDULE.listed}, CASE WHEN payload LIKE '#%' THEN (
    SELECT body FROM payloads WHERE payloads.schedule_id = schedules.id AND name = payload) END FROM schedules"""
FIRES = f"SELECT {FIRE.listed} FROM fires"

# The wake, spelt as one index spells it, so that no planner takes another.
LINE_WAKE = f"nullif(wake, {NEVER})"
_HOST_WAKE = "nullif(wake, -2)"
ATTENDED = f"{_HOST_WAKE} IS NOT NULL AND coalesce(session, creator) IS NOT NULL"

_PLACE = "CASE WHEN ready < due THEN ready ELSE due END"  # in the line for its lock
_BEHIND_A_SCHEDULE = f"""(SELECT 1 FROM schedules AS other WHERE other.lock = fires.lock AND lock_due IS NOT NULL
    AND (lock_due, other.id) < ({_PLACE}, fires.schedule_id) LIMIT 1)"""
MAY_GO = f"(fires.lock IS NULL OR {_BEHIND_A_SCHEDULE} IS NULL)"
"""F9: no schedule with the fire's lock has yet to make a fire that would stand before it."""

_CONTENDER = f"SELECT {_PLACE}, schedule_id, fires.id, action, losses, lane"

_PREVIOUS = "CAST(body ->> 3 AS BIGINT)"


def _holds(event: str) -> str:
    """Whether a row of the log is the pack that has this event."""
    return f"log.id = (SELECT id FROM log WHERE id >= {event} ORDER BY id LIMIT 1) AND first <= {event}"


def _event(event: str) -> str:
    return f"iif(json_valid(events), events, NULL) -> CAST({event} - first AS INTEGER)"


class Queries:
    """`{scope}` stands for the condition that a schedule is in a host's scope."""

    schedules = f"{SCHEDULES} WHERE id {among(1)}"
    bare_schedules = f"{BARE_SCHEDULES} WHERE id {among(1)}"
    due = f"{BARE_SCHEDULES} WHERE wake <= ?1 AND (wake, id) > (?2, ?3) {{free}} ORDER BY wake, id LIMIT ?4"
    due_in_line = f"""{BARE_SCHEDULES} WHERE line = ?5 AND {LINE_WAKE} IS NOT NULL AND {LINE_WAKE} <= ?1
        AND {LINE_WAKE} >= ?2 AND (wake > ?2 OR id > ?3) {{free}} ORDER BY {LINE_WAKE}, id LIMIT ?4"""
    due_in_scope = f"""{BARE_SCHEDULES} WHERE {ATTENDED} AND {_HOST_WAKE} <= ?1
        AND {_HOST_WAKE} >= ?2 AND (wake > ?2 OR id > ?3) AND {{scope}} {{free}} ORDER BY {_HOST_WAKE}, id LIMIT ?4"""
    free = locking = ""
    """What makes those three pass over the schedules that another writer has, and lock the rest."""
    # One seek for each line, however long the lines are.
    due_lines = f"""
        WITH RECURSIVE found (name) AS (
            SELECT min(line) FROM schedules WHERE {LINE_WAKE} IS NOT NULL
            UNION ALL
            SELECT (SELECT min(line) FROM schedules WHERE {LINE_WAKE} IS NOT NULL AND line > name)
            FROM found WHERE name IS NOT NULL)
        SELECT name, wake, id FROM found CROSS JOIN schedules ON id = (
            SELECT id FROM schedules WHERE line = name AND {LINE_WAKE} IS NOT NULL ORDER BY {LINE_WAKE}, id LIMIT 1)
        WHERE wake <= ?1"""
    first_wake = "SELECT wake FROM schedules WHERE wake IS NOT NULL ORDER BY wake LIMIT 1"
    first_wakes = (
        f"SELECT wake, id FROM schedules WHERE wake IS NOT NULL ORDER BY wake, id LIMIT {FIRST_WAKES}"
    )
    last_events = f"""SELECT count(*), sum(last_event)
        FROM {each_of(1)} CROSS JOIN schedules ON schedules.id = listed.value"""
    first_wake_in_scope = (
        f"SELECT wake FROM schedules WHERE {ATTENDED} AND {{scope}} ORDER BY {_HOST_WAKE} LIMIT 1"
    )
    unarchived_schedules = f"""{BARE_SCHEDULES} WHERE id > ?1
        AND (coalesce(wake, -1) >= 0 OR (?3 = 1 AND state IN ('expired', 'missed'))) ORDER BY id LIMIT ?2"""
    schedules_with_max_late = f"""{BARE_SCHEDULES} WHERE id > ?1
        AND open > 0 AND terms LIKE '%"max_late_ms"%' ORDER BY id LIMIT ?2"""
    scope = f"""{BARE_SCHEDULES} WHERE id IN (
        SELECT id FROM schedules WHERE session = ?1 AND wake IS NOT NULL
        UNION SELECT id FROM schedules WHERE creator = ?1 AND wake IS NOT NULL)"""
    open_in_scope = f"SELECT id FROM schedules WHERE {ATTENDED} AND open + asides > 0 AND {{scope}}"
    keyed = f"{BARE_SCHEDULES} WHERE coalesce(owner, '') = ?1 AND key {among(2)} AND key IS NOT NULL"
    prefixed = """SELECT id, key FROM schedules WHERE coalesce(owner, '') = ?1 AND key >= ?2 AND key < ?3
        AND (state IN ('active', 'paused') OR state_before IS NOT NULL)"""

    fires = f"{FIRES} WHERE id {among(1)}"
    open_fires = f"""{FIRES} WHERE schedule_id = ?1 AND id >= ?2 AND state IN ('waiting', 'running')
        ORDER BY id LIMIT ?3"""
    unattempted_fires = f"""{FIRES} WHERE schedule_id = ?1 AND id >= ?2
        AND state = 'waiting' AND kind = 'occurrence' AND attempt = 0 ORDER BY id DESC LIMIT ?3"""
    fires_by_lateness = f"""{FIRES} WHERE schedule_id + 0 = ?1 AND state = 'waiting'
        AND kind = 'occurrence' ORDER BY CASE WHEN freed > due THEN freed ELSE due END, id LIMIT ?2 OFFSET ?3"""
    missed_after = """SELECT id FROM fires WHERE schedule_id = ?1
        AND state = 'missed' AND attempt = 0 AND occurrence + 0 > ?2 ORDER BY id"""
    # One seek for each lane that a worker could serve, however long the lanes are.
    lanes = f"""
        WITH RECURSIVE found (name) AS (
            SELECT min(lane) FROM fires WHERE lane >= 'job/'
            UNION ALL
            SELECT (SELECT min(lane) FROM fires WHERE lane > name) FROM found WHERE name IS NOT NULL)
        SELECT name, ready, id FROM found
        CROSS JOIN fires ON id = (SELECT id FROM fires WHERE lane = name AND {MAY_GO} ORDER BY ready, id LIMIT 1)"""
    ready = f"""SELECT ready, id, payload FROM fires
        WHERE lane = ?1 AND ready <= ?2 AND (ready, id) > (?3, ?4) AND {MAY_GO} ORDER BY ready, id LIMIT ?5"""
    waiting_in_scope = f"""SELECT id FROM fires WHERE lane >= '{INBOX}' AND lane < ?1
        AND (SELECT {{scope}} FROM schedules WHERE schedules.id = schedule_id)"""
    held_by = "SELECT id FROM fires WHERE lane = ?1"
    killed = "SELECT id, lane FROM fires WHERE killed = 1 AND state = 'running' ORDER BY killed, id"
    losses_of = "SELECT losses FROM fires WHERE id = ?1"
    running_attempts = f"SELECT id, attempt, schedule_id FROM fires WHERE id {among(1)} AND state = 'running'"
    fire_of = "SELECT id FROM fires WHERE occurrence = ?2 AND schedule_id = ?1"
    shelve_orphan = """UPDATE fires SET lane = NULL
        WHERE id = ?1 AND NOT EXISTS (SELECT 1 FROM schedules WHERE schedules.id = schedule_id)"""
    forget_occurrences = f"UPDATE fires SET occurrence = NULL WHERE id {among(1)}"

    contenders = f"""
        {_CONTENDER} FROM {each_of(1)} CROSS JOIN fires WHERE fires.id = (
            SELECT id FROM fires WHERE lock = listed.value AND lane <> '{HELD}' AND lane <> '{IN_LINE}')
        UNION ALL
        {_CONTENDER} FROM {each_of(1)} CROSS JOIN fires WHERE fires.id = (
            SELECT id FROM fires WHERE lock = listed.value AND lane || '' = '{IN_LINE}'
            ORDER BY {_PLACE}, schedule_id, id LIMIT 1)"""
    move_waiting = f"UPDATE fires SET lane = ?2 WHERE id {among(1)} AND state = 'waiting'"
    behind_a_schedule = f"SELECT id FROM fires WHERE id {among(1)} AND NOT {MAY_GO}"

    queues = f"SELECT {QUEUE.listed} FROM queues ORDER BY id"
    queue_to_change = f"""INSERT INTO queues (id, held) VALUES (?1, 0)
        ON CONFLICT (id) DO UPDATE SET held = queues.held RETURNING {QUEUE.listed}"""
    running = f"SELECT id, action, way, metered FROM fires WHERE lane < '{HELD}'"
    count_starts = "SELECT count(*) FROM starts WHERE queue = ?1 AND at > ?2 AND at < ?3"
    nth_start = "SELECT at FROM starts WHERE queue = ?1 AND at > ?2 ORDER BY at LIMIT 1 OFFSET ?3"
    drop_starts = "DELETE FROM starts WHERE queue = ?1 AND at >= ?2 AND at <= ?3"

    payloads = (
        f"SELECT schedule_id, name, body FROM payloads WHERE schedule_id {among(1)} AND name || '' {among(2)}"
    )
    save_payload = f"{PAYLOAD.insert('payloads')} ON CONFLICT DO NOTHING"
    drop_unused_payloads = """DELETE FROM payloads WHERE schedule_id = ?1 AND name <> ?2
        AND name NOT IN (SELECT payload FROM fires WHERE schedule_id = ?1)"""

    holders = f"SELECT {HOLDER.listed} FROM holders"
    release = "DELETE FROM holders WHERE id = ?1"
    session = f"SELECT {SESSION.listed} FROM sessions WHERE id = ?1"
    sessions_past_keep = "SELECT id FROM sessions WHERE keep <= ?1 ORDER BY keep, id LIMIT ?2"

    event_range = (
        "SELECT (SELECT first FROM log WHERE id = (SELECT min(id) FROM log)), (SELECT max(id) FROM log)"
    )
    drop_packs = """DELETE FROM log WHERE first <= ?1
        AND id <= coalesce((SELECT id FROM log WHERE id >= ?1 ORDER BY id LIMIT 1), ?1)
        RETURNING id, first, at, CAST(events AS BLOB)"""
    # From each listed event, the way back through its schedule's: the listed id, and each one's id, time and JSON.
    trails = f"""
        WITH RECURSIVE trail (start, depth, event, at, body) AS (
            SELECT listed.value, 1, listed.value, log.at, {_event("listed.value")}
            FROM {each_of(1)} CROSS JOIN log WHERE {_holds("listed.value")}
            UNION ALL
            SELECT start, depth + 1, {_PREVIOUS}, log.at, {_event(_PREVIOUS)}
            FROM trail CROSS JOIN log WHERE depth < ?2 AND {_PREVIOUS} < event AND {_holds(_PREVIOUS)})
        SELECT start, event, at, CAST(body AS TEXT) FROM trail"""
