from random import Random

import pytest
from click.testing import CliRunner

from duebook.core.records import Holder
from duebook_fuzz import patching
from duebook_fuzz.cli import main
from duebook_fuzz.defects import DEFECTS, Defect, applied
from duebook_fuzz.defects.detection import detect
from duebook_fuzz.patching import Patch, StalePatchError

HOLDS = "duebook.core.records:Holder.holds"


def test_every_defect_still_fits_the_product_and_comes_off_again():
    assert len(DEFECTS) >= 25
    for name in DEFECTS:
        with applied(name):
            pass
    assert detect(None, 0, steps=600).oracle is None


@pytest.mark.parametrize("name", Random(0).sample(list(DEFECTS), 8))
def test_a_seeded_share_of_the_defects_is_caught(name):
    assert detect(name, 0, steps=60_000).oracle


@pytest.mark.parametrize(
    ("name", "invariant"),
    [("settle-before-acting", "I5"), ("event-outside-transaction", "I11"), ("clear-leases-at-start", "I6")],
)
def test_the_invariant_that_the_product_breaks_is_named(name, invariant):
    assert detect(name, 0, steps=60_000).invariant == invariant


def test_wall_clock_leases_show_only_under_clock_faults():
    assert detect("leases-on-wall-clock", 0, steps=60_000).oracle
    assert detect("leases-on-wall-clock", 0, steps=1_000, clock_faults=False).oracle is None


def test_a_patch_ignores_layout_and_lasts_only_for_its_block():
    holder = Holder("w", granted=0, until=10)
    with patching.patched(HOLDS, [Patch(HOLDS, "(self\n  .until)  # the end", "11")]):
        assert holder.holds(10)
    assert not holder.holds(10)


@pytest.mark.parametrize(
    "patch",
    [
        Patch(HOLDS, "self.gone", "0"),
        Patch(HOLDS, "self", "None"),
        Patch("duebook.core.records:Holder.gone", "0", "1"),
        Patch("duebook.core.gone:holds", "0", "1"),
        Patch("duebook.store.queries:Queries.ready", "ORDER BY gone", ""),
    ],
)
def test_a_patch_that_does_not_match_once_fails_loudly(patch, monkeypatch):
    monkeypatch.setitem(DEFECTS, "commit-on-error", Defect("", (patch,), False))
    with pytest.raises(StalePatchError), applied("commit-on-error"):
        pass
    result = CliRunner().invoke(main, ["defects", "commit-on-error"])
    assert result.exit_code == 2
    assert "no longer fits" in result.output


def test_the_command_fails_when_a_defect_survives():
    caught = CliRunner().invoke(main, ["defects", "Mark-Follows-Clock"])
    assert (caught.exit_code, caught.output.splitlines()[-1]) == (0, "Caught: 1 of 1.")
    blind = CliRunner().invoke(
        main, ["defects", "mark-follows-clock", "--no-clock-faults", "--seconds", "0.2"]
    )
    assert (blind.exit_code, blind.output.splitlines()[-1]) == (1, "Not caught: mark-follows-clock.")
