import pytest

import duebook
from support.cli import Cli


@pytest.fixture
def cli(tmp_path):
    """With a home of its own, so that no real adapter, service or tally is seen."""
    home = tmp_path / "home"
    home.mkdir()
    homes = {name: str(home / name) for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "DSH_HOME")}
    homes |= {"XDG_CONFIG_HOME": str(home / "config"), "XDG_STATE_HOME": str(home / "state")}
    with Cli(tmp_path / "duebook.db", tmp_path, HOME=str(home), **homes) as cli:
        yield cli


@pytest.fixture
def clock():
    return duebook.ManualClock()


@pytest.fixture
def book(location, clock):
    with duebook.open(location, clock=clock) as book:
        yield book
