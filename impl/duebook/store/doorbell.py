"""Waking a sleeping holder from another thread or process.

A ring is an empty datagram on loopback. It carries nothing and proves nothing: the holder reads the store to learn
what is new, and polls it as a backstop, so a ring that is lost or forged costs only time.
"""

import _socket  # the socket module costs 4 ms of imports, which every `add` would pay
from collections.abc import Iterable
from contextlib import suppress

LOOPBACK = "127.0.0.1"


class Doorbell:
    def __init__(self) -> None:
        import selectors
        import socket

        self._inside, self.button = socket.socketpair()
        self._outside = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._selector = selectors.DefaultSelector()
        self.button.setblocking(False)
        for end in (self._inside, self._outside):
            end.setblocking(False)
            self._selector.register(end, selectors.EVENT_READ, end)
        self.port = 0
        with suppress(OSError):  # with no loopback, polling remains
            self._outside.bind((LOOPBACK, 0))
            self.port = self._outside.getsockname()[1]

    def ring(self) -> None:
        """Safe from any thread, and from a signal handler."""
        with suppress(OSError):  # full, so it is ringing already; or closed
            self.button.send(b"\0")

    def wait(self, seconds: float) -> bool:
        """Sleep until a ring or the timeout. Returns whether it rang."""
        events = self._selector.select(max(seconds, 0))
        for key, _ in events:
            with suppress(OSError):
                for _ in range(256):
                    key.data.recv(4096)
        return bool(events)

    def close(self) -> None:
        self._selector.close()
        for end in (self._inside, self.button, self._outside):
            end.close()


def ring_ports(ports: Iterable[int]) -> None:
    with suppress(OSError, OverflowError):  # a damaged row may hold no port at all
        sender = _socket.socket(_socket.AF_INET, _socket.SOCK_DGRAM)
        try:
            for port in ports:
                sender.sendto(b"", (LOOPBACK, port))
        finally:
            sender.close()
