"""Checks on the plain values that users give: names, counts, choices and JSON."""

import json
import re
from collections.abc import Sequence
from typing import Any, TypeVar

from duebook.errors import Refused, quoted

Word = TypeVar("Word", bound=str)

MAX_NAME = 500
MAX_PROMPT = 32_000
MAX_ARGUMENTS_BYTES = 1 << 20
MAX_RESULT_BYTES = 1 << 20
MAX_NESTING = 64
MAX_COUNT = 1_000_000_000

_OWNED_BY = "\x1f"  # a control character, which no name holds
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
    return None if is_blank(value) else name(value, field)


def is_blank(value: object) -> bool:
    """None and blank text both stand for an option that is not used."""
    return value is None or (isinstance(value, str) and not value.strip())


def owned_session(session: str, owner: str | None) -> str:
    """The id under which an owner's session is stored, so that two owners may each have one of that name."""
    return session if owner is None else f"{session_name(session)}{_OWNED_BY}{owner}"


def session_name(stored: str) -> str:
    """A stored session's id as its owner knows it."""
    return stored.partition(_OWNED_BY)[0]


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


def typed_number(value: object) -> object:
    """The whole number that a person typed, such as 10,000. Anything else is left for `count` to refuse."""
    try:
        return int(value.replace(",", "_")) if isinstance(value, str) else value
    except ValueError:
        return value


def choice(value: object, field: str, choices: Sequence[Word]) -> Word:
    word = value.strip().lower() if isinstance(value, str) else ""
    if word not in choices:
        raise Refused("invalid_policy", f"{field} {quoted(value)} must be one of: {', '.join(choices)}.")
    return choices[choices.index(word)]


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
    if len(text) > MAX_ARGUMENTS_BYTES and _utf8_size(arguments) > MAX_ARGUMENTS_BYTES:
        raise _too_large(field)
    return text


def _utf8_size(arguments: object) -> int:
    """The stored text spells a Chinese character in six bytes, but its user counts three."""
    text = json.dumps(arguments, ensure_ascii=False, separators=(",", ":"))
    return len(text.encode(errors="surrogatepass"))


def _require_json(value: Any, path: str, depth: int, budget: list[int]) -> None:
    """The encoder alone would turn the key 1 into "1", and the task would get other arguments than it was given.

    `budget` falls by the least that each value takes as text, so that huge arguments are never encoded.
    """
    is_dict = isinstance(value, dict)
    if not is_dict and not isinstance(value, list | tuple):
        raise Refused(
            "invalid_arguments",
            f"{path} is a {type(value).__name__}, which is not JSON. "
            "Use text, numbers, booleans, None, lists and dicts.",
        )
    budget[0] -= len(value)
    if depth > MAX_NESTING:
        raise Refused("too_large", f"{path.partition('[')[0]} is nested more than {MAX_NESTING} deep.")
    for key, item in value.items() if is_dict else enumerate(value):
        if is_dict:
            if not isinstance(key, str):
                raise Refused(
                    "invalid_arguments", f"{path} has the key {quoted(key)}. JSON keys must be text."
                )
            budget[0] -= len(key)
        if isinstance(item, str):
            budget[0] -= len(item)
        elif isinstance(item, int):
            budget[0] -= item.bit_length() // 4
        elif item is not None and not isinstance(item, float):
            _require_json(item, f"{path}[{quoted(key)}]", depth + 1, budget)
        if budget[0] < 0:
            raise _too_large(path.partition("[")[0])


def _too_large(field: str) -> Refused:
    return Refused(
        "too_large", f"{field} is over {MAX_ARGUMENTS_BYTES:,} bytes. Pass a reference to the data."
    )
