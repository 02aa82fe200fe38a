"""Copying a whole store into an empty one, of either kind: one snapshot, and one transaction."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from duebook.errors import Refused
from duebook.store import log, rows
from duebook.store.base import Store
from duebook.store.rows import Columns, Row
from duebook.store.transaction import Transaction

PAGE_ROWS = 5000
PAGE_BYTES = 4 << 20

Progress = Callable[[int, int], None]
"""Called with the rows copied so far, and the rows in all."""


class Table(NamedTuple):
    name: str
    columns: Columns
    key: str
    large: str  # the columns whose size has no small bound


PAYLOADS = Table("payloads", rows.PAYLOAD, "schedule_id, name", "body")
TABLES = (
    Table("schedules", rows.WHOLE_SCHEDULE, "id", "terms payload"),
    Table("fires", rows.WHOLE_FIRE, "id", "payload result error report"),
    PAYLOADS,
    Table("sessions", rows.SESSION, "id", "resume"),
    # Leases are copied as they are. Each store has its own steady clock, by which the other's have lapsed (L2).
    Table("holders", rows.HOLDER, "id", "about"),
    Table(
        "output", Columns("fire_id attempt position schedule_id data"), "fire_id, attempt, position", "data"
    ),
    Table("queues", rows.QUEUE, "id", "id"),
    Table("starts", rows.START, "fire_id, attempt", "queue"),
    Table("facts", Columns("name value"), "name", "value"),
    Table("targets", Columns("id url progress"), "id", "progress"),
    Table("outbox", rows.OUTBOX, "id", "reason"),
    Table("log", log.PACK, "id", "events"),
)


def copy_store(
    source: Store, target: Store, progress: Progress = lambda done, total: None, floor: int = 0
) -> dict[str, int]:
    """Returns the number of rows in each table, and of `events`.

    The source is only read; after a failure the target is empty. It gives out only ids above `floor` to schedules
    and fires.
    """
    if source.shown == target.shown:
        raise Refused("invalid_store", f"{source.shown} cannot be copied onto itself. Give another target.")
    return source.read(lambda old: target.write(lambda new: _copy(old, new, target.shown, progress, floor)))


def _copy(old: Transaction, new: Transaction, shown: str, progress: Progress, floor: int) -> dict[str, int]:
    _require_empty(new, shown)  # before a store that is in use is kept waiting, as well as after
    new.exclude_others()
    counts = {table.name: old.query(f"SELECT count(*) FROM {table.name}")[0][0] for table in TABLES}
    done, total = 0, sum(counts.values())
    progress(done, total)
    for table in TABLES:
        for page in pages(old, table):
            new.insert(table.name, table.columns, page)
            done += len(page)
            progress(done, total)
    header = old.query("SELECT settings, zone_data FROM store")[0]
    new.query("UPDATE store SET settings = ?1, zone_data = ?2", *header)
    new.mark_ms, new.age_ms, new.peaks, new.retried_ms = old.mark_ms, old.age_ms, old.peaks, old.retried_ms
    new.steady_mark_ms = old.steady_mark_ms
    schedule, fire, event = old.last_ids()
    new.skip_ids(max(schedule, floor), max(fire, floor), event)
    return counts | {
        "events": old.query("SELECT CAST(coalesce(sum(id - first + 1), 0) AS BIGINT) FROM log")[0][0]
    }


def _require_empty(new: Transaction, shown: str) -> None:
    if used := [table.name for table in TABLES if new.query(f"SELECT 1 FROM {table.name} LIMIT 1")]:
        raise Refused(
            "store_not_empty",
            f"{shown} already has {used[0]}. It is untouched; copy to a new file, or a new ?schema=NAME.",
        )


def pages(transaction: Transaction, table: Table) -> Iterator[list[Row]]:
    """A table in the order of its key. Sizes are read first, so that a page of large rows is a short one."""
    size = " + ".join(f"coalesce(octet_length({column}), 0)" for column in table.large.split())
    marks = ", ".join(f"?{number}" for number in range(2, table.key.count(",") + 3))
    rest, after = f"FROM {table.name} ORDER BY {table.key} LIMIT ?1", list[object]()
    limit = PAGE_ROWS
    while sizes := transaction.query(f"SELECT {size}, {table.key} {rest}", limit, *after):
        count = held = 0
        while count < len(sizes) and held < PAGE_BYTES:
            held += sizes[count][0]
            count += 1
        yield transaction.query(f"SELECT {table.columns.listed} {rest}", count, *after)
        rest = f"FROM {table.name} WHERE ({table.key}) > ({marks}) ORDER BY {table.key} LIMIT ?1"
        after, limit = list(sizes[count - 1][1:]), min(2 * count, PAGE_ROWS)
