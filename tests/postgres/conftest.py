from contextlib import closing

import pytest

from support import postgres
from support.stores import operations


@pytest.fixture
def book(postgres_url):
    with closing(operations(postgres_url)) as opened:
        yield opened


@pytest.fixture(scope="module")
def own_server(postgres_server):
    """One that a test may restart."""
    with postgres.Server(**postgres.QUICK) as server:
        yield server
