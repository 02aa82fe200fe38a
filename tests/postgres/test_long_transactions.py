"""An application's transaction may hold what it has touched for as long as it likes, and no worker waits for it."""

import psycopg
import pytest

from duebook.core.plan import Action
from duebook.core.records import Holder
from duebook.engine.enlisting import enlisted
from duebook.report.audit.whole import audit
from support.stores import LEASE_MS, add, eventually, every, once, step

PROMPT = Action("prompt", "chat")


@pytest.fixture
def application(book, postgres_server):
    """The operations within a transaction that stays open, and its connection."""
    with psycopg.connect(postgres_server.url) as connection:
        yield enlisted(book, connection), connection


def another_task_starts(book, holder="worker", **options):
    other = add(book, once())
    return other.id in [book.fire(fire).schedule.id for fire, _ in step(book, holder, **options)]


def test_a_repeated_key_locks_nothing(book, application):
    add(book, once(key="k"))
    started = step(book)
    assert application[0].add([once(key="k")])[0][1] == "unchanged"
    step(book, settle=started)
    assert book.fire(1).state == "completed"


def test_the_outcome_of_a_locked_schedule_is_kept_until_it_is_free(book, application):
    within, connection = application
    schedule = add(book, every(10**9))
    book.trigger(schedule.id)
    started = step(book)
    within.pause(schedule.id)
    assert another_task_starts(book, settle=started)
    assert book.fire(1).state == "running"
    assert 1 not in [
        fire.id for fire in book.held_by("worker")
    ]  # or a worker that recovers would run it again
    connection.commit()
    eventually(lambda: book.peek(Holder("worker"), probe=lambda other: "unknown") == 0)
    step(book)
    assert (book.fire(1).state, book.schedule(schedule.id).state) == ("completed", "paused")


def test_a_due_prompt_of_a_locked_session_is_passed_over(book, application):
    within, connection = application
    reminder = add(book, once(PROMPT))
    within.add([once(PROMPT, after_ms=10**9)])
    assert another_task_starts(book)
    assert book.fires(reminder.id) == []
    connection.commit()
    step(book)
    assert len(book.fires(reminder.id)) == 1


def test_a_dead_holder_with_a_locked_fire_is_released_later(book, application):
    within, connection = application
    schedule = add(book, once())
    step(book, "dead", lease_ms=1)
    within.edit(schedule.id, {"pause_after": 3})
    assert another_task_starts(book)
    connection.commit()
    assert step(book) == [(1, 2)]


def test_a_locks_line_in_another_transaction_holds_up_only_that_lock(book, application):
    within, connection = application
    locked = Action("task", "work", lock="sync")
    add(book, once(locked))
    started = step(book)
    within.trigger(add(book, every(10**9, locked)).id)
    assert another_task_starts(book, settle=started)
    connection.commit()
    assert [book.fire(fire).kind for fire, _ in step(book)] == ["triggered"]
    assert audit(book) == []


def test_a_holder_that_leaves_settles_what_it_had_put_off(book, application):
    within, connection = application
    schedule = add(book, once())
    started = step(book)
    within.edit(schedule.id, {"pause_after": 3})
    step(book, settle=started)
    connection.rollback()
    book.settle("worker", LEASE_MS, leave=True)
    assert (book.fire(1).state, book.fire(1).attempt) == ("completed", 1)


def test_so_does_the_line_of_a_lock_that_only_the_running_attempt_still_has(book, application):
    locked = Action("task", "work", lock="sync")
    schedule = add(book, once(locked))
    started = step(book)
    book.edit(schedule.id, {"action": Action("task", "work")})
    application[0].trigger(add(book, every(10**9, locked)).id)
    assert another_task_starts(book, settle=started)
