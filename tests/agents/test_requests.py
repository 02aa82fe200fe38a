"""What people ask an agent for, and what that costs."""

import json

import pytest

import duebook

MONITOR = {"prompt": "look", "every_seconds": 600, "max_duration_seconds": 7200}


@pytest.fixture
def tools(book):
    return duebook.Tools(book, "s1", time_zone="Asia/Shanghai")


def test_the_time_is_told_in_the_users_zone_and_nothing_is_written(book, tools):
    assert tools.current_time() == {
        "ok": True,
        "now": "2030-01-01T00:00:00Z",
        "now_local": "2030-01-01T08:00:00+08:00",
        "time_zone": "Asia/Shanghai",
        "weekday": "Tuesday",
    }
    assert book.events() == []


def test_local_times_are_read_and_shown_in_the_users_zone(tools):
    assert tools.schedule_create(prompt="p", at="2030-01-01 09:00")["next_fire"] == "2030-01-01T01:00:00Z"
    abroad = tools.schedule_create(prompt="p", at="2030-01-01 09:00", time_zone="Europe/London")
    assert abroad["next_fire_local"] == "2030-01-01T17:00:00+08:00"


def test_every_day_at_nine_has_no_end_and_comes_late_if_need_be(book, tools, clock):
    reply = tools.schedule_create(prompt="p", cron="0 9 * * *", start_at="2030-01-03")
    assert (reply["next_fire_local"], reply["expected_turns_per_day"]) == ("2030-01-03T09:00:00+08:00", 1)
    clock.advance("500d")
    with duebook.Inbox(book, "s1") as inbox:
        assert len(inbox.take()) == 1
    assert book.schedule(1).state == "active"


@pytest.mark.parametrize("tool", ["cron_create", "schedule_create"])
def test_max_fires_ends_it(book, tools, inbox, clock, tool):
    assert tools.call(tool, {"prompt": "p", "every_seconds": 600, "max_fires": "3"})["expected_turns"] == 3
    turns = 0
    for _ in range(5):
        clock.advance("10m")
        with inbox.receive(0) as prompts:
            turns += len(prompts)
    assert (turns, book.schedule(1).state) == (3, "done")


def test_a_bare_date_as_the_end_includes_that_day(tools):
    reply = tools.cron_create(prompt="p", cron="0 21 * * *", end_at="2030-01-03")
    assert (reply["window_end"], reply["expected_turns"]) == ("2030-01-03T16:00:00Z", 3)


def test_a_create_gives_the_turns_to_expect(book, tmp_path):
    tools = duebook.Tools(book, "s1", allow_jobs=True, cwd=tmp_path)
    replies = [
        tools.cron_create(**MONITOR),
        tools.cron_create(**MONITOR, check_command="true", until_success=True),
        tools.schedule_create(prompt="p", after_seconds=5),
        tools.schedule_create(after_seconds=5, job_spec={"command": "true"}),
    ]
    assert [reply["expected_turns"] for reply in replies] == [11, 1, 1, 0]


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("cron_create", MONITOR),
        ("cron_create", MONITOR | {"attach": "new"}),
        ("cron_create", {"prompt": "p", "cron": "0 9 * * *", "recurring": False}),
        ("schedule_create", {"prompt": "p", "after_seconds": 600}),
        ("schedule_create", {"prompt": "p", "cron": "0 9 * * *"}),
    ],
)
def test_an_identical_create_returns_the_first_schedule(book, tools, clock, tool, arguments):
    tools.call(tool, arguments)
    clock.advance("5s")
    again = tools.call(tool, arguments)
    assert (again["id"], again["duplicate"], len(book.schedules())) == (1, True, 1)
    assert tools.call(tool, arguments | {"prompt": "another"})["id"] == 2
    tools.schedule_delete(id=1)
    assert tools.call(tool, arguments)["id"] == 3


def test_the_same_delay_asked_for_later_is_another_reminder(tools, clock):
    tools.schedule_create(prompt="p", after_seconds=3600)
    clock.advance("5m")
    assert tools.schedule_create(prompt="p", after_seconds=3600)["id"] == 2


def test_a_reminder_that_remakes_itself_is_pointed_out(tools, inbox, clock):
    warned = []
    for _ in range(6):
        warned.append("warnings" in tools.schedule_create(prompt="again", after_seconds=1))
        clock.advance(1)
        inbox.acknowledge(inbox.take())
    assert warned == [False] * 4 + [True] * 2


def test_a_snooze_puts_off_what_is_to_come_and_repeats_what_has_come(book, tools, inbox, clock):
    tools.schedule_create(prompt="tea", after_seconds=600)
    assert tools.schedule_snooze(id=1, after_seconds=300)["next_fire"] == "2030-01-01T00:15:00Z"
    clock.advance("15m")
    inbox.acknowledge(inbox.take())
    assert "schedule_snooze" in tools.schedule_edit(id=1, after_seconds=60)["error"]
    assert tools.schedule_snooze(id=1, at="2030-01-01 09:00")["id"] == 2
    clock.advance("45m")
    assert ['prompt: "tea"' in each.text for each in inbox.take()] == [True]


