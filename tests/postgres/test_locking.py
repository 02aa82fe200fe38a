"""Writers work side by side, and only a correction keeps the others out."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

from duebook.core.plan import Action
from duebook.store.postgres.queries import WriteQueries
from duebook.time.manual import ManualClock
from support.stores import LEASE_MS, add, eventually, once, operations, step, together


@contextmanager
def held(book, lock, holder=None):
    """Another writer, which has called `lock` and goes no further until the block ends."""
    locked, done = threading.Event(), threading.Event()

    def work(transaction):
        lock(transaction)
        locked.set()
        done.wait(60)

    with ThreadPoolExecutor(1) as thread:
        writing = thread.submit(book.store.write, work, holder)
        try:
            assert locked.wait(60)
            yield
            assert not writing.done()
        finally:
            done.set()


def waiters(server):
    return server.sql("SELECT query FROM pg_stat_activity WHERE wait_event_type = 'Lock'")


def test_a_worker_passes_over_locked_work_and_waits_for_nobody(book):
    book.add([once()] * 2)
    step(book, room=0)
    book.add([once()] * 2)

    def lock(transaction):
        transaction.schedules([1, 3])
        transaction.mark_ms += 1
        transaction.save_mark()
        transaction.prune(0, 1, bool)

    book.configure(keep_events=1, prune_batch=1)
    with held(book, lock, "rival"):
        assert sorted(book.fire(fire).schedule.id for fire, _ in step(book)) == [2, 4]
    assert sorted(book.fire(fire).schedule.id for fire, _ in step(book)) == [1, 3]


def test_a_scan_keeps_no_lock_on_what_a_rival_commits_meanwhile(book, postgres_server):
    book.add([once()] * 2)
    stalling = (
        WriteQueries.due.format(free=f"AND pg_sleep(0.3) IS NOT NULL {WriteQueries.free}")
        + WriteQueries.locking
    )
    asleep = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'"

    def scan(transaction):
        transaction.query(stalling, transaction.wall_ms, 0, 0, 10)
        free = "SELECT id FROM schedules WHERE id = 1 FOR UPDATE SKIP LOCKED"
        return book.store.write(lambda other: other.query(free))

    with ThreadPoolExecutor(1) as thread:
        with held(book, lambda t: t.query("UPDATE schedules SET wake = wake + 1000000 WHERE id = 1")):
            scanning = thread.submit(book.store.write, scan)
            eventually(lambda: postgres_server.sql(asleep) or scanning.done())
        assert scanning.result() == [(1,)]


def test_a_holder_that_is_renewing_is_not_released(postgres_url):
    clock = ManualClock()
    with closing(operations(postgres_url, clock)) as book:
        step(book, "slow")
        [as_read] = book.holders()
        clock.advance_ms(LEASE_MS)
        with held(book, lambda transaction: None, "slow"):
            step(book, "heir")
        assert book.settle("slow", LEASE_MS)[1]
        assert not book.store.write(lambda transaction: transaction.seize(as_read))


def test_the_clock_is_read_after_the_holders_lock(book, postgres_server):
    with ThreadPoolExecutor(1) as thread:
        with held(book, lambda transaction: None, "worker"):
            reading = thread.submit(book.store.write, lambda transaction: transaction.wall_ms, "worker")
            eventually(lambda: waiters(postgres_server))
            released_ms = book.now()
        assert reading.result() >= released_ms


def test_a_worker_lets_go_of_its_schedules_before_it_waits_for_a_host(book, postgres_server):
    add(book, once(Action("prompt", "chat")))
    with ThreadPoolExecutor(1) as thread:
        with held(book, lambda transaction: transaction.session("chat")):
            stepping = thread.submit(step, book)
            eventually(lambda: waiters(postgres_server))
            assert len(book.store.write(lambda transaction: [next(transaction.due(None, lambda: 1))])) == 1
        stepping.result()
    assert book.fire(1).state == "waiting"


def test_a_deadlock_is_run_again(book):
    book.add([once()] * 2)
    tries, both = [], threading.Barrier(2)

    def cross(transaction, first):
        tries.append(first)
        transaction.query("SET LOCAL deadlock_timeout = '50ms'")
        transaction.schedules([first])
        if tries.count(first) == 1:
            both.wait(60)
        return transaction.schedules([3 - first])[0].id

    assert together(2, lambda n: book.store.write(lambda t: cross(t, n + 1))) == [2, 1]
    assert len(tries) > 2


def test_pruning_waits_for_a_locked_schedule_without_blocking(book):
    add(book, once())
    step(book, settle=step(book))
    for _ in range(3):
        add(book, once(after_ms=10**9))
    book.configure(keep_events=1, prune_batch=1)
    with held(book, lambda transaction: transaction.schedules([1])):
        step(book)
        assert len(book.events(1)) == 5
    step(book)
    assert [schedule.id for schedule in book.schedules(ended=True)] == [4, 3, 2]


def test_a_frozen_writer_loses_its_locks(book):
    add(book, once())
    started = []

    def freeze(transaction):
        if not started:
            transaction.query("SET LOCAL idle_in_transaction_session_timeout = '100ms'")
            transaction.query("UPDATE schedules SET made = 7 WHERE id = 1")
            started.extend(eventually(lambda: step(book)))

    book.store.write(freeze)
    assert (started, book.schedule(1).made) == ([(1, 1)], 1)
