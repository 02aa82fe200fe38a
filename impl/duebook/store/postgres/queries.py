"""The queries that PostgreSQL takes in place of the shared ones: those that take a list, and those that lock.

A queue's statistics often say that it is empty, so these leave the planner no second way. `id + 0` and
`coalesce(wake, -1)` keep it from walking the wrong index, and `ORDER BY ... LIMIT 1` from reading all rows for a `min`.
"""

from duebook.store.queries import BARE_SCHEDULES, ENDED_IN_PRUNED, FIRES, SCHEDULES, Queries

_OLDEST_EVENT = "(SELECT id FROM events ORDER BY id LIMIT 1)"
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


class ReadQueries(Queries):
    schedules = f"{SCHEDULES} WHERE id = ANY(?1)"
    bare_schedules = f"{BARE_SCHEDULES} WHERE id = ANY(?1)"
    scope = f"""{BARE_SCHEDULES} WHERE id = ANY(ARRAY(
        SELECT id FROM schedules WHERE session = ?1 AND coalesce(wake, -1) >= 0
        UNION ALL SELECT id FROM schedules WHERE creator = ?1 AND coalesce(wake, -1) >= 0))"""
    keyed = f"{BARE_SCHEDULES} WHERE coalesce(owner, '') = ?1 AND key = ANY(?2) AND key IS NOT NULL"
    fires = f"{FIRES} WHERE id = ANY(?1)"
    payloads = (
        "SELECT schedule_id, name, body FROM payloads WHERE schedule_id = ANY(?1) AND name || '' = ANY(?2)"
    )
    first_wake = "SELECT (SELECT wake FROM schedules WHERE wake IS NOT NULL ORDER BY wake LIMIT 1)"
    lanes = """
        WITH RECURSIVE found AS (
            (SELECT lane, ready, id FROM fires WHERE lane >= 'job/' ORDER BY lane, ready, id LIMIT 1)
            UNION ALL
            SELECT following.* FROM found, LATERAL (
                SELECT lane, ready, id FROM fires WHERE lane > found.lane ORDER BY lane, ready, id LIMIT 1) following)
        SELECT lane, ready, id FROM found"""
    event_range = f"SELECT {_OLDEST_EVENT}, (SELECT id FROM events ORDER BY id DESC LIMIT 1)"
    last_ids = "SELECT s.last_value, f.last_value, e.last_value FROM schedule_ids s, fire_ids f, event_ids e"


class WriteQueries(ReadQueries):
    """A schedule's row guards its fires, so it is locked in one statement and they are read in the next."""

    schedules = f"{ReadQueries.bare_schedules} {_IN_ORDER}"
    bare_schedules = schedules
    free_schedules = f"{schedules} SKIP LOCKED"
    due_schedules = (
        f"{BARE_SCHEDULES} WHERE wake <= ?1 AND {_FREE} ORDER BY wake, id LIMIT ?2 FOR UPDATE SKIP LOCKED"
    )
    unarchived_schedules = f"{Queries.unarchived_schedules} FOR UPDATE"
    scope = f"{ReadQueries.scope} {_IN_ORDER}"
    free_scope = f"{scope} SKIP LOCKED"
    keyed = f"{ReadQueries.keyed} {_IN_ORDER}"
    prefixed = f"{Queries.prefixed} {_IN_ORDER}"
    schedules_of_fires = f"""{BARE_SCHEDULES}
        WHERE id = ANY(ARRAY(SELECT schedule_id FROM fires WHERE id = ANY(?1))) {_IN_ORDER}"""
    schedule_ids_of_fires = """SELECT id, schedule_id FROM fires
        WHERE id = ANY(?1) AND (SELECT id FROM schedules WHERE id = schedule_id) IS NOT NULL"""
    # Whoever changes a schedule after us takes its event ids after us.
    unchanged = f"""SELECT count(*) FROM (
        SELECT FROM schedules WHERE id = ANY(?1) AND last_event <= ?2 {_IN_ORDER}) locked"""

    ready = f"""SELECT ready, id FROM fires,
            LATERAL (SELECT FROM schedules WHERE id = schedule_id AND {_FREE} FOR UPDATE SKIP LOCKED) locked
        WHERE lane = ?1 AND ready <= ?2 AND (ready, id) > (?3, ?4) ORDER BY ready, id LIMIT ?5"""

    running_attempts = (  # the lock keeps the fire from being pruned before its output is there to go with it
        "SELECT id, attempt, schedule_id FROM fires WHERE id = ANY(?1) AND state = 'running' FOR KEY SHARE"
    )
    seize = "SELECT 1 FROM holders WHERE id = ?1 AND granted = ?2 AND until = ?3 FOR UPDATE SKIP LOCKED"
    session = f"{Queries.session} FOR UPDATE"
    free_session = f"{session} SKIP LOCKED"
    new_session = """INSERT INTO sessions (id, machine, child, stopped, hosts) VALUES (?1, '', 0, 0, 0)
        ON CONFLICT DO NOTHING RETURNING 1"""

    take_ids = """SELECT
        ARRAY(SELECT nextval('schedule_ids') FROM generate_series(1, ?1)),
        ARRAY(SELECT nextval('fire_ids') FROM generate_series(1, ?2)),
        ARRAY(SELECT nextval('event_ids') FROM generate_series(1, ?3))"""
    xid_and_oldest_event = f"SELECT pg_current_xact_id()::text::bigint, {_OLDEST_EVENT}"
    set_ids = "SELECT setval('schedule_ids', ?1), setval('fire_ids', ?2), setval('event_ids', ?3)"
    raise_mark = """UPDATE marks SET mark = greatest(mark, ?1)
        WHERE slot = (SELECT slot FROM marks LIMIT 1 FOR UPDATE SKIP LOCKED)"""

    # One statement, so that an old event which commits meanwhile is not deleted without what goes with it.
    # Its rows are the schedules that had to stay because they were locked.
    prune_together = f"""
        WITH doomed AS (
            SELECT id FROM schedules WHERE id = ANY(ARRAY(SELECT schedule_id FROM events WHERE id <= ?1))
                AND wake IS NULL AND last_event <= ?1),
        old_schedules AS (
            DELETE FROM schedules WHERE id = ANY(ARRAY(
                SELECT id FROM schedules WHERE id = ANY(ARRAY(SELECT id FROM doomed))
                    AND last_event <= ?1 FOR UPDATE SKIP LOCKED))
            RETURNING id),
        old_payloads AS (DELETE FROM payloads WHERE schedule_id = ANY(ARRAY(SELECT id FROM old_schedules))),
        old_output AS (
            DELETE FROM output WHERE EXISTS (SELECT 1 FROM output) AND fire_id = ANY(ARRAY({ENDED_IN_PRUNED}))),
        old_fires AS (DELETE FROM fires WHERE id = ANY(ARRAY({ENDED_IN_PRUNED}))),
        old_events AS (DELETE FROM events WHERE id <= ?1)
        SELECT id FROM doomed EXCEPT SELECT id FROM old_schedules"""
