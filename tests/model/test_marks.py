"""The probes that count marks are compiled into the model from outside."""

import ast
import subprocess
import sys
from collections import Counter

import pytest

from duebook_fuzz import marks
from duebook_fuzz.marks.places import Place, with_probes
from duebook_fuzz.patching import StalePatchError
from duebook_fuzz.port.vectors import FOLDER
from duebook_model import Clocks, State, command_from_json
from support.story import EVERY_MINUTE, TASK

PLAY_THE_VECTORS = """
import json, pathlib, sys
from duebook_model import Clocks, Limits, State, command_from_json, step, to_json
same = []
for file in pathlib.Path(sys.argv[1]).glob("*.json"):
    for vector in json.loads(file.read_bytes())["vectors"]:
        state = State(Limits(**vector["limits"]))
        for each in vector["steps"]:
            if each.get("crash_at_commit") != 1:
                state, _ = step(state, command_from_json(each["command"]), Clocks(each["wall"], each["steady"]))
        same.append(to_json(state) == vector["state"])
print(len(same) > 200, all(same), "duebook_fuzz" in sys.modules)
"""


def reached(**window):
    found, plan = Counter(), {"rule": EVERY_MINUTE, "action": TASK, **window}
    marks.step(State(), command_from_json({"command": "add", "plans": [plan]}), Clocks(5, 0), found)
    return set(found)


def test_the_model_without_probes_gives_the_vectors_that_were_made_with_them():
    played = subprocess.run([sys.executable, "-c", PLAY_THE_VECTORS, FOLDER], capture_output=True, check=True)
    assert played.stdout.split() == [b"True", b"True", b"False"]


def test_a_command_reaches_rules_moves_and_events():
    assert reached() == {"C9", "U1", "V3", "schedule None > active", "event created"}


def test_a_refusal_reaches_only_itself_and_the_boundary_that_decided_it():
    assert reached(end=5) == {"V2 end +0", "V2 not_future", "G1"}


@pytest.mark.parametrize(("start", "count"), [("return", 2), ("raise", 0)])
def test_a_place_that_no_longer_fits_the_model_is_an_error(start, count):
    source = "def f(a):\n    if a:\n        return 1\n    return 2"
    with pytest.raises(StalePatchError, match=f"In f, {count} statements start with"):
        with_probes(source, ast.parse(source).body[0], [Place("A1", before=start)])
