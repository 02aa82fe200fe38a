"""Fixtures for every area: a place for a store, of either kind."""

import sys
import tomllib
from pathlib import Path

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


def _posix_only(name):
    """What a test or a file needs that Windows lacks."""
    if sys.platform != "win32":
        return None
    table = tomllib.loads((Path(__file__).parent / "windows/posix_only.toml").read_text(encoding="utf-8"))
    return next((needs for needs, names in table.items() if name.startswith(tuple(names))), None)


def pytest_ignore_collect(collection_path):
    return True if _posix_only(collection_path.name) else None


def pytest_runtest_setup(item):
    if needs := _posix_only(item.name):
        pytest.skip(f"needs {needs}")
