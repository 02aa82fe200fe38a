"""Checks on the plain values that users give: names, counts, choices and JSON."""

import json
import re
from collections.abc import Sequence
from typing import Any

from duebook.errors import Refused, quoted

MAX_NAME = 500
MAX_PROMPT = 32_000
MAX_ARGUMENTS_BYTES = 1 << 20
MAX_RESULT_BYTES = 1 << 20
MAX_NESTING = 64
MAX_COUNT = 1_000_000_000

_SCALARS = frozenset((str, int, bool, float, type(None)))
_CONTROL = re.compile("[\0-\x1f\x7f\ud800-\udfff]")
_QUEUE = re.compile(r"[A-Za-z0-9_.:-]{1,100}")
_encode = json.JSONEncoder(
    allow_nan=False, sort_keys=True, check_circular=False, separators=(",", ":")
).encode


def name(value: object, field: str) -> str:
    """A key, an owner, a session's id, a label."""
    if not isinstance(value, str) or not value.strip() or len(value) > MAX_NAME or _CONTROL.search(value):
        raise Refused(
            "invalid_name", f"{field} {quoted(value)} must be one line of 1 to {MAX_NAME} characters."
        )
    return value


def optional_name(value: object, field: str) -> str | None:
    """Blank stands for unused."""
    return None if value is None or (isinstance(value, str) and not value.strip()) else name(value, field)


def queue_name(value: object, field: str = "queue") -> str:
    if not isinstance(value, str) or not _QUEUE.fullmatch(value.strip()):
        raise Refused(
            "invalid_name",
            f"{field} {quoted(value)} must be up to 100 letters, digits and . _ : -, such as reports.",
        )
    return value.strip()


def count(value: object, field: str, least: int, most: int = MAX_COUNT) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not least <= value <= most:
        raise Refused(
            "invalid_policy", f"{field} {quoted(value)} must be a whole number from {least} to {most:,}."
        )
    return value


def choice(value: object, field: str, choices: Sequence[str]) -> str:
    word = value.strip().lower() if isinstance(value, str) else ""
    if word not in choices:
        raise Refused("invalid_policy", f"{field} {quoted(value)} must be one of: {', '.join(choices)}.")
    return word


def arguments_text(arguments: object, field: str = "arguments") -> str:
    """Arguments as JSON. Equal arguments give equal text, which is how a key's schedule is found unchanged."""
    if not isinstance(arguments, dict):
        raise Refused(
            "invalid_arguments", f"{field} {quoted(arguments)} must be a dict, such as {{'id': 7}}."
        )
    _require_json(arguments, field, 1, [MAX_ARGUMENTS_BYTES])
    try:
        text = _encode(arguments)
    except ValueError:
        raise Refused("invalid_arguments", f"{field} holds a number that JSON lacks, such as NaN.") from None
    if len(text) > MAX_ARGUMENTS_BYTES:
        raise _too_large(field)
    return text


def _require_json(value: Any, path: str, depth: int, budget: list[int]) -> None:
    """The encoder alone would turn the key 1 into "1", and the task would get other arguments than it was given."""
    is_dict = isinstance(value, dict)
    if not is_dict and not isinstance(value, list | tuple):
        if not isinstance(value, str | int | float):
            raise Refused(
                "invalid_arguments",
                f"{path} is a {type(value).__name__}, which is not JSON. "
                "Use text, numbers, booleans, None, lists and dicts.",
            )
        return
    budget[0] -= len(value)
    if budget[0] < 0:
        raise _too_large(path.partition("[")[0])
    if depth > MAX_NESTING:
        raise Refused("too_large", f"{path.partition('[')[0]} is nested more than {MAX_NESTING} deep.")
    for key, item in value.items() if is_dict else enumerate(value):
        if is_dict and not isinstance(key, str):
            raise Refused("invalid_arguments", f"{path} has the key {quoted(key)}. JSON keys must be text.")
        if type(item) not in _SCALARS:
            _require_json(item, f"{path}[{quoted(key)}]", depth + 1, budget)


def _too_large(field: str) -> Refused:
    return Refused(
        "too_large", f"{field} is over {MAX_ARGUMENTS_BYTES:,} bytes. Pass a reference to the data."
    )
