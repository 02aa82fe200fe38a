"""Duebook 0.1.0, from this repository's history, as a control."""

import os
import subprocess
from pathlib import Path

RELEASE = "12c0634"


def versions(scratch: Path) -> dict[str, dict[str, str]]:
    """For "now" and "0.1.0", an environment in which `import duebook` gives that version."""
    root = Path(__file__).parents[2]
    archive = subprocess.check_output(["git", "-C", root, "archive", RELEASE, "impl"])
    subprocess.run(["tar", "-x", "-C", scratch], input=archive, check=True)
    return {
        name: {**os.environ, "PYTHONPATH": str(home / "impl")}
        for name, home in (("now", root), ("0.1.0", scratch))
    }
