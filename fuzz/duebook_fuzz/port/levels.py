"""How much of SPEC.md a port claims. Each level includes those before it."""

from typing import Any

LEVELS = ("core", "cron", "sessions")
_SESSION_WORDS = {
    "command": ("session", "stop", "report", "move"),
    "kind": ("prompt",),
    "outcome": ("checked",),
}
_SESSION_FIELDS = ("session", "creator", "check", "patterns", "busy")


def level_of(value: Any) -> int:
    """The index of the lowest level that has all that a command, or a part of one, uses."""
    if isinstance(value, list):
        return max(map(level_of, value), default=0)
    if not isinstance(value, dict):
        return 0
    if any(value.get(name) not in (None, []) for name in _SESSION_FIELDS) or any(
        value.get(name) in words for name, words in _SESSION_WORDS.items()
    ):
        return LEVELS.index("sessions")
    return max(LEVELS.index("cron" if "zone" in value else "core"), level_of([*value.values()]))
