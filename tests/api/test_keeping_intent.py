"""Calls that could quietly do something other than what was meant."""

from datetime import date, timedelta

import pytest

import duebook


@duebook.task
def mirror(value=None):
    return value


@duebook.task(queue="slow", max_retries=1)
def other_mirror(value=None):
    return value


def test_a_record_of_the_other_kind_does_not_stand_in_for_an_id(book):
    bystander, second = book.add(mirror, every="1h"), book.add(mirror, every="1h")
    fire = book.trigger(second)
    assert fire.id == bystander.id
    for call, record in (
        (book.delete, fire),
        (book.pause, fire),
        (book.cancel, bystander),
        (book.output, book.handle(bystander)),
    ):
        with pytest.raises(duebook.Refused, match="is not a"):
            call(record)
    assert (book.schedule(bystander).state, book.fire(fire).state) == ("active", "waiting")


@pytest.mark.parametrize("extras", [1, 12])
def test_a_handle_does_not_follow_a_triggered_fire(book, extras):
    handle = book.defer(mirror, arguments={"value": 1}, after="1h")
    for _ in range(extras):
        book.cancel(book.trigger(handle))
    book.trigger(handle)
    book.run_due()
    assert handle.status() == "scheduled"
    book.advance("1h")
    assert handle.result(0) == 1


def test_a_handle_follows_a_triggered_fire_that_took_its_occurrence_in(book, clock):
    handle = book.defer(mirror, arguments={"value": 1}, after="1h")
    book.trigger(handle)
    clock.advance("1h")
    book.run_due()
    assert handle.result(0) == 1


def test_a_paused_handle_says_why_it_has_no_result(book):
    handle = book.defer(mirror, after="1h")
    book.pause(handle)
    with pytest.raises(duebook.NoResult, match="paused"):
        handle.result(0)


@pytest.mark.parametrize("owner", [None, "ann"])
def test_a_repeated_defer_runs_once_though_its_time_is_worked_out_afresh(book, owner):
    def request(view, value=1):
        return view.defer(mirror, arguments={"value": value}, at=book.now() + timedelta(seconds=5), key="k")

    view = book if owner is None else book.for_owner(owner)
    first = request(view)
    book.advance("1m")
    assert {request(view)} == {first}
    assert first not in (request(book.for_owner("bob")), request(view, 2))
    book.advance("1m")
    assert sorted(fire.result for fire in book.fires()) == [1, 1, 2]


@pytest.mark.parametrize("options", [{}, {"key": "else/a"}, {"key": "app/a", "owner": "ann"}])
def test_declare_refuses_a_plan_that_it_could_never_cancel(book, options):
    with pytest.raises(duebook.Refused, match="A declared plan"):
        book.declare("app/", [duebook.Plan(mirror, every="1h", **options)])
    assert book.schedules() == []


@pytest.mark.parametrize(
    ("old", "new", "queue", "retries"),
    [
        (duebook.Job("true"), duebook.Job("false"), "q", 7),
        (duebook.Job("true"), duebook.Job("false", queue="its-own"), "its-own", 7),
        (mirror, duebook.Job("false"), "q", 0),
        (mirror, "other_mirror", "q", 7),
        (mirror, other_mirror, "slow", 1),
    ],
)
def test_other_work_keeps_what_it_does_not_bring(book, old, new, queue, retries):
    added = book.add(old, every="1h", queue="q", max_retries=7, principal="ann")
    shown = book.edit(added, action=new).to_json()
    assert (shown["queue"], shown["retries"], shown["principal"]) == (queue, retries, "ann")


def test_another_task_keeps_the_arguments_unless_they_are_named(book):
    added = book.add(mirror, every="1h", arguments={"value": 1})
    assert book.edit(added, action=other_mirror).to_json()["arguments"] == {"value": 1}
    assert book.edit(added, action=mirror, arguments=None).to_json()["arguments"] == {}


def test_an_edit_to_coalesce_is_refused_while_every_miss_gets_a_fire(book):
    added = book.add(mirror, every="1h", missed="all")
    with pytest.raises(duebook.Refused, match="would merge"):
        book.edit(added, overlap="coalesce")
    assert book.edit(added, overlap="coalesce", missed="latest").to_json()["overlap"] == "coalesce"


