"""Start a process that outlives its starter, its terminal and its signals.

It talks with its starter on its standard input and output, so that nothing shows in its arguments or environment.
"""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Mapping

FLAG = "--duebook-detached"
"""Tells a detached process from the other descendants of a command that started it."""


def start_detached(module: str, env: Mapping[str, str]) -> "subprocess.Popen[bytes]":
    """The module must call `settle_in`."""

    def spawn(flags: int) -> "subprocess.Popen[bytes]":
        return subprocess.Popen(
            [sys.executable, "-P", "-m", module, FLAG],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=env,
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


def settle_in() -> None:
    """Shed what a detached process has inherited."""
    os.chdir(os.sep)
    if sys.platform != "win32":
        # What `nohup` or a shell's `&` ignored for the worker must not stay ignored for every command.
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGCHLD):
            signal.signal(number, signal.SIG_DFL)
