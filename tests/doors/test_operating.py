"""Retrying, killing, backfilling, pausing and limiting, from Python and the command line."""

import threading
from datetime import UTC, date, datetime, timedelta

import pytest

import duebook
from duebook import failures
from duebook.queues import format_rate, parse_rate
from support.cli import Cli

broken = set()


@duebook.task(max_retries=0)
def send(to="ann"):
    if to in broken:
        raise ConnectionError(to)
    return f"{to} at {duebook.current().due_at:%d %H:%M}"


@pytest.fixture
def book(location):
    broken.update(["ann", "bob"])
    with duebook.open(location, clock=duebook.ManualClock("2030-03-04T12:00:00Z")) as book:
        yield book


@pytest.fixture
def live(tmp_path):
    broken.update(["ann", "bob"])
    with duebook.open(tmp_path / "app.db") as book:
        yield book


@pytest.fixture
def cli(live, tmp_path):
    return Cli(live.location, tmp_path)


def refusal(call, *args, **kwargs):
    with pytest.raises(duebook.Refused) as caught:
        call(*args, **kwargs)
    return caught.value.code


def test_a_handle_and_its_key_follow_a_retry(book):
    handle = book.defer(send, key="k")
    book.run_due()
    (failed,) = book.fires(state="failed")
    book.advance("1h")
    broken.clear()
    (again,) = book.retry(failed)
    assert (handle.status(), again.due_at) == ("waiting", failed.due_at)
    book.run_due()
    assert book.defer(send, key="k").result(0) == handle.result(0) == "ann at 04 12:00"
    assert (refusal(book.retry, failed), refusal(book.retry, again)) == ("already_retried", "not_retriable")


def test_filters_choose_the_failures_that_nobody_has_dealt_with(book, monkeypatch):
    monkeypatch.setattr(failures, "PAGE", 2)
    book.add_many(duebook.Plan(send, after=0, queue="mail", on_failure=send) for _ in range(6))
    book.defer(send, queue="other")
    book.run_due()
    assert book.dismiss(book.fires(queue="mail", limit=1)) == 1
    told = []
    made = book.retry(task=send, queue="mail", since="1h", progress=lambda *both: told.append(both))
    assert (len(made), made.refused, told) == (5, {}, [(2, 5), (4, 5), (5, 5)])
    assert book.retry(queue="mail") == []
    assert [fire.queue for fire in book.retry(state="failed")] == ["other"]
    assert {refusal(book.retry), refusal(book.dismiss, 1, state="failed")} == {"invalid_selector"}


class Billing:
    @staticmethod
    @duebook.task(max_retries=0)
    def cleanup():
        raise OSError


class Users:
    @staticmethod
    @duebook.task(max_retries=0)
    def cleanup():
        raise OSError


def test_a_task_is_not_taken_for_another_of_its_name(book):
    for work in (Billing.cleanup, Users.cleanup, "cleanup", "clean"):
        book.defer(work)
    book.run_due()
    dotted = f"{Users.cleanup.action.home}.cleanup"
    for task, schedules in (
        (Billing.cleanup, [3, 1]),
        (dotted, [2]),
        ("cleanup", [3, 2, 1]),
        ("a.cleanup", []),
    ):
        assert [fire.schedule_id for fire in book.fires(task=task)] == schedules
    assert [fire.schedule_id for fire in book.retry(task=Users.cleanup)] == [2]


def test_an_end_that_is_read_as_before_the_start_is_shown(book):
    with pytest.raises(duebook.Refused, match="not before the end, Sun 2030-03-03 18:00"):
        book.backfill(book.add(send, every="1h", tz="UTC"), start="08:00", until="18:00")


def test_an_owner_acts_only_on_their_own_fires(book):
    ann, bob = book.for_owner("ann"), book.for_owner("bob")
    hers = ann.defer(send)
    book.run_due()
    (fire,) = ann.fires()
    assert (bob.retry(state="failed"), bob.dismiss(state="failed")) == ([], 0)
    assert {refusal(call, fire.id) for call in (bob.retry, bob.dismiss, bob.kill)} == {"fire_not_found"}
    assert refusal(bob.backfill, hers.id, start=date(2030, 1, 1)) == "schedule_not_found"
    assert refusal(bob.pause_all) == refusal(bob.set_queue, "q", rate=1) == "wrong_owner"


