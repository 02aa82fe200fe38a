import json
import shlex
from datetime import datetime

import pytest

import duebook
from support.cli import Cli

BAD_ADDS = [
    ("-- true", "--in", "--cron"),
    ("--in 1m --every 1m -- true", "--in and --every", "exactly one"),
    ("--in soon -- true", "--in 'soon'", "1h30m"),
    ("--in -5 -- true", "--in '-5'", "90s"),
    ("--in 1m --in 2m -- true", "--in", "once"),
    ("--in 10 min -- true", "'min'", "quotes"),
    ("--cron 0 9 '*' '*' '*' -- true", "'9'", "quotes"),
    ("--cron '61 * * * *' -- true", "--cron", "59"),
    ("--every 0.5s -- true", "--every", "1s"),
    ("--at 2020-01-01T00:00 -- true", "--at", "it is now 20"),
    ("--at 2090-11-05T01:30 --tz America/New_York -- true", "--at", "-04:00"),
    ("--at 2090-03-12T02:30 --tz America/New_York -- true", "--at", "-05:00"),
    ("--every 1m --until 2020-01-01T00:00 -- true", "--until", "it is now"),
    ("--every 1m --until 2090-01-01T00:00 --for 1h -- true", "--until and --for", "one"),
    ("--every 1h --for 1m -- true", "window", "longer"),
    ("--every 1m --tz Mars/Base -- true", "--tz", "/"),
    ("--every 1m --times 0 -- true", "--times", "from 1"),
    ("--every 1m --retries many -- true", "--retries", "whole number"),
    ("--every 1m --missed some -- true", "--missed", "skip, latest, all"),
    ("--every 1m --overlap no -- true", "--overlap", "coalesce, allow"),
    ("--every 1m --timeout 0 -- true", "--timeout", "30s"),
    ("--every 1m --jitter 2d -- true", "--jitter", "24h"),
    ("--every 1m --queue 'a b' -- true", "--queue", "reports"),
    ("--every 1m --env LANG -- true", "--env", "NAME=VALUE"),
    ("--every 1m --cwd nowhere -- true", "--cwd", "exists"),
    ("--every 1m", "No command", "--task NAME"),
    ("--every 1m -- ''", "command", "program"),
    ("--every 1m --task a -- true", "--task", "one of"),
    ("--every 1m --task a --arguments {a:1}", "--arguments", '{"account_id"'),
    ("--every 1m --task a --arguments [1]", "--arguments", "object"),
    ("--every 1m --task a --arguments " + "[" * 100_000, "--arguments", "JSON"),
    ("--every 1m --task a --sandbox", "--sandbox", "command"),
    ("--every 1m --arguments {} -- true", "--arguments", "--task"),
    ("--every 1m --prompt hi", "--prompt", "--session ID"),
    ("--every 1m --session s --prompt ' '", "No command", "--prompt TEXT"),
    ("--every 1m --steer -- true", "--steer", "--prompt"),
    ("--every 1m --session s --prompt hi --until-success", "--until-success", "--check"),
    ("--every 1m --session s --prompt hi --check true --wake never", "--wake", "success, change"),
    ("--every 1m --on-failure a --on-failure-task b -- true", "--on-failure", "one"),
    ("--evry 1m -- true", "--evry", "--every"),
    ("--in 1m ls -l", "-l", "-- COMMAND"),
    ("--in", "--in", "argument"),
]


@pytest.mark.parametrize(("line", "field", "way_out"), BAD_ADDS, ids=[line[:60] for line, _, _ in BAD_ADDS])
def test_bad_input_gets_one_message_and_stores_nothing(cli, line, field, way_out):
    duebook.open(cli.store).close()
    message = cli.refused("add", *shlex.split(line))
    assert field in message and way_out in message
    assert cli.json("events") == []


def test_every_option_is_stored(location, tmp_path):
    cli = Cli(location, tmp_path)
    (tmp_path / "sub").mkdir()
    line = """add --every 1h30m --from 2090-01-01T00:00 --for 7d --times 5 --missed SKIP --overlap allow --retries 2
        --timeout 90 --key k --jitter 10s --pause-after 3 --on-failure 'echo no' --queue q --machine m --sandbox
        --cwd sub --env A=1=2 --label Nightly --tz asia/shanghai -- ls -l --json"""
    added = cli.json(*shlex.split(line))
    expected = {
        "every_seconds": 5400,
        "start": "2089-12-31T16:00:00Z",
        "until": "2090-01-07T16:00:00Z",
        "times": 5,
        "missed": "skip",
        "overlap": "allow",
        "retries": 2,
        "timeout_seconds": 90,
        "key": "k",
        "jitter_seconds": 10,
        "pause_after": 3,
        "queue": "q",
        "machine": "m",
        "sandbox": True,
        "cwd": str(tmp_path / "sub"),
        "label": "Nightly",
        "zone": "Asia/Shanghai",
        "command": ["ls", "-l", "--json"],
    }
    shown = cli.json("show", added["id"])
    assert {name: shown[name] for name in expected} == expected
    assert shown["on_failure"]["command"] == ["/bin/sh", "-c", "echo no"]
    assert "Nightly" in cli.ok("list") and "echo no" in cli.ok("show", added["id"])
    assert cli.json("check")["ok"]


