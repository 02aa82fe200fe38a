"""The real hook and attendant. A sleeping process stands for Claude Code; EXP-7 uses the host itself."""

import contextlib
import json
import os
import subprocess
import sys
import time

import pytest

from duebook.agents.hosts import install
from duebook.agents.hosts.adapter import Adapter
from duebook.core.plan import Action, Plan, Terms
from duebook.engine.presence import live_holders
from hosts.rig.island import wait_for


class StandIn:
    def __init__(self, adapter, book, options):
        self.adapter, self.book = adapter, book
        self.process = subprocess.Popen([sys.executable, "-c", "input()", *options], stdin=subprocess.PIPE)
        self.env = {**os.environ, "CLAUDE_PID": str(self.process.pid)}
        self.env.pop("CLAUDE_CODE_SESSION_ID", None)

    def start(self, event, *mode, session="s", **fields):
        heard = {"hook_event_name": event, "session_id": session, "cwd": str(self.adapter.folder), **fields}
        reader, writer = os.pipe()
        os.write(writer, json.dumps(heard).encode())
        os.close(writer)
        pipes = {"stdin": reader, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        hook = subprocess.Popen(self.adapter.entry("hook", "claude-code", *mode), env=self.env, **pipes)
        os.close(reader)
        return hook

    def tell(self, event, **fields):
        hook = self.start(event, **fields)
        output, _ = hook.communicate(timeout=60)
        assert hook.returncode == 0
        return json.loads(output)["hookSpecificOutput"] if output else None

    def fire(self, words, delivery="followup", session="s"):
        terms = Terms("every", Action("prompt", session, delivery=delivery), every_ms=3_600_000)
        [(schedule, _)] = self.book.add([Plan(terms, json.dumps({"text": words, "mode": "self"}))])
        return self.book.trigger(schedule.id).id

    def write_state(self, status):
        path = self.adapter.folder.parent / "sessions" / f"{self.process.pid}.json"
        path.parent.mkdir(exist_ok=True)
        path.write_text(
            json.dumps({"sessionId": "s", "status": status, "statusUpdatedAt": time.time() * 1000})
        )

    def live(self):
        return {holder.session for holder in live_holders(self.book)}

    def close(self):
        self.process.kill()
        self.process.communicate()


@pytest.fixture
def host(tmp_path, monkeypatch, request):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path / ("deep" * 40)))
    adapter = Adapter("claude-code", tmp_path / ("deep" * 40) / "duebook", str(tmp_path / "book.db"))
    install.apply(adapter, install.changes(adapter))
    options = getattr(request, "param", ["--input-format", "stream-json"])
    with (
        contextlib.closing(adapter.open_book()) as book,
        contextlib.closing(StandIn(adapter, book._engine, options)) as host,
    ):
        yield host


def test_a_step_gets_its_own_steers_and_nothing_else(host):
    host.tell("UserPromptSubmit")
    later, others = host.fire("later"), host.fire("for another", "steer", session="t")
    steer = host.fire("now", "steer")
    assert host.tell("PostToolUse", agent_id="a sub-agent") is None
    assert '"now"' in host.tell("PostToolUse")["additionalContext"]
    wait_for(lambda: host.book.fire(steer).state == "delivered")
    assert (host.book.fire(later).attempt, host.book.fire(others).attempt) == (0, 0)


@pytest.mark.parametrize("ending", ["Stop", "interrupt"])
def test_a_waiter_wakes_the_session_only_after_its_turn(host, ending):
    host.tell("UserPromptSubmit")
    if ending == "interrupt":
        host.write_state("busy")
    fire, waiter = host.fire("later"), host.start("UserPromptSubmit", "wait")
    with pytest.raises(subprocess.TimeoutExpired):
        waiter.wait(1)
    host.tell("Stop") if ending == "Stop" else host.write_state("idle")
    assert '"later"' in waiter.communicate(timeout=60)[1]
    assert waiter.returncode == 2
    assert host.book.fire(fire).state == "running"
    host.tell("UserPromptSubmit")
    wait_for(lambda: host.book.fire(fire).state == "delivered")


def test_a_wake_that_began_no_turn_is_not_delivered(host):
    fire = host.fire("later")
    assert host.start("SessionStart", "wait").wait(60) == 2
    host.tell("SessionEnd")
    wait_for(lambda: host.book.fire(fire).state == "waiting")


def test_steers_that_overfill_a_hook_come_at_the_next_step(host):
    host.tell("UserPromptSubmit")
    for letter in "ab":
        host.fire(letter * 6000, "steer")
    first, second = (host.tell("PostToolUse")["additionalContext"] for _ in range(2))
    assert ("a" * 6000 in first, "bbb" in first, "b" * 6000 in second) == (True, False, True)


