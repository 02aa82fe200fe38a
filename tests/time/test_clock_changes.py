"""A seeded share of EXP-2, and what the product assumes of the zone data."""

import importlib.util
import random
from itertools import pairwise
from pathlib import Path

import pytest

from duebook.time.cron import rule as cron
from duebook.time.spans import PROBE_MS
from duebook.time.years import year_like, year_of
from duebook.time.zones import zone_names


@pytest.fixture(scope="module")
def exp02():
    path = Path(__file__).parents[2] / "experiments" / "exp02_cron_clock_changes.py"
    spec = importlib.util.spec_from_file_location("exp02", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture(scope="module")
def changes(exp02):
    return exp02.clock_changes((2400,))


def test_rules_agree_with_a_minute_by_minute_reading(exp02, changes):
    rng = random.Random(5)
    moments = exp02.choose_changes(changes, 50, rng) + exp02.month_ends(zone_names(), 25, rng)
    tally = exp02.run(moments, 10, rng)
    assert tally.wrong == []
    assert tally.holds()


def test_comparison_notices_a_gap_that_is_not_made_up(exp02, changes, monkeypatch):
    monkeypatch.setattr(cron, "MADE_UP_BELOW_MS", 0)
    try:
        gaps = [change for change in changes if change.step_s == 3600][:5]
        assert exp02.run(gaps, 10, random.Random(6)).wrong
    finally:
        cron._after.cache_clear()


def test_no_clock_change_can_hide_between_two_probes(changes):
    gaps_s = [later.at_s - change.at_s for change, later in pairwise(changes) if change.zone == later.zone]
    assert min(gaps_s) * 1000 > PROBE_MS


def test_no_yearly_rule_has_a_gap_too_long_to_be_made_up(changes):
    assert max(change.step_s for change in changes if year_of(change.at_s * 1000) == 2400) < 3 * 3600


def test_no_zone_lists_a_change_in_the_years_taken_as_regular(exp02):
    tables = (exp02.files("tzdata").joinpath("zoneinfo", zone).read_bytes() for zone in zone_names())
    last_year = year_of(max(at_s for data in tables for at_s in exp02.listed_instants(data)) * 1000)
    assert last_year < min(map(year_like, range(3000, 3040)))
