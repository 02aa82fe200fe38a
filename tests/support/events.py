"""Changing a store's event log by hand, as if it had a row for each event."""

from itertools import groupby

from duebook.store import log, rows


def alter(transaction, statement):
    """Run a statement on a table `events`, whose columns are `rows.EVENT`, and store what it leaves."""
    texts = ("kind", "reason", "rare")
    columns = ", ".join(f"{name} {'TEXT' if name in texts else 'BIGINT'}" for name in rows.EVENT.names)
    transaction.query(f"CREATE TEMPORARY TABLE events ({columns})")
    for row in list(log.between(transaction)):
        transaction.execute(rows.EVENT.insert("events"), *row)
    transaction.query(statement)
    left = transaction.query(f"SELECT {rows.EVENT.listed} FROM events ORDER BY id")
    transaction.query("DROP TABLE events")
    transaction.query("DELETE FROM log")
    for at, group in groupby(left, lambda row: row[1]):
        events = list(group)
        transaction.insert("log", log.PACK, log.packed([e[0] for e in events], at, [e[2:] for e in events]))
