import ast
import sys
from collections import Counter
from pathlib import Path
from random import Random

import pytest
from click.testing import CliRunner

from duebook_fuzz.campaign import fuzz
from duebook_fuzz.cli import main
from duebook_fuzz.mutants import hunt
from duebook_fuzz.mutants.crowd import crowds, kills
from duebook_fuzz.mutants.hunt import Ledger, Round
from duebook_fuzz.mutants.operators import alterations, sql_alterations
from duebook_fuzz.mutants.population import PARTS, population
from duebook_fuzz.mutants.reviews import EQUIVALENT, reviews
from duebook_fuzz.mutants.score import Score
from duebook_fuzz.mutants.survey import record, survey
from duebook_fuzz.mutants.trial import TIMEOUT, trial
from duebook_fuzz.oracles.coverage import rule_counts
from duebook_fuzz.subject.product import Product

SPECIFICATION = (Path(__file__).parents[2] / "model" / "SPEC.md").read_text(encoding="utf-8")
forks = pytest.mark.skipif(sys.platform == "win32", reason="a trial forks")


@pytest.fixture(scope="module")
def mutants():
    return {mutant.name: mutant for part in PARTS for mutant in population(part)}


def test_every_rule_of_the_specification_is_reached():
    tally = fuzz(None, range(40), run_steps=300)
    counts = rule_counts(SPECIFICATION, tally.marks)
    assert tally.finding is None
    assert len(counts) > 60
    assert [rule for rule, count in counts.items() if not count] == []


def test_a_rule_that_the_model_does_not_mark_counts_as_unreached():
    assert rule_counts("- **A1** One.\n- **A10** Two.", Counter({"A1": 2, "A1 end +0": 1})) == {
        "A1": 3,
        "A10": 0,
    }


def test_a_function_is_altered_but_not_its_messages():
    source = "def f(d, a):\n if a < 2:\n  raise Refused(a + 1)"
    changes = [(ast.unparse(old), ast.unparse(new)) for old, new, _ in alterations(ast.parse(source).body[0])]
    assert changes == [
        ("a < 2", "True"),
        ("a < 2", "False"),
        ("a < 2", "a <= 2"),
        ("2", "3"),
        ("raise Refused(a + 1)", "pass"),
    ]


def test_a_predicate_is_moved_and_forced_both_ways():
    text = "SELECT 1 WHERE id <= ?1"
    assert [text[:start] + new + text[end:] for start, end, new in sql_alterations(text)] == [
        "SELECT 1 WHERE id < ?1",
        "SELECT 1 WHERE (id <= ?1 OR 1)",
        "SELECT 1 WHERE (id <= ?1 AND 0)",
    ]


def test_probes_change_nothing_and_see_most_mutants(mutants):
    found = survey([mutant for mutant in mutants.values() if mutant.part != "model"], range(2))
    assert len(found) > 600
    assert not found[
        mutants["core transitions:_set_aside: restage(change, schedule) => pass"].name
    ]  # only a damaged store gets there


@forks
def test_a_mutant_dies_in_its_own_process(mutants):
    mutant = mutants["core transitions:start_fire: fire.attempt += 1 => pass"]
    assert trial(mutant, survey([mutant], range(2))[mutant.name], 600) in ("reply", "state")
    assert fuzz(Product, [0], run_steps=100).finding is None


@forks
def test_a_crowd_loses_just_the_mutants_that_die_alone(mutants):
    harmless = [mutant for mutant in mutants.values() if reviews().get(mutant.name) == EQUIVALENT]
    harmful = mutants["core transitions:start_fire: fire.attempt += 1 => pass"]
    (crowd,) = crowds([mutant for mutant in harmless if mutant.part != "model"], Random(0))
    assert len(crowd) > 20
    assert list(dict(kills(sorted([*crowd, harmful]), [record(0)]))) == [harmful]


@forks
def test_a_mutant_that_hangs_is_killed_by_the_timeout(mutants):
    endless = mutants["sql lanes: WHERE name IS NOT NULL => OR 1"]
    assert trial(endless, survey([endless], range(1))[endless.name], 300) == TIMEOUT


@forks
def test_a_hunt_goes_on_from_its_ledger(tmp_path, monkeypatch):
    monkeypatch.setattr(hunt, "ROUNDS", (Round(range(2), 400),))
    arguments = ["mutants", "--match", ": fire.attempt + 1 => fire.attempt - 1", "--rounds", "1"]
    arguments += ["--ledger", str(tmp_path / "ledger")]
    first, second = CliRunner().invoke(main, arguments), CliRunner().invoke(main, arguments)
    assert (first.exit_code, second.exit_code) == (0, 0)
    assert "By oracle: I5 1" in first.stdout
    assert first.stdout == second.stdout
    assert "Round 1" in first.stderr and not second.stderr


def test_survivors_and_wrong_reviews_fail_a_score(mutants):
    reviewed = next(mutant for mutant in mutants.values() if mutant.name in reviews())
    others = [mutant for mutant in mutants.values() if mutant.name not in reviews()][:20]
    ledger = Ledger()
    for mutant in others[:18]:
        ledger.record(mutant.name, 0, "I1")
    assert not Score([reviewed, *others], ledger).passed
    ledger.record(others[18].name, 0, "state")
    assert Score([reviewed, *others], ledger).passed
    ledger.record(reviewed.name, 0, "state")
    assert not Score([reviewed, *others], ledger).passed
