"""A short share of `duebook-verify simulate`. EXP-34 is the whole."""

import json

import pytest
from click.testing import CliRunner

from duebook_fuzz.cli import main
from duebook_fuzz.simulate.defects import DEFECTS, applied
from duebook_fuzz.simulate.scenario import draw
from duebook_fuzz.simulate.trial import play


def simulate(*words):
    return CliRunner().invoke(main, ["simulate", *map(str, words)])


def test_the_worker_keeps_its_promises():
    done = simulate("--seed", 0, "--seeds", 12)
    assert done.exit_code == 0 and all(word in done.output for word in ("stopped", "killed", "prompts")), (
        done.output
    )


def test_a_seed_gives_one_run():
    first, second = play(draw(6)), play(draw(6))
    assert first.story and first == second


def test_settling_and_stepping_overlap_on_postgres(postgres_server):
    done = simulate("--seed", 0, "--seeds", 3, "--store", postgres_server.url)
    assert done.exit_code == 0 and "overlaps" in done.output, done.output


@pytest.mark.parametrize("name", DEFECTS)
def test_a_defect_still_fits_the_worker(name):
    """`applied` raises if the code that a defect replaces is no longer there."""
    with applied(name):
        assert DEFECTS[name].patches


def test_a_failure_is_shrunk_saved_and_played_again(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    defect = ("--defect", "idle-children-stay")
    found = simulate("--seed", 0, "--seeds", 20, *defect)
    assert found.exit_code == 1 and "Broken: rests-when-idle" in found.output
    (saved,) = tmp_path.glob("*.json")
    assert len(json.loads(saved.read_text())["happenings"]) <= 2
    assert (simulate("--replay", saved, *defect).exit_code, simulate("--replay", saved).exit_code) == (1, 0)