def test_a_prompt_that_the_hook_could_not_print_comes_again(host):
    host.tell("UserPromptSubmit")
    fire = host.fire("now", "steer")
    hook = host.start("PostToolUse")
    hook.stdout.close()
    assert hook.wait(60) == 0
    wait_for(lambda: (host.book.fire(fire).state, host.book.fire(fire).attempt) == ("waiting", 1))
    assert '"now"' in host.tell("PostToolUse")["additionalContext"]


def test_a_cleared_conversation_is_cold_and_cannot_wake_the_next(host):
    host.tell("SessionStart")
    host.tell("SessionEnd")
    host.tell("SessionStart", session="t")
    fire = host.fire("for the old one")
    assert host.start("Stop", "wait").wait(60) == 0
    assert host.live() == {"t"}
    assert host.book.fire(fire).attempt == 0


def test_a_killed_host_leaves_its_session_cold_and_resumable(host):
    host.tell("SessionStart")
    assert host.live() == {"s"}
    host.process.kill()
    wait_for(lambda: not host.live())
    assert host.book.session("s").resume
    assert not host.book.session("s").stopped


def test_no_waiter_holds_up_a_piped_run_that_scheduled_nothing(host):
    assert host.start("Stop", "wait").wait(60) == 0


@pytest.mark.parametrize("host", [["-p"], ["-p", "Explain --input-format stream-json"]], indirect=True)
def test_no_waiter_holds_up_a_run_that_ends_with_its_turn(host):
    host.fire("later")
    assert host.start("SessionStart", "wait").wait(60) == 0


@pytest.mark.parametrize("inherited", [{"CLAUDE_PID": ""}, {"CLAUDE_CODE_SESSION_ID": "an outer one"}])
def test_another_agent_that_reads_the_same_settings_is_not_held_up(host, inherited):
    host.fire("later")
    host.env |= inherited
    assert host.start("Stop", "wait").communicate(timeout=60) == ("", "")
    assert host.live() == set()


def test_the_stamp_replaces_one_that_the_model_forged(host):
    forged = {"prompt": "p", "_duebook": {"conversation": "another", "child": False}}
    stamped = host.tell("PreToolUse", tool_input=forged, agent_id="a")["updatedInput"]
    assert (stamped["prompt"], stamped["_duebook"]["conversation"], stamped["_duebook"]["child"]) == (
        "p",
        "s",
        True,
    )


def test_an_open_conversation_is_not_resumed_even_if_it_seems_cold(host, tmp_path):
    ran = tmp_path / "ran"
    (program := tmp_path / "claude").write_text(f"#!/bin/sh\ntouch {ran}\n")
    program.chmod(0o700)
    resume = host.adapter.entry("resume", "claude-code", "s", "text", str(program))
    host.write_state("idle")
    assert (subprocess.run(resume).returncode, ran.exists()) == (1, False)
    host.process.kill()
    host.process.wait()
    assert (subprocess.run(resume).returncode, ran.exists()) == (0, True)


@pytest.mark.parametrize("heard", [b"", b"[]", b"{}", b"\xff", b'{"hook_event_name": 3}'])
def test_bad_input_does_not_disturb_the_host(host, heard):
    hook = subprocess.run(host.adapter.entry("hook", "claude-code"), input=heard, capture_output=True)
    assert (hook.returncode, hook.stdout) == (0, b"")


def test_a_store_that_cannot_be_opened_does_not_disturb_the_host(host):
    broken = Adapter("claude-code", host.adapter.folder, str(host.adapter.folder / "adapter.json"))
    install.apply(broken, install.changes(broken))
    assert host.tell("PostToolUse") is None
    assert host.start("Stop", "wait").wait(60) == 0


def test_the_hook_imports_nothing_heavy():
    show = "import sys, duebook.agents.hosts.hook; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", show], capture_output=True, text=True, check=True).stdout
    assert {"apsw", "attrs", "click", "mcp", "psutil", "subprocess"}.isdisjoint(loaded.split())


def test_the_attendant_leaves_a_store_that_setup_has_replaced(host, tmp_path):
    host.tell("SessionStart")
    assert host.live() == {"s"}
    moved = Adapter("claude-code", host.adapter.folder, str(tmp_path / "other.db"))
    install.apply(moved, install.changes(moved))
    wait_for(lambda: not host.live())
    host.tell("SessionStart")
    with contextlib.closing(moved.open_book()) as book:
        assert [holder.session for holder in live_holders(book._engine)] == ["s"]
