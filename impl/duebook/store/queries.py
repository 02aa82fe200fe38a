"""The named queries of the transitions, as SQLite takes them.

Parameters are `?1`, `?2`. PostgreSQL replaces the queries that lock rows or take a list.
"""

from duebook.store.rows import FIRE, HOLDER, PAYLOAD, SCHEDULE, SESSION

BARE_SCHEDULES = f"SELECT {SCHEDULE.listed} FROM schedules"
"""Without their long payloads, which the rules do not need."""
SCHEDULES = f"""SELECT {SCHEDULE.listed}, CASE WHEN payload LIKE '#%' THEN (
    SELECT body FROM payloads WHERE payloads.schedule_id = schedules.id AND name = payload) END FROM schedules"""
FIRES = f"SELECT {FIRE.listed} FROM fires"

ENDED_IN_PRUNED = """
    SELECT fire_id FROM events
    WHERE id <= ?1 AND kind IN ('completed', 'delivered', 'failed', 'missed', 'cancelled')"""
_PRUNED = """FROM schedules WHERE id IN (SELECT schedule_id FROM events WHERE id <= ?1)
    AND wake IS NULL AND last_event <= ?1"""


class Queries:
    schedules = f"{SCHEDULES} WHERE id IN (SELECT value FROM json_each(?1))"
    bare_schedules = f"{BARE_SCHEDULES} WHERE id IN (SELECT value FROM json_each(?1))"
    due_schedules = f"{BARE_SCHEDULES} WHERE wake <= ?1 ORDER BY wake, id LIMIT ?2"
    unarchived_schedules = f"{BARE_SCHEDULES} WHERE id > ?1 AND wake + 0 IS NOT NULL ORDER BY id LIMIT ?2"
    scope = f"""{BARE_SCHEDULES} WHERE id IN (
        SELECT id FROM schedules WHERE session = ?1 AND wake IS NOT NULL
        UNION SELECT id FROM schedules WHERE creator = ?1 AND wake IS NOT NULL)"""
    keyed = f"{BARE_SCHEDULES} WHERE coalesce(owner, '') = ?1 AND key IN (SELECT value FROM json_each(?2))"
    prefixed = f"""{BARE_SCHEDULES} WHERE coalesce(owner, '') = ?1 AND key >= ?2 AND key < ?3
        AND state IN ('active', 'paused')"""
    first_wake = "SELECT min(wake) FROM schedules WHERE wake IS NOT NULL"

    fires = f"{FIRES} WHERE id IN (SELECT value FROM json_each(?1))"
    open_fires = f"""{FIRES} WHERE schedule_id = ?1 AND id >= ?2 AND state IN ('waiting', 'running')
        ORDER BY id LIMIT ?3"""
    unattempted_fires = f"""{FIRES} WHERE schedule_id = ?1 AND id >= ?2
        AND state = 'waiting' AND kind = 'occurrence' AND attempt = 0 ORDER BY id DESC LIMIT ?3"""
    # One seek for each lane that a worker could serve, however long the lanes are.
    lanes = """
        WITH RECURSIVE found (name) AS (
            SELECT min(lane) FROM fires WHERE lane >= 'job/'
            UNION ALL
            SELECT (SELECT min(lane) FROM fires WHERE lane > name) FROM found WHERE name IS NOT NULL)
        SELECT name, ready, id FROM found
        CROSS JOIN fires ON id = (SELECT id FROM fires WHERE lane = name ORDER BY ready, id LIMIT 1)"""
    ready = """SELECT ready, id FROM fires WHERE lane = ?1 AND ready <= ?2 AND (ready, id) > (?3, ?4)
        ORDER BY ready, id LIMIT ?5"""
    running_attempts = """SELECT id, attempt, schedule_id FROM fires
        WHERE id IN (SELECT value FROM json_each(?1)) AND state = 'running'"""
    held_by = "SELECT id FROM fires WHERE lane = ?1"
    fire_of = "SELECT id FROM fires WHERE occurrence = ?2 AND schedule_id = ?1"
    shelve_orphan = """UPDATE fires SET lane = NULL
        WHERE id = ?1 AND NOT EXISTS (SELECT 1 FROM schedules WHERE schedules.id = schedule_id)"""
    withdraw = "UPDATE fires SET occurrence = NULL WHERE id = ?1"

    payloads = """SELECT schedule_id, name, body FROM payloads
        WHERE schedule_id IN (SELECT value FROM json_each(?1)) AND name || '' IN (SELECT value FROM json_each(?2))"""
    save_payload = f"{PAYLOAD.insert('payloads')} ON CONFLICT DO NOTHING"
    drop_unused_payloads = """DELETE FROM payloads WHERE schedule_id = ?1 AND name <> ?2
        AND name NOT IN (SELECT payload FROM fires WHERE schedule_id = ?1)"""

    holders = f"SELECT {HOLDER.listed} FROM holders"
    release = "DELETE FROM holders WHERE id = ?1"
    session = f"SELECT {SESSION.listed} FROM sessions WHERE id = ?1"

    event_range = "SELECT (SELECT min(id) FROM events), (SELECT max(id) FROM events)"
    prune: tuple[str, ...] = (
        f"DELETE FROM output WHERE EXISTS (SELECT 1 FROM output) AND fire_id IN ({ENDED_IN_PRUNED})",
        f"DELETE FROM fires WHERE id IN ({ENDED_IN_PRUNED})",
        f"DELETE FROM payloads WHERE EXISTS (SELECT 1 FROM payloads) AND schedule_id IN (SELECT id {_PRUNED})",
        f"DELETE {_PRUNED}",
        "DELETE FROM events WHERE id <= ?1",
    )
