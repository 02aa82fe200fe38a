import json

import pytest

import duebook
from duebook.agents.tools import Caller, call
from duebook.hosting import prompt_of

MONITOR = {"prompt": "look", "every_seconds": 600, "max_duration_seconds": 7200}


def take(inbox, boundary="idle"):
    with inbox.receive(0, boundary) as deliveries:
        return deliveries


def test_a_create_tells_the_time_in_utc_and_in_the_zone(tools):
    reply = tools.cron_create(
        prompt="p", cron="30 9 * * *", time_zone="Asia/Tokyo", max_duration_seconds="2d"
    )
    assert (reply["now"], reply["now_local"]) == ("2030-01-01T00:00:00Z", "2030-01-01T09:00:00+09:00")
    assert (reply["next_fire"], reply["window_end"]) == ("2030-01-01T00:30:00Z", "2030-01-03T00:00:00Z")
    assert reply["upcoming"] == ["2030-01-01T09:30:00+09:00", "2030-01-02T09:30:00+09:00"]
    assert (reply["start_at"], reply["created_by"]) == (reply["now"], "s1")


def test_cron_is_read_in_the_hosts_zone(tools):
    reply = tools.cron_create(prompt="p", cron="0 9 * * *", end_at="2030-01-05 12:00")
    assert (reply["next_fire"], reply["window_end"]) == ("2030-01-01T08:00:00Z", "2030-01-05T11:00:00Z")


def test_a_reply_warns_of_a_cold_session_and_of_ored_days(book, tools):
    warnings = tools.cron_create(prompt="p", cron="0 8 1-7 * 1", max_duration_seconds="30d")["warnings"]
    assert [("cold" in warning) for warning in warnings] == [False, True]
    assert "cold" in tools.cron_list()["warnings"][0]
    with duebook.Inbox(book, "s1"):
        assert "warnings" not in tools.cron_create(**MONITOR)


@pytest.mark.parametrize(
    ("rule", "first"),
    [
        ({"every_seconds": 120}, "2030-01-01T00:02:00Z"),
        ({"every_seconds": 120, "start_at": "2030-02-01T00:00Z"}, "2030-02-01T00:00:00Z"),
        ({"cron": "0 9 * * *"}, "2030-01-01T08:00:00Z"),
        ({"cron": "0 9 * * *", "start_at": "2030-02-01T09:00"}, "2030-02-01T08:00:00Z"),
    ],
)
def test_a_one_shot_fires_once_and_archives_itself(tools, inbox, clock, rule, first):
    assert tools.cron_create(prompt="p", recurring=False, **rule)["next_fire"] == first
    clock.set(first)
    (delivery,) = take(inbox)
    assert tools.cron_report(task_id=1, fire_id=delivery.fire_id, status="completed")["archived"]
    assert tools.cron_list()["tasks"] == []
    assert tools.cron_list(include_ended=True)["tasks"][0]["status"] == "done"


def test_a_fire_can_be_reported_after_its_task_is_deleted(tools, inbox, clock):
    tools.cron_create(**MONITOR)
    clock.advance("10m")
    take(inbox)
    assert not tools.cron_report(task_id=1, fire_id=1, status="failed", error="red")["archived"]
    assert tools.cron_delete(id=1)["deleted"]
    assert tools.cron_report(task_id="1", fire_id="1", status="Completed", summary="green")["archived"]
    assert tools.cron_list(id=1)["tasks"][0]["fires"] == [
        {
            "fire_id": 1,
            "due_at": "2030-01-01T00:10:00Z",
            "status": "completed",
            "coalesced_count": 1,
            "summary": "green",
            "error": None,
        }
    ]
    assert tools.cron_delete(id=1)["deleted"] is False


def test_a_report_needs_a_delivered_fire_of_that_task(tools, inbox):
    tools.cron_create(**MONITOR)
    tools.schedule_trigger(id=1)
    assert tools.cron_report(task_id=1, fire_id=1, status="completed")["code"] == "not_delivered"
    take(inbox)
    assert tools.cron_report(task_id=2, fire_id=1, status="completed")["code"] == "fire_not_found"
    assert tools.cron_report(task_id=1, fire_id=1)["code"] == "invalid_arguments"


BY_ID = ["cron_delete", "schedule_delete", "cron_list", "schedule_list", "job_output"]
BY_ID += ["schedule_pause", "schedule_resume", "schedule_edit", "schedule_trigger"]


@pytest.mark.parametrize("name", [*BY_ID, "cron_report"])
def test_another_sessions_schedule_looks_like_none(book, tools, inbox, name):
    stranger = duebook.Tools(book, "s2", allow_jobs=True)
    arguments = {"id": 1} if name in BY_ID else {"task_id": 1, "fire_id": 1, "status": "failed"}
    before = stranger.call(name, arguments)
    tools.cron_create(**MONITOR)
    tools.schedule_trigger(id=1)
    take(inbox)
    events = book.events()
    assert stranger.call(name, arguments) == before
    assert before["code"].endswith("_not_found")
    assert stranger.cron_list(include_ended=True)["tasks"] == []
    assert book.events() == events


