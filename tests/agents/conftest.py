import json
import subprocess
import sys

import pytest

import duebook
from duebook.process.sandbox import sandbox_problem


@pytest.fixture
def store(tmp_path):
    return str(tmp_path / "store" / "book.db")


@pytest.fixture
def clock():
    return duebook.ManualClock("2030-01-01T00:00:00Z")


@pytest.fixture
def book(store, clock, monkeypatch):
    monkeypatch.setenv("TZ", "Europe/Berlin")
    with duebook.open(store, clock=clock) as opened:
        yield opened


@pytest.fixture
def real_book(store):
    """On the machine's clocks, for tests in which other processes use the store."""
    with duebook.open(store) as opened:
        yield opened


@pytest.fixture
def tools(book):
    return duebook.Tools(book, "s1")


@pytest.fixture
def inbox(book):
    with duebook.Inbox(book, "s1") as opened:
        yield opened


@pytest.fixture(scope="session")
def sandbox():
    if problem := sandbox_problem():
        pytest.skip(f"no sandbox here: {problem}")


@pytest.fixture
def cli(store, tmp_path, monkeypatch):
    """Runs `duebook`, and gives its output; with --json, parsed; after a failure, its message."""
    monkeypatch.delenv("DUEBOOK_SESSION", raising=False)

    def run(*words, code=0):
        command = [sys.executable, "-m", "duebook", "--store", store, *words]
        done = subprocess.run(command, capture_output=True, encoding="utf-8", cwd=tmp_path)
        assert done.returncode == code, done.stderr
        return done.stderr if code else json.loads(done.stdout) if "--json" in words else done.stdout

    return run
