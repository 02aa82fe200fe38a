"""A task's arguments and result as JSON: whole, or refused with the cause."""

import inspect
import json
import math
from collections.abc import Callable
from typing import Any

from duebook.errors import Refused, quoted

MAX_BYTES = 1 << 20
"""For arguments, and for a result, as UTF-8."""

MAX_NESTING = 64
MAX_RESULT_NESTING = 250

_NUMBERS = frozenset((int, bool, float, type(None)))
_KEPT_AS_TEXT = {"datetime", "decimal", "uuid", "pathlib", "fractions", "ipaddress", "enum"}
"""The modules whose values lose nothing as text."""


def _encoder(*, sort: bool, ascii_only: bool) -> Callable[[object], str]:
    options: dict[str, Any] = {"allow_nan": False, "check_circular": False, "separators": (",", ":")}
    return json.JSONEncoder(sort_keys=sort, ensure_ascii=ascii_only, default=str, **options).encode


_SORTED = _encoder(sort=True, ascii_only=True), _encoder(sort=True, ascii_only=False)
_IN_ORDER = _encoder(sort=False, ascii_only=True), _encoder(sort=False, ascii_only=False)


def arguments_text(arguments: object, field: str = "arguments") -> str:
    """Equal arguments give equal text, which is how a key's schedule is found unchanged."""
    return exact_text(require_dict(arguments, field), field)


def require_dict(arguments: object, field: str) -> dict[str, Any]:
    if not isinstance(arguments, dict):
        message = f"{field} {quoted(arguments)} must be a dict, such as {{'id': 7}}."
        raise Refused("invalid_arguments", message)
    return arguments


def arguments_of(payload: str) -> dict[str, Any]:
    """A task's stored arguments, as JSON values."""
    arguments: dict[str, Any] = json.loads(payload)
    return arguments


def exact_text(value: object, field: str) -> str:
    """For a value that JSON holds as it is."""
    _inspect(value, field, MAX_NESTING, [MAX_BYTES], True)
    return _text(value, field, _SORTED)


def result_text(result: object, field: str = "The result") -> str:
    """Keys become text, and so does a value such as a date, whose text says all of it."""
    if type(result) not in _NUMBERS:
        _inspect(result, field, MAX_RESULT_NESTING, [MAX_BYTES], False)
    try:
        return _text(result, field, _IN_ORDER)
    except (TypeError, Refused):
        return _text(_with_text(result), field, _IN_ORDER)


def _text(value: object, field: str, encoders: tuple[Callable[[object], str], ...]) -> str:
    try:
        text = encoders[0](value)
    except ValueError:
        message = f"{field} holds a number that JSON lacks, such as NaN or one of thousands of digits."
        raise Refused("invalid_arguments", message) from None
    if len(text) <= MAX_BYTES:
        return text
    # An escape takes twice the room of its character. Half of a surrogate pair has no other form.
    data = encoders[1](value).encode(errors="backslashreplace")
    if len(data) > MAX_BYTES:
        raise too_large(field)
    return data.decode()


def _inspect(value: Any, path: str, depth_left: int, room: list[int], exact: bool) -> None:
    """Refuse what the encoder would change in silence, and what is too large to be worth encoding."""
    is_dict = isinstance(value, dict)
    if not is_dict and not isinstance(value, list | tuple):
        if isinstance(value, str):
            room[0] -= len(value)
        elif not isinstance(value, int | float | None) and (exact or not _is_kept_as_text(value)):
            raise Refused(
                "invalid_arguments",
                f"{path} is a {type(value).__name__}, which is not JSON. Use text, numbers, booleans, None, "
                "lists and dicts, or give the task's function an annotation that names the type.",
            )
    elif not depth_left:
        most = MAX_NESTING if exact else MAX_RESULT_NESTING
        raise Refused("too_large", f"{path.partition('[')[0]} is nested more than {most} deep.")
    elif (left := room[0] - len(value)) < 0:
        room[0] = left
    else:
        for key, item in value.items() if is_dict else enumerate(value):
            if is_dict:
                left -= len(key if isinstance(key, str) else _other_key(key, value, path, exact))
            if type(item) is str:
                left -= len(item)
            elif type(item) is int:
                left -= item.bit_length() >> 2
            elif type(item) not in _NUMBERS:
                room[0] = left
                _inspect(item, f"{path}[{quoted(key)}]", depth_left - 1, room, exact)
                left = room[0]
        room[0] = left
    if room[0] < 0:
        raise too_large(path.partition("[")[0])


def _other_key(key: object, holder: dict[Any, Any], path: str, exact: bool) -> str:
    if exact or not (isinstance(key, int | float | None) or _is_kept_as_text(key)):
        raise Refused("invalid_arguments", f"{path} has the key {quoted(key)}. JSON keys must be text.")
    if (text := _key_text(key)) in holder:
        message = f"{path} has the keys {quoted(key)} and {quoted(text)}, which are one key in JSON."
        raise Refused("invalid_arguments", message)
    return text


def _key_text(key: object) -> str:
    return (
        key if isinstance(key, str) else json.dumps(key) if isinstance(key, int | float | None) else str(key)
    )


def _is_kept_as_text(value: object) -> bool:
    return any(kind.__module__.partition(".")[0] in _KEPT_AS_TEXT for kind in type(value).__mro__)


def _with_text(value: object) -> object:
    """With text for the keys and numbers that JSON lacks."""
    if isinstance(value, dict):
        plain = {_key_text(key): _with_text(each) for key, each in value.items()}
        if len(plain) < len(value):
            raise Refused("invalid_arguments", "The result has two keys that are one key in JSON.")
        return plain
    if isinstance(value, list | tuple):
        return [_with_text(each) for each in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def wrong_type(path: str, value: object, wanted: object, detail: str = "") -> Refused:
    shown = wanted.__name__ if isinstance(wanted, type) else inspect.formatannotation(wanted)
    return Refused(
        "invalid_arguments", f"{path} is {quoted(value)}, but the annotation says {shown}.{detail}"
    )


def too_large(field: str) -> Refused:
    return Refused("too_large", f"{field} is over {MAX_BYTES:,} bytes. Pass a reference to the data.")
