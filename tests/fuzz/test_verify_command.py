import subprocess
import sys

import pytest
from click.testing import CliRunner

from duebook.core.records import Holder
from duebook_fuzz.cli import main
from duebook_fuzz.trace import Trace


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def verify(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def test_a_clean_run_says_what_it_covered():
    result = verify("fuzz", "--seed", "7", "--seeds", "2", "--steps", "200")
    assert result.exit_code == 0
    assert "seeds 7 to 8" in result.output


def test_a_failure_shrinks_to_a_short_timeline_that_replays(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Holder, "holds", lambda holder, steady_ms: True)
        found = verify("fuzz", "--seed", "1", "--seeds", "5")
        (saved,) = tmp_path.glob("duebook-fuzz-*.json")
        again = verify("replay", str(saved))
    assert (found.exit_code, again.exit_code) == (1, 1)
    assert len(Trace.load(saved).moves) <= 4
    assert 'reason="lapsed"' in again.output
    assert again.output in found.output
    assert verify("replay", str(saved)).exit_code == 0


@pytest.mark.parametrize("text", ["", "[]", '{"limits": {"size": 1}, "moves": []}'])
def test_a_file_that_is_no_trace_is_refused(tmp_path, text):
    (tmp_path / "bad.json").write_text(text)
    result = verify("replay", "bad.json")
    assert result.exit_code == 2
    assert "is not a trace" in result.output


def test_a_store_file_is_never_fuzzed(tmp_path):
    result = verify("fuzz", "--store", "precious.db")
    assert result.exit_code == 2
    assert list(tmp_path.iterdir()) == []


def test_a_missing_extra_is_named():
    without_croniter = "import sys; sys.modules['croniter'] = None; from duebook_fuzz.cli import main; main()"
    result = subprocess.run([sys.executable, "-c", without_croniter, "fuzz"], capture_output=True, text=True)
    assert result.returncode == 2
    assert "pip install '.[verify]'" in result.stderr