def test_the_hosts_zone_is_the_default_and_is_echoed(cli):
    cli.env["TZ"] = "Asia/Tokyo"
    assert cli.json("add", "--at", "2090-01-01 09:00", "--", "true")["next_fire"] == "2090-01-01T00:00:00Z"
    reply = cli.ok("add", "--in", "4m", "--", "true")
    assert all(part in reply for part in ("Added schedule 2", "Asia/Tokyo", "JST (in 4 min)"))


def test_blank_stands_for_unused(cli):
    added = cli.json(
        "add", "--in", "1m", "--cron", "", "--tz", " ", "--times", "", "--task", "", "--", "true"
    )
    assert (added["rule"], added["zone"], added["times"]) == ("once", "UTC", None)


def test_the_reply_says_that_no_worker_is_running(cli):
    result = cli.run("add", "--in", "1m", "--json", "--", "true")
    (warning,) = json.loads(result.out)["warnings"]
    assert "No worker is running" in warning and "duebook serve" in warning and warning in result.err
    assert "No worker is running" in cli.run("list").err


def test_ored_day_fields_are_pointed_out_with_the_next_times(cli):
    result = cli.run("add", "--cron", "0 8 1-7 * 1", "--from", "2090-01-06T00:00", "--", "true")
    assert "ORed" in result.err
    assert all(f"2090-01-{day} 08:00" in result.out for day in ("06", "07", "09", "16"))


def test_one_quoted_string_is_for_the_shell_unless_it_names_a_program(cli, tmp_path):
    (tmp_path / "my tool").write_text("#!/bin/sh\n")
    (tmp_path / "my tool").chmod(0o755)
    assert cli.json("add", "--in", "1m", "echo a > b")["command"] == ["/bin/sh", "-c", "echo a > b"]
    assert cli.json("add", "--in", "1m", "--", "./my tool")["command"] == ["./my tool"]


def test_a_command_that_will_not_do_what_it_seems_to_is_pointed_out(cli):
    assert "No program 'no-such-tool'" in cli.run("add", "--in", "1m", "--", "no-such-tool").err
    assert "No shell" in cli.run("add", "--in", "1m", "--", "ls", "|", "wc").err


def test_the_same_key_22_times_is_one_schedule(cli):
    replies = [cli.json("add", "--every", "1h", "--key", "k", "--", "true") for _ in range(22)]
    assert len({(reply["id"], reply["next_fire"]) for reply in replies}) == len(cli.json("list")) == 1
    assert [reply["change"] for reply in replies[:2]] == ["created", "unchanged"]


def test_a_key_may_be_added_again_after_its_time(cli):
    with duebook.open(cli.store, clock=duebook.ManualClock("2020-01-01T00:00Z")) as book:
        book.add("report", at="2020-01-02T00:00Z", key="k")
    again = ("add", "--at", "2020-01-02T00:00Z", "--key", "k", "--task")
    assert cli.json(*again, "report")["change"] == "unchanged"
    assert "in the past" in cli.refused(*again, "other")


def test_two_hours_are_real_hours_when_the_clocks_change(cli):
    line = "add --every 2h --tz America/New_York --from 2090-03-12T01:00 -- true"
    first, second = map(datetime.fromisoformat, cli.json(*line.split())["next_fires"][:2])
    assert (first.hour, (second - first).total_seconds()) == (6, 7200)


def test_a_session_has_a_cap(cli):
    line = ("add", "--in", "1h", "--session", "s", "--prompt", "hi")
    for _ in range(50):
        cli.ok(*line)
    assert "already has 50" in cli.refused(*line)


@pytest.mark.parametrize(
    "line",
    [
        "--cron '0 25 * * *'",
        "--at 2020-01-01T00:00",
        "--key k",
        "--clear cron",
        "--times 2 --clear times",
        "--prompt hi",
        "--arguments {}",
        "",
    ],
)
def test_a_refused_edit_leaves_the_old_rule(cli, line):
    cli.ok("add", "--cron", "0 9 * * *", "--", "true")
    before = cli.json("show", 1)
    cli.refused("edit", 1, *shlex.split(line))
    assert cli.json("show", 1) == before


def changed_by(cli, line):
    before, after = cli.json("list")[0], cli.json("edit", 1, *shlex.split(line))
    return {name: after.get(name) for name in before if after.get(name) != before[name]}


