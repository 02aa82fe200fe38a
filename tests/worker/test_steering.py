"""How a task or an operator steers a fire that is under way: `Retry`, `Fail` and `kill`."""

import asyncio
import logging
import threading
from datetime import timedelta

import pytest

import duebook
from support.jobs import PATIENCE_S, is_running, until


@pytest.fixture
def book(location):
    with duebook.open(location, clock=duebook.ManualClock()) as book:
        yield book


@pytest.fixture
def live(location):
    with duebook.open(location) as book:
        yield book


def test_retry_runs_the_same_fire_again_then_and_uses_no_retry(book):
    @duebook.task(max_retries=0)
    async def throttled():
        async def ask():
            if duebook.current().attempt < 3:
                raise duebook.Retry(after="30")

        async with asyncio.TaskGroup() as group:
            group.create_task(ask())

    start = book.now()
    book.defer(throttled)
    book.advance("1h")
    (fire,) = book.fires()
    assert (fire.state, fire.attempt, fire.ended_at - start) == ("completed", 3, timedelta(seconds=60))


def test_a_task_that_always_asks_for_a_retry_fails_in_the_end_and_is_logged(tmp_path, caplog):
    @duebook.task
    def never_ready():
        raise duebook.Retry("The export is not ready.", after=0)

    with duebook.open(tmp_path / "s.db") as book:
        book.defer(never_ready)
        book.run_due()
        assert [(fire.state, fire.attempt) for fire in book.fires()] == [("failed", 101)]
    (record,) = [each for each in caplog.records if each.levelno >= logging.WARNING and hasattr(each, "fire")]
    assert (record.levelname, record.task) == ("ERROR", "never_ready")


def test_fail_ends_a_fire_that_has_retries_left(book):
    @duebook.task(max_retries=5)
    def not_found():
        raise duebook.Fail("There is no such customer.")

    book.defer(not_found)
    book.advance("1h")
    (fire,) = book.fires()
    assert (fire.state, fire.attempt) == ("failed", 1) and fire.error.endswith("There is no such customer.")


@pytest.mark.parametrize("processes", [None, 2])
@pytest.mark.parametrize("is_async", [False, True])
def test_a_killed_task_is_stopped_and_not_tried_again(live, location, tmp_path, is_async, processes):
    def until_cancelled():
        try:
            (tmp_path / "began").touch()
            until(lambda: duebook.current().cancelled and not processes)
        finally:
            (tmp_path / "stopped").touch()

    async def asleep():
        try:
            (tmp_path / "began").touch()
            await asyncio.sleep(600)
        finally:
            (tmp_path / "stopped").touch()

    handle = live.defer(duebook.task(asleep if is_async else until_cancelled))
    with live.serving(processes=processes), duebook.open(location) as elsewhere:
        until((tmp_path / "began").exists)
        elsewhere._engine.kill(live.fires()[0].id)
        until(lambda: handle.status() == "cancelled")
        assert (tmp_path / "stopped").exists() and live.fires()[0].attempt == 1


def test_a_killed_job_is_stopped_though_its_worker_is_gone(live):
    handle = live.defer(duebook.Job("sleep 600 & echo $!; wait"), max_retries=3)
    with live.serving():
        fire = until(live.fires)[0]
        pid = int(until(lambda: live.output(fire)))
    live._engine.kill(fire.id)
    until(lambda: handle.status() == "cancelled")
    assert not is_running(pid)


def test_a_wait_for_the_waiters_own_lock_fails_at_once(live):
    inner = duebook.task(name="locked_in", lock="ledger")(lambda: None)

    @duebook.task(lock="ledger", max_retries=0)
    def outer():
        live.defer(inner).result()

    with live.serving(), pytest.raises(duebook.NoResult, match="needs the lock ledger"):
        live.defer(outer).result(PATIENCE_S)


def test_a_wait_for_the_last_place_of_a_limited_queue_fails_with_the_cause(tmp_path, monkeypatch):
    monkeypatch.setattr("duebook.worker.dispatcher.STARVED_S", 0.1)
    inner = duebook.task(name="shut_out")(lambda: None)

    @duebook.task(max_retries=0)
    def takes_the_place():
        book.defer(inner).result()

    with duebook.open(tmp_path / "s.db") as book, book.serving():
        book._engine.set_queue("default", concurrency=1)
        with pytest.raises(duebook.NoResult, match="none is left for it"):
            book.defer(takes_the_place).result(PATIENCE_S)


def test_a_rate_counts_from_a_tasks_first_line_and_not_from_its_end(live):
    gate, began = threading.Event(), []

    @duebook.task
    def lingers():
        began.append(1)
        gate.wait(PATIENCE_S)

    live._engine.set_queue("default", rate=1, per_ms=200)
    live.add_many([duebook.Plan(lingers, after=0)] * 3)
    with live.serving():
        until(lambda: len(began) == 3)
        gate.set()
