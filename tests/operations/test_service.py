"""No real service manager is asked to do anything: `systemctl` and `launchctl` are scripts that keep a log."""

import os
import plistlib
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

import duebook
from support.postgres import require
from support.watching import until

AWKWARD = """a b%h $HOME "q' é;\\"""
URL = "postgresql://app:s3cr%24t-password@db.invalid/app"


@pytest.fixture(autouse=True)
def calls(cli, tmp_path):
    (programs := tmp_path / "bin").mkdir()
    (log := tmp_path / "calls").touch()
    for name in ("systemctl", "launchctl"):
        (programs / name).write_text(
            f'#!/bin/sh\necho "$*" >> {log}\n[ -z "$FAIL" ] || {{ echo "$FAIL" >&2; exit 1; }}'
        )
        (programs / name).chmod(0o755)
    cli.env["PATH"] = f"{programs}:{os.defpath}"
    return lambda: log.read_text().splitlines()


def verified(unit, **env):
    require(shutil.which("systemd-analyze"), "systemd-analyze (Debian: apt-get install systemd)")
    return subprocess.run(
        ["systemd-analyze", "verify", unit], capture_output=True, text=True, env=os.environ | env
    )


@pytest.mark.parametrize("python_folder", ["plain", "with space", AWKWARD])
def test_systemd_accepts_the_unit_and_reads_awkward_paths_as_they_were_given(
    cli, tmp_path, monkeypatch, python_folder
):
    for folder in {AWKWARD, python_folder}:
        (tmp_path / folder).mkdir()
    (tmp_path / python_folder / "python").symlink_to(sys.executable)
    monkeypatch.setattr(sys, "executable", str(tmp_path / python_folder / "python"))
    unit = tmp_path / "duebook.service"
    unit.write_text(
        cli.ok("service", AWKWARD, "--for", "systemd", "--store", f"{AWKWARD}/s.db", "--grace", "2m")
    )
    result = verified(unit)
    assert (result.returncode, [line for line in result.stderr.splitlines() if "duebook" in line]) == (0, [])
    read = [line.strip() for line in verified(unit, SYSTEMD_LOG_LEVEL="debug").stdout.splitlines()]
    assert f"WorkingDirectory: {tmp_path / AWKWARD}" in read
    assert f"Environment: DUEBOOK_STORE={tmp_path / AWKWARD}/s.db" in read
    assert {"KillMode: process", "TimeoutStopSec: 2min 15s", "Restart: always"} <= set(read)
    (command,) = [line for line in read if line.startswith("Command Line:")]
    # The dump quotes it afresh, and systemd turns $$ into $ only when it starts the command.
    assert re.sub(r"\\(.)", r"\1", command).endswith(
        f'''--grace=2m "{tmp_path / AWKWARD}"'''.replace("$", "$$")
    )


def test_the_agents_command_runs_a_worker_on_the_same_store(cli, tmp_path):
    duebook.open(cli.store).close()
    (tmp_path / AWKWARD / "tasks").mkdir(parents=True)
    (tmp_path / AWKWARD / "tasks" / "a.py").write_text("import duebook\n@duebook.task\ndef a(): ...")
    agent = plistlib.loads(cli.ok("service", AWKWARD, "--for", "launchd", "--queue", "reports=2").encode())
    assert agent["AbandonProcessGroup"] and agent["KeepAlive"]
    options = {
        "cwd": agent["WorkingDirectory"],
        "env": agent["EnvironmentVariables"],
        "stderr": subprocess.DEVNULL,
    }
    with subprocess.Popen(agent["ProgramArguments"], **options) as worker:
        try:
            workers = until(lambda: cli.json("status", "--ignore", "no_worker")["workers"])
        finally:
            worker.terminate()
    assert (workers[0]["queues"], workers[0]["tasks"]) == (["reports"], ["a"])


@pytest.mark.parametrize("manager", ["systemd", "launchd"])
def test_a_printed_service_holds_no_secret_and_says_so(cli, manager):
    result = cli.run("service", "--for", manager, "--store", URL, "--env", "API_KEY=sk-12345")
    assert "postgresql://app@db.invalid/app" in result.out
    assert not re.search("s3cr|sk-12345", result.out + result.err)
    assert "API_KEY, DUEBOOK_STORE are left out" in result.err


