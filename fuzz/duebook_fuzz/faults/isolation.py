"""Namespaces for a run: its own small disk to fill, and its own pids and loopback, so that it can harm nothing else.

Every process in them ends when the command does.
"""

import glob
import shutil
import subprocess
import tempfile
from pathlib import Path

_UNSHARE = (
    "unshare",
    "--map-root-user",
    "--mount",
    "--net",
    "--pid",
    "--fork",
    "--mount-proc",
    "--kill-child",
)
# The shell stays as process 1, to reap orphans. A killed process leaves libfaketime's files in /dev/shm.
_SETUP = (
    "mkdir disk && mount -t tmpfs -o size=64m tmpfs disk && mount -t tmpfs tmpfs /dev/shm"
    ' && ip link set lo up && "$@"; exit $?'
)


def isolated(command: list[str], folder: Path, timeout_s: float) -> "subprocess.CompletedProcess[str]":
    """Run a command in `folder`, where `disk` is then a file system of its own."""
    whole = [*_UNSHARE, "sh", "-c", _SETUP, "sh", *command]
    return subprocess.run(whole, cwd=folder, capture_output=True, text=True, timeout=timeout_s, check=False)


def faketime_library() -> str | None:
    found = (glob.glob(f"/usr/{lib}/faketime/libfaketimeMT.so.1") for lib in ("lib*", "lib/*", "local/lib"))
    return next((paths[0] for paths in found if paths), None)


def what_is_missing() -> str | None:
    """Why real processes cannot be put under faults here, or None."""
    if faketime_library() is None:
        return "libfaketime is not installed (Debian: apt-get install libfaketime)."
    if absent := [program for program in ("unshare", "ip", "flock") if shutil.which(program) is None]:
        return f"{' and '.join(absent)} must be installed (Debian: util-linux and iproute2)."
    with tempfile.TemporaryDirectory() as folder:
        trial = isolated(["true"], Path(folder), 60)
    return (
        f"A tmpfs cannot be mounted in a private namespace: {trial.stderr.strip()}"
        if trial.returncode
        else None
    )
