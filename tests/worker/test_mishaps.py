"""Rare turns that once hung an attempt, ended a worker or spoiled a commit."""

import asyncio
import errno
import math
import os
import sys
import threading

import pytest

import duebook
from duebook.errors import StoreUnavailable
from duebook.process import locks
from support.jobs import PATIENCE_S, until


@pytest.fixture
def book(tmp_path):
    with duebook.open(tmp_path / "duebook.db") as book:
        yield book


def no_room(*arguments):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def test_a_result_too_long_to_print_still_completes_its_fire(book):
    @duebook.task(timeout=5, max_retries=0)
    def factorial():
        return math.factorial(3000)

    book.defer(factorial)
    book.run_due()
    (fire,) = book.fires()
    assert (fire.state, fire.result) == ("completed", None)
    assert "its result was not kept" in fire.error


def test_an_exception_that_cannot_be_printed_still_fails_its_fire_at_once(book):
    class ApiError(Exception):
        def __getattr__(self, name):
            return {}[name]

    @duebook.task(timeout=5, max_retries=0)
    def unprintable():
        raise ApiError("the quota is spent")

    with book.serving(), pytest.raises(duebook.NoResult, match="the quota is spent"):
        book.defer(unprintable).result(PATIENCE_S)


def test_an_exit_in_a_subtask_fails_its_task_and_spares_the_event_loop(book):
    async def leave():
        sys.exit(3)

    @duebook.task(max_retries=0)
    async def gathers():
        await asyncio.gather(leave())

    @duebook.task
    async def follows():
        return "ran"

    with book.serving():
        with pytest.raises(duebook.NoResult, match="SystemExit"):
            book.defer(gathers).result(PATIENCE_S)
        assert book.defer(follows).result(PATIENCE_S) == "ran"


def test_a_call_from_a_signal_handler_spoils_no_commit_that_it_interrupts(book):
    def interrupted(schedule):
        with pytest.raises(StoreUnavailable, match="signal handler"):
            book.add("other", after=60)
        return {"times": 5}

    schedule = book.add("report", every=60)
    book._engine.edit(schedule.id, interrupted)
    assert [each.record.terms.times for each in book.schedules()] == [5]


def test_an_add_from_a_signal_handler_does_not_wait_for_the_add_that_it_interrupts(book, monkeypatch):
    def interrupted(change, sender):
        monkeypatch.undo()
        book.add("inner", after=60)

    monkeypatch.setattr(book._engine.store, "announce", interrupted)
    adder = threading.Thread(target=book.add, args=("outer",), kwargs={"after": 60}, daemon=True)
    adder.start()
    adder.join(PATIENCE_S)
    assert len(book.schedules()) == 2


def test_a_worker_with_no_room_for_its_lock_says_so(book, monkeypatch):
    monkeypatch.setattr(locks, "create_locked", no_room)
    with pytest.raises(StoreUnavailable, match=os.strerror(errno.ENOSPC)):
        book.run_due()


def test_a_prompt_taken_again_by_a_step_whose_reply_is_lost_is_not_stranded(book, monkeypatch):
    real, caller = book._engine.step, threading.current_thread()

    def unanswered(*arguments, **options):
        stepped = real(*arguments, **options)
        if threading.current_thread() is caller:
            raise StoreUnavailable("store_unavailable", "The line dropped.")
        return stepped

    book.add(duebook.Prompt("s1", "Look."), after=0)
    with duebook.Inbox(book, "s1") as inbox:
        (first,) = until(inbox.take)
        book._engine.settle(book._engine.fire(first.fire_id).holder, 1000, leave=True)  # as if it had lapsed
        with monkeypatch.context() as patch, pytest.raises(StoreUnavailable):
            patch.setattr(book._engine, "step", unanswered)
            inbox.take()
        assert [each.fire_id for each in inbox.take()] == [first.fire_id]
