"""Listings of any length, read a page at a time. No transaction stays open while the caller is slow."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from duebook.core.records import Schedule
from duebook.engine.reading import Reading
from duebook.store import lookups
from duebook.store.transaction import Transaction

PAGE = 1000


def each_schedule(book: Reading, **filters: Any) -> Iterator[Schedule]:
    """The order is fixed first, since a schedule that fires meanwhile would move between pages."""
    ids = book.store.read(partial(lookups.schedule_ids, **filters))
    for start in range(0, len(ids), PAGE):
        page = ids[start : start + PAGE]
        found = {s.id: s for s in book.store.read(partial(Transaction.schedules, ids=page))}
        yield from (found[each] for each in page if each in found)
