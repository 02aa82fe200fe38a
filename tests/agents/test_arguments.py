"""Arguments as models send them: each is read as the clean form is, or refused in words that help."""

import random

import pytest

import duebook
from duebook.agents.tools import TOOLS

MONITOR = {"prompt": "look", "every_seconds": 900, "max_duration_seconds": 3600}
REMINDER = {"prompt": "look"}


@pytest.mark.parametrize(
    "changes",
    [
        {"every_seconds": " 900 ", "max_duration_seconds": "3600.0"},
        {"every_seconds": 900.0, "max_duration_seconds": "1h"},
        {"cron": " ", "end_at": None, "start_at": "null", "time_zone": "", "attach": None},
        {"cron": 0, "end_at": "0", "start_at": False, "check_command": "", "until_success": "False"},
        {
            "recurring": "TRUE",
            "attach": " Creator",
            "delivery_policy": "Follow-Up",
            "execution_mode": "sub_agent",
        },
        {"recurring": 1, "wake_on": "success", "until_success": 0},
        {"every_seconds": None, "everySeconds": 900, "Prompt": "look"},
    ],
)
def test_untidy_arguments_make_the_same_task(book, tools, changes):
    clean, untidy = tools.cron_create(**MONITOR), tools.call("cron_create", MONITOR | changes)
    assert untidy.items() > clean.items() and untidy["duplicate"]


@pytest.mark.parametrize(
    "changes",
    [
        {"at": "2031-05-02T08:15", "time_zone": "asia/kathmandu"},
        {"at": "2031-05-02 08:15:00+05:45", "after_seconds": 0, "every_seconds": "0"},
        {"at": "2 May 2031 2:30 am UTC", "action": "Remind", "job_spec": {}},
        {"at": "2031-05-02t02:30:00z", "job_spec": {"command": "", "label": None, "kind": "shell"}},
        {"at": {"date": "2031-05-02", "time": "08:15", "time_zone": "Asia/Kathmandu"}, "job_spec": "{}"},
    ],
)
def test_a_time_is_read_however_it_is_spelled(tools, changes):
    reply = tools.call("schedule_create", REMINDER | changes)
    assert (reply["next_fire"], reply["scheduled_at"]) == ("2031-05-02T02:30:00Z", 1_935_455_400_000)


CRON_REFUSALS = [
    ({"prompt": " \n"}, "invalid_prompt", "prompt"),
    ({"prompt": ["a"]}, "invalid_prompt", "must be text"),
    ({"prompt": "x" * 32_001}, "invalid_prompt", "32,000"),
    ({"prompt": "\x01" * 30_000}, "invalid_prompt", "96,000"),
    ({"cron": "@daily"}, "invalid_selector", "cron and every_seconds"),
    ({"every_seconds": 0}, "invalid_selector", "cron, every_seconds"),
    ({"every_seconds": "59.9"}, "frequency_too_high", "60 or more"),
    ({"every_seconds": -900}, "invalid_rule", "negative"),
    ({"every_seconds": True}, "invalid_rule", "every_seconds"),
    ({"every_seconds": 0, "cron": "0 25 * * *"}, "invalid_rule", "25"),
    ({"max_duration_seconds": None}, "invalid_window", "must end"),
    ({"end_at": "2030-02-01T00:00Z"}, "invalid_window", "max_duration_seconds and end_at"),
    ({"max_duration_seconds": 366 * 86_400 + 1}, "invalid_window", "366 days"),
    ({"max_duration_seconds": 0, "end_at": "2031-01-02T00:00:01Z"}, "invalid_window", "366 days"),
    ({"max_duration_seconds": 0, "end_at": "2029-01-01T00:00Z"}, "not_future", "now 2030-01-01T00:00:00Z"),
    (
        {"max_duration_seconds": 0, "start_at": "2030-03-01T00:00Z", "end_at": "2030-02-01T00:00Z"},
        "invalid_window",
        "after the start",
    ),
    ({"max_duration_seconds": 0, "every_seconds": 86_400, "max_fires": 400}, "invalid_window", "365 times"),
    ({"max_duration_seconds": 900}, "empty_window", "never fire"),
    ({"recurring": "false"}, "invalid_window", "Leave max_duration_seconds out"),
    ({"recurring": "sometimes"}, "invalid_arguments", "true or false"),
    ({"time_zone": "EDT"}, "invalid_time_zone", "America/New_York"),
    ({"attach": "other"}, "invalid_arguments", "creator, new"),
    ({"session": "s2"}, "unknown_parameter", "prompt, cron, every_seconds"),
    ({"Every_Seconds": 61}, "invalid_arguments", "twice"),
    ({"check_command": "true"}, "jobs_not_allowed", "--allow-jobs"),
    ({"until_success": True}, "invalid_action", "check_command"),
]
SCHEDULE_REFUSALS = [
    ({}, "invalid_selector", "after_seconds, at, every_seconds"),
    ({"after_seconds": 5, "every_seconds": 300}, "invalid_selector", "together"),
    ({"every_seconds": 299}, "frequency_too_high", "300 or more"),
    ({"after_seconds": "9" * 30}, "time_out_of_range", "after_seconds"),
    ({"after_seconds": 1_893_456_300}, "time_out_of_range", "Unix time"),
    ({"at": "2029-12-31T23:59:57Z"}, "not_future", "after_seconds"),
    ({"cron": "0,2 9 * * *"}, "frequency_too_high", "300 or more"),
    ({"cron": "@every 20s"}, "frequency_too_high", "300 or more"),
    ({"after_seconds": 5, "max_fires": 3}, "invalid_window", "Leave max_fires out"),
    ({"cron": "@daily", "max_fires": "many"}, "invalid_policy", "max_fires"),
    ({"after_seconds": float("nan")}, "invalid_rule", "after_seconds"),
    ({"at": "2031-05-02T08:15"}, "invalid_time_zone", "no zone"),
    ({"at": "2031-03-30T02:30", "time_zone": "Europe/Paris"}, "nonexistent_time", "02:30+01:00"),
    ({"at": "2031-10-26T02:30", "time_zone": "Europe/Paris"}, "ambiguous_time", "02:30+02:00"),
    ({"at": 1_935_455_400}, "invalid_rule", "seconds or milliseconds"),
    ({"at": "2030-01-01T00:00Z"}, "not_future", "now 2030-01-01T00:00:00Z"),
    ({"after_seconds": 5, "job_spec": '{"command": "ls"}'}, "jobs_not_allowed", "--allow-jobs"),
    ({"after_seconds": 5, "action": "JOB"}, "jobs_not_allowed", "--allow-jobs"),
    (
        {"after_seconds": 5, "action": "remind", "job_spec": {"command": "ls"}},
        "invalid_action",
        "action: job",
    ),
    ({"after_seconds": 5, "job_spec": {"sandbox": False}}, "unknown_parameter", "command, label, kind"),
    ({"after_seconds": 5, "job_spec": "[" * 100_000}, "invalid_arguments", '{"command"'),
]


