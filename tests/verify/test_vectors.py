import json
import re
import shutil

import attrs
import pytest
from click.testing import CliRunner

from duebook_fuzz.cli import main
from duebook_fuzz.oracles.coverage import ABOUT_THE_CALLER
from duebook_fuzz.port import vectors
from duebook_fuzz.port.blame import FIELD_RULES
from duebook_fuzz.port.levels import LEVELS
from duebook_fuzz.trace import Move, Trace
from duebook_model import (
    Clocks,
    Limits,
    State,
    command_from_json,
    commands,
    lifecycle,
    records,
    step,
    to_json,
)
from duebook_model.codec import COMMANDS
from duebook_model.transitions import EVENT_RULES, FIRE_MOVES
from support.docs import ROOT

SPEC = (ROOT / "model/SPEC.md").read_text(encoding="utf-8")
RULES = set(re.findall(r"^- \*\*([A-Z]\d+)\*\*", SPEC, re.MULTILINE))
FILES = {level: json.loads(vectors.path_of(level).read_bytes()) for level in LEVELS}
VECTORS = [vector for file in FILES.values() for vector in file["vectors"]]
YEAR_2025 = 1_735_689_600_000


def verify(*arguments):
    return CliRunner().invoke(main, ["vectors", *arguments], catch_exceptions=False)


@pytest.fixture
def copy(tmp_path, monkeypatch):
    shutil.copytree(vectors.FOLDER, tmp_path / "vectors")
    shutil.copy(ROOT / "model/SPEC.md", tmp_path)
    monkeypatch.setattr(vectors, "FOLDER", tmp_path / "vectors")
    return tmp_path


def test_the_vectors_and_diagrams_are_the_models_and_reach_every_mark():
    result = verify()
    assert result.exit_code == 0, result.output


def test_a_change_of_the_model_is_drift_until_it_is_written(copy, monkeypatch):
    log = lifecycle.Draft.log
    monkeypatch.setattr(
        lifecycle.Draft,
        "log",
        lambda d, kind, *a, **k: log(d, kind, *a, **k | ({"subject": "told"} if kind == "reported" else {})),
    )
    monkeypatch.setitem(FIRE_MOVES, ("waiting", "running"), "F9")
    drifted = verify()
    assert drifted.exit_code == 1
    assert re.findall(r"([\w.]+) differs", drifted.output) == ["sessions.json", "SPEC.md"]
    assert verify("--write").exit_code == 0
    assert '"subject":"told"' in (copy / "vectors/sessions.json").read_text(encoding="utf-8")
    assert "waiting --> running: F9" in (copy / "SPEC.md").read_text(encoding="utf-8")


def test_a_rule_that_no_vector_reaches_fails_and_a_trace_can_be_added(copy):
    (copy / "vectors/sessions.json").write_text('{"vectors": []}')
    Trace({}, [Move("user", {"command": "stop", "id": "s"}, 5, 0)]).save(copy / "a-stop.json")
    result = verify("--add", str(copy / "a-stop.json"))
    assert result.exit_code == 1
    assert "U11" in result.output.partition("No vector reaches")[2]
    assert list(vectors.load("sessions")) == ["a-stop"]


def test_a_vector_can_be_used_as_the_manual_says():
    events = set()
    for vector in VECTORS:
        state = State(Limits(**vector["limits"]))
        for each in vector["steps"]:
            if each.get("crash_at_commit") != 1:
                state, reply = step(
                    state, command_from_json(each["command"]), Clocks(each["wall"], each["steady"])
                )
                assert each["reply"] in (reply, None)
                events |= {(event.kind, event.reason) for event in state.events}
        assert to_json(state) == vector["state"]
    assert events == {(kind, reason) for kind, reasons in EVENT_RULES.items() for reason in reasons}


def test_the_vectors_reach_every_rule_of_the_specification():
    assert {rule for vector in VECTORS for rule in vector["rules"]} == RULES - ABOUT_THE_CALLER


