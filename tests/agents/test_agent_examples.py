import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import pytest

from duebook.agents.tools import TOOLS
from support.docs import run_examples

EXAMPLES = Path(__file__).parents[2] / "examples"


def output_of(name):
    return subprocess.check_output([sys.executable, EXAMPLES / name], text=True)


def test_the_agent_loop_gets_its_reminder_once():
    output = output_of("agent_loop.py")
    assert output.count("[SCHEDULE REMINDER]") == 1
    assert output.endswith("assistant: Your tea is ready.\n")


def test_the_ci_monitor_costs_one_turn(sandbox):
    output = output_of("ci_monitor.py")
    assert 'check_output: "build 512: green\\n"' in output
    assert output.endswith("4 checks, 1 model turn; the schedule is done.\n")


def test_the_manuals_examples_run(tmp_path):
    assert run_examples("docs/agents.md", tmp_path) == 2


def test_the_manual_names_every_tool_and_parameter():
    quoted = set(re.findall(r"`(\w+)`", (EXAMPLES.parent / "docs" / "agents.md").read_text(encoding="utf-8")))
    assert {name for tool in TOOLS for name in (tool.name, *tool.schema["properties"])} - quoted == set()


@pytest.mark.parametrize(("framework", "needs"), [("langgraph", "langgraph"), ("adk", "google.adk")])
def test_a_chat_server_wakes_the_right_threads_and_briefs_its_principal(framework, needs, monkeypatch):
    if not importlib.util.find_spec(needs.partition(".")[0]) or not importlib.util.find_spec(needs):
        pytest.skip(f"{needs} is not installed")
    monkeypatch.setenv("FRAMEWORK", framework)
    *_, one, two, three, brief = output_of("chat_server/server.py").splitlines()
    assert sorted([one, two, three]) == [
        "ann chat:1: You asked: Remind me about tea.",
        "bob chat:1: You asked: Remind me about the oven.",
        "bob chat:2: You asked: Remind me about the bus.",
    ]
    assert brief.endswith("morning_brief: It is morning in Europe/London.")