def test_a_child_owns_nothing_and_leaves_its_parent_alone(book, tools):
    tools.cron_create(**MONITOR)
    child = duebook.Tools(book, "s1", child=True)
    assert child.cron_create(**MONITOR)["code"] == child.cron_delete(id=1)["code"] == "child_session"
    assert tools.cron_create(**MONITOR)["ok"]


def test_a_session_has_at_most_fifty_and_its_listing_stays_short(tools):
    assert all(tools.cron_create(**MONITOR | {"prompt": f"{n:30000}"})["ok"] for n in range(50))
    assert tools.schedule_create(prompt="p", after_seconds=5)["code"] == "too_many_schedules"
    assert len(json.dumps(tools.cron_list())) < 40_000
    assert len(tools.cron_list(id=7)["tasks"][0]["prompt"]) == 30_000
    tools.cron_delete(id=1)
    assert tools.schedule_create(prompt="p", after_seconds=5)["ok"]


def test_listing_what_is_overdue_changes_nothing(book, tools, clock):
    tools.schedule_create(prompt="p", after_seconds=5)
    tools.cron_create(**MONITOR)
    clock.advance("1h")
    events = book.events()
    assert [(each["id"], each["status"]) for each in tools.schedule_list()["schedules"]] == [(1, "overdue")]
    assert [each["id"] for each in tools.cron_list()["tasks"]] == [2]
    assert book.events() == events


def test_a_dedicated_session_gets_the_fires_and_its_creator_keeps_control(book, tools, inbox, clock):
    session = tools.cron_create(**MONITOR, attach="new")["session"]
    with duebook.Inbox(book, session) as dedicated:
        clock.advance("10m")
        assert (len(take(inbox)), len(take(dedicated))) == (0, 1)
    assert tools.cron_list()["tasks"][0]["fires"][0]["status"] == "delivered"
    assert tools.cron_delete(id=1)["deleted"]


def test_a_dedicated_session_cannot_open_another(book):
    duebook.Tools(book, "s1", open_session=lambda: "named by a host").cron_create(**MONITOR, attach="new")
    dedicated = duebook.Tools(book, "named by a host")
    assert dedicated.cron_delete(id=1)["deleted"]
    assert dedicated.cron_create(**MONITOR, attach="new")["code"] == "nested_session"


def test_no_session_is_opened_for_a_task_that_is_refused(location):
    opened = []
    with duebook.open(location) as book:
        tools = duebook.Tools(book, "s1", open_session=lambda: opened.append("s2") or "s2")
        assert (
            tools.cron_create(**MONITOR | {"max_duration_seconds": 60}, attach="new")["code"]
            == "empty_window"
        )
        assert (opened, book.events()) == ([], [])
        assert tools.cron_create(**MONITOR, attach="new")["session"] == "s2"
        assert (opened, len(book.schedules())) == (["s2"], 1)


@pytest.mark.parametrize(
    ("schedule_id", "changes", "code"),
    [
        (1, {"every_seconds": 59}, "frequency_too_high"),
        (1, {"max_duration_seconds": "366d"}, "invalid_window"),
        (1, {"end_at": "2031-01-02T00:00:01Z"}, "invalid_window"),
        (1, {"cron": "61 * * * *", "prompt": "new"}, "invalid_rule"),
        (1, {"end_at": None, "max_duration_seconds": 0}, "invalid_arguments"),
        (1, {"check_command": "ls"}, "unknown_parameter"),
        (2, {"every_seconds": 60}, "invalid_window"),
        (3, {"every_seconds": 299}, "frequency_too_high"),
        (3, {"cron": "* * * * *"}, "frequency_too_high"),
        (3, {"at": "2030-06-01T09:00"}, "invalid_time_zone"),
        (3, {"at": "2029-06-01T09:00Z"}, "not_future"),
        (4, {"after_seconds": 1}, "jobs_not_allowed"),
    ],
)
def test_an_edit_cannot_get_round_a_limit(book, tools, clock, schedule_id, changes, code):
    tools.cron_create(**MONITOR)
    tools.cron_create(prompt="p", every_seconds=600, recurring=False)
    tools.schedule_create(prompt="p", after_seconds=600)
    duebook.Tools(book, "s1", allow_jobs=True).schedule_create(after_seconds=600, job_spec={"command": "ls"})
    clock.advance("1m")
    events = book.events()
    assert tools.schedule_edit(id=schedule_id, **changes)["code"] == code
    assert book.events() == events


def test_an_agent_cannot_speed_up_an_operators_schedule_without_giving_it_an_end(book, tools):
    book.add(duebook.Prompt("s1", "daily"), every="1d")
    assert tools.schedule_edit(id=1, every_seconds=60)["code"] == "invalid_window"
    assert tools.schedule_edit(id=1, prompt="new words")["ok"]


def test_a_command_cannot_be_set_going_without_allow_jobs(book, tools):
    duebook.Tools(book, "s1", allow_jobs=True).cron_create(**MONITOR, check_command="ls")
    assert tools.schedule_trigger(id=1)["code"] == "jobs_not_allowed"
    assert tools.schedule_pause(id=1)["status"] == "paused"
    assert tools.schedule_resume(id=1)["code"] == "jobs_not_allowed"
    assert tools.cron_delete(id=1)["deleted"]


