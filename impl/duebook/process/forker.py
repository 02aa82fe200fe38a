"""The forker: a process that has loaded a module once, and forks a detached child for each request.

A fork costs far less than a new interpreter. It is for Linux only: macOS libraries are not safe after one.
"""

import contextlib
import gc
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import IO

assert sys.platform == "linux"


class Forker:
    """The starter's side. `spawn(stdin)` starts a process that calls `fork_on_request`, when one is first needed."""

    def __init__(self, spawn: Callable[[int], "subprocess.Popen[bytes]"]) -> None:
        self._spawn = spawn
        self._lock = threading.Lock()
        self._requests: socket.socket | None = None

    def start(self, request: bytes) -> IO[bytes]:
        # The child itself holds the other end, so its exit is seen here also if the forker has died.
        ours, theirs = _pair()
        with ours:
            with theirs:
                self._hand_over(theirs)
            with contextlib.suppress(ConnectionError):
                ours.sendall(request, socket.MSG_NOSIGNAL)
            return ours.makefile("rb")

    def close(self) -> None:
        with self._lock:
            self._dismiss()

    def _hand_over(self, channel: socket.socket) -> None:
        with self._lock:
            if self._requests is None:
                ours, theirs = _pair()
                with theirs:
                    process = self._spawn(theirs.fileno())
                self._requests = ours
                threading.Thread(target=process.wait, name="duebook-forker", daemon=True).start()
            try:
                socket.send_fds(self._requests, [b"."], [channel.fileno()], socket.MSG_NOSIGNAL)
            except ConnectionError:
                self._dismiss()

    def _dismiss(self) -> None:
        if self._requests is not None:
            # Closing alone would not do: a task's forked child may hold a copy.
            with self._requests, contextlib.suppress(OSError):
                self._requests.shutdown(socket.SHUT_RDWR)
            self._requests = None


def _pair() -> tuple[socket.socket, socket.socket]:
    """Blocking, whatever default timeout the application has set."""
    pair = socket.socketpair()
    for end in pair:
        end.setblocking(True)
    return pair


def fork_on_request() -> int:
    """Returns only in a child, with that child's channel. The forker exits when its starter is gone."""
    requests = socket.socket(fileno=os.dup(0))
    os.dup2(2, 0)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The system reaps the children.
    gc.freeze()  # A collection in a child would copy every page that it looked at.
    while channels := socket.recv_fds(requests, 1, 1)[1]:
        if os.fork() == 0:
            requests.close()
            os.setsid()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            os.set_inheritable(channels[0], False)
            return channels[0]
        os.close(channels[0])
    os._exit(0)
