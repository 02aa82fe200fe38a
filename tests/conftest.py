"""Fixtures for every area: a place for a store, of either kind."""

import pytest

from support import postgres


@pytest.fixture(scope="session")
def postgres_server(tmp_path_factory):
    """Shared by all tests, so never restart it. Start a `postgres.Server` of your own for that."""
    postgres.require_postgres()
    with (
        pytest.MonkeyPatch.context() as patch,
        postgres.Server(**postgres.QUICK, max_connections=200) as server,
    ):
        patch.setenv(
            "XDG_STATE_HOME", str(tmp_path_factory.mktemp("state"))
        )  # where holders keep their locks
        yield server


@pytest.fixture
def postgres_url(postgres_server):
    """The URL of a store that has yet to be made, in a schema of its own."""
    return postgres.in_new_schema(postgres_server.url)


@pytest.fixture(params=["sqlite", "postgres"])
def location(request, tmp_path):
    """Runs a test once on each kind of store."""
    return (
        str(tmp_path / "duebook.db") if request.param == "sqlite" else request.getfixturevalue("postgres_url")
    )
