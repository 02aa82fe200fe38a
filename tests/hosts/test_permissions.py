"""What is recorded of a conversation's permissions, and what a resume is then started with. EXP-7 uses the hosts."""

import contextlib
import json
import os
import subprocess
import sys

import psutil
import pytest

from duebook.agents.hosts import claude_code, codex
from duebook.agents.hosts.adapter import Adapter

STAMP = {"conversation": "c", "cwd": "/", "child": False, "call": "id-1", "mode": "acceptEdits"}


@contextlib.contextmanager
def started_with(*words):
    with subprocess.Popen(
        [sys.executable, "-c", "import sys; sys.stdin.read()", *words], stdin=subprocess.PIPE
    ) as host:
        yield psutil.Process(host.pid)


def claude_call(folder, *words, call="id-1"):
    adapter = Adapter("claude-code", folder / "home" / "duebook", "")
    with started_with(*words) as host:
        return claude_code.HOST.call(
            adapter, host, str(folder), STAMP | {"asked": "x"}, {"claudecode/toolUseId": call}
        )


def resumed_with(folder, host, origin):
    (program := folder / "program").write_text(
        f'#!/bin/sh\nprintf "%s\\0" "$DSH_PERMISSION_MODE" "$@" > {folder}/words\n'
    )
    program.chmod(0o700)
    command = Adapter(host, folder / "home" / "duebook", "").entry("resume", host, "c", "text", str(program))
    subprocess.run(command, env={**os.environ, "DUEBOOK_ORIGIN": json.dumps(origin)}, check=True)
    return " ".join((folder / "words").read_text().split("\0"))


def test_claude_codes_limits_are_recorded_however_they_are_spelled(tmp_path):
    words = [
        "-p",
        "--disallowed-tools",
        "Bash",
        "Edit",
        "--model",
        "m",
        "--tools=Read",
        "hello",
        "--restricted",
    ]
    *options, _, _ = claude_call(tmp_path, *words, "--", "--allowedTools", "Bash").permissions["options"]
    assert (
        " ".join(options)
        == "--permission-mode acceptEdits --disallowedTools Bash Edit --tools Read --restricted"
    )


@pytest.mark.parametrize(
    ("options", "is_one_shot"),
    [("-p review exec hi", True), ("review", True), ("--profile review", False), ("-C e", False)],
)
def test_an_options_value_is_not_taken_for_codexs_command(options, is_one_shot):
    assert codex.CodexConversation.ends_with_its_turn(None, options.split()) == is_one_shot


def test_denials_in_settings_are_recorded_and_keys_are_not(tmp_path):
    (tmp_path / ".claude").mkdir()
    (tmp_path / ".claude/settings.local.json").write_text('{"permissions": {"deny": ["Write"]}}')
    (tmp_path / "extra.json").write_text('{"permissions": {"deny": ["Bash"]}, "env": {"KEY": "s3cret"}}')
    settings = claude_call(tmp_path, "--settings", "extra.json").permissions["options"][-1]
    assert json.loads(settings) == {"permissions": {"deny": ["Bash", "Write"], "ask": []}}


def test_what_cannot_be_known_is_not_recorded(tmp_path):
    assert claude_call(tmp_path, "--settings", "gone.json").permissions is None
    forged = claude_call(tmp_path, call="another")
    assert (forged.permissions, forged.approved) == (None, None)


@pytest.mark.parametrize(
    ("policy", "approval", "turn", "wanted"),
    [
        ({"type": "read-only"}, "never", "t2", "--profile p --sandbox read-only"),
        ({"type": "workspace-write"}, "on-request", "t2", "sandbox_workspace_write.network_access=false"),
        ({"type": "danger-full-access"}, "untrusted", "t2", "--sandbox read-only"),
        ({"type": "danger-full-access"}, "never", "t3", None),
        ({"type": "external-sandbox"}, "never", "t2", None),
    ],
)
def test_codexs_sandbox_is_that_of_the_turn_that_calls(tmp_path, policy, approval, turn, wanted):
    (day := tmp_path / "sessions/2030/01/01").mkdir(parents=True)
    turns = [("t1", {"type": "danger-full-access"}), ("t2", policy)]
    contexts = [
        {"turn_id": name, "approval_policy": approval, "sandbox_policy": each} for name, each in turns
    ]
    lines = [
        json.dumps({"type": "turn_context", "payload": each}, separators=(",", ":")) for each in contexts
    ]
    (day / "rollout-2030-c.jsonl").write_text("\n".join(lines))
    with started_with("--profile=p", "-c", "provider.key=s3cret") as host:
        recorded = codex._permissions(tmp_path, host, "c", turn)
    assert recorded is None if wanted is None else wanted in " ".join(recorded["options"])
    assert "s3cret" not in str(recorded)


@pytest.mark.parametrize(
    ("host", "strictest"),
    [
        ("claude-code", "dontAsk --tools  --strict-mcp-config"),
        ("codex", "--sandbox read-only"),
        ("dsh", "read-only"),
    ],
)
def test_a_prompt_with_no_record_of_this_host_is_resumed_strictly(tmp_path, host, strictest):
    assert strictest in resumed_with(
        tmp_path, host, {"host": "another", "options": [], "mode": "danger-full-access"}
    )
