"""Checks on the plain values that users give: names, counts and choices."""

import re
from collections.abc import Sequence
from typing import TypeVar

from duebook.errors import Refused, quoted

Word = TypeVar("Word", bound=str)

MAX_NAME = 500
MAX_PROMPT = 32_000
MAX_COUNT = 1_000_000_000

_OWNED_BY = "\x1f"  # a control character, which no name holds
_CONTROL = re.compile("[\0-\x1f\x7f\ud800-\udfff]")
_QUEUE = re.compile(r"[A-Za-z0-9_.:-]{1,100}")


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
            "invalid_policy", f"{field} {quoted(value)} must be a whole number from {least:,} to {most:,}."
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
