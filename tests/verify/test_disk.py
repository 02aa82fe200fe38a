"""A short share of EXP-14."""

import apsw
import pytest

from duebook_fuzz.faults.outages import outages


def test_acknowledged_commits_survive_failed_writes_and_power_cuts():
    default = apsw.vfs_names()[0]
    tally = outages(seed=1, stride=20)
    assert not tally.breaches
    assert tally.counts["errors store_unavailable"] > 20
    assert apsw.vfs_names()[0] == default


@pytest.mark.parametrize("synchronous", ["NORMAL", "OFF"])
def test_commits_are_lost_with_fewer_syncs(synchronous):
    breaches = outages(seed=1, stride=100, failures=False, synchronous=synchronous).breaches
    assert "lost" in {kind for kind, _ in breaches}
