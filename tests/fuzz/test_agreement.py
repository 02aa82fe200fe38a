from functools import partial
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.stateful import run_state_machine_as_test

from duebook_fuzz.campaign import fuzz, replay
from duebook_fuzz.marks import expected_marks
from duebook_fuzz.stateful import state_machine
from duebook_fuzz.subject.product import Product, mixed_product
from duebook_fuzz.timeline import timeline
from duebook_fuzz.trace import Trace

FOUND = Path(__file__).parent / "found"


def described(finding):
    last_moves = timeline(finding.trace, finding.failure)[-3000:]
    return f"{last_moves}\nTo shrink it: duebook-verify fuzz --seed {finding.seed} --seeds 1"


def test_the_product_agrees_with_the_model_and_every_rule_is_reached():
    tally = fuzz(mixed_product, range(30), run_steps=350)
    assert tally.finding is None, described(tally.finding)
    rules = {mark.split()[0] for mark in expected_marks()}
    assert rules - {mark.split()[0] for mark in tally.marks} == set()
    assert tally.marks["peek sleep"] > 100


def test_the_product_agrees_with_the_model_when_hypothesis_drives():
    quick = settings(
        max_examples=20,
        stateful_step_count=150,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(state_machine(Product), settings=quick)


def test_postgresql_agrees_with_the_model_when_it_adds_in_one_round_trip(postgres_server):
    tally = fuzz(partial(Product, url=postgres_server.url), range(6), run_steps=100)
    assert tally.finding is None, described(tally.finding)
    assert tally.marks["add in one trip"]


@pytest.mark.parametrize("path", sorted(FOUND.glob("*.json")), ids=lambda path: path.stem)
def test_a_trace_that_once_showed_a_fault_passes(path):
    failure, _ = replay(Trace.load(path), Product)
    assert failure is None
