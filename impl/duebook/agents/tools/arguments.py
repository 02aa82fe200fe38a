"""A tool's arguments, read as models send them: numbers and booleans as text, any case, and blanks for unused."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from duebook.errors import Refused, quoted
from duebook.time.durations import DAY_MS, parse_duration
from duebook.time.instants import parse_end, parse_instant
from duebook.time.zones import parse_zone

MAX_JSON_CHARACTERS = 1 << 20
MAX_DELAY_MS = 3653 * DAY_MS
UNCHANGED = "unchanged"

_FREE_TEXT = ("prompt", "summary", "label", "command", "check_command")
"""In these, "0" or "false" means what it says."""
_NOTHING = ("null", "none", "undefined")
_ZERO = re.compile(r"0+(\.0*)?s?|false|\{\}|\[\]")
_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_ID = re.compile(r"(?:(?:task|schedule|fire)[-_ ]?)?#?([0-9]{1,16})(?:\.0*)?", re.IGNORECASE)
_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
_SYNONYMS = {
    "completed": ("complete", "done", "ok", "success", "succeeded"),
    "failed": ("fail", "failure", "error"),
    "remind": ("reminder",),
    "on": ("true", "yes"),
    "off": ("false", "no"),
    UNCHANGED: ("keep", "same"),
}
_OTHER_NAMES = {
    "id": ("task_id", "schedule_id"),
    "task_id": ("id", "schedule_id"),
    "fire_id": ("failed_fire_id",),
    "max_late": ("max_late_seconds",),
    "ids": ("task_ids", "schedule_ids"),
}
"""A model copies an id under the name that a delivered prompt, or another tool, gave it."""


def spelled(word: object) -> str:
    """A name less its case and punctuation, so that every_seconds, everySeconds and Every-Seconds are one."""
    return re.sub(r"[\s_-]", "", word.lower()) if isinstance(word, str) and len(word) <= 100 else ""


def whole_number(value: object) -> int | None:
    """As an id may be written. None if it is no such number."""
    if isinstance(value, int | float) and 0 < value < 2**53:
        value = str(value)
    found = _ID.fullmatch(value.strip()) if isinstance(value, str) else None
    return int(found[1]) if found else None


def as_object(owner: str, given: object) -> Mapping[Any, Any]:
    """An object, or the JSON text of one. Models leave line breaks in its strings unescaped."""
    found = given
    if isinstance(given, str) and len(given) <= MAX_JSON_CHARACTERS:
        with suppress(ValueError, RecursionError):
            found = json.loads(given.strip() or "null", strict=False)
    if found is not None and not isinstance(found, Mapping):
        example = '{"command": "make test"}' if owner == "job_spec" else '{"name": "value"}'
        raise Refused("invalid_arguments", f"{owner} takes an object such as {example}, not {quoted(given)}.")
    return found or {}


class Arguments:
    """`owner` names the tool, or the parameter, whose `schema` this is."""

    def __init__(self, owner: str, given: object, schema: Mapping[str, Any]) -> None:
        self._properties: Mapping[str, Any] = schema["properties"]
        self._given: dict[str, Any] = {}
        names = {
            spelled(each): name for name in self._properties for each in (name, *_OTHER_NAMES.get(name, ()))
        }
        for key, value in as_object(owner, given).items():
            if (name := names.get(spelled(key))) is None:
                known = ", ".join(self._properties)
                message = f"{owner} has no parameter {quoted(key)}. Its parameters are: {known}."
                raise Refused("unknown_parameter", message)
            if self._is_unused(name, value):
                continue
            if name in self._given and self._given[name] != value:
                raise Refused("invalid_arguments", f"{name} is given twice, with two values. Give it once.")
            self._given[name] = value

    def _is_unused(self, name: str, value: object) -> bool:
        word = value.strip().lower() if isinstance(value, str) else None
        if value is None or word == "" or (word in _NOTHING and name != "prompt"):
            return True
        if self._properties[name]["type"] == "boolean" or (name == "notify" and word != "0" and value != {}):
            return False
        if isinstance(value, Mapping) and all(each in (None, "") for each in value.values()):
            return True
        return not value or (word is not None and name not in _FREE_TEXT and bool(_ZERO.fullmatch(word)))

    def has(self, name: str) -> bool:
        return name in self._given

    def raw(self, name: str) -> Any:
        return self._given.get(name)

    def one_of(self, *names: str, code: str = "invalid_selector", required: bool = True) -> str | None:
        named = [name for name in names if self.has(name)]
        if len(named) > 1 or (required and not named):
            got = f"{' and '.join(named)} were given together. " if named else ""
            raise Refused(code, f"{got}Give exactly one of: {', '.join(names)}.")
        return named[0] if named else None

    def nested(self, name: str) -> "Arguments":
        return Arguments(name, self.raw(name), self._properties[name])

    def text(self, name: str, most: int) -> str | None:
        value = self.raw(name)
        if value is not None and (not isinstance(value, str) or len(value) > most):
            raise Refused(
                "invalid_arguments", f"{name} {quoted(value)} must be text of at most {most:,} characters."
            )
        return value

    def flag(self, name: str, default: bool = False) -> bool:
        value = self._given.get(name, default)
        if isinstance(value, int | float) and value in (0, 1):
            return bool(value)
        if spelled(value) not in _FLAGS:
            raise Refused("invalid_arguments", f"{name} {quoted(value)} must be true or false.")
        return _FLAGS[spelled(value)]

    def choice(self, name: str, default: str | None = None) -> str:
        """With no default, it is required."""
        choices: list[str] = self._properties[name]["enum"]
        value = self._given.get(name, default)
        for choice in choices:
            if spelled(str(value) if isinstance(value, bool) else value) in (
                spelled(choice),
                *_SYNONYMS.get(choice, ()),
            ):
                return choice
        raise Refused("invalid_arguments", f"{name} {quoted(value)} must be one of: {', '.join(choices)}.")

    def number(self, name: str) -> int | None:
        """None if what was given is no whole number, and so no id."""
        value = self.raw(name)
        if value is None:
            raise Refused("invalid_arguments", f"{name} is required. Give a number such as 12.")
        if isinstance(value, list):
            raise Refused("invalid_arguments", f"{name} {quoted(value)} is a list. Give one number a call.")
        return whole_number(value)

    def several(self, name: str) -> list[object]:
        """A list, the JSON text of one, text with commas between, or one value."""
        value = self.raw(name)
        if isinstance(value, str):
            return [word for part in value.strip("[] \r\n").split(",") if (word := part.strip("\"' \r\n"))]
        return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]

    def duration_ms(self, name: str) -> int:
        value = self.raw(name)
        if isinstance(value, str) and re.fullmatch(r"\s*[0-9]{1,50}\s*", value):
            value = int(value)
        is_huge = isinstance(value, int | float) and value > MAX_DELAY_MS // 1000
        if is_huge or (length_ms := parse_duration(value, name)) > MAX_DELAY_MS:
            raise Refused(
                "time_out_of_range",
                f"{name} {quoted(value)} is over 10 years, so it may be a Unix time or milliseconds. Give a length "
                "in seconds, such as 300; for a moment, give at or end_at, such as 2030-07-01T09:00Z.",
            )
        return length_ms

    def zone(self) -> str | None:
        return parse_zone(self.raw("time_zone"), "time_zone") if self.has("time_zone") else None

    def instant(self, name: str, zone: str | None, now_ms: int, day_alone: bool = False) -> int:
        """With `day_alone`, a date with no time is the start of that day."""
        value, zone = self._time(name, zone)
        if day_alone and isinstance(value, str) and _DATE.fullmatch(value.strip()):
            value = f"{value} 00:00"
        return parse_instant(value, zone, name, now_ms)

    def end(self, name: str, zone: str | None, now_ms: int, start_ms: int = 0) -> int:
        """A date with no time includes that day."""
        return parse_end(*self._time(name, zone), name, now_ms, start_ms)

    def _time(self, name: str, zone: str | None) -> tuple[object, str | None]:
        value = self.raw(name)
        if isinstance(value, Mapping) or (isinstance(value, str) and value.lstrip().startswith("{")):
            parts = Arguments(name, value, _LOCAL_TIME)
            value, zone = (
                f"{parts.text('date', 50) or ''} {parts.text('time', 50) or ''}",
                parts.zone() or zone,
            )
        elif isinstance(value, int | float) and abs(value) < 2**63:
            value = str(value)  # for the message that says why a bare number will not do
        return value, zone


_LOCAL_TIME = {"properties": {name: {"type": "string"} for name in ("date", "time", "time_zone")}}