def test_an_edit_of_a_job_changes_only_what_it_names(cli):
    line = "add --every 1h --for 9d --times 5 --retries 2 --queue q --env A=1 --sandbox --label x --on-failure false"
    cli.ok(*line.split(), "--", "true")
    assert changed_by(cli, "-- ls -l") == {"command": ["ls", "-l"]}
    changed = changed_by(cli, "--no-sandbox --env B=2")
    assert (changed.pop("on_failure")["sandbox"], changed) == (False, {"sandbox": False})
    assert changed_by(cli, "--clear until,times --clear on-failure") == dict.fromkeys(
        ["until", "times", "on_failure"]
    )
    assert changed_by(cli, "--machine m --label y") == {"machine": "m", "label": "y"}
    assert changed_by(cli, "--clear machine") == {"machine": None}
    with duebook.open(cli.store) as book:
        assert json.loads(book.schedule(1).record.payload)["env"] == {"A": "1", "B": "2"}
        cli.ok("edit", 1, "--clear", "env")
        assert json.loads(book.schedule(1).record.payload)["env"] == {}


def test_an_edit_of_a_prompt_or_a_task_changes_only_what_it_names(cli):
    cli.ok(*["add", "--every", "1h", "--session", "s", "--prompt", "hi", "--steer"], "--check", "true")
    assert changed_by(cli, "--prompt bye") == {"prompt": "bye"}
    check = {"command": ["true"], "wake": "change", "until_success": True}
    assert changed_by(cli, "--wake change --until-success") == {"check": check}
    assert changed_by(cli, "--no-steer") == {"delivery": "followup"}
    assert changed_by(cli, "--clear check")["check"] is None
    other = Cli(cli.store + "2", cli.cwd)
    other.ok(
        "add", "--every", "1h", "--task", "a", "--arguments", '{"n": 1}', "--queue", "q", "--retries", "7"
    )
    assert changed_by(other, "--task b") == {"task": "b"}
    assert changed_by(other, "--arguments {}") == {"arguments": {}}


def test_an_edit_reads_times_in_the_schedules_zone(cli):
    cli.ok("add", "--in", "1h", "--tz", "Asia/Tokyo", "--", "true")
    assert cli.json("edit", 1, "--at", "2090-01-01 09:00")["next_fire"] == "2090-01-01T00:00:00Z"


def test_a_window_with_no_occurrence_is_refused_by_its_options(cli):
    assert "--every '1h' with --for '30m': " in cli.refused(
        "add", "--every", "1h", "--for", "30m", "--", "ls"
    )
    cli.ok("add", "--every", "1m", "--for", "30m", "--", "ls")
    assert "--every '1h': " in cli.refused("edit", 1, "--every", "1h")


def test_a_zone_inside_a_rule_is_the_schedules(cli):
    line = ("--cron", "CRON_TZ=Asia/Tokyo 0 9 * * *", "--until", "2090-01-01", "--", "ls")
    added = cli.json("add", *line)
    assert (added["zone"], added["until"]) == ("Asia/Tokyo", "2090-01-01T15:00:00Z")
    assert "Give only one" in cli.refused("add", "--tz", "UTC", *line)
    assert cli.json("edit", 1, "--cron", "TZ=Europe/Paris 0 9 * * *")["zone"] == "Europe/Paris"


@pytest.mark.parametrize("work", [["--", "ls"], ["--task", "report"]])
def test_an_edit_of_how_commands_run_reaches_the_one_that_runs_on_failure(cli, tmp_path, work):
    cli.ok("add", "--every", "1h", "--on-failure", "pwd", *work)
    alarm = cli.json("edit", 1, "--sandbox", "--cwd", tmp_path.parent)["on_failure"]
    assert (alarm["command"], alarm["sandbox"], alarm["cwd"]) == (["pwd"], True, str(tmp_path.parent))
    assert cli.json("edit", 1, "--on-failure", "ls")["on_failure"] == alarm | {"command": ["ls"]}


@pytest.mark.parametrize("command", ["~/bin/backup", '"./backup"'])
def test_one_word_that_only_a_shell_can_read_goes_to_the_shell(cli, command):
    assert cli.json("add", "--in", "1h", "--", command)["command"] == ["/bin/sh", "-c", command]


def test_a_commands_own_option_without_the_dashes_gets_advice(cli):
    assert "put -- before the command" in cli.refused("add", "--in", "1h", "ls", "-l")


def test_a_time_that_cannot_be_read_is_answered_with_the_short_forms(cli):
    assert "'tomorrow 9am'" in cli.refused("add", "--at", "in 5 minutes", "--", "ls")


@pytest.mark.parametrize("start", [["--every", "10m", "--from"], ["--at"]])
def test_an_end_with_no_day_is_the_first_after_the_start(cli, start):
    added = cli.json("add", *start, "2090-03-01 09:00", "--until", "17:00", "--", "ls")
    assert added["until"] == "2090-03-01T17:00:00Z"
    assert "never fire" in cli.refused(
        "add", *start, "2090-03-01 09:00", "--until", "tomorrow 5pm", "--", "ls"
    )


def test_an_edited_end_with_no_day_is_the_first_after_the_start(cli):
    cli.ok("add", "--every", "10m", "--from", "2090-03-01 09:00", "--", "ls")
    assert cli.json("edit", 1, "--until", "8am")["until"] == "2090-03-02T08:00:00Z"
