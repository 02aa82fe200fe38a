import re
import sys
from contextlib import closing
from functools import partial

import psutil
import pytest
from click.testing import CliRunner

from duebook_fuzz.campaign import replay
from duebook_fuzz.cli import main
from duebook_fuzz.port import protocol, vectors
from duebook_fuzz.port.program import Program
from duebook_fuzz.trace import Failure
from support.docs import ROOT, run_examples

SERVER = [sys.executable, "-m", "duebook_fuzz.port.server"]
MANUAL = (ROOT / "docs/porting.md").read_text(encoding="utf-8")
FIRST_PORT = re.search(r"```python\n(.*?)```", MANUAL, re.DOTALL)[1]


def port(*arguments):
    return CliRunner().invoke(main, ["port", *arguments], catch_exceptions=False)


def python(source):
    return ["--", sys.executable, "-c", source]


def first_port(before_answer):
    """The manual's port, with a line that runs before each answer."""
    return python(FIRST_PORT.replace("    print(", f"    {before_answer}\n    print("))


def test_the_product_passes_through_the_protocol():
    result = port("--seed", "0", "--steps", "300", "--", *SERVER)
    assert result.exit_code == 0, result.output
    assert "passes at level sessions, with faults" in result.output


def test_the_manuals_examples_run(tmp_path):
    assert run_examples("docs/porting.md", tmp_path) == 3


@pytest.mark.parametrize("defect", ["clocks-before-lock", "commit-on-error"])
def test_faults_of_the_store_cross_the_protocol(defect):
    with closing(Program([*SERVER, "--defect", defect], 120)) as program:
        failure, _ = replay(vectors.load("core")[defect], partial(protocol.Port, program), finish=False)
    assert failure.oracle in ("reply", "state")


def test_a_port_is_sent_nothing_above_its_level_and_no_faults_that_it_did_not_ask_for():
    modest = first_port(
        """assert not any(w in line for w in (b'"cron"', b'"prompt"', b'crash_at', b'"early"'))"""
    )
    assert port("--level", "core", "--seed", "0", "--steps", "600", *modest).exit_code == 0
    result = port("--level", "CRON", *modest)
    assert result.exit_code == 1
    assert "core: " in result.output
    assert "FAILED crash: the port exited with code 1." in result.output
    assert "AssertionError" in result.output


def test_fuzzing_finds_what_the_vectors_do_not_and_the_trace_is_shrunk(monkeypatch):
    monkeypatch.setattr(vectors, "load", lambda level: {})
    wrong = first_port("answer.get('reply', {}).get('deleted') and answer['reply'].update(deleted=False)")
    result = port("--seed", "0", *wrong)
    assert result.exit_code == 1
    assert re.search(r"^Seed \d+ failed", result.output, re.MULTILINE)
    assert re.findall(r"^ {7}(\w+) ", result.output, re.MULTILINE) == ["add", "delete"]
    assert "U8" in result.output


def changed_model(change):
    """The manual's port, after a change to the model that it borrows."""
    return python(FIRST_PORT.replace("for line in", f"import duebook_model as m\n{change}\nfor line in"))


def test_a_wrong_count_is_blamed_on_the_rules_that_count_and_shown_as_json():
    doubled = "for each in state.events: each.count and object.__setattr__(each, 'count', 2 * each.count)"
    result = port("--level", "core", *first_port(doubled))
    assert re.search(r"Rule broken: O1, O4, .*for the `count` of", result.output), result.output
    assert "None" not in result.output and "Event(" not in result.output


def test_a_port_that_is_wrong_on_a_boundary_is_told_which():
    result = port(
        "--level", "core", *changed_model("m.leases.holds = lambda h, ms: h.granted <= ms <= h.until")
    )
    assert "on or beside the boundary of: L2 until" in result.output


def test_a_port_with_other_zone_data_is_told_so():
    other_data = "m.cron.load_zone = lambda name, load=m.cron.load_zone: load(name and load(name) and 'UTC')"
    result = port("--level", "cron", *changed_model(other_data))
    assert "The same commands pass in UTC" in result.output


@pytest.mark.parametrize(
    "change",
    [
        "m.occurrences.scatter = lambda n: int(float(n) * 2654435761) % 2**32",
        "m.claiming.dict = lambda pairs: {'constructor': 0} | dict(pairs)",
    ],
    ids=["numbers are doubles", "an object inherits names"],
)
def test_the_vectors_alone_catch_what_a_port_in_javascript_gets_wrong(change):
    assert port("--level", "core", "--steps", "0", *changed_model(change)).exit_code == 1


def test_a_wrong_refusal_names_its_rule():
    wrong = first_port("answer.get('reply') == {'error': 'frequency_too_high'} and answer.update(reply={})")
    assert "Rule broken: V1, which refuses this with frequency_too_high." in port(*wrong).output


@pytest.mark.parametrize(
    "state", ["None", "[]", "{'events': 3}", "to_json(state) | {'events': [1], 'mark': 'x'}"]
)
def test_a_state_of_any_shape_is_a_failure_and_no_traceback(state):
    result = port(*python(FIRST_PORT.replace("to_json(state)}", f"{state}}}")))
    assert result.exit_code == 1
    assert "Rule broken: " in result.output


@pytest.mark.parametrize(
    ("source", "told"),
    [
        ("raise SystemExit('no database')", "no database"),
        ("print('Starting\\x1b[2J')", 'junk: the port printed "Starting'),
        ("import sys; sys.stdout.buffer.write(b'\\xff\\n')", "junk"),
        ("print('[' * 100_000)", "junk"),
        ("print('[]')", "must be an object"),
        ("while True: print('x' * 65536, end='')", "a line must be shorter"),
        ("""print('{"version": 1, "state": {}}')""", "speaks version 1"),
        ("""print('{"version": 2, "state": {"child": 0}}')""", "child must be true or false"),
        ("import sys; sys.exit('\\x1b[2J' * 100_000)", "\\x1b[2J"),
    ],
)
def test_a_port_that_misbehaves_fails_with_the_reason(source, told):
    result = port(*python(source))
    assert result.exit_code == 1
    assert told in result.output
    assert "\x1b" not in result.output


def test_a_port_that_hangs_is_ended_with_what_it_started():
    source = """
import subprocess, sys, time
child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
print('{"pid": %d}' % child.pid, flush=True)
time.sleep(600)"""
    with closing(Program(python(source)[1:], timeout_s=120)) as program:
        child = psutil.Process(program.ask({}, ["pid"])["pid"])
        program.timeout_s = 0.2
        with pytest.raises(Failure, match="hang: the port gave no answer"):
            program.ask({"more than a pipe holds": "x" * 2**20}, [])
    _, alive = psutil.wait_procs([child], timeout=2)
    assert all(each.status() == psutil.STATUS_ZOMBIE for each in alive)


def test_a_command_that_cannot_start_is_bad_input(tmp_path):
    result = port("--", str(tmp_path / "missing"))
    assert result.exit_code == 2
    assert "cannot be run" in result.output
    assert port().exit_code == 2


@pytest.mark.parametrize(("mark", "said"), [("False", "must not be true or false"), ("0.0", "as an integer")])
def test_a_port_with_the_wrong_json_types_fails(mark, said):
    result = port(
        *python(f"import json; input(); print(json.dumps(dict(version=2, state=dict(mark={mark}))))")
    )
    assert (result.exit_code, said in result.output) == (1, True)


def test_nan_is_no_time_limit():
    assert [port(option, "nan", "--", *SERVER).exit_code for option in ("--seconds", "--timeout")] == [2, 2]
