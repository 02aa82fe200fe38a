"""When a worker goes to the store, and what it claims ahead."""

import asyncio
import sys
import time
from types import SimpleNamespace

import pytest

import duebook
from duebook.core.holders import Stepped
from duebook.worker import dispatcher, rhythm
from duebook.worker.costs import Limits
from duebook.worker.rhythm import HOLD_S, Rhythm
from support.jobs import until

STEP_S = 0.0005


class Steps:
    """Tells a `Rhythm` of steps, on a clock of its own."""

    def __init__(self, has_one_lock=True):
        self.rhythm = Rhythm(dispatcher.Dispatcher(Limits(10, {}, 10)), has_one_lock)
        self.rhythm.expects_more, self.now = True, 100.0

    def step(self, after_s, fires, waited_ms=0, next_ms=60_000):
        """Returns how long an outcome would then wait, and how long a ring."""
        began = self.now + after_s
        self.now, wall_ms = began + STEP_S, int(began * 1000)
        started = [SimpleNamespace(ready=wall_ms - waited_ms, started=wall_ms)] * fires
        self.rhythm.note(Stepped([], started, False, False, 0, [], True, wait_ms=next_ms), began, self.now)
        return tuple(
            round(self.rhythm.wait_until(self.now, True, rung) - self.now, 6) for rung in (False, True)
        )


def test_an_outcome_waits_for_the_next_fire_only_in_a_stream():
    steps = Steps()
    assert {steps.step(0.05, 1) for _ in range(20)} == {(0, 0)}
    assert [steps.step(0.005, 1) for _ in range(20)][2:] == [(HOLD_S, 0)] * 18
    assert steps.step(0.005, 1, next_ms=3) == (0.003 - STEP_S, 0)
    assert steps.step(HOLD_S, 0) == (0, 0)


def test_an_outcome_is_not_held_while_fires_wait_for_one():
    steps = Steps()
    assert {steps.step(0.005, 1, waited_ms=50) for _ in range(20)} == {(0, 0)}


def test_a_caller_that_waits_for_each_result_is_seldom_held_up():
    steps, waits = Steps(), []
    for _ in range(2000):
        waits.append(max(steps.step(0.0002, 1)))
        steps.step(waits[-1], 0)
    assert 0 < sum(map(bool, waits)) < 40


@pytest.mark.parametrize("has_one_lock", [True, False])
def test_it_leaves_the_write_lock_to_a_flood(has_one_lock):
    steps = Steps(has_one_lock)
    for _ in range(5):
        rest_s = steps.step(0.0001, 1)[1]
    assert rest_s == steps.step(HOLD_S, 20)[1] == HOLD_S * has_one_lock
    assert steps.step(HOLD_S, 1)[1] == 0


def test_a_stream_takes_one_commit_a_task(location, monkeypatch):
    monkeypatch.setattr(rhythm, "HOLD_S", 1.0)  # so that a slow machine too makes a stream
    monkeypatch.setattr(rhythm, "GAP_S", 0.0)
    ran, steps = [], []
    note = duebook.task(name="streamed")(lambda: ran.append(1))
    with duebook.open(location) as book, book.serving():
        step = book._engine.step
        monkeypatch.setattr(book._engine, "step", lambda *a, **k: steps.append(1) or step(*a, **k))
        for count in range(1, 41):
            book.defer(note)
            until(lambda count=count: len(ran) == count)
        until(lambda: len(book.fires(state="completed")) == 40)
    assert len(steps) < 55


@pytest.mark.parametrize("limit", [None, 20])
def test_brief_async_tasks_are_claimed_ahead_and_keep_to_their_slots(location, limit, monkeypatch):
    monkeypatch.setattr(dispatcher, "BRIEF_S", 2.0)
    inside, peak, held = [], [], []

    @duebook.task
    async def brief():
        peak.append(len(inside) + 1)
        inside.append(1)
        await asyncio.sleep(0.03)
        inside.pop()

    with duebook.open(location) as book:
        book.set_queue("default", concurrency=limit)
        book.add_many([duebook.Plan(brief, after=0)] * 45)
        with book.serving(concurrency=3):
            while len(book.fires(state="completed")) < 45:
                held.append(len(book.fires(state="running")))
                time.sleep(0.003)
        assert (len(peak), max(peak), max(held)) == (45, 3, 3 if limit else 6)
        assert {fire.attempt for fire in book.fires()} == {1}


def test_a_follower_is_given_back_if_its_leader_turns_out_slow(location):
    began, release = [], []

    @duebook.task
    async def fickle(n):
        began.append(n)
        await asyncio.sleep(0.03)
        while n == 5 and not release:
            await asyncio.sleep(0.01)

    with duebook.open(location) as book:
        book.add_many(duebook.Plan(fickle, after=0, arguments={"n": n}) for n in range(8))
        with book.serving(concurrency=1):
            until(lambda: 5 in began and any(fire.attempt for fire in book.fires(state="waiting")))
            release.append(1)
            until(lambda: len(book.fires(state="completed")) == 8)
    assert began[:6] == list(range(6)) and sorted(began) == list(range(8))


@pytest.mark.skipif(sys.platform != "linux", reason="the task is known only to a fork")
def test_followers_keep_to_their_slots_in_a_child_too(tmp_path):
    @duebook.task
    async def timed():
        began = time.monotonic()
        await asyncio.sleep(0.03)
        return began, time.monotonic()

    with duebook.open(tmp_path / "s.db") as book:
        book.add_many([duebook.Plan(timed, after=0)] * 45)
        with book.serving(concurrency=3, processes=True):
            until(lambda: len(book.fires(state="completed")) == 45)
        spans = [fire.result for fire in book.fires()]
    assert max(sum(began <= at < ended for began, ended in spans) for at, _ in spans) == 3
