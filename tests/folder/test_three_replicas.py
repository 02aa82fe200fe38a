import subprocess
import sys

from support.docs import ROOT


def test_the_weekday_report_runs_once_per_occurrence_through_kills():
    command = [sys.executable, ROOT / "experiments" / "exp08_three_replicas.py", "--quick"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "6 fires, 6 reports, 0 problems" in done.stdout
