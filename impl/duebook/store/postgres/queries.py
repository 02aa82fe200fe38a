"""The queries that PostgreSQL takes in place of the shared ones: those that lock, and a few for its planner.

A queue's statistics often say that it is empty, so these leave the planner no second way. `id + 0` and
`coalesce(wake, -1)` keep it from walking the wrong index, and `ORDER BY ... LIMIT 1` from reading all rows for a `min`.
"""

import re
from functools import lru_cache

from duebook.store.queries import BARE_SCHEDULES, LINE_WAKE, MAY_GO, Queries

_OLDEST_EVENT = "(SELECT first FROM log ORDER BY id LIMIT 1)"
_IN_ORDER = "ORDER BY id + 0 FOR UPDATE"

# SKIP LOCKED alone also locks the rows of a rival that commits during the scan, although they are no longer due, and
# that rival must then wait to settle them. So pass over rows marked by a transaction that was unfinished when the
# scan began: one that the snapshot lists, or one of the next few.
_FREE = """(xmax = '0' OR xmax <> ALL(ARRAY(
    SELECT rival::xid FROM (
        SELECT pg_snapshot_xip(pg_current_snapshot())
        UNION ALL
        SELECT (pg_snapshot_xmax(pg_current_snapshot())::text::bigint + generate_series(0, 31))::text::xid8
    ) unfinished (rival) WHERE rival <> pg_current_xact_id())))"""


@lru_cache(maxsize=1024)
def with_arrays(sql: str) -> str:
    """A shared query, whose lists are JSON, as one whose lists are arrays."""
    sql = re.sub(r"IN \(SELECT value FROM json_each\((\?\d+)\)\)", r"= ANY(\1)", sql)
    return re.sub(r"json_each\((\?\d+)\) AS listed", r"unnest(\1) AS listed (value)", sql)


class ReadQueries(Queries):
    scope = f"""{BARE_SCHEDULES} WHERE id = ANY(ARRAY(
        SELECT id FROM schedules WHERE session = ?1 AND coalesce(wake, -1) >= 0
        UNION ALL SELECT id FROM schedules WHERE creator = ?1 AND coalesce(wake, -1) >= 0))"""
    first_wake = "SELECT wake FROM schedules WHERE wake IS NOT NULL ORDER BY wake, id LIMIT 1"
    due_lines = f"""
        WITH RECURSIVE found AS (
            (SELECT line, wake, id FROM schedules WHERE {LINE_WAKE} IS NOT NULL ORDER BY line, {LINE_WAKE}, id LIMIT 1)
            UNION ALL
            SELECT following.* FROM found, LATERAL (
                SELECT line, wake, id FROM schedules WHERE {LINE_WAKE} IS NOT NULL AND line > found.line
                ORDER BY line, {LINE_WAKE}, id LIMIT 1) following)
        SELECT line, wake, id FROM found WHERE wake <= ?1"""
    lanes = f"""
        WITH RECURSIVE found AS (
            (SELECT lane, ready, id FROM fires WHERE lane >= 'job/' AND {MAY_GO} ORDER BY lane, ready, id LIMIT 1)
            UNION ALL
            SELECT following.* FROM found, LATERAL (
                SELECT lane, ready, id FROM fires WHERE lane > found.lane AND {MAY_GO}
                ORDER BY lane, ready, id LIMIT 1) following)
        SELECT lane, ready, id FROM found"""
    event_range = f"SELECT {_OLDEST_EVENT}, (SELECT id FROM log ORDER BY id DESC LIMIT 1)"
    trails = Queries.trails.replace("iif(json_valid(events), events, NULL)", "CAST(events AS json)")
    last_ids = "SELECT s.last_value, f.last_value, e.last_value FROM schedule_ids s, fire_ids f, event_ids e"


