"""Start processes that outlive their starter, its terminal and its signals.

A detached process runs a module's `serve`. It is given one request and gives one reply, both on a
private channel, so that neither shows in its arguments or environment.
"""

import contextlib
import gc
import io
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from typing import NoReturn

FLAG = "--duebook-detached"
"""Tells a detached process from the other descendants of a command that started it."""

Handler = Callable[[bytes, Callable[[bytes], None]], None]

# Forking a loaded interpreter costs a hundredth of starting one. macOS system libraries are not safe after it.
_FORKS = sys.platform == "linux"


class Detacher:
    """On Linux the module is loaded once, in a *nursery* process that forks a child for each request."""

    def __init__(self, module: str, env: Mapping[str, str], *options: str) -> None:
        self._argv = [sys.executable, "-P", "-m", module, FLAG, *options]
        self._env = env
        self._lock = threading.Lock()
        self._nursery: socket.socket | None = None
        self._closed = False

    def run(self, request: bytes) -> bytes:
        """Wait until the detached process has ended. Its reply is empty if it died before it gave one."""
        if not _FORKS:
            return self._spawn(subprocess.PIPE, subprocess.PIPE).communicate(request + b"\n")[0]
        ours, theirs = socket.socketpair()
        with ours:
            ours.setblocking(True)
            with theirs:
                self._hand_over(theirs)
            reply = b""
            with contextlib.suppress(ConnectionError):
                ours.sendall(request + b"\n", socket.MSG_NOSIGNAL)
                while part := ours.recv(4096):
                    reply += part
            return reply

    def close(self) -> None:
        """Let the nursery go. Detached processes go on."""
        with self._lock:
            self._closed = True
            self._dismiss()

    def _hand_over(self, channel: socket.socket) -> None:
        assert sys.platform != "win32"
        with self._lock:
            if self._closed:
                raise ConnectionAbortedError("the worker is stopping")
            if self._nursery is None:
                self._nursery = self._start_nursery()
            try:
                socket.send_fds(self._nursery, [b"."], [channel.fileno()], socket.MSG_NOSIGNAL)
            except ConnectionError:
                self._dismiss()

    def _start_nursery(self) -> socket.socket:
        ours, theirs = socket.socketpair()
        with theirs:
            ours.setblocking(True)
            theirs.setblocking(True)
            process = self._spawn(theirs.fileno(), subprocess.DEVNULL)
        threading.Thread(target=process.wait, name="duebook-nursery", daemon=True).start()
        return ours

    def _dismiss(self) -> None:
        if self._nursery is not None:
            # Closing alone would not do: a task's forked child may hold a copy.
            with self._nursery, contextlib.suppress(OSError):
                self._nursery.shutdown(socket.SHUT_RDWR)
            self._nursery = None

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


def serve(handle: Handler) -> NoReturn:
    """The detached side: call `handle(request, reply)` in a process of its own for each request."""
    os.chdir(os.sep)
    if sys.platform != "win32":
        # What `nohup` or a shell's `&` ignored for the worker must not stay ignored for every command.
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGCHLD):
            signal.signal(number, signal.SIG_DFL)
        if _FORKS:
            _nurse(handle)
    _answer(handle, 0, 1)


def _nurse(handle: Handler) -> NoReturn:
    assert sys.platform != "win32"
    requests = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The system reaps the children.
    gc.freeze()  # A collection in a child would copy every page that it looked at.
    while channels := socket.recv_fds(requests, 1, 1)[1]:
        if os.fork() == 0:
            requests.close()
            os.setsid()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            os.set_inheritable(channels[0], False)
            _answer(handle, channels[0], channels[0])
        os.close(channels[0])
    os._exit(0)


def _answer(handle: Handler, source: int, sink: int) -> NoReturn:
    def reply(text: bytes) -> None:
        with contextlib.suppress(OSError):  # The starter may be gone.
            os.write(sink, text)

    try:
        handle(io.BufferedReader(io.FileIO(source, closefd=False)).readline(), reply)
    finally:
        os._exit(0)
