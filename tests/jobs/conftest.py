import pytest

from support.jobs import SteppedWorker


@pytest.fixture
def worker(tmp_path):
    """Its store lies in its jobs' working folder."""
    worker = SteppedWorker(tmp_path / "book.db", tmp_path, lease_ms=600)
    yield worker
    worker.close()
