"""The hot queries go by their indexes, so none costs more in a larger store."""

import re
from contextlib import closing

import psycopg
import pytest

from duebook.core.plan import Action
from duebook.core.records import Holder
from duebook.store import lookups, output
from duebook.store.rows import Columns
from duebook.time.manual import ManualClock
from support.postgres import in_new_schema
from support.stores import add, once, operations, step

SIZE = 1500
LARGE = ("schedules", "fires", "log", "output", "sessions")
OUTPUT = Columns("fire_id attempt position schedule_id data")
HOST = Holder("host", "host", patterns=(("ch", "t"),))
SESSION = Columns("id machine child stopped hosts keep")
LANE = "task/default/work"

# Each with the indexes that it must use, beside primary keys.
WRITES = {
    "schedules": (lambda t: t.schedules([5, 900]), ""),
    "due": (lambda t: next(t.due(None, lambda: 10), None), "schedules_by_wake"),
    "due lines": (lambda t: t.due_lines(), "schedules_by_line"),
    "due in a line": (lambda t: next(t.due("other/1000", lambda: 10), None), "schedules_by_line"),
    "due for a host": (lambda t: list(t.due_in_scope(HOST, 10)), "schedules_attended"),
    "open for a host": (lambda t: t.open_in_scope(HOST), "schedules_attended"),
    "waiting for a host": (lambda t: t.waiting_in_scope(HOST, True), "fires_by_lane"),
    "contenders": (lambda t: t.contenders(["lock"]), "fires_at_front fires_in_line"),
    "behind a schedule": (lambda t: t.behind_a_schedule([5, 900]), ""),
    "running": (lambda t: t.running(), "fires_by_lane"),
    "killed": (lambda t: t.query(t.sql.killed), "fires_killed"),
    "scope": (lambda t: t.scope("chat"), "schedules_by_session schedules_by_creator"),
    "keyed": (lambda t: t.keyed([("owner7", "key7")], True), "schedules_by_key"),
    "prefixed": (lambda t: t.prefixed("owner7", "key"), "schedules_by_key"),
    "fires": (lambda t: t.fires([5, 900], {}), ""),
    "open fires": (lambda t: t.open_fires(t.schedules([900])[0], 0, 10), "fires_by_schedule"),
    "fires by lateness": (lambda t: t.fires_by_lateness(t.schedules([900])[0], 4, 0), "fires_by_lateness"),
    "lanes": (lambda t: t.lanes(), "fires_by_lane"),
    "ready": (lambda t: next(t.ready(LANE, 10), None), "fires_by_lane"),
    "held by": (lambda t: t.held_by("nobody"), "fires_by_lane"),
    "fire of": (lambda t: t.fire_of(900, t.wall_ms), ""),
    "save": (lambda t: [t.update(table, Columns("id state"), [(5, "done")]) for table in LARGE[:2]], ""),
    "still current": (lambda t: t.still_current(t.schedules([5, 900])), ""),
    "first wakes": (lambda t: t.first_wakes(), "schedules_by_wake"),
    "event range": (lambda t: t.event_range(), ""),
    "prune": (lambda t: t.prune(5, 10, bool), "fires_by_keep schedules_by_keep"),
    "trim output": (lambda t: t.query(output.KEEP_NEWEST, 900, 100), "output_by_schedule"),
}
READS = {
    "first wake": (lambda t: t.first_wake(), "schedules_by_wake"),
    "lanes": WRITES["lanes"],
    "scope": WRITES["scope"],
    "list": (lambda t: lookups.schedules(t, limit=10), "schedules_by_wake"),
    "an owner's list": (lambda t: lookups.schedules(t, owner="owner7", limit=10), "schedules_by_owner"),
    "a session's list": (lambda t: lookups.schedules(t, session="chat"), "schedules_by_session"),
    "a key": (lambda t: lookups.schedules(t, owner="owner7", key="key7"), "schedules_by_key"),
    "a schedule's fires": (lambda t: lookups.fires(t, schedule=900, limit=10), "fires_by_schedule"),
    "running fires": (lambda t: lookups.fires(t, state="running", limit=10), "fires_by_lane"),
    "failed fires": (lambda t: lookups.fires(t, state="failed", limit=10), "fires_unusual"),
    "a search": (
        lambda t: lookups.fires(t, state="failed", task="a", queue="b", limit=10),
        "fires_for_search",
    ),
    "a rare queue": (lambda t: lookups.fires(t, queue="rare", before=900, limit=10), "fires_for_search"),
    "recent fires": (
        lambda t: lookups.fires(t, state="missed", since=t.wall_ms, limit=10),
        "fires_for_search",
    ),
    "outstanding failures": (lambda t: lookups.fires(t, outstanding=True, limit=10), "fires_outstanding"),
    "a host's sessions": (
        lambda t: t.sessions_served(Holder("h", "host", "chat", patterns=HOST.patterns)),
        "",
    ),
    "a host's first wake": (lambda t: t.first_wake(HOST), "schedules_attended"),
    "trail": (lambda t: lookups.trail(t, 2000, 10), ""),
    "output": (lambda t: output.chunks(t, 900, 0, 0), ""),
}


