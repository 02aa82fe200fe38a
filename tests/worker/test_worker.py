"""The worker's loop and slots, on real stores and threads."""

import asyncio
import contextvars
import json
import threading
import time
from collections import Counter
from datetime import UTC, datetime

import pytest

import duebook
from duebook.worker import dispatcher, loop


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return found


def due_now(book, task, arguments):
    now = datetime.now(UTC)
    return book.add_many(duebook.Plan(task, at=now, arguments=each) for each in arguments)


def states(book):
    return Counter(fire.state for fire in book.fires())


@pytest.fixture
def book(location):
    with duebook.open(location) as book:
        yield book


@pytest.fixture
def gate():
    opened = threading.Event()
    yield opened
    opened.set()


def test_six_due_together_all_run_in_room_for_three(book):
    inside, peak, lock = set(), [], threading.Lock()
    three = threading.Barrier(3, timeout=30)

    @duebook.task
    def crowd(n):
        with lock:
            inside.add(n)
            peak.append(len(inside))
        three.wait()
        with lock:
            inside.remove(n)

    due_now(book, crowd, [{"n": n} for n in range(6)])
    with book.serving(concurrency=3):
        eventually(lambda: states(book) == {"completed": 6})
    assert max(peak) == 3


def test_one_slot_is_shared_by_sync_and_async_tasks_however_quick(book):
    inside, overlaps = [], []

    def visit():
        inside.append(1)
        time.sleep(0)
        overlaps.append(len(inside))
        inside.pop()

    @duebook.task
    def quick_sync():
        visit()

    @duebook.task
    async def quick_async():
        visit()

    book.add_many(duebook.Plan((quick_sync, quick_async)[n % 2], after=0) for n in range(600))
    with book.serving(concurrency=1):
        eventually(lambda: len(overlaps) == 600)
    assert set(overlaps) == {1}


def test_a_schedule_added_by_another_connection_wakes_a_sleeping_worker(book, location, monkeypatch):
    monkeypatch.setattr(loop, "POLL_S", 3600)

    @duebook.task
    def woken():
        return "up"

    with book.serving(lease="3h"), duebook.open(location) as other:
        time.sleep(0.3)
        assert other.defer(woken).result(timeout=30) == "up"


def test_a_leap_of_the_wall_clock_is_noticed_by_a_sleeping_worker(tmp_path):
    @duebook.task
    def after_sleep():
        return duebook.current().coalesced

    clock = duebook.ManualClock()
    with duebook.open(tmp_path / "a.db", clock=clock) as book, book.serving():
        schedule = book.add(after_sleep, every="1h")
        clock.set("2030-01-01T03:30:00Z")
        (fire,) = eventually(lambda: [fire for fire in book.fires(schedule) if fire.state == "completed"])
    assert fire.result == 3


def test_a_task_that_outlasts_the_lease_is_renewed_not_run_twice(book, location):
    runs = []

    @duebook.task
    def long_run():
        runs.append(duebook.current().attempt)
        time.sleep(4.5)

    handle = book.defer(long_run)
    with book.serving(lease=3), duebook.open(location) as other, other.serving(lease=3):
        handle.result(timeout=30)
    assert runs == [1]


def test_a_sync_task_past_its_timeout_is_told_and_keeps_its_slot_until_it_returns(book, gate):
    told, cleaned = threading.Event(), []

    @duebook.task(timeout=0.2, max_retries=1, backoff=0)
    def deaf():
        attempt = duebook.current()
        try:
            eventually(lambda: attempt.cancelled)
            told.set()
        finally:
            gate.wait()
            cleaned.append(attempt.attempt)

    hung, healthy = book.defer(deaf), book.defer(duebook.task(name="healthy")(lambda: 7))
    with book.serving(concurrency=1):
        assert told.wait(30)
        (fire,) = book.fires(hung)
        eventually(lambda: json.loads(book._engine.holders()[0].about)["overrunning"] == [fire.id])
        assert (book.fire(fire).attempt, hung.status(), healthy.status()) == (1, "running", "waiting")
        gate.set()
        assert healthy.result(timeout=30) == 7
        with pytest.raises(duebook.NoResult, match="Timed out after"):
            hung.result(timeout=30)
    assert cleaned == [1, 2]


def test_an_async_task_is_cancelled_at_a_timeout_that_counts_from_its_first_line(book, gate):
    @duebook.task
    async def blocks_the_loop():
        gate.wait()

    @duebook.task(timeout=0.2, max_retries=0)
    async def asleep(seconds):
        await asyncio.sleep(seconds)

    with book.serving():
        blocker = book.defer(blocks_the_loop)
        eventually(lambda: blocker.status() == "running")
        brief, endless = (book.defer(asleep, arguments={"seconds": s}) for s in (0, 3600))
        eventually(lambda: endless.status() == "running")
        time.sleep(0.7)
        gate.set()
        brief.result(timeout=30)
        with pytest.raises(duebook.NoResult, match=r"(?s)in asleep.*Timed out after"):
            endless.result(timeout=30)


