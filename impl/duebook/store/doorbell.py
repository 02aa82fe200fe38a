"""Waking a sleeping holder from another thread or process.

A ring is an empty datagram on loopback. It carries nothing and proves nothing: the holder reads the store to learn
what is new, and polls it as a backstop, so a ring that is lost or forged costs only time.
"""

import _socket  # the socket module costs 4 ms of imports, which every `add` would pay
from collections.abc import Iterable
from contextlib import suppress
from time import monotonic
from typing import Any, Protocol

LOOPBACK = "127.0.0.1"
_READ = 1  # selectors.EVENT_READ


class Line(Protocol):
    """A connection on which a server sends hints."""

    def fileno(self) -> int: ...

    def hear(self) -> bool:
        """Read what has arrived, and say whether it is news. It raises `OSError` once the connection has ended."""

    def close(self) -> None: ...


class Doorbell:
    """A byte sent to `button` only wakes the holder. Any other ring also sets `has_news`, which the holder clears."""

    def __init__(self) -> None:
        import selectors
        import socket

        self._inside, self.button = socket.socketpair()
        self._outside = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._selector, self._inside_only = selectors.DefaultSelector(), selectors.DefaultSelector()
        self._inside_only.register(self._inside, _READ, self._inside)
        self.has_news = False
        self._new_lines: list[Line] = []
        self.button.setblocking(False)
        for end in (self._inside, self._outside):
            end.setblocking(False)
            self._selector.register(end, _READ, end)
        self.port = 0
        with suppress(OSError):  # with no loopback, polling remains
            self._outside.bind((LOOPBACK, 0))
            self.port = self._outside.getsockname()[1]

    def ring(self) -> None:
        """Safe from any thread, and from a signal handler."""
        self.has_news = True
        with suppress(OSError):  # full, so it is ringing already; or closed
            self.button.send(b"\0")

    def watch(self, line: Line) -> None:
        """Safe from any thread. `wait` reads the line from now on, which saves waking a thread for each hint."""
        self._new_lines.append(line)
        self.ring()  # for whatever happened while nobody listened

    def wait(self, seconds: float, *, outside: bool = True) -> bool:
        """Sleep until a ring or the timeout. Returns whether it rang. Without `outside`, only this process can."""
        selector, until = self._selector if outside else self._inside_only, monotonic() + seconds
        while self._new_lines:
            self._selector.register(line := self._new_lines.pop(), _READ, line)
        while events := selector.select(max(seconds, 0)):
            if True in [self._answer(key.data) for key, _ in events]:
                return True
            if (seconds := until - monotonic()) <= 0:
                break
        return False

    def _answer(self, source: Any) -> bool:
        try:
            if source is self._inside:
                source.recv(4096)
            elif source is self._outside:
                self.has_news = True
                for _ in range(256):
                    source.recv(4096)
            elif source.hear():
                self.has_news = True
            else:
                return False
        except OSError:  # a socket has no more, or a line has ended
            if source is not self._inside and source is not self._outside:
                self._selector.unregister(source)
                source.close()
        return True

    def close(self) -> None:
        for end in [
            *self._new_lines,
            *(key.data for key in (self._selector.get_map() or {}).values()),
            self.button,
        ]:
            end.close()
        self._selector.close()
        self._inside_only.close()


def ring_ports(ports: Iterable[int]) -> None:
    with suppress(OSError, OverflowError):  # a damaged row may hold no port at all
        sender = _socket.socket(_socket.AF_INET, _socket.SOCK_DGRAM)
        try:
            for port in ports:
                sender.sendto(b"", (LOOPBACK, port))
        finally:
            sender.close()
