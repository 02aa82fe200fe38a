import pytest

import duebook


@pytest.fixture
def clock():
    return duebook.ManualClock("2030-01-07T00:00:00Z")  # a Monday


@pytest.fixture
def book(location, clock):
    """On each kind of store, with time that moves only when told to."""
    with duebook.open(location, clock=clock) as book:
        yield book


@pytest.fixture
def live(tmp_path):
    """In real time."""
    with duebook.open(tmp_path / "live.db") as book:
        yield book