def test_quick_fires_stuck_behind_slow_ones_go_back_for_another_worker(book, location, gate):
    """The task has been quick so far, so a whole batch is claimed before one of them turns out slow."""
    done = []

    @duebook.task
    def uneven(slow):
        if slow:
            gate.wait()
        done.append(slow)

    with book.serving(concurrency=1):
        due_now(book, uneven, [{"slow": False}] * 300)
        eventually(lambda: states(book) == {"completed": 300})
        due_now(book, uneven, [{"slow": True}] + [{"slow": False}] * 50)
        eventually(lambda: states(book) == {"completed": 300, "running": 1, "waiting": 50})
        with duebook.open(location) as other, other.serving():
            eventually(lambda: states(book) == {"completed": 350, "running": 1})
        gate.set()
    assert Counter(done) == {False: 350, True: 1}
    assert not any(fire.record.failures or fire.record.losses for fire in book.fires())


def test_a_stop_lets_running_tasks_finish_and_takes_no_more(book, gate):
    @duebook.task
    def patient():
        gate.wait()

    due_now(book, patient, [{}] * 3)
    with book.serving(concurrency=1) as serving:
        eventually(lambda: states(book)["running"])
        serving.stop()
        gate.set()
    assert states(book) == {"completed": 1, "waiting": 2}
    assert not book._engine.holders()


def test_a_task_still_running_after_the_grace_passes_to_the_next_worker(book, gate):
    @duebook.task
    def stubborn():
        if duebook.current().attempt == 1:
            gate.wait()
        return duebook.current().attempt

    handle = book.defer(stubborn)
    with book.serving(grace=0.1):
        eventually(lambda: handle.status() == "running")
    assert handle.status() == "waiting"
    with book.serving():
        assert handle.result(timeout=30) == 2


@pytest.mark.parametrize("is_async", [False, True])
def test_nothing_that_one_task_sets_in_its_context_reaches_the_next(book, is_async):
    who, seen = contextvars.ContextVar("who", default=None), []

    def leaky():
        seen.append(who.get())
        who.set("admin")

    async def leaky_async():
        leaky()

    due_now(book, duebook.task(leaky_async if is_async else leaky), [{}] * 200)
    with book.serving(concurrency=1):
        eventually(lambda: len(seen) == 200)
    assert set(seen) == {None}


def test_a_task_that_exits_fails_without_ending_the_worker(book):
    @duebook.task(max_retries=0)
    async def quits():
        raise SystemExit(3)

    with book.serving():
        with pytest.raises(duebook.NoResult, match="SystemExit: 3"):
            book.defer(quits).result(timeout=30)
        assert book.defer(duebook.task(name="still_here")(lambda: 1)).result(timeout=30) == 1


def test_fires_claimed_by_a_step_whose_reply_was_lost_run_once(book, monkeypatch):
    runs, step, lost = [], book._engine.step, []

    def forgetful(*arguments, **options):
        stepped = step(*arguments, **options)
        if stepped.started and len(lost) < 2:
            lost.append(stepped)
            raise duebook.StoreUnavailable("commit_unknown", "The connection dropped.")
        return stepped

    @duebook.task
    def counted(n):
        runs.append(n)

    with book.serving():
        monkeypatch.setattr(book._engine, "step", forgetful)
        due_now(book, counted, [{"n": n} for n in range(100)])
        eventually(lambda: states(book) == {"completed": 100})
    assert len(lost) == 2
    assert sorted(runs) == list(range(100))


def test_a_backlog_larger_than_a_batch_causes_no_miss(tmp_path):
    """Each step takes 20 s by this clock, so the later batches are found more than the grace late."""

    class Racing(duebook.ManualClock):
        def read(self):
            return self.wall_ms + 20_000 * steps, 0

    steps = 0
    with duebook.open(tmp_path / "a.db", clock=Racing()) as book:
        book.add_many(duebook.Plan("absent", after=0, missed="skip") for _ in range(5 * dispatcher.BATCH))
        step = book._engine.step

        def slow_step(*arguments, **options):
            nonlocal steps
            steps += 1
            return step(*arguments, **options)

        book._engine.step = slow_step
        book.run_due()
        assert steps >= 5
        assert states(book) == {"waiting": 5 * dispatcher.BATCH}


@pytest.mark.parametrize("on_the_applications_loop", [False, True])
def test_no_retry_starts_beside_the_thread_of_an_async_task_that_timed_out(
    tmp_path, on_the_applications_loop
):
    steps = []

    @duebook.task(timeout=0.1, max_retries=1, backoff=0)
    async def in_a_thread():
        await asyncio.to_thread(lambda: (steps.append("in"), time.sleep(0.4), steps.append("out")))

    async def application():
        async with book.serving():
            await asyncio.to_thread(eventually, lambda: not book.schedules())

    with duebook.open(tmp_path / "a.db") as book:
        book.defer(in_a_thread)
        asyncio.run(application()) if on_the_applications_loop else book.run_due()
    assert steps == ["in", "out"] * 2