@pytest.mark.parametrize("manager", ["systemd", "launchd"])
def test_install_keeps_secrets_private_starts_the_worker_and_is_undone_by_remove(
    cli, calls, postgres_url, manager
):
    for _ in range(2):
        report = cli.json(
            "service", "--install", "--for", manager, "--store", postgres_url, "--env", 'KEY=a"$b'
        )
    files = [Path(file) for file in report["files"]]
    assert {file.stat().st_mode & 0o777 for file in files} == {0o600}
    assert [file.suffix for file in files if ":secret-" in file.read_text()] in ([".env"], [".plist"])
    assert calls()[-1] in ("--user restart duebook.service", f"bootstrap gui/{os.getuid()} {report['path']}")
    if manager == "systemd":
        assert 'KEY="a\\"\\$b"\n' in files[0].read_text()
    cli.ok("service", "remove", "--for", manager)
    assert calls()[-1] in ("--user disable --now duebook.service", f"bootout gui/{os.getuid()}/local.duebook")
    assert not any(file.exists() for file in files)


def test_a_manager_that_fails_is_reported(cli):
    cli.env["FAIL"] = "Failed to connect to bus"
    result = cli.run("service", "install", "--for", "systemd")
    assert (result.code, "was not started" in result.err, "Failed to connect to bus" in result.err) == (
        1,
        True,
        True,
    )


def test_a_module_that_is_not_there_is_refused_and_not_restarted_for_ever(cli, calls):
    assert "names no module" in cli.refused("service", "install", "--for", "systemd", "--import", "nosuch.a")
    assert calls() == []


def test_anothers_unit_is_left_alone(cli, calls):
    unit = Path(cli.json("service", "--for", "systemd")["path"])
    unit.parent.mkdir(parents=True)
    unit.write_text("[Service]\n")
    for action in ("--install", "--remove"):
        assert "not written by Duebook" in cli.refused("service", action, "--for", "systemd")
    assert (unit.read_text(), calls()) == ("[Service]\n", [])


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["absent"], "FOLDER"),
        (["--name", "../x"], "--name"),
        (["--for", "runit"], "--for"),
        (["--lease", "soon"], "--lease"),
        (["--concurrency", "0"], "--concurrency"),
        (["--env", "no good=1"], "--env"),
        (["--store", "a\nExecStartPre=b"], "control character"),
        (["--store", "mysql://u:pw@h/d"], "mysql:// URL"),
        (["home", "--install"], "no Python file"),
        (["--install", "--remove"], "Give one"),
    ],
)
def test_bad_input_is_refused(cli, words, said):
    assert said in cli.refused("service", *words)


def test_a_password_that_is_also_the_users_name_still_gives_a_service(cli):
    result = cli.run("service", "--store", "postgresql://myapplication:myapplication@db.invalid/app")
    assert "DUEBOOK_STORE=postgresql://myapplication@db.invalid/app" in result.out


def test_a_launch_agent_is_not_throttled_and_warns_of_a_folder_that_it_cannot_read(cli, tmp_path):
    cli.env["HOME"] = str(tmp_path)
    (tmp_path / "Documents" / "shop").mkdir(parents=True)
    printed = cli.run("service", "Documents/shop", "--for", "launchd")
    assert plistlib.loads(printed.out.encode())["ProcessType"] == "Interactive"
    assert "cannot read" in printed.err and "Full Disk Access" in printed.err


def test_the_scheduled_tasks_command_runs_a_worker_with_its_settings(cli, tmp_path, calls):
    shutil.copy(tmp_path / "bin" / "systemctl", tmp_path / "bin" / "schtasks")
    cli.env["XDG_DATA_HOME"] = str(tmp_path / "données & co")
    (tmp_path / "shop.py").write_text(
        "import duebook, os\nduebook.task(name=os.environ['CALLED'])(lambda: 1)"
    )
    options = ("--for", "task-scheduler", "--import", "shop", "--env", "CALLED=hush")
    text = Path(cli.json("service", "--install", *options)["path"]).read_text(encoding="ascii")
    assert [line.split()[0] for line in calls()] == ["/End", "/Create", "/Run"] and "hush" not in text
    program, arguments = (
        ElementTree.fromstring(text).findtext(f".//{{*}}{tag}") for tag in ("Command", "Arguments")
    )
    with subprocess.Popen([program, *shlex.split(arguments)], start_new_session=True) as keeping:
        try:
            workers = until(lambda: cli.json("status", "--ignore", "no_worker")["workers"])
        finally:
            os.killpg(keeping.pid, signal.SIGKILL)
    assert workers[0]["tasks"] == ["hush"]
    cli.ok("service", "--remove", "--for", "task-scheduler")
    assert calls()[-1] == "/Delete /TN duebook /F"