def test_snoozing_a_daily_reminder_leaves_its_own_times(book, tools):
    first = tools.schedule_create(prompt="p", cron="0 9 * * *")["next_fire"]
    assert tools.schedule_snooze(id=1, after_seconds=600)["next_fire"] == "2030-01-01T00:10:00Z"
    assert tools.schedule_list(id=1)["schedules"][0]["next_fire"] == first


@pytest.mark.parametrize("given", [{"ids": [1, "#2", 9]}, {"id": "1, 2, 9"}, {"id": 0, "ids": "[1, 2, 9]"}])
def test_several_are_deleted_at_once(book, tools, given):
    for prompt in "abc":
        tools.schedule_create(prompt=prompt, after_seconds=60)
    reply = tools.call("schedule_delete", given)
    assert [(each["id"], each["deleted"]) for each in reply["results"]] == [(1, True), (2, True), (9, False)]
    assert [each.id for each in book.schedules()] == [3]


def test_a_list_shows_what_was_skipped(book, tools, clock):
    tools.cron_create(**MONITOR)
    clock.advance("35m")
    book.run_due()
    (task,) = tools.cron_list()["tasks"]
    assert (task["skipped_count"], task["last_skipped_at"]) == (3, "2030-01-01T00:30:00Z")


def test_what_is_switched_off_is_not_offered(book, tools):
    assert "check_command" in json.dumps(duebook.Tools(book, "s1", allow_jobs=True).schemas())
    assert not any(word in json.dumps(tools.schemas()) for word in ("check_command", "job_spec", "wake_on"))


def test_the_tool_list_is_short():
    """Under 2,200 tokens: OpenAI's tokenizers take 3.5 of its characters for each."""
    assert len(json.dumps(duebook.Tools.schemas())) < 7700


def test_an_edit_that_must_send_every_parameter_changes_only_one(book, tools):
    tools.cron_create(**MONITOR, delivery_policy="steer", execution_mode="self", notify=True)
    before = book.schedule(1).to_json()
    (schema,) = [each["input_schema"] for each in tools.schemas() if each["name"] == "schedule_edit"]
    blanks = {"string": "", "integer": 0, "boolean": False, "array": []}
    filled = {
        name: each.get("enum", [blanks[each["type"]]])[0] for name, each in schema["properties"].items()
    }
    assert tools.schedule_edit(**filled | {"id": 1, "prompt": "new"})["ok"]
    assert book.schedule(1).to_json() == before | {"prompt": "new"}


def test_an_edit_cannot_make_a_one_shot_that_waits_for_a_change(book, tmp_path):
    tools = duebook.Tools(book, "s1", allow_jobs=True, cwd=tmp_path)
    tools.cron_create(**MONITOR, check_command="date", wake_on="change")
    assert "no earlier output" in tools.schedule_edit(id=1, after_seconds=60)["error"]


def test_next_times_allow_for_jitter_and_a_count(book, tools):
    schedule = book.add(duebook.Prompt("s1", "p"), cron="@hourly", jitter="30m", times=2)
    reply = tools.schedule_edit(id=1, prompt="q")
    assert len(reply["upcoming"]) == 2 and reply["upcoming"][0] == reply["next_fire_local"]
    assert schedule.next_fire.minute


def local_days(reply):
    return [each[:16] for each in reply["upcoming"]]


def test_a_fortnightly_meeting_keeps_its_local_time(tools):
    rule = {"every": "2w", "start_at": "2030-03-12 10:00", "time_zone": "Europe/London"}
    assert [each[5:] for each in local_days(tools.schedule_create(prompt="p", **rule))] == [
        "03-12T18:00",
        "03-26T18:00",
        "04-09T17:00",  # in Shanghai, since London's clocks have changed
    ]


def test_dates_are_excluded_and_the_exclusion_cleared(tools):
    reply = tools.schedule_create(prompt="p", cron="0 9 L * *", exclude="2030-02-01..2030-02-28")
    assert local_days(reply) == ["2030-01-31T09:00", "2030-03-31T09:00", "2030-04-30T09:00"]
    assert tools.schedule_edit(id=1, prompt="q", exclude="")["exclude"] == ["2030-02-01..2030-02-28"]
    assert local_days(tools.schedule_edit(id=1, exclude="Clear"))[1] == "2030-02-28T09:00"


@pytest.mark.parametrize(("late", "prompts"), [("1h", 1), ("3h", 0)])
@pytest.mark.parametrize("tool", ["cron_create", "schedule_create"])
def test_max_late_bounds_how_late_it_comes(book, tools, clock, tool, late, prompts):
    tools.call(tool, {"prompt": "p", "cron": "0 9 * * *", "max_late": "2h", "max_fires": 9})
    clock.advance("1h")
    clock.advance(late)
    with duebook.Inbox(book, "s1") as inbox:
        assert len(inbox.take()) == prompts


def test_a_pause_until_a_date_includes_that_day(tools, inbox, clock):
    tools.schedule_create(prompt="p", cron="0 9 * * *")
    assert tools.schedule_pause(id=1, until="2030-01-02")["paused_until"] == "2030-01-02T16:00:00Z"
    turns = []
    for _ in range(3):
        clock.advance("1d")
        with inbox.receive(0) as prompts:
            turns.append(len(prompts))
    assert turns == [0, 0, 1]