@pytest.mark.parametrize(
    ("tool", "arguments", "code", "words"),
    [("cron_create", MONITOR | changes, *rest) for changes, *rest in CRON_REFUSALS]
    + [("schedule_create", REMINDER | changes, *rest) for changes, *rest in SCHEDULE_REFUSALS],
)
def test_a_refusal_says_what_to_do_and_stores_nothing(book, tools, tool, arguments, code, words):
    reply = tools.call(tool, arguments)
    assert (reply["ok"], reply["code"]) == (False, code)
    assert words in reply["error"]
    assert book.events() == []


@pytest.mark.parametrize("given", [1, 1.0, "1", " #1 ", "task-1"])
def test_an_id_is_a_number_or_text(tools, given):
    tools.cron_create(**MONITOR)
    assert tools.cron_delete(id=given) == {"ok": True, "id": 1, "deleted": True}


@pytest.mark.parametrize("given", [True, 1.5, -1, "one", 10**5000, "9" * 16], ids=lambda _: "")
def test_what_is_no_id_deletes_nothing(book, tools, given):
    tools.cron_create(**MONITOR)
    assert tools.cron_delete(id=given)["code"] == "schedule_not_found"
    assert book.schedule(1).state == "active"


def test_no_argument_makes_a_tool_fail(book, tmp_path):
    values = [
        None,
        "",
        0,
        1,
        2,
        -1,
        600,
        10**400,
        1e308,
        float("inf"),
        True,
        "x",
        "\ud800",
        "a\0b",
        [],
        [[1]],
        ["a"],
    ]
    values += [
        {"a": 1},
        {"command": 5},
        {"command": ["a", 1]},
        {"command": "a", "label": 3},
        {"date": 1},
        b"x",
    ]
    values += [
        "* * * * *",
        "9998-12-31T23:59Z",
        "1970-01-01T00:00Z",
        "now",
        "UTC",
        "new",
        "job",
        "failed",
        "change",
    ]
    good = {"cron_create": MONITOR, "schedule_create": REMINDER | {"after_seconds": 5}}
    tools, rng, seen = duebook.Tools(book, "s1", allow_jobs=True, cwd=tmp_path), random.Random(1), set()
    for _ in range(4000):
        tool = rng.choice([*TOOLS, TOOLS[0], TOOLS[4]])
        names = list(tool.schema["properties"])
        own_ids = [schedule.id for schedule in book.schedules(limit=1)]
        arguments = good.get(tool.name) or ({"id": own_ids[0]} if own_ids and "id" in names else {})
        arguments = arguments | {
            rng.choice(names or ["id"]): rng.choice(values) for _ in range(rng.randrange(3))
        }
        reply = tools.call(tool.name, rng.choice(values) if rng.random() < 0.02 else arguments)
        assert reply.get("code") != "internal_error", (tool.name, arguments)
        seen.add((tool.name, reply["ok"]))
    assert len(seen) > 1.5 * len(TOOLS)
    assert tools.call(None)["code"] == "unknown_tool"


def test_a_local_time_may_come_as_json_text_or_be_left_blank(tools):
    at = '{"date": "2035-07-01", "time": "09:00:00", "time_zone": "Asia/Tokyo"}'
    assert tools.schedule_create(prompt="p", at=at)["next_fire"] == "2035-07-01T00:00:00Z"
    blank = {"date": "", "time": "", "time_zone": None}
    assert (
        tools.schedule_create(prompt="p", after_seconds=300, at=blank)["next_fire"] == "2030-01-01T00:05:00Z"
    )
