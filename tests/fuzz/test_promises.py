import pytest

from duebook_fuzz.campaign import fuzz
from duebook_fuzz.defects.old_rules import OLD_RULES, restored
from duebook_fuzz.explore.search import Bounds, survey


def test_every_promise_inside_the_model_has_an_old_rule_that_broke_it():
    assert {rule.promise for rule in OLD_RULES.values()} == {"P2", "P3", "P4", "P5", "P6", "P7"}


@pytest.mark.parametrize("name", OLD_RULES)
def test_an_old_rule_is_caught_by_its_promise(name):
    with restored(name):
        findings = (fuzz(None, [seed], run_steps=300).finding for seed in range(300))
        assert any(finding and finding.failure.oracle == OLD_RULES[name].promise for finding in findings)


@pytest.mark.parametrize(
    "name", ["fire-keeps-action", "postponed-runs-twice", "costly-task-starves", "news-goes-stale"]
)
def test_the_search_of_small_worlds_checks_the_promises_too(name):
    with restored(name):
        failure, _ = survey(OLD_RULES[name].world, Bounds(ticks=1, upsets=1)).breach
    assert failure.oracle == OLD_RULES[name].promise