def test_the_vectors_are_plain_stable_and_modest():
    def integer(text):
        assert abs(int(text)) < 2**53

    for level in LEVELS:
        json.loads(vectors.path_of(level).read_bytes(), parse_int=integer, parse_float=pytest.fail)
        assert vectors.path_of(level).stat().st_size < 1_000_000
        assert {vectors.level_for(trace) for trace in vectors.load(level).values()} == {level}
    for vector in VECTORS:
        zones = set(re.findall(r'"zone": "(.*?)"', json.dumps(vector))) - {"UTC", "Mars/Olympus"}
        assert not zones or max(each["wall"] for each in vector["steps"]) < YEAR_2025, vector["name"]


def test_a_lower_level_needs_no_rule_of_a_higher_one():
    reached = {
        level: {rule for each in FILES[level]["vectors"] for rule in each["rules"]} for level in LEVELS
    }
    assert not reached["core"] & {"O5", "O6", "O7", "O8", "O9"}
    of_sessions = {"S1", "S2", "S3", "S4", "S5", "S6", "T5", "W9", "U10", "U11", "U12", "U19"}
    assert not (reached["core"] | reached["cron"]) & of_sessions


def test_the_specification_lists_each_command_with_the_models_fields_and_defaults():
    parts = {
        "offer": commands.Offer,
        "outcome": commands.Outcome,
        "begun": commands.Begun,
        "scope": commands.Scope,
    }
    section = SPEC.partition("## Commands and replies")[2]
    for name, record in (COMMANDS | parts).items():
        listed = re.findall(r"`(.*?)`", re.search(rf"^\| `{name}` \|(.*?)\|", section, re.MULTILINE)[1])
        fields = attrs.fields(record)
        filled = to_json(record(**{each.name: None for each in fields if each.default is attrs.NOTHING}))
        assert set(listed) == {
            each.name if each.default is attrs.NOTHING else f"{each.name} = {json.dumps(filled[each.name])}"
            for each in fields
        }


def test_the_specification_lists_each_error_and_names_each_field():
    replies = [each["reply"] or {} for vector in VECTORS for each in vector["steps"]]
    codes = {
        each
        for reply in replies
        for each in (reply.get("error"), *reply.get("fires", ()))
        if type(each) is str
    }
    table = SPEC.partition("| Error |")[2].partition("\n\n")[0]
    assert set(re.findall(r"^\| `(\w+)`", table, re.MULTILINE)) == codes
    state = SPEC.partition("## State")[2].partition("### Moves")[0]
    for name in [
        "State",
        "Limits",
        "Rule",
        "Action",
        "Plan",
        "Schedule",
        "Fire",
        "Sweep",
        "Holder",
        "Session",
        "Queue",
        "Exclude",
        "Pattern",
        "Event",
    ]:
        for field in attrs.fields(getattr(records, name)):
            assert re.search(rf"[`{{ ]{field.name}[`,:}}]", state), (name, field.name)
    assert set(re.findall(r"[A-Z]\d+", str([EVENT_RULES, FIELD_RULES]))) <= RULES


def test_the_examples_of_the_specification_are_right():
    state = State()
    for example in re.search(r"```json\n(.*?)\n```", SPEC, re.DOTALL)[1].split("\n\n"):
        clocks, command, reply = map(json.loads, example.splitlines())
        state, answer = step(state, command_from_json(command), Clocks(**clocks))
        assert answer == reply
    assert [fire.state for fire in state.fires] == ["completed"]
    (offsets,) = [vector for vector in VECTORS if vector["name"] == "O2-offsets"]
    (fire,) = [fire for fire in offsets["state"]["fires"] if fire["schedule"] == 3]
    assert f"schedule 3 with `jitter_ms` 1,000 has the offset {fire['due'] - fire['occurrence']}." in SPEC