def fill(book):
    book.add([once(owner=f"owner{n}", key=f"key{n}") for n in range(SIZE)])
    for _ in range(SIZE // 100):
        step(book, room=0)
    book.store.read(lambda t: t.first_wake())  # PostgreSQL reads an index's dead entries once
    book.add([once(after_ms=0)] * SIZE)
    book.store.write(
        lambda t: t.insert("sessions", SESSION, [(f"s{n}", "", 0, 0, 0, 10**9) for n in range(SIZE)])
    )
    add(book, once(Action("prompt", "chat"), creator="chat"))
    book.store.write(lambda t: t.insert("output", OUTPUT, [(n, 1, 0, n, b"x") for n in range(SIZE)]))


def analyse(url):
    server, schema = url.split("?schema=")
    with psycopg.connect(server, autocommit=True) as connection:
        connection.execute(f"VACUUM ANALYZE {', '.join(f'{schema}.{table}' for table in LARGE)}")


@pytest.fixture(
    scope="module",
    params=["sqlite", "no statistics", "statistics of nothing", "statistics of history", "fresh statistics"],
)
def store(request, tmp_path_factory):
    if request.param == "sqlite":
        location = str(tmp_path_factory.mktemp("plans") / "duebook.db")
    else:
        location = in_new_schema(request.getfixturevalue("postgres_server").url)
    with closing(operations(location, ManualClock())) as book:
        if request.param == "statistics of history":
            book.add([once()] * 300)
            started = step(book)
            while started:
                started = step(book, settle=started)
        if request.param.startswith("statistics of"):
            analyse(location)
            asks = [
                ask for name, (ask, _) in WRITES.items() if name not in ("open fires", "fires by lateness")
            ]
            book.store.write(lambda t: [ask(t) for ask in asks])
        fill(book)
        if request.param == "fresh statistics":
            analyse(location)
        yield book.store


def on_sqlite(transaction, ask):
    """The indexes in the plans of the statements that it runs, and the large tables that they read whole."""
    steps, query = [], transaction.query

    def explained(sql, *parameters):
        plan = [row[3] for row in query(f"EXPLAIN QUERY PLAN {sql}", *parameters)]
        steps.extend(
            step for step in plan if "EXISTS (SELECT 1 FROM output)" not in sql or "SCAN output" not in step
        )
        return query(sql, *parameters)

    transaction.query = explained
    ask(transaction)
    whole = {step for step in steps if re.fullmatch(rf"SCAN ({'|'.join(LARGE)})", step)}
    return set(re.findall(r"INDEX (\w+)", " ".join(steps))), whole


def on_postgres(transaction, ask):
    """The same from the server's own counts, which show what the plans that it has cached really read."""
    counts = """SELECT relname::text, pg_stat_get_xact_numscans(oid), pg_stat_get_xact_tuples_returned(oid)
        FROM pg_class WHERE relnamespace = current_schema()::text::regnamespace"""
    before = {name: numbers for name, *numbers in transaction.query(counts)}
    ask(transaction)
    after = transaction.query(counts)
    used = {name for name, scans, _ in after if scans > before[name][0]}
    return used, {name for name, _, read in after if read - before[name][1] > SIZE / 10}


def measure(store, run, ask):
    return run(lambda transaction: (on_sqlite if store.single_machine else on_postgres)(transaction, ask))


@pytest.mark.parametrize(("side", "asks"), [("write", WRITES), ("read", READS)], ids=["write", "read"])
def test_hot_queries_use_their_indexes(store, side, asks):
    faults = {}
    for name, (ask, indexes) in asks.items():
        used, read_whole = measure(store, getattr(store, side), ask)
        if read_whole or not used >= set(indexes.split()):
            faults[name] = used, read_whole
    assert faults == {}


def test_a_query_with_no_index_is_noticed(store):
    _, read_whole = measure(store, store.read, lambda t: t.query("SELECT payload FROM fires WHERE count = 9"))
    assert read_whole
