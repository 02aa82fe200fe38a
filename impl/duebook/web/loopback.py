"""Listening on this machine only, and telling its own names from a rebound one."""

import os
import re
import socket

from duebook.errors import Refused, quoted

ADDRESS = "127.0.0.1"

_NAME = r"(?:127\.0\.0\.1|localhost|\[::1\])"
_HOST = re.compile(rf"{_NAME}(?::[0-9]{{1,5}})?", re.IGNORECASE)
_PORT = re.compile(r"(?:(?:127\.0\.0\.1|localhost)?:)?([0-9]{1,5})", re.IGNORECASE)


def is_own_host(header: str) -> bool:
    """Any port will do, since a tunnel may change it."""
    return _HOST.fullmatch(header) is not None


def parse_port(text: str, field: str) -> int:
    found = _PORT.fullmatch(text.strip())
    if found is None or int(found[1]) > 65535:
        raise Refused(
            "invalid_port",
            f"{field} {quoted(text)} is not a port on {ADDRESS}. Give a number up to 65535, or 0 for any free one. "
            "From another machine, use a tunnel such as ssh -L.",
        )
    return int(found[1])


def listen(port: int, field: str) -> socket.socket:
    try:
        return socket.create_server((ADDRESS, port))
    except OSError as problem:
        reason = os.strerror(problem.errno or 0)
        raise Refused(
            "invalid_port", f"{field} {port} cannot be used: {reason}. Give another, or 0."
        ) from None