def test_one_key_or_number_that_json_lacks_does_not_cost_the_whole_result(book):
    @duebook.task
    def totals():
        return {date(2030, 1, 1): list(range(20)), "mean": float("nan"), 3: (float("inf"), 1.5)}

    handle = book.defer(totals)
    book.run_due()
    assert handle.result(0) == {"2030-01-01": list(range(20)), "mean": "nan", "3": ["inf", 1.5]}


@pytest.mark.parametrize("after", ["2030-01-01T09:00+08:00", "2030-01-01 09:00"])
def test_upcoming_reads_an_instant_as_text(after):
    [found] = duebook.upcoming("0 9 * * *", tz="Asia/Shanghai", after=after, n=1)
    assert found.isoformat() == "2030-01-02T09:00:00+08:00"


def test_a_job_is_told_of_its_own_store(live, monkeypatch, tmp_path):
    monkeypatch.setenv("DUEBOOK_STORE", str(tmp_path / "another.db"))
    for env in ({}, {"DUEBOOK_STORE": "named.db"}):
        live.defer(duebook.Job('printf %s "$DUEBOOK_STORE"', env=env))
    live.run_due()
    assert [live.output(fire).decode() for fire in live.fires()] == ["named.db", str(tmp_path / "live.db")]


def test_a_job_takes_a_path_and_a_folder_under_home(book, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    shown = book.add(duebook.Job(tmp_path / "my backup", cwd="~/data"), every="1h").to_json()
    assert (shown["command"], shown["cwd"]) == ([str(tmp_path / "my backup")], str(tmp_path / "data"))


def test_a_plans_task_for_failure_is_served_though_another_has_its_name(book):
    @duebook.task(max_retries=0)
    def doomed():
        raise ValueError

    ours = duebook.task(name="page_someone")(lambda: "ours")
    duebook.task(name="page_someone")(mirror)
    book.add_many([duebook.Plan(doomed, after=0, on_failure=ours)])
    book.run_due()
    assert book.fires()[0].result == "ours"


def test_advance_never_sets_back_a_clock_that_a_task_has_moved(book, clock):
    @duebook.task
    def takes_a_while():
        clock.advance("20s")

    start = book.now()
    book.defer(takes_a_while, after="10s")
    book.advance("15s")
    assert book.now() - start == timedelta(seconds=30)


def test_a_schedule_warns_that_no_worker_can_take_what_it_does_on_failure(live):
    with live.serving(queues=["slow"]):
        assert live.add(other_mirror, every="1h", on_failure=other_mirror).warnings == []
        [warning] = live.add(other_mirror, every="1h", on_failure=mirror).warnings
        assert "on-failure task mirror, which is on queue default" in warning


def test_overlap_that_came_with_missed_all_goes_with_it(book):
    first, second = (book.add(mirror, every="1h", missed="all") for _ in range(2))
    assert book.edit(first, missed="latest").to_json()["overlap"] == "coalesce"
    assert book.edit(second, missed="latest", overlap="allow").to_json()["overlap"] == "allow"


def test_a_schedule_that_can_fire_no_more_says_so(book):
    jittered = book.add(mirror, after=2, duration=3, jitter="1h")
    assert jittered.next_fire > jittered.until and "past the window's end" in jittered.warnings[0]
    later = book.add(mirror, after="2d")
    assert "no occurrence left" in book.edit(later, duration="1d").warnings[0]
    assert "window" not in " ".join(book.edit(later, duration="3d").warnings)


def test_an_empty_list_of_queues_does_not_mean_all(book):
    with pytest.raises(duebook.Refused, match="queues is empty"):
        book.serving(queues=[])


def test_a_space_inside_a_cron_field_is_named(book):
    with pytest.raises(duebook.Refused, match="space inside a field"):
        book.add(mirror, cron="0 9 * * mon, fri")


def test_other_work_under_the_key_of_a_fire_that_waits_is_run(book):
    first = book.defer(mirror, arguments={"value": 1}, key="k")
    second = book.defer(mirror, arguments={"value": 2}, key="k")
    book.run_due()
    assert (first.status(), second.result(0)) == ("cancelled", 2)


def test_a_task_can_defer_its_successor_under_its_own_key(book):
    @duebook.task
    def link(n):
        if n < 4:
            book.defer(link, arguments={"n": n + 1}, after=60, key="next")
        return n

    book.defer(link, arguments={"n": 1}, after=60, key="next")
    book.advance("1h")
    assert [fire.result for fire in book.fires()] == [4, 3, 2, 1]
