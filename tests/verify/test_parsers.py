"""A short share of EXP-15, and the inputs that it has found."""

import pytest

import duebook
from duebook_fuzz.faults.controls import PARSER_DEFECTS
from duebook_fuzz.faults.doors import DOORS
from duebook_fuzz.faults.parsers import fuzz_door
from duebook_fuzz.patching import patched


@pytest.mark.parametrize("door", DOORS)
def test_any_input_is_accepted_or_refused_cleanly(door):
    found = fuzz_door(door, seed=1, mutations=400, examples=25)
    assert not found.breaches
    assert found.accepted and found.refused


@pytest.mark.parametrize(("door", "defect"), PARSER_DEFECTS.values(), ids=PARSER_DEFECTS)
def test_a_missing_guard_is_noticed(door, defect):
    with patched(defect.target, [defect]):
        assert any(fuzz_door(door, seed, mutations=500, examples=0).breaches for seed in range(20))


def test_an_unknown_option_is_shown_escaped_and_cut_short():
    with pytest.raises(duebook.Refused) as refusal:
        duebook.Plan("report", after=60, **{"\x1b[2J" * 1000: 1})
    assert refusal.value.message.isprintable()
    assert len(refusal.value.message) < 500