def test_an_edit_changes_only_what_it_names(tools, inbox, clock):
    before = tools.cron_create(**MONITOR)
    clock.advance("1m")
    edited = tools.schedule_edit(id=1, prompt="other", delivery_policy="steer", cron="", every_seconds=0)
    assert (edited["next_fire"], edited["window_end"]) == (before["next_fire"], before["window_end"])
    edited = tools.schedule_edit(id=1, every_seconds=60, max_duration_seconds=300)
    assert (edited["next_fire"], edited["window_end"]) == ("2030-01-01T00:02:00Z", "2030-01-01T00:06:00Z")
    clock.advance("1m")
    assert 'prompt: "other"' in take(inbox, "step")[0].text
    assert tools.schedule_edit(id=1, after_seconds=3600)["window_end"] is None
    assert tools.schedule_edit(id=1, cron="@hourly", end_at="2030-01-02T00:00Z")["recurring"]


def test_a_paused_task_goes_on_from_when_it_is_resumed(tools, inbox, clock):
    tools.cron_create(**MONITOR)
    assert tools.schedule_pause(id=1)["next_fire"] is None
    clock.advance("30m")
    assert take(inbox) == []
    assert tools.schedule_resume(id=1)["next_fire"] == "2030-01-01T00:40:00Z"


def test_a_trigger_leaves_a_one_shot_armed_and_is_bounded(tools):
    first = tools.schedule_create(prompt="p", after_seconds=600)["next_fire"]
    replies = [tools.schedule_trigger(id=1) for _ in range(11)]
    assert (replies[9]["fire_id"], replies[9]["next_fire"]) == (10, first)
    assert "stays armed" in replies[0]["note"]
    assert replies[10]["code"] == "too_many_fires"


def test_a_store_that_fails_gives_a_refusal(book, tools):
    book.close()
    assert tools.cron_list()["ok"] is False


@pytest.mark.parametrize("rest", [{"max_duration_seconds": "7d"}, {"recurring": False}])
def test_a_start_in_a_past_year_is_not_taken_for_now(tools, rest):
    reply = tools.cron_create(prompt="p", cron="0 9 * * *", start_at="2029-03-05T00:00Z", **rest)
    assert (reply["code"], "2030-01-01T00:00:00Z" in reply["error"]) == ("not_future", True)
    assert tools.cron_create(prompt="p", cron="0 9 * * *", start_at="2029-12-31T23:00Z", **rest)["ok"]


def test_an_id_is_taken_under_the_name_that_the_prompt_gave_it(tools, inbox):
    tools.cron_create(**MONITOR)
    fire_id = tools.schedule_trigger(schedule_id=1)["fire_id"]
    take(inbox)
    assert tools.cron_report(id=1, fire_id=fire_id, status="completed")["ok"]
    assert tools.cron_delete(id=2, task_id=1)["code"] == "invalid_arguments"
    assert tools.cron_delete(task_id=1)["deleted"]


@pytest.mark.parametrize("rule", [{"after_seconds": 60}, {"at": "2030-01-01T00:01Z"}])
def test_a_task_that_starts_later_can_be_edited_to_fire_once_soon(tools, rule):
    tools.cron_create(**MONITOR, start_at="2030-02-01T00:00Z")
    assert tools.schedule_edit(id=1, **rule)["next_fire"] == "2030-01-01T00:01:00Z"


def test_a_one_shot_also_warns_of_ored_days(tools, inbox):
    assert len(tools.cron_create(prompt="p", cron="0 8 1-7 * 1", recurring=False)["warnings"]) == 1
    assert "warnings" not in tools.cron_create(prompt="p", cron="0 8 * * 1", recurring=False)


def test_an_edit_says_when_it_leaves_nothing_to_come(tools, inbox):
    tools.cron_create(**MONITOR)
    assert "warnings" not in tools.schedule_edit(id=1, prompt="new")
    assert "will not fire again" in tools.schedule_edit(id=1, max_duration_seconds=60)["warnings"][0]


def test_a_call_that_names_too_little_is_told_each_way_out(tools):
    assert (
        "schedule_create with at" in tools.cron_create(prompt="p", recurring=False, start_at="17:30")["error"]
    )
    assert "Give id" in tools.job_output()["error"]


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("schedule_edit", {"every_seconds": 900}), ("schedule_trigger", {}), ("schedule_resume", {})],
)
@pytest.mark.parametrize("made", [{"prompt": "p"}, {"job_spec": {"command": "ls"}}])
def test_whoever_last_set_a_schedule_going_gives_it_their_permissions(book, name, arguments, made):
    loose, tight = (Caller("s1", allow_jobs=True, origin={"mode": mode}) for mode in ("loose", "tight"))
    call(book, loose, "schedule_create", {"every_seconds": 600, **made})
    assert prompt_of(book.schedule(1)).origin == loose.origin
    assert call(book, tight, name, {"id": 1, **arguments})["ok"]
    assert prompt_of(book.schedule(1)).origin == tight.origin
