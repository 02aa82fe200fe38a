"""Messages of plain values between two processes of this package, over a socket."""

import errno
import marshal
import os
import selectors
import socket
import struct
import sys
import threading
import weakref
from typing import Any

_LENGTH = struct.Struct(">I")
_READ_BYTES = 1 << 16
_BUFFER_BYTES = 200_000
_MOST_READ_BYTES = 4 * _BUFFER_BYTES
"""More than the system will buffer, so that one `receive` gets all that had been sent before it began."""

_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)
_open: "weakref.WeakSet[Channel]" = weakref.WeakSet()


def ring(bell: socket.socket) -> None:
    try:  # noqa: SIM105 (`suppress` would double the cost)
        bell.send(b"\0")
    except OSError:  # it is full, and so ringing already; or nobody is left to hear
        pass


class Channel:
    """One end. A forked process does not keep it, so that the other end sees its owner's death."""

    def __init__(self, end: socket.socket) -> None:
        end.setblocking(False)
        end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
        self.end = end
        self.has_ended = False
        self.was_full = False  # whether the last `receive` got so much that the sender may have more
        self.unread, self.unsent = bytearray(), bytearray()
        self._descriptors: list[int] = []
        self._sending = threading.RLock()
        _open.add(self)

    def send(self, message: object, bell: socket.socket | None = None) -> None:
        """Returns when the system has all of it. If it must wait for the reader, it rings `bell`."""
        data = _framed(message)
        with self._sending:
            while True:
                try:
                    if (sent := self.end.send(data)) == len(data):
                        return
                    data = data[sent:]
                except BlockingIOError:
                    pass
                if bell is not None:
                    ring(bell)
                self.wait(0.1, selectors.EVENT_WRITE)

    def post(self, message: object) -> None:
        """Leave it in `unsent`, for `flush`."""
        self.unsent += _framed(message)

    def flush(self) -> None:
        """Send as much as fits. It never waits."""
        try:
            del self.unsent[: self.end.send(self.unsent)]
        except BlockingIOError:
            pass
        except OSError:  # the reader is gone, which its starter will hear
            self.unsent.clear()

    def send_socket(self, message: tuple[Any, ...], passed: socket.socket, pid: int) -> None:
        """The reader, whose process is `pid`, gives the message's last value to `take_socket`."""
        if sys.platform == "win32":
            self.send((*message, passed.share(pid)))
            return
        self.send_descriptor((*message, None), passed.fileno(), 1)

    def take_socket(self, token: Any) -> socket.socket:
        if sys.platform == "win32":
            return socket.fromshare(token)
        return socket.socket(fileno=self.take_descriptor())

    def send_descriptor(self, message: tuple[Any, ...], descriptor: int, patience_s: float | None) -> None:
        """The message must be short. The reader calls `take_descriptor` when it gets it. Not on Windows."""
        if sys.platform == "win32":
            raise NotImplementedError
        while True:
            try:
                socket.send_fds(self.end, [_framed(message)], [descriptor])
                return
            except BlockingIOError:
                if not self.wait(patience_s, selectors.EVENT_WRITE):
                    raise

    def take_descriptor(self) -> int:
        if not self._descriptors:
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        os.set_inheritable(self._descriptors[0], False)
        return self._descriptors.pop(0)

    def wait(self, seconds: float | None, event: int = selectors.EVENT_READ) -> bool:
        with _Selector() as selector:
            selector.register(self.end, event)
            return bool(selector.select(seconds))

    def receive(self, *, sockets: bool = False) -> list[Any]:
        """The whole messages that have arrived. With `sockets` it reads only as far as the next socket."""
        unread, most = self.unread, len(self.unread) + _MOST_READ_BYTES
        while not self.has_ended and len(unread) < most:
            try:
                if sockets and sys.platform != "win32":
                    data, descriptors, _, _ = socket.recv_fds(self.end, _READ_BYTES, 1)
                    self._descriptors += descriptors
                else:
                    data = self.end.recv(_READ_BYTES)
            except BlockingIOError:
                break
            except OSError:
                data = b""
            unread += data
            self.has_ended = not data
            if sockets or len(data) < _READ_BYTES:
                break
        messages, position, size = [], 0, len(unread)
        head, length_at = _LENGTH.size, _LENGTH.unpack_from
        while (start := position + head) <= size:
            if (end := start + length_at(unread, position)[0]) > size:
                break
            messages.append(marshal.loads(unread[start:end]))
            position = end
        del unread[:position]
        self.was_full = bool(unread) or size > _READ_BYTES or len(messages) > 100
        return messages

    def close(self) -> None:
        self.has_ended = True
        self.end.close()


def _framed(message: Any) -> bytes:
    data = marshal.dumps(message)
    return _LENGTH.pack(len(data)) + data


def _close_all() -> None:
    for channel in list(_open):
        channel._sending = threading.RLock()
        channel.close()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_close_all)