def test_a_backfill_runs_each_occurrence_in_order_through_its_last_day(book):
    broken.clear()
    daily = book.add(send, cron="0 9 * * *", tz="Asia/Tokyo", exclude="2030-03-02")
    made = book.backfill(daily, start="2030-02-28 09:00", until=date(2030, 3, 3))
    book.run_due()
    assert [book.fire(fire).result for fire in made] == [f"ann at {day} 00:00" for day in ("28", "01", "03")]
    assert len(book.backfill(daily, start=date(2030, 3, 3))) == 2


@pytest.mark.parametrize(
    ("start", "until", "days"),
    [
        ("Mar 1", "Mar 2", [1, 2]),
        ("Friday", "saturday", [1, 2]),
        ("yesterday", "Yesterday", [3]),
        ("-2d", "an hour ago", [3, 4]),
        ("last 3 days", "Sun 08:00", [2]),
        (timedelta(days=1), "today", [4]),
        (date(2030, 3, 3), "", [3, 4]),
    ],
)
def test_a_stretch_of_the_past_is_read_as_people_write_it(book, start, until, days):
    daily = book.add(send, cron="0 9 * * *")  # it is noon on Monday the 4th
    assert [fire.due_at.day for fire in book.backfill(daily, start=start, until=until)] == days
    assert len(book.fires(since=start)) == len(days)


def test_a_pause_ends_by_itself_after_its_last_day(book):
    broken.clear()
    daily = book.add(send, every="1d", start="2030-03-05 09:00", tz="Europe/London")
    book.pause(daily, until="2030-03-06")
    book.advance("4d")
    assert [fire.result for fire in book.fires()] == ["ann at 08 09:00", "ann at 07 09:00"]


def test_a_calendar_interval_keeps_local_time_and_a_timedelta_does_not(book):
    def second(every):
        added = book.add(send, every=every, start="2030-03-19 10:00", tz="Europe/London")
        return added.next_fires(2)[1]

    assert (
        second("2w") == datetime(2030, 4, 2, 9, tzinfo=UTC) == second(timedelta(weeks=2)) - timedelta(hours=1)
    )
    monthly = book.add(send, every="1mo", start="2031-01-31 08:00", tz="UTC")
    assert [f"{time:%m-%d}" for time in monthly.next_fires(3)] == ["01-31", "02-28", "03-31"]


def test_a_paused_queue_drops_nothing(book):
    broken.clear()
    book.pause_all()
    handles = [book.defer(send, queue=queue) for queue in ("a", "b")]
    book.advance("1h")
    assert [handle.status() for handle in handles] == ["waiting", "waiting"]
    assert refusal(book.resume_all, "a") == "all_paused"
    book.resume_all()
    book.pause_all("a")
    book.run_due()
    assert [handle.status() for handle in handles] == ["waiting", "completed"]


def test_a_moved_call_is_scheduled_again(book):
    broken.clear()
    book.pause_all()
    handle = book.defer(send)
    book.run_due()
    book.edit(handle, after="1h")
    assert handle.status() == "scheduled"
    book.resume_all()
    book.advance("2h")
    assert handle.result(0) == "ann at 04 13:00"


def test_a_limit_that_is_not_named_stays(book):
    book.set_queue("api", rate="5/s", concurrency=2)
    assert book.set_queue("api", concurrency=3) == duebook.Queue("api", 3, "5/s")
    assert book.set_queue("api", rate=None, concurrency=None) == duebook.Queue("api")
    assert book.queues() == []


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        *[(text, "5/s") for text in (5, "5", " 5 / S", "5/sec", "5 per second", "5/1s")],
        *[(text, "1000/h") for text in ("1,000/hour", "1000 an hour", "1000/60m")],
        *[("100/min", "100/m"), ("20 every 15 minutes", "20/15m"), (0.5, "1/2s"), ("2.5/s", "1/400ms")],
    ],
)
def test_a_rate_is_read_as_people_write_it(given, meant):
    assert format_rate(*parse_rate(given)) == meant
    assert parse_rate(meant) == parse_rate(given)


