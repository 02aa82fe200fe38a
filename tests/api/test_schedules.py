"""Adding, reading and changing schedules from Python."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

import duebook


@duebook.task
def echo(value=None):
    return value


def day(number, hour=0, minute=0):
    return datetime(2030, 1, number, hour, minute, tzinfo=UTC)


def due(book, schedule):
    return [fire.due_at for fire in reversed(book.fires(schedule))]


def refused(call, *args, **kwargs):
    with pytest.raises(duebook.Refused) as caught:
        call(*args, **kwargs)
    return caught.value.code


def test_a_week_passes_with_each_rule_firing_at_its_times(book):
    cron = book.add(echo, cron="0 9 * * 1-5", tz="Asia/Shanghai")
    every = book.add(echo, every=timedelta(days=2))
    at = book.add(echo, at=day(9, 12), arguments={"value": [1, "é"]})
    after = book.add(echo, after="1h30m")
    book.advance("7d")
    assert due(book, cron) == [day(number, 1) for number in range(7, 12)]
    assert due(book, every) == [day(9), day(11), day(13)]
    assert due(book, after) == [day(7, 1, 30)]
    assert [(f.state, f.result, f.started_at) for f in book.fires(at)] == [
        ("completed", [1, "é"], day(9, 12))
    ]
    assert book.now() == day(14)
    assert [s.id for s in book.schedules()] == [cron.id, every.id]


@pytest.mark.parametrize("year", [2020, 2090])
def test_jobs_keep_to_a_manual_clock_on_either_side_of_the_real_one(location, year):
    start = datetime(year, 1, 1, tzinfo=UTC)
    with duebook.open(location, clock=duebook.ManualClock(start)) as book:
        book.add(duebook.Job("echo done"), every="1d")
        book.advance("2d")
        days = [start + timedelta(days=number) for number in (2, 1)]
        assert [(fire.due_at, fire.ended_at, fire.state) for fire in book.fires()] == [
            (each, each, "completed") for each in days
        ]
        assert "corrected" not in [event["kind"] for event in book.events()]


def test_advance_includes_its_last_instant_and_no_later(book):
    schedule = book.add(echo, every=60)
    book.advance(59.999)
    assert due(book, schedule) == []
    book.advance(0.001)
    assert due(book, schedule) == [day(7, 0, 1)]


@pytest.mark.parametrize(("missed", "counts"), [("latest", [3]), ("all", [1, 1, 1]), ("skip", [])])
def test_an_outage_follows_the_missed_policy(book, clock, missed, counts):
    schedule = book.add(echo, every="1h", missed=missed)
    clock.advance("3h30m")
    book.run_due()
    assert [fire.coalesced for fire in book.fires(schedule)] == counts


def test_windows_and_times_end_a_schedule(book):
    counted = book.add(echo, every="1d", times=2)
    windowed = book.add(echo, cron="@daily", start=day(9), until=day(11))
    lasting = book.add(echo, every="1d", duration="36h")
    book.advance("7d")
    assert [due(book, s) for s in (counted, windowed, lasting)] == [
        [day(8), day(9)],
        [day(9), day(10)],
        [day(8)],
    ]
    assert [book.schedule(s).state for s in (counted, windowed, lasting)] == ["done", "expired", "expired"]


def test_the_same_key_22_times_is_one_schedule_with_its_next_time(book, clock):
    changes = []
    for _ in range(22):
        changes.append(book.add(echo, every="1h", key="k", arguments={"value": {"a": 1, "b": 2}}).change)
        clock.advance(60)
    assert changes == ["created"] + ["unchanged"] * 21
    assert book.add(echo, every=3600, key="k", arguments={"value": {"b": 2, "a": 1}}).change == "unchanged"
    assert [s.next_fire for s in book.schedules()] == [day(7, 1)]


def test_threads_that_add_one_key_get_one_schedule(book):
    with ThreadPoolExecutor(8) as threads:
        ids = set(threads.map(lambda _: book.add(echo, every="1h", key="k").id, range(22)))
    assert ids == {s.id for s in book.schedules()}
    assert len(ids) == 1


def test_a_key_with_another_definition_edits_its_schedule(book):
    first = book.add(echo, every="1h", key="k")
    second = book.add(echo, cron="0 9 * * *", key="k")
    assert (second.id, second.change, second.next_fire) == (first.id, "edited", day(7, 9))


def test_add_many_stores_all_or_none(book):
    good = [duebook.Plan(echo, arguments={"value": n}, at=day(8, n)) for n in range(3)]
    assert refused(book.add_many, [*good, duebook.Plan(echo, every=60, until=day(1))]) == "not_future"
    assert book.schedules(all=True) == []
    ids = book.add_many(plan for plan in good)
    book.advance("2d")
    assert [book.fires(each)[0].result for each in ids] == [0, 1, 2]


def test_declare_keeps_edits_and_cancels_under_its_prefix_only(book):
    other = book.add(echo, every="1h", key="other")
    book.declare("app/", [duebook.Plan(echo, every="1h", key=f"app/{name}") for name in "abc"])
    plans = [duebook.Plan(echo, every="1h", key="app/a"), duebook.Plan(echo, every="2h", key="app/b")]
    assert [s.change for s in book.declare("app/", plans)] == ["unchanged", "edited"]
    assert [s.key for s in book.declared("app/")] == ["app/a", "app/b"]
    assert book.schedule(other).state == "active"


def test_edit_changes_only_what_it_names(book):
    schedule = book.add(
        echo, cron="0 9 * * *", tz="Asia/Tokyo", arguments={"value": 1}, max_retries=7, times=9
    )
    edited = book.edit(schedule, cron="0 10 * * *", times=None).to_json()
    assert (edited["next_fire"], edited["retries"], edited["times"]) == ("2030-01-07T01:00:00Z", 7, None)
    book.edit(schedule, arguments={"value": 2})
    assert refused(book.edit, schedule, cron="0 25 * * *") == "invalid_rule"
    assert refused(book.edit, schedule, arguments={"valu": 2}) == "invalid_arguments"
    book.advance("2h")
    assert [(fire.due_at, fire.result) for fire in book.fires(schedule)] == [(day(7, 1), 2)]


def test_pause_resume_trigger_and_delete(book):
    schedule = book.add(echo, every="1h")
    assert book.pause(schedule).next_fire is None
    book.advance("150m")
    assert book.resume(schedule).next_fire == day(7, 3)
    extra = book.trigger(schedule)
    book.advance("30m")
    assert due(book, schedule) == [day(7, 2, 30), day(7, 3)]
    assert book.fire(extra).state == "completed"
    assert [book.delete(schedule), book.delete(schedule)] == [True, False]
    assert book.events(schedule)[-1]["kind"] == "created"


def test_jitter_is_stable_never_early_and_shown(book):
    schedules = [book.add(echo, cron="0 9 * * *", jitter="10m") for _ in range(5)]
    book.advance("2d")
    for schedule in schedules:
        assert day(7, 9) <= schedule.next_fire <= day(7, 9, 10)
        started = [fire.started_at for fire in book.fires(schedule)]
        assert started == [schedule.next_fire + timedelta(days=1), schedule.next_fire]
    assert len({schedule.next_fire for schedule in schedules}) > 1


def test_one_owner_cannot_see_or_change_anothers(book):
    ann, bob = book.for_owner("ann"), book.for_owner("bob")
    hers, his = ann.add(echo, every="1h", key="k"), bob.add(echo, every="1h", key="k")
    fire = ann.trigger(hers)
    assert [s.id for s in bob.schedules(all=True)] == [his.id] == [s.id for s in book.schedules(owner="bob")]
    assert bob.fires() == []
    for call in (
        bob.schedule,
        bob.fires,
        bob.events,
        bob.pause,
        bob.resume,
        bob.trigger,
        bob.delete,
        bob.handle,
    ):
        assert refused(call, hers.id) == "schedule_not_found"
    assert refused(bob.edit, hers.id, every=5) == "schedule_not_found"
    assert {refused(call, fire.id) for call in (bob.fire, bob.output, bob.cancel)} == {"fire_not_found"}
    assert refused(bob.add, echo, every=5, owner="ann") == "wrong_owner"
    assert refused(bob.schedules, owner="ann") == refused(bob.for_owner, "ann") == "wrong_owner"
    bob.declare("k", [])
    assert [s.id for s in book.schedules()] == [hers.id]


def test_a_schedule_says_that_no_worker_runs(live):
    assert "duebook serve" in live.add(echo, after="1h").warnings[0]
    with live.serving():
        assert live.add(echo, after="1h").warnings == []


def test_upcoming_gives_aware_times_in_the_zone():
    after = datetime(2030, 3, 30, tzinfo=UTC)
    times = duebook.upcoming("0 9 * * *", tz="Europe/London", after=after, n=2)
    assert [time.isoformat() for time in times] == ["2030-03-30T09:00:00+00:00", "2030-03-31T09:00:00+01:00"]


def test_errors_survive_pickling():
    copy = pickle.loads(pickle.dumps(duebook.Refused("code", "message")))
    assert (type(copy), copy.code, str(copy)) == (duebook.Refused, "code", "message")
