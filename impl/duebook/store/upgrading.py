"""From format 1 to format 2: the part that SQLite and PostgreSQL share."""

import re
from collections.abc import Collection, Iterator
from functools import partial
from itertools import groupby

from duebook.core.change import PAGE, Change
from duebook.core.payloads import LONGEST_IN_ROW, brief_of
from duebook.core.plan import read_action
from duebook.core.staging import restage_all
from duebook.core.transitions import take_present_action
from duebook.store import log, rows
from duebook.store.copying import Table, pages
from duebook.store.queries import BARE_SCHEDULES
from duebook.store.rows import Columns
from duebook.store.transaction import Transaction

RENAME = "ALTER TABLE store RENAME COLUMN limits TO settings"
"""Every transaction of format 1 begins by reading this column, so a process that is still running can do no harm."""
DROP_EVENTS = "DROP TABLE events"

_PAYLOAD = Columns("id payload")
_KEYS_OF_FIRE = Columns("id task_key queue_key")
_ENDED = "state NOT IN ('active', 'paused')"
_KEYS = f"UPDATE schedules SET keep = ?1 WHERE {_ENDED} AND key IS NOT NULL AND state <> 'cancelled'"
_FIRES = """UPDATE fires SET first = occurrence, last = occurrence, keep = CASE
    WHEN state IN ('waiting', 'running') THEN NULL WHEN state = 'failed' THEN ?1
    WHEN result IS NOT NULL OR way <> 'task' THEN ?2 END"""
_BEFORE = f"""UPDATE schedules SET state_before = 'active' WHERE {_ENDED} AND state <> 'cancelled'
    AND coalesce((SELECT kind FROM events WHERE id = last_event), '') <> 'replaced'"""
_OUTSTANDING = """UPDATE fires SET outstanding = 1 WHERE state = 'failed' AND kind IN ('occurrence', 'triggered')
    AND (SELECT terms LIKE '{"kind":"once"%' FROM schedules WHERE id = schedule_id)"""
_SUCCEEDED = """UPDATE schedules SET succeeded = (SELECT max(ended) FROM fires WHERE schedule_id = schedules.id
        AND state IN ('completed', 'delivered') AND kind IN ('occurrence', 'triggered'))
    WHERE wake IS NOT NULL AND outcome IS NOT NULL"""
# The defaults of the new columns are right for a one-shot in the default queue that has no open fire.
_TO_REFILE = f"""{BARE_SCHEDULES} WHERE id > ?1 AND coalesce(wake, -1) >= 0
    AND (open + asides > 0 OR terms NOT LIKE '{{"kind":"once"%' OR terms LIKE '%"queue"%') ORDER BY id LIMIT ?2"""


def additions(schema: str, present: Collection[tuple[str, str]]) -> Iterator[str]:
    """The statements that add what a schema has and a store lacks. `present` is each table's columns."""
    tables = {table for table, _ in present}
    for statement in re.sub(r"(?m)^ *--.*\n", "", schema).split(";\n"):
        if created := re.match(r"\s*CREATE (?:UNLOGGED )?TABLE (\w+)", statement):
            if (table := created[1]) not in tables:
                yield statement
                continue
            for definition, column in re.findall(r"(?m)^    (([a-z_]+) .*?),?$", statement):
                if (table, column) not in present:
                    yield f"ALTER TABLE {table} ADD COLUMN {definition}"
        elif re.match(r"\s*CREATE (UNIQUE )?INDEX", statement):
            yield statement.replace("INDEX", "INDEX IF NOT EXISTS", 1)


def fill_in(transaction: Transaction) -> None:
    """Give the new tables and columns what follows from the old rows."""
    _move_long_payloads(transaction, "schedules", "id")
    _move_long_payloads(transaction, "fires", "schedule_id")
    limits = transaction.limits
    for statement, *values in (
        # What was there gets the whole of the time for which it is now kept.
        (
            _KEYS,
            limits.keep_keys_ms,
        ),
        ("UPDATE sessions SET keep = ?1", limits.keep_keys_ms),
        (_FIRES, limits.keep_failures_ms, limits.keep_results_ms),
        (_BEFORE,),
        (_OUTSTANDING,),
        (_SUCCEEDED,),
        ("UPDATE holders SET suspect = NULL",),
    ):
        transaction.execute(statement, *values)
    for (action,) in transaction.query("SELECT action FROM fires WHERE lane < 'held' AND way = 'resume'"):
        transaction.execute(
            "UPDATE sessions SET resuming = resuming + 1 WHERE id = ?1", read_action(action).target
        )
    _pack_events(transaction)
    _key_fires(transaction)
    _refile(transaction)


def _key_fires(transaction: Transaction) -> None:
    for page in pages(transaction, Table("fires", Columns("id action"), "id", "action")):
        actions = [(id, read_action(text)) for id, text in page]
        transaction.update("fires", _KEYS_OF_FIRE, [(id, a.task_key, a.queue_key) for id, a in actions])


def _pack_events(transaction: Transaction) -> None:
    """Format 1 has a row for each event. A correction must come first in its pack, so it gets one of its own."""
    for page in pages(transaction, Table("events", rows.EVENT, "id", "rare")):
        packs = []
        for (at, _), group in groupby(page, lambda row: (row[1], row[2] == "corrected" and row[0])):
            events = list(group)
            packs += log.packed([row[0] for row in events], at, [row[2:] for row in events])
        transaction.insert("log", log.PACK, packs)
    transaction.execute(DROP_EVENTS)


def _refile(transaction: Transaction) -> None:
    """Work out the derived columns again, and give each waiting fire its schedule's present action (F11)."""
    change, after_id = Change(transaction), 0
    while page := rows.schedules_from(transaction.query(_TO_REFILE, after_id, PAGE)):
        for schedule in change.merge(page):
            if schedule.terms.kind != "once":
                schedule.began = min(schedule.created, schedule.cursor)
            restage_all(change, schedule, partial(take_present_action, change))
            change.redefined[schedule] = change.changed_schedules[schedule] = None
        after_id = page[-1].id
        change.flush()


def _move_long_payloads(transaction: Transaction, table: str, schedule: str) -> None:
    long = f"""(SELECT id, {schedule} AS schedule, payload FROM {table}
        WHERE octet_length(payload) > {LONGEST_IN_ROW}) AS long"""
    for page in pages(transaction, Table(long, Columns("id schedule payload"), "id", "payload")):
        briefs = []
        for id, schedule_id, payload in page:
            if (brief := brief_of(payload)) != payload:
                transaction.execute(transaction.sql.save_payload, schedule_id, brief, payload)
                briefs.append((id, brief))
        transaction.update(table, _PAYLOAD, briefs)