@pytest.mark.parametrize(
    "given", ["fast", "0/s", "5/", "5/0s", "2,5/s", "5/month", "20000/s", -1, True, "9" * 5000]
)
def test_a_bad_rate_is_refused(given):
    assert refusal(parse_rate, given) == "invalid_policy"


def test_a_result_that_has_left_the_history_says_so(live):
    broken.clear()
    live.keep_history(1000, results=0)
    handle, keyed = live.defer(send), live.defer(send, key="k")
    live.run_due()
    live.add_many([duebook.Plan(send, after=0)] * 1000)
    live.run_due()
    with pytest.raises(duebook.NoResult, match="left the history"):
        handle.result(0)
    assert live.defer(send, key="k") == keyed and keyed.result(0).startswith("ann")


def test_retry_says_what_it_could_not_do(live, cli):
    handles = [live.defer(send, arguments={"to": to}) for to in ("ann", "bob", "bob")]
    live.run_due()
    for handle in handles[1:]:
        live.delete(handle)
    done = cli.run("retry", "--task", "send", "--since", "1h")
    assert done.code == 1 and "Made fire 4" in done.out and "fire 2 and 1 like it" in done.err
    assert cli.json("dismiss", "--state", "failed") == {"dismissed": 2}
    assert "No such fire" in cli.ok("retry", "--state", "failed")


def test_kill_waits_until_the_task_has_stopped(live, cli):
    began = threading.Event()

    @duebook.task
    def hang():
        began.set()
        while not duebook.current().cancelled:
            threading.Event().wait(0.01)

    with live.serving():
        handle = live.defer(hang)
        assert began.wait(30)
        assert (cli.json("kill", 1)["state"], handle.status(), live.fire(1).attempt) == (
            "cancelled",
            "cancelled",
            1,
        )


def test_queues_are_paused_and_limited_from_the_command_line(cli):
    cli.ok("pause", "--queue", "a", "--queue", "b")
    cli.ok("queue", "a", "--rate", "100/min", "--concurrency", "2")
    cli.ok("resume", "--queue", "b")
    assert cli.json("queue") == [{"name": "a", "rate": "100/m", "concurrency": 2, "paused": True}]
    assert cli.json("queue", "a", "--clear", "rate")["rate"] is None
    assert "Resumed every queue" in cli.ok("resume", "--all")
    assert "Nothing" in cli.ok("resume", "--all")


def test_history_has_a_flag_for_each_thing_that_it_keeps(cli):
    kept = cli.json("history", "--keys", "90d", "--results", "0", "--fires", "5")
    assert (kept["keep_keys_seconds"], kept["keep_results_seconds"], kept["keep_fires"]) == (7_776_000, 0, 5)
    assert (kept["keep_failures_seconds"], kept["keep_events"]) == (2_592_000, 1_000_000)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("pause", "--all"),
        ("pause 1 --all", "one of"),
        ("pause --all --for 1h", "only with a schedule"),
        ("pause 1 --until 2020-01-01", "later"),
        ("retry", "--state failed"),
        ("retry 1 --state failed", "either"),
        ("retry --state completed", "failed, missed or cancelled"),
        ("retry --since soon", "--since"),
        ("retry 99", "no fire 99"),
        ("kill 99", "no fire 99"),
        ("backfill 1", "--from"),
        ("backfill 1 --from 2090-01-01", "in the future"),
        ("backfill 1 --from 1d --until 2d", "not before the end"),
        ("backfill 1 --from 2000-01-01", "10,000"),
        ("queue --rate 5/s", "Name the queue"),
        ("queue api --rate fast", "--rate 'fast'"),
        ("queue api --rate 5/s --clear rate", "both"),
        ("history --keys ever", "--keys"),
        ("add --in 1h --exclude 2090-01-01 -- true", "--exclude goes only with --every or --cron"),
        ("add --in 1h --lock a --session s --prompt hi", "--lock goes only with"),
    ],
)
def test_a_mistake_gets_one_message(cli, line, words):
    cli.ok("add", "--every", "1h", "--", "true")
    assert words in cli.refused(*line.split())
