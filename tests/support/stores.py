"""Driving a store's operations by hand, with no worker."""

import time
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

from duebook.core.plan import Action, Plan, Terms
from duebook.core.records import Holder, Offer, Outcome
from duebook.engine.operations import Operations
from duebook.store import open_store
from duebook.store.copying import TABLES, pages

LEASE_MS = 60_000
TASK = Action("task", "work")


def operations(location, clock=None):
    return Operations(open_store(location, clock=clock))


def once(action=TASK, after_ms=0, **fields):
    return Plan(Terms("once", action, after_ms=after_ms), **fields)


def every(every_ms, action=TASK, **terms):
    return Plan(Terms("every", action, every_ms=every_ms, **terms))


def add(book, plan):
    return book.add([plan])[0][0]


def step(book, holder="worker", *, settle=(), room=100, lease_ms=LEASE_MS, session=None):
    """`settle` is what an earlier step returned. Returns the fire and attempt of each that this one starts."""
    stepped = book.step(
        Holder(holder, "host" if session else "worker", session),
        lease_ms,
        probe=lambda other: "unknown",
        outcomes=[Outcome(fire, attempt, "ok") for fire, attempt in settle],
        sweep=100,
        offer=Offer({"work": 1}, "*", 1, {}, room),
        boundary="idle" if session else None,
    )
    return [(fire.id, fire.attempt) for fire in stepped.started]


def contents(store):
    """Everything that a store holds."""

    def read(transaction):
        found = {table.name: [row for page in pages(transaction, table) for row in page] for table in TABLES}
        header = transaction.query("SELECT settings, zone_data FROM store")
        return found | {"header": header, "mark": transaction.mark_ms, "last_ids": transaction.last_ids()}

    return store.read(read)


def together(count, call):
    """`call(number)` on that many threads, released at the same moment."""
    barrier = Barrier(count)

    def run(number):
        barrier.wait()
        return call(number)

    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(run, range(count)))


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return result
