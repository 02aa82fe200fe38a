"""Work that is owed outlasts a wrong clock, an edit and a pause for maintenance."""

from datetime import timedelta

import pytest

import duebook
from duebook.core.records import Holder, Offer, Outcome
from duebook.report.audit.whole import audit
from support.stores import LEASE_MS

seen = []


@duebook.task(max_retries=1, backoff="1m")
def fails_at_first():
    seen.append(duebook.current().due_at)
    if len(seen) == 1:
        raise OSError("not yet")


@duebook.task
def on_time():
    seen.append(duebook.current().due_at)


@pytest.fixture(autouse=True)
def audited(book):
    seen.clear()
    yield
    assert audit(book._engine) == []


def read_the_clock_once_at(book, clock, wall):
    right = book.now()
    clock.set(wall)
    book.set_queue("other", concurrency=1)  # any command reads it
    clock.set(right)


@pytest.mark.parametrize("max_late", [None, "1h"])
def test_a_retry_is_due_when_its_fire_was_though_the_clock_once_read_1970(book, clock, max_late):
    due = book.now() + timedelta(minutes=1)
    handle = book.defer(fails_at_first, at=due, max_late=max_late)
    book.advance("1m")
    read_the_clock_once_at(book, clock, "1970-01-01T00:00:05Z")
    book.advance("2m")
    assert seen == [due, due]
    assert handle.status() == "completed"


def test_a_triggered_fire_keeps_its_due_time_though_the_clock_once_read_1970(book, clock):
    due = book.trigger(book.add(on_time, after="1d")).due_at
    read_the_clock_once_at(book, clock, "1970-01-01T00:00:05Z")
    book.run_due()
    assert seen == [due]


def test_a_retry_from_a_false_future_does_not_wait_for_that_future(book, clock):
    right = book.now()
    clock.set("2090-01-01T00:00:00Z")
    book.trigger(book.add(fails_at_first, after="1d"))
    book.run_due()
    clock.set(right)
    book.run_due()
    assert [due.year for due in seen] == [2090, 2090]


@pytest.mark.parametrize("queue", [None, "default"])
def test_a_pause_for_maintenance_does_not_use_up_max_late(book, clock, queue):
    due = book.now() + timedelta(minutes=1)
    handle = book.defer(on_time, at=due, max_late="5m")
    book.pause_all(queue)
    book.advance("1h")
    book.resume_all(queue)
    clock.advance("5m")
    book.run_due()
    assert (seen, handle.status()) == ([due], "completed")


def test_max_late_counts_again_from_the_end_of_the_pause(book, clock):
    handle = book.defer(on_time, after="1m", max_late="5m")
    book.pause_all()
    book.advance("1h")
    book.resume_all()
    clock.advance("301s")
    book.run_due()
    assert (seen, handle.status()) == ([], "missed")


def test_a_retry_outlasts_a_pause_during_which_no_worker_ran(book, clock):
    handle = book.defer(fails_at_first, max_late="5m")
    book.run_due()
    book.pause_all()
    clock.advance("1h")
    book.resume_all()
    book.run_due()
    assert handle.status() == "completed"


def test_a_window_ends_in_a_pause_too_and_what_it_cut_off_can_be_run_by_hand(book):
    book.add(on_time, every="1m", duration="10m")
    book.pause_all()
    book.advance("1h")
    book.resume_all()
    book.run_due()
    (fire,) = book.fires()
    assert (seen, fire.state) == ([], "missed")
    book.retry(fire)
    book.run_due()
    assert seen == [fire.due_at]


@pytest.mark.parametrize("edited_while", ["waiting", "running"])
def test_fewer_retries_strand_no_prompt_in_silence(book, clock, edited_while):
    engine = book._engine

    def step(*failed):
        outcomes = [Outcome(fire.id, fire.attempt, "failed") for fire in failed]
        offer = None if failed else Offer({}, "*", 1, {}, 10)
        clock.advance("10s")
        return engine.step(
            Holder("w"), LEASE_MS, probe=lambda _: "unknown", outcomes=outcomes, sweep=10, offer=offer
        ).started

    engine.describe_session("chat", "agent --resume", "", False)
    schedule = book.add(duebook.Prompt("chat", "Stretch."), after=0, max_retries=5, on_failure=on_time)
    attempt = step()
    if edited_while == "waiting":
        step(*attempt)
    book.edit(schedule, max_retries=0)
    if edited_while == "running":
        step(*attempt)
    (last_try,) = step()
    step(last_try)
    assert step() == []
    assert [event["kind"] for event in book.events(limit=None)].count("stranded") == 1
    assert sorted(fire.kind for fire in book.fires()) == ["alarm", "occurrence"]


@pytest.mark.parametrize("first_due", ["before the false future", "in it"])
def test_a_one_shot_that_joined_an_earlier_fire_in_a_false_future_runs_at_its_time(book, clock, first_due):
    right, false = book.now(), book.now() + timedelta(days=400)
    schedule = book.add(on_time, every="1h")
    book.pause_all()
    if first_due == "in it":
        clock.set(false)
    else:
        book.advance("1h")
    book.run_due()
    book.edit(schedule, at=false + timedelta(hours=1))
    clock.set(false + timedelta(hours=2))
    book.run_due()
    clock.set(right + timedelta(minutes=1 if first_due == "in it" else 61))
    book.resume_all()
    book.run_due()
    seen.clear()
    book.advance("401d")
    assert seen == [false + timedelta(hours=1)]


def test_a_one_shot_that_a_false_future_missed_comes_back_though_a_triggered_fire_waited(book, clock):
    right = book.now()
    schedule = book.add(on_time, after="30d", max_late="1h")
    book.pause_all()
    book.trigger(schedule)
    clock.set(right + timedelta(days=400))
    book.run_due()
    clock.set(right)
    book.resume_all()
    book.advance("31d")
    assert seen == [right, right + timedelta(days=30)]
