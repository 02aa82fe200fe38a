"""Start processes that outlive their starter, its terminal and its signals.

A detached process runs a module that calls `serve`. It is given one request and gives one reply, both on a
private channel, so that neither shows in its arguments or environment.
"""

import contextlib
import io
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from typing import IO, NoReturn

if sys.platform == "linux":
    from duebook.process.forker import Forker, fork_on_request

FLAG = "--duebook-detached"
"""Tells a detached process from the other descendants of a command that started it."""


class Detacher:
    def __init__(self, module: str, env: Mapping[str, str], *options: str) -> None:
        self._argv = [sys.executable, "-P", "-m", module, FLAG, *options]
        self._env = env
        if sys.platform == "linux":
            self._forker = Forker(lambda stdin: self._spawn(stdin, subprocess.DEVNULL))

    def start(self, request: bytes) -> IO[bytes]:
        """The stream that holds the reply, as one line, and ends when the detached process does."""
        if sys.platform == "linux":
            return self._forker.start(request + b"\n")
        process = self._spawn(subprocess.PIPE, subprocess.PIPE)
        assert process.stdin and process.stdout
        threading.Thread(target=process.wait, daemon=True).start()
        with contextlib.suppress(OSError), process.stdin:
            process.stdin.write(request + b"\n")
        return process.stdout

    def close(self) -> None:
        """Detached processes go on."""
        if sys.platform == "linux":
            self._forker.close()

    def _spawn(self, stdin: int, stdout: int) -> "subprocess.Popen[bytes]":
        def spawn(flags: int) -> "subprocess.Popen[bytes]":
            return subprocess.Popen(
                self._argv,
                stdin=stdin,
                stdout=stdout,
                stderr=subprocess.DEVNULL,
                env=self._env,
                start_new_session=True,
                creationflags=flags,
            )

        if sys.platform == "win32":
            own_console = subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP
            # A job object around this process may forbid breaking away.
            with contextlib.suppress(PermissionError):
                return spawn(own_console | subprocess.CREATE_BREAKAWAY_FROM_JOB)
            return spawn(own_console)
        return spawn(0)


def serve(handle: Callable[[bytes, Callable[[bytes], None]], None]) -> NoReturn:
    """The detached side: call `handle(request, reply)`, in a process of its own for each request."""
    os.chdir(os.sep)
    if sys.platform != "win32":
        # What `nohup` or a shell's `&` ignored for the worker must not stay ignored for every command.
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGCHLD):
            signal.signal(number, signal.SIG_DFL)
    source, sink = 0, 1
    if sys.platform == "linux":
        source = sink = fork_on_request()

    def reply(text: bytes) -> None:
        with contextlib.suppress(OSError):  # The starter may be gone.
            os.write(sink, text + b"\n")

    try:
        handle(io.BufferedReader(io.FileIO(source, closefd=False)).readline(), reply)
    finally:
        os._exit(0)
