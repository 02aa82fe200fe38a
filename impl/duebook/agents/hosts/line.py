"""The line to a host's attendant: a socket that only this user can reach, and JSON a line each way."""

import json
import os
import socket
import sys

TYPE_CHECKING = False  # Importing `typing` would add a tenth to a hook's time.
if TYPE_CHECKING:
    from typing import Any


def address(host_pid: int) -> str:
    """Relative to the adapter's `run` folder, since a socket's whole path may be only about 100 bytes."""
    return f"{host_pid}.sock"


def connect(folder: str, host_pid: int) -> socket.socket:
    """Starts the attendant if there is none. This leaves the process in the adapter's `run` folder."""
    run = os.path.join(folder, "run")
    if not os.path.isdir(run):
        os.stat(os.path.join(folder, "adapter.json"))  # An adapter that was removed stays removed.
        os.makedirs(run, mode=0o700, exist_ok=True)
    os.chdir(run)
    return _dial(host_pid) or _start(folder, host_pid)


def send(line: socket.socket, message: "dict[str, Any]") -> None:
    line.sendall(json.dumps(message).encode() + b"\n")


def receive(line: socket.socket) -> "Any":
    """The two sides take turns, so nothing is ever waiting behind a message."""
    with line.makefile("rb") as reader:
        if not (text := reader.readline()):
            raise EOFError
    return json.loads(text)


def _dial(host_pid: int) -> socket.socket | None:
    line = socket.socket(socket.AF_UNIX)
    if line.connect_ex(address(host_pid)) == 0:
        return line
    line.close()
    return None


def _start(folder: str, host_pid: int) -> socket.socket:
    import contextlib
    import fcntl
    import subprocess

    turn = os.open(".", os.O_RDONLY)
    try:
        fcntl.flock(turn, fcntl.LOCK_EX)  # A host runs several hooks at once.
        if line := _dial(host_pid):
            return line
        with contextlib.suppress(FileNotFoundError):
            os.unlink(address(host_pid))
        # Listening begins here, so callers queue while the attendant starts, and are cut off if it cannot.
        with socket.socket(socket.AF_UNIX) as listener, open("attendant.log", "ab") as log:
            listener.bind(address(host_pid))
            listener.listen()
            line = socket.socket(socket.AF_UNIX)
            line.connect(address(host_pid))
            command = [sys.executable, "-P", "-m", f"{__package__}.attendant", folder, str(host_pid)]
            subprocess.run(command, stdin=listener.fileno(), stdout=log, stderr=log, start_new_session=True)
        return line
    finally:
        os.close(turn)
