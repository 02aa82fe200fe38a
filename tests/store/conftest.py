from contextlib import closing

import pytest

from duebook.time.manual import ManualClock
from support.stores import operations


@pytest.fixture
def clock():
    return ManualClock()


@pytest.fixture
def book(location, clock):
    with closing(operations(location, clock)) as opened:
        yield opened
