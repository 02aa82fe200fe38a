"""`duebook inbox` and `duebook session`."""

import os
import subprocess
import sys

import pytest

import duebook
from duebook.cli import main
from support.jobs import until


def test_inbox_prints_each_prompt_once_and_step_leaves_follow_ups(real_book, cli):
    real_book.add(duebook.Prompt("s1", "später"), after=0, missed="skip")
    real_book.add(duebook.Prompt("s1", "now", delivery="steer"), after=0)
    (steer,) = cli("inbox", "--session", "s1", "--step", "--json")
    assert (steer["schedule_id"], steer["text"].splitlines()[4]) == (2, 'prompt: "now"')
    assert 'prompt: "später"' in cli("inbox", "--session", "s1")
    assert cli("inbox", "--session", "s1", "--json") == []
    assert [fire.state for fire in real_book.fires()] == ["delivered"] * 2


def test_inbox_with_nothing_due_writes_nothing(real_book, cli):
    real_book.add(duebook.Prompt("s1", "later"), after="1h")
    real_book.add(duebook.Prompt("s2", "another's"), after=0)
    before = real_book._engine.dump()
    assert cli("inbox", "--session", "s1") == cli("inbox", "--session", "new") == ""
    after = real_book._engine.dump()
    assert (after.mark, after.events, len(after.sessions)) == (before.mark, before.events, 2)


def test_inbox_waits_for_a_prompt_or_until_its_time_is_up(real_book, cli):
    assert cli("inbox", "--session", "s1", "--wait", "0.1") == ""
    real_book.add(duebook.Prompt("s1", "soon"), after=1)
    assert 'prompt: "soon"' in cli("inbox", "--session", "s1", "--wait", "1m")


@pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX pipe")
def test_a_prompt_that_could_not_be_printed_is_not_acknowledged(real_book, store, cli):
    real_book.add(duebook.Prompt("s1", "keep me"), after=0)
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "duebook", "--store", store, "inbox", "--session", "s1"]
    assert subprocess.call(command, stdout=writer) == 1
    os.close(writer)
    assert "keep me" in cli("inbox", "--session", "s1")


def test_a_worker_resumes_a_cold_session_with_the_command_that_was_set(real_book, cli, tmp_path):
    resume = [sys.executable, "-c", "import sys; open('heard', 'w').write(sys.argv[1])", "{text}"]
    cli("session", "set", "s1", "--", *resume)
    assert cli("session", "set", "s1", "--no-child", "--json")["resume"] == resume
    real_book.add(duebook.Prompt("s1", "$(wake)"), after=0)
    with real_book.serving():
        until(lambda: real_book.schedule(1).state == "done")
    assert 'prompt: "$(wake)"' in (tmp_path / "heard").read_text()


def test_sessions_are_listed_shown_and_stopped(real_book, cli):
    real_book.add(duebook.Prompt("s1", "\x1b[2J"), every="1h")
    cli("session", "set", "s2", "--child")
    assert (
        duebook.Tools(real_book, "s2").schedule_create(prompt="p", after_seconds=5)["code"] == "child_session"
    )
    with duebook.Inbox(real_book, "s1"):
        listed = cli("session", "list").splitlines()
    assert [line.split() for line in listed[1:]] == [["s1", "live"], ["s2", "cold,", "child"]]
    assert r"prompt s1: \x1b[2J" in cli("session", "show", "s1")
    stopped = cli("session", "stop", "s1", "--json")
    assert (stopped["state"], stopped["schedules"]) == ("stopped", [])
    assert "stopped" in cli("inbox", "--session", "s1", code=2)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["inbox", "--session", "s1", "--wait", "soon"], "--wait 'soon'"),
        (["inbox", "--session", " "], "--session"),
        (["session", "stop", "typo"], "no session 'typo'"),
        (["session", "set", "s1", "--", "sh", "-c", "agent {text}"], "a word of its own"),
    ],
)
def test_bad_input_is_refused_and_stores_nothing(real_book, cli, words, message):
    assert message in cli(*words, code=2)
    assert real_book.events() == []


def test_a_resume_command_in_one_pair_of_quotes_is_read_by_the_shell(real_book, cli, tmp_path):
    cli("session", "set", "s1", "--", "cat > heard")
    real_book.add(duebook.Prompt("s1", "wake"), after=0)
    with real_book.serving():
        until(lambda: real_book.schedule(1).state == "done")
    assert 'prompt: "wake"' in (tmp_path / "heard").read_text()


def test_a_resume_command_that_is_not_there_is_pointed_out(store, capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--store", store, "session", "set", "s1", "--", "no-such-agent", "{text}"])
    assert "No program 'no-such-agent'" in capsys.readouterr().err
