"""Listings of any length, read a page at a time. No transaction stays open while the caller is slow."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from duebook.core.records import Event, Fire, Schedule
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


def each_fire(book: Reading, schedule_id: int | None) -> Iterator[Fire]:
    page = book.fires(schedule_id, limit=PAGE)
    while page:
        yield from page
        page = book.store.read(partial(lookups.fires, schedule=schedule_id, before=page[-1].id, limit=PAGE))


def each_event(book: Reading, schedule_id: int | None) -> Iterator[Event]:
    page = book.events(schedule_id, limit=PAGE)
    while page:
        yield from page
        if schedule_id is None:
            page = book.store.read(partial(lookups.events, before=page[-1].id, limit=PAGE))
        else:
            page = book.store.read(partial(lookups.trail, from_event=page[-1].id, limit=PAGE + 1))[1:]
