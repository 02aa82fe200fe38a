"""What the book relies on, of either store."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from duebook.core.plan import Action
from duebook.core.records import Holder, Offer, Outcome
from duebook.errors import Refused
from duebook.store import lookups
from duebook.store.copying import TABLES
from duebook.store.doorbell import Doorbell
from support.stores import LEASE_MS, add, contents, eventually, every, once, operations, step

AWKWARD = ["", "NULL", "a\0b", "\x01", "\x01\x01\0\x01\x02", "'\"\\{,}", "?1 $1 %s", "é😀\r\n", "x" * 300_000]


def test_text_comes_back_exactly(book):
    ids = book.add_in_bulk([once(payload=text) for text in AWKWARD])
    assert [book.schedule(each).payload for each in ids] == AWKWARD
    started = step(book)
    book.settle("worker", LEASE_MS, [Outcome(*s, "ok", t, t) for s, t in zip(started, AWKWARD, strict=True)])
    assert [(f.payload, f.result, f.error) for f in book.fires()[::-1]] == [(t, t, t) for t in AWKWARD]


def test_text_ids_are_distinct_and_ordered_by_code_point(book):
    names = ["a", "B", "a\0", "a\x01", "a\x02", "a b", "a-b", "É", "é", "\uffff", "😀"]
    for name in names:
        book.describe_session(name, None, "", False)
    assert [session.id for session in book.sessions()] == sorted(names)


def test_a_prefix_takes_exactly_the_keys_that_start_with_it(book):
    keys = ["cron/a", "cron/😀", "cron/", "cron", "cron0", "Cron/a", "cron-/a"]
    book.add([once(after_ms=1000, key=key) for key in keys])
    book.add([], (None, "cron/"))
    assert [schedule.key for schedule in book.schedules()] == keys[3:]


def test_output_is_bytes_and_safe_to_repeat(book):
    add(book, once(Action("job")))
    [(fire, attempt)] = step(book)
    for _ in range(2):
        assert book.append_output(fire, attempt, 0, bytes(range(256)))
    assert book.append_output(fire, attempt, 2**33, b"")
    assert not book.append_output(fire, attempt + 1, 256, b"stale")
    assert book.output(fire) == [(1, 0, bytes(range(256))), (1, 2**33, b"")]


def test_a_refusal_leaves_nothing_behind_even_after_pages_were_saved(book, clock):
    add(book, once())
    before = contents(book.store)
    clock.advance(5)
    with pytest.raises(Refused):
        book.add([*[once()] * 2500, every(1)])
    assert contents(book.store) == before


def test_a_read_sees_one_snapshot_and_holds_up_no_writer(book):
    def read(transaction):
        first = lookups.schedules(transaction)
        with ThreadPoolExecutor(1) as other:
            other.submit(add, book, once()).result(60)
        return first, lookups.schedules(transaction)

    assert book.store.read(read) == ([], [])
    assert len(book.schedules()) == 1


def test_a_write_is_unseen_until_it_commits(book):
    def write(transaction):
        transaction.query("UPDATE store SET zone_data = 'new'")
        return contents(book.store)["header"]

    assert book.store.write(write) == [("{}", "")]
    assert contents(book.store)["header"] == [("{}", "new")]


def test_a_step_sees_what_another_process_did_to_the_fires_that_it_kept(book, location, clock):
    schedule = add(book, every(1000))
    clock.advance(1)
    started = step(book)
    with closing(operations(location, clock)) as other:
        other.pause(schedule.id)
    clock.advance(1)
    assert step(book, settle=started) == []
    assert (book.schedule(schedule.id).state, book.fire(1).state) == ("paused", "completed")


def test_a_step_says_how_long_its_worker_may_sleep(book):
    def wait_ms(room):
        offer = Offer({"work": 1}, None, 1, {}, room)
        return book.step(Holder("w"), 10**6, probe=lambda holder: "unknown", sweep=100, offer=offer).wait_ms

    book.add([once(after_ms=9000 + n) for n in range(20)])
    assert wait_ms(1) == 9000
    book.add([once()] * 3)
    assert wait_ms(1) == 9000  # two are ready, but it has no room for them
    assert wait_ms(5) == 0  # it took the first of a lane, and has not read what follows
    book.add([once()] * 20)
    assert wait_ms(50) == 0  # the earliest wakes are all of those that it has swept
    book.add([every(1000)])
    assert wait_ms(1) == 1000


def test_pruning_takes_fires_schedules_and_output_with_their_events(book):
    book.configure(keep_events=10, prune_batch=5, keep_results_ms=0)
    lasting = add(book, every(10**9))
    for _ in range(20):
        add(book, once(Action("job")))
        started = step(book)
        book.append_output(*started[0], 0, b"output")
        step(book, settle=started)
    left = contents(book.store)
    assert len(book.events()) < 15
    assert len(left["fires"]) == len(left["output"]) == len(left["schedules"]) - 1 <= 3
    assert book.schedule(lasting.id).state == "active"


def test_an_add_elsewhere_rings_a_workers_doorbell(book, location, clock):
    with closing(Doorbell()) as doorbell, closing(operations(location, clock)) as other:
        stop = book.store.listen(doorbell, None)
        book.step(Holder("worker", port=doorbell.port), LEASE_MS, probe=lambda holder: "unknown")
        for _ in range(3):  # the first ring may only say that listening has begun
            eventually(lambda: add(other, once()) and doorbell.wait(0.2))
        stop()


def test_copying_knows_every_column(book):
    if book.store.single_machine:
        sql = "SELECT name FROM pragma_table_info(?1)"
    else:
        sql = "SELECT attname::text FROM pg_attribute WHERE attrelid = ?1::regclass AND attnum > 0"
    for table in TABLES:
        found = book.store.read(lambda transaction, name=table.name: transaction.query(sql, name))
        assert {name for (name,) in found} - {"receipt"} == set(
            table.columns.names
        )  # which is of use for seconds


def test_the_log_stays_short_under_many_small_commits(tmp_path):
    with closing(operations(str(tmp_path / "small.db"))) as book:
        for _ in range(800):  # over 3,000 pages in all
            add(book, once())
        assert (tmp_path / "small.db-wal").stat().st_size < 1100 * 4096
