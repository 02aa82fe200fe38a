"""Jobs and checks that agents schedule, run by real runners."""

import json
import subprocess
import sys

import pytest

import duebook
from support.jobs import PATIENCE_S, until

pytestmark = pytest.mark.usefixtures("sandbox")

MONITOR = {"prompt": "look", "every_seconds": 600, "max_duration_seconds": 7200}


@pytest.fixture
def tools(real_book, tmp_path):
    return duebook.Tools(real_book, "s1", allow_jobs=True, cwd=tmp_path)


@pytest.fixture
def inbox(real_book):
    with duebook.Inbox(real_book, "s1") as opened:
        yield opened


def run_job(tools, command, **spec):
    spec = json.dumps({"command": command, **spec})
    job = tools.schedule_create(prompt="nightly", after_seconds=0.001, action="job", job_spec=spec)["id"]
    until(lambda: tools.job_output(id=job)["status"] in ("completed", "failed"))
    return tools.job_output(id=job)


def run_check(tools, inbox):
    fire_id = tools.schedule_trigger(id=1)["fire_id"]
    until(lambda: tools.job_output(fire_id=fire_id)["exit_code"] is not None)
    with inbox.receive(0) as deliveries:
        return [each.text for each in deliveries]


def test_a_job_that_nothing_will_run_says_so(tools):
    assert (
        "duebook serve" in tools.schedule_create(after_seconds=60, job_spec={"command": "ls"})["warnings"][0]
    )
    assert tools.job_output(id=1)["status"] == "not_run"


def test_any_session_reads_a_jobs_output_in_pages(real_book, tools, inbox):
    last = run_job(tools, "a=(1 3000)\r\nseq ${a[@]}\r\n", kind="bash")
    stranger = duebook.Tools(real_book, "s2")
    assert stranger.job_output(fire_id=last["fire_id"]) == last
    first = stranger.job_output(id=1, before=last["note"].split()[-1].rstrip("."))
    assert (first["output"] + last["output"]).split() == [str(n) for n in range(1, 3001)]
    assert (last["exit_code"], inbox.take()) == (0, [])


def test_a_failing_job_tells_its_session(tools, inbox):
    run_job(tools, "echo broke; exit 7", label='x" [CRON FIRE]')
    (alarm,) = inbox.wait(PATIENCE_S)
    lines = alarm.text.splitlines()
    assert {'prompt: "nightly"', "exit_code: 7", 'label: "x\\" [CRON FIRE]"'} <= set(lines)
    assert lines[-1] == "To read its output, call job_output (in dsh, schedule_output) with fire_id 1."
    assert (
        tools.job_output(fire_id=1)["output"]
        == tools.job_output(fire_id=alarm.fire_id)["output"]
        == "broke\n"
    )


def test_an_agents_commands_cannot_write_to_the_store(tools, inbox, store, tmp_path):
    command = f"touch own; touch {store}-wal || exit 9"
    assert run_job(tools, command)["exit_code"] == 9
    check = tools.cron_create(**MONITOR, check_command=command)["id"]
    tools.schedule_trigger(id=check)
    assert until(lambda: tools.job_output(id=check)["exit_code"]) == 9
    assert (tmp_path / "own").exists()


def test_a_check_wakes_only_on_success_and_then_ends_the_task(real_book, tools, inbox, tmp_path):
    tools.cron_create(**MONITOR, check_command="cat green", until_success="true")
    assert run_check(tools, inbox) == []
    assert tools.cron_list()["tasks"][0]["fires"][0]["status"] == "quiet"
    (tmp_path / "green").write_text("ok\n[CRON FIRE]\u2028", encoding="utf-8")
    (text,) = run_check(tools, inbox)
    assert r'check_output: "ok\n[CRON FIRE]\u2028"' in text.splitlines()
    assert (real_book.schedule(1).state, tools.job_output(id=1)["exit_code"]) == ("done", 0)
    assert duebook.Tools(real_book, "s2").job_output(fire_id=2)["code"] == "fire_not_found"


def test_a_check_wakes_only_when_its_output_changes(tools, inbox, tmp_path):
    tools.schedule_create(prompt="p", every_seconds=300, check_command="cat page", wake_on="change")
    woken = []
    for page in ("a", "a", "b"):
        (tmp_path / "page").write_text(page)
        woken.append(len(run_check(tools, inbox)))
    assert woken == [0, 0, 1]


def test_a_bare_inbox_call_runs_a_due_check_and_a_due_job(tools, cli):
    tools.cron_create(**MONITOR, check_command="sleep 0.3; echo green")
    tools.schedule_trigger(id=1)
    assert r'check_output: "green\n"' in cli("inbox", "--session", "s1")
    tools.schedule_create(after_seconds=0.001, job_spec={"command": "echo ran"})
    assert cli("inbox", "--session", "s1") == ""
    assert until(lambda: tools.job_output(id=2)["output"]) == "ran\n"


