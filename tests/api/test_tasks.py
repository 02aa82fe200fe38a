"""What a task sees, and what becomes of it."""

import asyncio
import functools
import inspect
import pickle
import sys
import threading
from datetime import UTC, datetime
from itertools import islice

import pytest

import duebook

START = datetime(2030, 1, 7, tzinfo=UTC)


@duebook.task
def introspect():
    me = duebook.current()
    return [me.fire_id, me.attempt, me.due_at.isoformat(), me.coalesced, me.owner, me.principal]


@duebook.task
async def introspect_async():
    await asyncio.sleep(0)
    return introspect()


@duebook.task(max_retries=2, backoff=10)
def succeed_on(attempt):
    if duebook.current().attempt < attempt:
        raise ValueError("not yet")
    return duebook.current().fire_id


@duebook.task
def alarm():
    return duebook.current().failed_fire_id


@pytest.mark.parametrize("task", [introspect, introspect_async])
def test_a_task_reads_its_fire(book, clock, task):
    book.add(task, every="1h", owner="ann", principal="svc")
    clock.advance("3h")
    book.run_due()
    [fire] = book.fires()
    assert fire.result == [fire.id, 1, fire.due_at.isoformat(), 3, "ann", "svc"]


def test_a_task_has_no_principal_unless_its_schedule_names_one(book):
    @duebook.task
    def pass_on():
        return book.defer(introspect).id

    parent = book.defer(pass_on, principal="svc", owner="ann")
    book.run_due()
    assert book.handle(parent.result()).result()[4:] == [None, None]


def test_a_direct_call_has_a_current_attempt_that_no_fire_shares():
    first, second = introspect(), asyncio.run(introspect_async())
    assert first[0] != second[0]
    assert max(first[0], second[0]) < 0
    assert [first[1], *first[3:]] == [1, 1, None, None]
    with pytest.raises(duebook.Error, match="only inside a task"):
        duebook.current()


def test_retries_back_off_and_keep_the_fire_id(book):
    handle = book.defer(succeed_on, arguments={"attempt": 3})
    book.advance("1h")
    [fire] = book.fires()
    assert (handle.result(), fire.attempt, (fire.ended_at - START).total_seconds()) == (fire.id, 3, 30)


@pytest.mark.parametrize(("options", "attempts"), [({}, 3), ({"max_retries": 0}, 1)])
def test_a_task_fails_when_its_retries_are_spent(book, options, attempts):
    handle = book.defer(succeed_on, arguments={"attempt": 9}, **options)
    book.advance("1h")
    with pytest.raises(duebook.NoResult, match="ValueError: not yet") as caught:
        handle.result()
    assert (caught.value.code, handle.status(), book.fires()[0].attempt) == ("failed", "failed", attempts)


def test_pause_after_pauses_and_on_failure_is_told_of_each_failed_fire(book):
    schedule = book.add(succeed_on, arguments={"attempt": 9}, every="1h", pause_after=2, on_failure=alarm)
    book.advance("1d")
    failed = [fire.id for fire in book.fires(schedule) if fire.state == "failed"]
    assert [fire.result for fire in book.fires(schedule) if fire.state == "completed"] == failed
    assert (len(failed), book.schedule(schedule).state) == (2, "paused")


def test_on_failure_can_be_a_command(live, tmp_path):
    job = duebook.Job("echo failed > alarm", cwd=tmp_path)
    handle = live.defer(succeed_on, arguments={"attempt": 9}, max_retries=0, on_failure=job)
    live.run_due()
    assert ((tmp_path / "alarm").read_text(), handle.status()) == ("failed\n", "failed")


def test_a_job_runs_under_a_manual_clock(book):
    schedule = book.add(duebook.Job([sys.executable, "-c", "print('hi')"]), every="1h")
    book.advance("2h")
    assert [(f.state, f.exit_code, book.output(f)) for f in book.fires(schedule)] == [
        ("completed", 0, b"hi\n")
    ] * 2


def test_a_handle_follows_its_task(book):
    handle = book.defer(succeed_on, arguments={"attempt": 2}, after="1h", key="once")
    assert handle.status() == "scheduled"
    with pytest.raises(duebook.NoResult, match="still scheduled"):
        handle.result(timeout=0)
    book.advance("1h")
    assert handle.status() == "waiting"
    book.advance("1h")
    again = book.defer(succeed_on, arguments={"attempt": 2}, after="1h", key="once")
    book.advance("1d")
    assert (again.id, again.status(), again.cancel(), len(book.fires())) == (handle.id, "completed", False, 1)


def test_a_cancelled_handle_never_runs(book):
    handle = book.defer(introspect, after=60)
    assert handle.cancel()
    book.advance("1h")
    with pytest.raises(duebook.NoResult) as caught:
        handle.result()
    assert (caught.value.code, book.fires()) == ("cancelled", [])


def test_a_task_added_by_name_runs_only_where_its_code_is(book):
    known, unknown = book.defer("introspect"), book.defer("lives_elsewhere")
    book.run_due()
    assert (known.status(), unknown.status()) == ("completed", "waiting")


def test_a_result_that_is_not_json_and_an_exit_do_not_stop_the_worker(book):
    odd = book.defer(duebook.task(name="odd")(lambda: {"at": START}))
    leaving = book.defer(duebook.task(name="leaving", max_retries=0)(lambda: sys.exit(3)))
    book.run_due()
    assert (odd.result(), leaving.status()) == ({"at": "2030-01-07 00:00:00+00:00"}, "failed")


def test_each_queue_has_its_own_concurrency(live):
    gate, entered = threading.Event(), threading.Semaphore(0)

    @duebook.task
    def hold():
        entered.release()
        gate.wait(60)

    queues = ["narrow"] * 3 + ["wide"] * 5 + ["unserved"]
    handles = [live.defer(hold, queue=queue) for queue in queues]
    with live.serving(queues={"narrow": 1, "wide": 3}):
        try:
            assert all(entered.acquire(timeout=30) for _ in range(4))
            assert not entered.acquire(timeout=0.3)
            running = [queue for queue, h in zip(queues, handles, strict=True) if h.status() == "running"]
        finally:
            gate.set()
        assert running == ["narrow", "wide", "wide", "wide"]
        assert [handle.result(30) for handle in handles[:-1]] == [None] * 8
    assert handles[-1].status() == "waiting"


def test_a_task_still_looks_and_pickles_like_its_function():
    assert pickle.loads(pickle.dumps(succeed_on)) is succeed_on
    assert (succeed_on.__name__, list(inspect.signature(succeed_on).parameters)) == (
        "succeed_on",
        ["attempt"],
    )


def test_wrapped_and_partial_functions_are_tasks(book):
    async def double(n):
        return 2 * n

    wrapped = duebook.task(functools.wraps(double)(lambda **arguments: double(**arguments)))
    bound = duebook.task(name="six")(functools.partial(double, 3))
    handles = book.defer(wrapped, arguments={"n": 2}), book.defer(bound)
    book.run_due()
    assert [handle.result() for handle in handles] == [4, 6]


def _numbers():
    yield 1


async def _later():
    return 1


@pytest.mark.parametrize("lazy", [_later, lambda: islice(_numbers(), 5), lambda: enumerate(_numbers())])
def test_a_wrapper_that_returns_its_task_unrun_fails(book, lazy):
    @duebook.task(name="unrun", max_retries=0)
    async def wrapper():
        return lazy()

    handle = book.defer(wrapper)
    book.run_due()
    assert handle.status() == "failed" and "whose body did not run" in book.fires()[0].error
