import pytest

from support.cli import Cli


@pytest.fixture
def cli(tmp_path):
    with Cli(tmp_path / "duebook.db", tmp_path) as cli:
        yield cli
