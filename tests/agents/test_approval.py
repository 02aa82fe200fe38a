"""An agent's command needs the user's yes."""

import pytest

import duebook
from duebook.agents.tools import Caller, call
from duebook.agents.tools.approval import command_in, is_allowed, question
from support.jobs import PATIENCE_S, until

MONITOR = {"prompt": "look", "every_seconds": 600, "max_duration_seconds": 7200}
PATTERNS = ["gh run view *", "gh run list * | grep -q *", "test -f build/*.ok"]


@pytest.mark.parametrize(
    "command",
    [
        "gh run view",
        "  gh  run view 12 --json=conclusion --jq '.conclusion | test(\"$x;\")' ",
        '"gh" run view "a b"',
        "gh run list -L1|grep -q success",
        "test -f build/x86.ok",
    ],
)
def test_a_pattern_approves_plain_words(command):
    assert is_allowed(command, PATTERNS)


@pytest.mark.parametrize(
    "rest",
    [
        *(
            "; touch x",
            "&& touch x",
            "|| touch x",
            "| sh",
            "& touch x",
            "\ntouch x",
            "\rtouch x",
            "> x",
            "< x",
        ),
        *(
            "$(touch x)",
            "`touch x`",
            '"$(touch x)"',
            "$HOME",
            "*",
            "~",
            "{a,b}",
            "\\; x",
            "'open",
            "# x",
            "(x)",
        ),
        "x " * 5000,
    ],
    ids=lambda rest: rest[:12],
)
def test_no_shell_syntax_gets_round_a_pattern(rest):
    assert not is_allowed(f"gh run view 1 {rest}", PATTERNS)


@pytest.mark.parametrize(
    "command",
    [
        "gh run viewer",
        "gh run delete 1",
        "A=b gh run view",
        "./gh run view",
        "gh run list | sh | grep -q x",
        "",
    ],
)
def test_a_pattern_approves_no_other_command(command):
    assert not is_allowed(command, PATTERNS)


def test_a_pattern_that_could_fit_nothing_is_refused(book):
    with pytest.raises(duebook.Refused, match="gh run view"):
        duebook.Tools(book, "s1", allow_checks=["make > log"])


def test_only_a_check_is_approved_by_a_pattern(book):
    tools = duebook.Tools(book, "s1", allow_checks=PATTERNS)
    replies = [
        tools.cron_create(**MONITOR, check_command="gh run view 1"),
        tools.cron_create(**MONITOR, check_command="gh run view 1; touch x"),
        tools.schedule_create(after_seconds=60, job_spec={"command": "gh run view 1"}),
    ]
    assert [reply["status"] for reply in replies] == ["scheduled", "awaiting_approval", "awaiting_approval"]


def test_a_folders_name_cannot_hide_the_command_that_is_asked_about():
    assert question("make", "/app\x1b[8m\n").endswith(r"/app\x1b[8m\n, also while you are away? make")


def test_a_yes_at_the_hosts_prompt_is_to_that_command_alone(book):
    arguments = {"afterSeconds": 60, "Job-Spec": '{"Command": "make\\r\\nmake test"}'}
    (asked, is_check), caller = command_in(arguments), Caller("s1", allow_jobs="ask", approved="make")
    assert (is_check, question(asked, "/app").endswith(r"make\nmake test")) == (False, True)
    assert call(book, caller, "schedule_create", arguments)["status"] == "awaiting_approval"
    again = call(book, Caller("s1", allow_jobs="ask", approved=asked), "schedule_create", arguments)
    assert (again["id"], again["status"]) == (1, "scheduled")


def test_nothing_that_an_agent_can_call_starts_an_unapproved_command(real_book, cli, tmp_path, sandbox):
    def agent(mode, name, **arguments):
        caller = Caller("s1", allow_jobs="ask", cwd=str(tmp_path), origin={"mode": mode})
        return call(real_book, caller, name, arguments)

    with duebook.Inbox(real_book, "s1") as inbox:
        assert "duebook approve 1 --store" in str(
            agent("a", "cron_create", **MONITOR, check_command="touch ran")
        )
        assert agent("b", "schedule_edit", id=1, prompt="new")["ok"]
        assert agent("c", "schedule_pause", id=1)["ok"] and agent("d", "schedule_resume", id=1)["ok"]
        assert agent("e", "schedule_trigger", id=1)["status"] == "awaiting_approval"
        assert (inbox.wait(0.3), real_book.fire(1).attempt) == ([], 0)
        assert "touch ran" in cli("approve")
        assert "touch ran" in cli("approve", "1")
        assert 'prompt: "new"' in inbox.wait(PATIENCE_S)[0].text
    assert until((tmp_path / "ran").exists)
