"""From format 1 to format 2: the part that SQLite and PostgreSQL share."""

import re
from collections.abc import Collection, Iterator

from duebook.core.payloads import LONGEST_IN_ROW, brief_of
from duebook.store.copying import Table, pages
from duebook.store.rows import Columns
from duebook.store.transaction import Transaction

RENAME = "ALTER TABLE store RENAME COLUMN limits TO settings"
"""Every transaction of format 1 begins by reading this column, so a process that is still running can do no harm."""

_PAYLOAD = Columns("id payload")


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
    resuming = """SELECT coalesce(session, creator) FROM fires JOIN schedules ON schedules.id = schedule_id
        WHERE lane < 'held' AND way = 'resume'"""
    for (session,) in transaction.query(resuming):
        transaction.execute("UPDATE sessions SET resuming = resuming + 1 WHERE id = ?1", session)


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
