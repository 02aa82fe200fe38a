"""Copy what a task prints or logs to its fire's output. It still goes where it would have gone."""

import logging
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, TextIO

from duebook.work.attempt import current_attempt

_FORMAT = logging.Formatter("%(levelname)s %(name)s: %(message)s")

_lock = threading.Lock()
_users = 0
_is_installed = False
_call_handlers = logging.Logger.callHandlers


class _Thread(threading.local):
    is_logging = False


_thread = _Thread()


def _keep(text: str | bytes) -> None:
    attempt = current_attempt.get()
    if attempt is not None and (port := attempt.port) is not None and text and not _thread.is_logging:
        port.write(attempt, text.encode(errors="backslashreplace") if isinstance(text, str) else bytes(text))


class _Overheard:
    """A standard stream, or the binary buffer beneath one."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._stream, name)
        return _Overheard(found) if name == "buffer" else found

    def write(self, text: str | bytes) -> Any:
        written = self._stream.write(text)
        _keep(text)
        return written

    def close(self) -> None:
        """A task must not close it for those that come after, as a command's `with sys.stdout:` would."""
        if current_attempt.get() is None:
            self._stream.close()

    def __enter__(self) -> "_Overheard":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def writelines(self, lines: Iterable[str | bytes]) -> None:
        for line in lines:
            self.write(line)


def _call_handlers_and_keep(self: logging.Logger, record: logging.LogRecord) -> None:
    attempt = current_attempt.get()
    if attempt is None or attempt.port is None or _thread.is_logging:
        return _call_handlers(self, record)
    _thread.is_logging = True  # a handler may write to a standard stream, and the record is to be kept once
    try:
        _call_handlers(self, record)
    finally:
        _thread.is_logging = False
    with suppress(Exception):  # the handlers have reported a record that cannot be formatted
        return _keep(_FORMAT.format(record) + "\n")
    return None


def _overheard(stream: TextIO | None) -> Any:
    return stream if stream is None or isinstance(stream, _Overheard) else _Overheard(stream)


def wrap_streams() -> None:
    sys.stdout, sys.stderr = _overheard(sys.stdout), _overheard(sys.stderr)


def start() -> None:
    """Each call is undone by one of `stop`."""
    global _users, _call_handlers, _is_installed
    with _lock:
        _users += 1
        wrap_streams()
        # A handler on the root logger would turn `basicConfig` off, and miss loggers that do not propagate.
        # Error trackers wrap the same method, so this stays once it is there.
        if not _is_installed:
            _call_handlers, _is_installed = logging.Logger.callHandlers, True
            logging.Logger.callHandlers = _call_handlers_and_keep  # type: ignore[method-assign]


def stop() -> None:
    global _users
    with _lock:
        _users -= 1
        for name in () if _users else ("stdout", "stderr"):
            if isinstance(stream := getattr(sys, name), _Overheard):
                setattr(sys, name, stream._stream)
