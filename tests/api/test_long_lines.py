"""Working off one schedule's long line of fires reads each of them a few times, not once for every other."""

from datetime import timedelta

import pytest

import duebook
from duebook.store import rows

LENGTH = 150


@duebook.task
def nothing():
    pass


@pytest.fixture
def read(monkeypatch):
    """The fires that are read from the store."""
    fires, fires_from = [], rows.fires_from

    def noted(*arguments):
        found = fires_from(*arguments)
        fires.extend(fire.id for fire in found)
        return found

    monkeypatch.setattr(rows, "fires_from", noted)
    return fires


def assert_all_ran_cheaply(book, read):
    read.clear()
    book.run_due()
    assert LENGTH / 2 < len(read) < 20 * LENGTH
    assert len(book.fires(state="completed", limit=None)) == LENGTH


def test_a_backfill_of_a_schedule_with_max_late(book, read):
    schedule = book.add(nothing, cron="* * * * *", max_late="1h")
    until = book.now() - timedelta(seconds=30)
    book.backfill(schedule, start=until - timedelta(minutes=LENGTH), until=until)
    assert_all_ran_cheaply(book, read)


def test_fires_with_max_late_that_waited_through_maintenance(book, read):
    book.set_queue("default", concurrency=1)
    book.add(nothing, every="1m", overlap="allow", max_late="1h")
    book.pause_all()
    book.advance(f"{LENGTH}m")
    book.resume_all()
    assert_all_ran_cheaply(book, read)
