import re
import subprocess
import sys
from pathlib import Path

from duebook.agents.tools import TOOLS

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


def test_the_manual_names_every_tool_and_parameter():
    quoted = set(re.findall(r"`(\w+)`", (EXAMPLES.parent / "docs" / "agents.md").read_text(encoding="utf-8")))
    assert {name for tool in TOOLS for name in (tool.name, *tool.schema["properties"])} - quoted == set()
