"""`make bench`: the hot paths under pytest-benchmark, for comparing one commit with another.

EXP-5 is the comparison with peers. Both time the functions in experiments/peers.
"""

import itertools
import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parent.parent / "experiments"))
from peers import sqlite

WORK = [
    (sqlite.drain_duebook, 30_000),
    (sqlite.drain_duebook_async, 30_000),
    (sqlite.drain_duebook_cron, 30_000),
    (sqlite.drain_duebook_scattered, 30_000),
    (sqlite.create_duebook, 2000),
    (sqlite.create_duebook_in_bulk, 100_000),
]


@pytest.fixture
def fresh_path(tmp_path):
    numbers = itertools.count()
    return lambda: str(tmp_path / f"{next(numbers)}.db")


@pytest.mark.parametrize(("work", "n"), WORK, ids=[work.__name__ for work, _ in WORK])
def test_speed(benchmark, fresh_path, work, n):
    """The table's times include filling the store; `per_second` in the saved data does not."""
    benchmark.extra_info["per_second"] = benchmark.pedantic(lambda: work(fresh_path(), n), rounds=3)
    assert benchmark.extra_info["per_second"] > 0


def test_draining_is_five_times_as_fast_as_apscheduler(benchmark, fresh_path):
    theirs = sqlite.drain_apscheduler(fresh_path(), 30_000)
    ours = benchmark.pedantic(lambda: sqlite.drain_duebook(fresh_path(), 30_000), rounds=1)
    benchmark.extra_info.update(duebook=ours, apscheduler=theirs)
    print(f"\nDuebook {ours:,.0f}/s, APScheduler {theirs:,.0f}/s: {ours / theirs:.1f}x")
    assert ours >= 5 * theirs
