"""The prover follows every path, and a broken rule gives a counterexample."""

import pytest
from click.testing import CliRunner

from duebook_fuzz.cli import main
from duebook_fuzz.prove.periods import Unit
from duebook_fuzz.prove.symbolic import explore
from duebook_fuzz.prove.theorems import THEOREMS, prove


def test_the_one_value_that_breaks_a_claim_is_found_behind_its_branches():
    def theorem(p):
        x, y = p.integer("x"), p.integer("y", 7)
        if max(x, y) == x and x - y == 10**12:
            p.claim(y != 2**53, "y is not that")

    assert explore(theorem).counterexample == ("y is not that", {"x": 2**53 + 10**12, "y": 2**53})


@pytest.mark.parametrize(("a", "b"), [(0, 0), (1999, 1), (2000, 3500), (999, 1000), (7001, 7001)])
def test_times_in_periods_add_and_divide_as_integers_do(a, b):
    def theorem(p):
        unit = Unit(p, "period", 1000)
        p.assume(unit.period - 999 == 1)
        x, y = (number // 1000 * unit.period + number % 1000 for number in (a, b))
        for found, right in [(x + y, a + b), (x - y, a - b)]:
            p.claim(found // unit.period == right // 1000, "the quotient")
            p.claim(found % unit.period == right % 1000, "the remainder")
        p.claim(
            [bool(each) for each in (x < y, x <= y, x > y, x >= y)] == [a < b, a <= b, a > b, a >= b], "order"
        )

    assert explore(theorem) == (1, 5, None)


def test_the_command_proves_a_theorem_and_refutes_its_controls():
    result = CliRunner().invoke(main, ["prove", "lease"])
    assert result.exit_code == 0
    assert (result.output.count("Proved"), result.output.count("It is false")) == (1, 2)


@pytest.mark.parametrize("name", ["fence", "partition", "rate"])
def test_a_broken_rule_gives_a_counterexample(name):
    theorem = THEOREMS[name]
    assert all(prove(theorem, broken).counterexample for broken in theorem.controls.values())