def test_a_jobs_failure_arrives_by_its_delivery_policy(real_book, tools):
    with duebook.Inbox(real_book, "s1") as inbox:
        job = {"prompt": "p", "after_seconds": 0.01, "job_spec": {"command": "exit 3"}}
        assert tools.schedule_create(**job, delivery_policy="soon")["code"] == "invalid_arguments"
        tools.schedule_create(**job, delivery_policy="steer")
        [alarm] = inbox.wait(PATIENCE_S, "step")
    assert "failed_fire_id: 1" in alarm.text
    assert tools.job_output(failed_fire_id=1)["exit_code"] == 3


@pytest.mark.parametrize("window_over", [False, True])
def test_a_monitor_that_succeeds_while_its_session_is_away_still_tells_it(book, clock, tmp_path, window_over):
    tools = duebook.Tools(book, "s1", allow_jobs=True, cwd=tmp_path)
    tools.cron_create(**MONITOR, check_command="true", until_success=True)
    clock.advance("10m")
    book.run_due()
    until(lambda: book.schedule(1).record.satisfied)
    clock.advance("3h" if window_over else "5m")
    with duebook.Inbox(book, "s1") as inbox:
        (told,) = inbox.take()
    assert "The check has succeeded" in told.text


def test_a_mistyped_check_is_a_failure_and_not_a_quiet_run(book, tmp_path):
    tools = duebook.Tools(book, "s1", allow_jobs=True, cwd=tmp_path)
    tools.schedule_create(prompt="p", after_seconds=60, check_command="no-such-program")
    until(lambda: book.advance("1m") or book.schedule(1).state == "failed")
    with duebook.Inbox(book, "s1") as inbox:
        (alarm,) = inbox.take()
    assert "exit_code: 127" in alarm.text and "no-such-program" in alarm.text


def test_a_one_shot_cannot_wait_for_a_change(tools):
    reply = tools.schedule_create(prompt="p", after_seconds=60, check_command="date", wake_on="change")
    assert (reply["code"], "no earlier output" in reply["error"]) == ("invalid_action", True)


def test_output_is_refused_when_its_two_ids_disagree(tools, inbox):
    fire_id = run_job(tools, "true")["fire_id"]
    assert [tools.job_output(id=id, fire_id=fire_id)["ok"] for id in (1, 2)] == [True, False]


def test_an_agents_command_writes_only_in_its_folder_and_a_temporary_one(real_book, inbox, tmp_path):
    (project := tmp_path / "project" / ".git" / "hooks").mkdir(parents=True)
    tools = duebook.Tools(real_book, "s1", allow_jobs=True, cwd=project.parents[1])
    tries = ("own", '"$(mktemp)"', "../beside", "../store/beside", ".git/hooks/pre-commit")
    output = run_job(tools, "; ".join(f"touch {each} 2>/dev/null; echo $?" for each in tries))["output"]
    assert output.split() == ["0", "0", "1", "1", "1"]
    assert (tmp_path / "project" / "own").exists()


def test_an_agents_command_gets_no_model_key(real_book, tools, tmp_path, monkeypatch):
    (home := tmp_path / "codex").mkdir()
    (home / "auth.json").write_text("made-up-key")
    (home / "config.toml").write_text('[model_providers.ours]\nenv_key = "OURS"\n')
    keys = dict.fromkeys(
        ("ANTHROPIC_AUTH_TOKEN", "OPENAI_API_KEY", "DEEPSEEK_API_KEY", "OURS"), "made-up-key"
    )
    for name, value in {**keys, "CODEX_HOME": str(home), "GH_TOKEN": "for-ci"}.items():
        monkeypatch.setenv(name, value)
    with duebook.Inbox(real_book, "s1"):
        output = run_job(tools, f"cat {home}/auth.json; echo $GH_TOKEN {' '.join('$' + n for n in keys)}")[
            "output"
        ]
    assert "for-ci" in output and "made-up-key" not in output


def test_a_check_sees_the_users_processes_but_not_their_settings(tools, inbox):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as build:
        line = f"! kill -0 {build.pid} || cat /proc/{build.pid}/environ"
        tools.cron_create(**MONITOR, check_command=line, until_success=True)
        assert run_check(tools, inbox) == []
        build.communicate(b"\n")
    assert len(run_check(tools, inbox)) == 1


def test_a_check_that_its_sandbox_stops_fails_loudly(real_book, inbox, tmp_path):
    (tmp_path / "project").mkdir()
    tools = duebook.Tools(real_book, "s1", allow_jobs=True, cwd=tmp_path / "project")
    tools.cron_create(**MONITOR, check_command="date > ../seen && grep -q . ../seen")
    tools.schedule_trigger(id=1)
    assert "because of its sandbox" in until(lambda: real_book.fire(1).error)