class WriteQueries(ReadQueries):
    """A schedule's row guards its fires, so it is locked in one statement and they are read in the next."""

    schedules = bare_schedules = f"{Queries.bare_schedules} {_IN_ORDER}"
    free_schedules = f"{schedules} SKIP LOCKED"
    free, locking = f"AND {_FREE}", " FOR UPDATE SKIP LOCKED"
    unarchived_schedules = f"{Queries.unarchived_schedules} FOR UPDATE"
    schedules_with_max_late = f"{Queries.schedules_with_max_late} FOR UPDATE"
    scope = f"{ReadQueries.scope} {_IN_ORDER}"
    free_scope = f"{scope} SKIP LOCKED"
    keyed = f"{Queries.keyed} {_IN_ORDER}"
    schedules_of_fires = f"""{BARE_SCHEDULES}
        WHERE id = ANY(ARRAY(SELECT schedule_id FROM fires WHERE id = ANY(?1))) {_IN_ORDER}"""
    what_fires_need = """SELECT id, schedule_id, lock FROM fires
        WHERE id = ANY(?1) AND (SELECT id FROM schedules WHERE id = schedule_id) IS NOT NULL"""
    last_events = f"""SELECT count(*), CAST(sum(last_event) AS BIGINT) FROM (
        SELECT last_event FROM schedules WHERE id = ANY(?1) {_IN_ORDER}) locked"""

    ready = f"""SELECT ready, id, payload FROM fires,
            LATERAL (SELECT FROM schedules WHERE id = schedule_id AND {_FREE} FOR UPDATE SKIP LOCKED) locked
        WHERE lane = ?1 AND ready <= ?2 AND (ready, id) > (?3, ?4) AND {MAY_GO} ORDER BY ready, id LIMIT ?5"""

    guard_locks = "SELECT pg_advisory_xact_lock(key) FROM unnest(?1) AS key"
    reserve = "SELECT concurrency, rate, per_ms FROM queues WHERE id = ?1 FOR UPDATE SKIP LOCKED"
    drop_starts = """DELETE FROM starts WHERE ctid = ANY(ARRAY(
        SELECT ctid FROM starts WHERE queue = ?1 AND at >= ?2 AND at <= ?3 FOR UPDATE SKIP LOCKED))"""

    running_attempts = (  # the lock keeps the fire from being pruned before its output is there to go with it
        "SELECT id, attempt, schedule_id FROM fires WHERE id = ANY(?1) AND state = 'running' FOR KEY SHARE"
    )
    seize = "SELECT 1 FROM holders WHERE id = ?1 AND granted = ?2 AND until = ?3 FOR UPDATE SKIP LOCKED"
    session = f"{Queries.session} FOR UPDATE"
    sessions_past_keep = f"{Queries.sessions_past_keep} FOR UPDATE SKIP LOCKED"
    count_served = "SELECT count(*) FROM (SELECT FROM sessions WHERE {scope} ORDER BY id {locking}) served"
    hosts_of_many = "SELECT id FROM holders WHERE patterns IS NOT NULL"
    free_session = f"{session} SKIP LOCKED"
    new_session = """INSERT INTO sessions (id, machine, child, stopped, hosts) VALUES (?1, '', 0, 0, 0)
        ON CONFLICT DO NOTHING RETURNING 1"""

    xid = "SELECT pg_current_xact_id()::text::bigint"
    take_ids = f"""{xid}, {_OLDEST_EVENT},
        ARRAY(SELECT nextval('schedule_ids') FROM generate_series(1, ?1)),
        ARRAY(SELECT nextval('fire_ids') FROM generate_series(1, ?2)),
        ARRAY(SELECT nextval('event_ids') FROM generate_series(1, ?3))"""
    set_ids = "SELECT setval('schedule_ids', ?1), setval('fire_ids', ?2), setval('event_ids', ?3)"
    _FREE_SLOT = "slot = (SELECT slot FROM marks LIMIT 1 FOR UPDATE SKIP LOCKED)"
    set_marks = "UPDATE marks SET mark = ?1, steady_mark = ?2, age = ?3, peaks = ?4"
    raise_mark = f"{set_marks} WHERE {_FREE_SLOT} AND mark < ?1"
    note_retry = f"UPDATE marks SET retries = ?1, retried = ?2 WHERE {_FREE_SLOT} AND retries < ?1"
    drop_packs = Queries.drop_packs.replace("CAST(events AS BLOB)", "events")
