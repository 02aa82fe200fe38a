"""Release 0.1.0, taken from the repository's history, for the experiments that compare with it."""

import io
import os
import subprocess
import tarfile
from pathlib import Path

COMMIT = "12c0634"
_PARTS = ("impl", "model", "fuzz")


def released(folder: Path) -> dict[str, str]:
    """Unpack it into a folder. Returns the environment in which this Python imports it in place of the checkout."""
    command = ["git", "-C", str(Path(__file__).parents[1]), "archive", COMMIT, *_PARTS]
    with tarfile.open(fileobj=io.BytesIO(subprocess.check_output(command))) as archive:
        archive.extractall(folder, filter="data")
    return {**os.environ, "PYTHONPATH": os.pathsep.join(str(folder / part) for part in _PARTS)}


def versions(folder: Path) -> dict[str, dict[str, str]]:
    """For "now" and "0.1.0", an environment in which `import duebook` gives that version."""
    return {"now": dict(os.environ), "0.1.0": released(folder)}
