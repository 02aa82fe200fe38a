"""A command: what a job, a check or a session's resume runs."""

import os
import shlex
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import attrs

from duebook.errors import Refused, quoted

ORIGIN = "DUEBOOK_ORIGIN"
"""Where a resume command finds, as JSON, what the conversation that scheduled its prompt was allowed."""

GIVE_UP = 77
"""The exit code with which a resume command fails its fire for good. The last line of its output says why."""

# Linux refuses a single argument or setting of 128 KiB, and macOS a total of 1 MiB.
MAX_WORD_BYTES = 128 * 1024 - 1
MAX_TOTAL_BYTES = 256 * 1024
MAX_STDIN_BYTES = 256 * 1024


def typed(argv: Sequence[str]) -> str:
    """A command as its user gave it."""
    is_line = len(argv) == 3 and argv[1] in ("-c", "/c") and argv[0] in ("/bin/sh", "bash", "cmd")
    return argv[2] if is_line else shlex.join(argv)


def _refuse(message: str) -> Refused:
    return Refused("invalid_command", message)


def _words(argv: Sequence[str]) -> tuple[str, ...]:
    if not isinstance(argv, list | tuple) or not argv or argv[0] == "":
        raise _refuse(f"command {quoted(argv)} must list a program and its arguments, such as ['ls', '-l'].")
    return tuple(argv)


def _settings(env: Mapping[str, str]) -> dict[str, str]:
    if not isinstance(env, Mapping):
        raise _refuse(f"env {quoted(env)} must map names to text, such as {{'LANG': 'C'}}.")
    return dict(env)


def _size(field: str, text: object, limit_bytes: int = MAX_WORD_BYTES) -> int:
    if not isinstance(text, str):
        raise _refuse(f"{field} {quoted(text)} must be text.")
    try:
        size = len(text.encode(errors="surrogateescape"))
    except UnicodeEncodeError:
        raise _refuse(
            f"{field} {quoted(text)} holds half of a surrogate pair. Write whole characters."
        ) from None
    if size > limit_bytes:
        raise _refuse(f"{field} {quoted(text)} is {size:,} bytes long. The most is {limit_bytes:,}.")
    if "\0" in text and field != "stdin":
        raise _refuse(f"{field} {quoted(text)} holds a NUL character, which no program can be given.")
    return size


@attrs.frozen
class Command:
    """A program and its arguments; no shell reads them. `env` is laid over the worker's environment."""

    argv: tuple[str, ...] = attrs.field(converter=_words)
    cwd: str
    env: dict[str, str] = attrs.field(factory=dict, converter=_settings, hash=False)
    stdin: str | None = None
    sandbox: bool | Literal["strict"] = False  # strict: as for an agent, with its writes and keys limited too
    leaves: bool = False  # what it leaves running when it exits lives on

    def __attrs_post_init__(self) -> None:
        total = sum(_size("command", word) + 1 for word in self.argv)
        for name, value in self.env.items():
            name_size = _size("env name", name) + 1
            if not name or "=" in name:
                raise _refuse(
                    f"env name {quoted(name)} must not be empty or hold '='. Write one such as LANG."
                )
            total += name_size + _size(f"env {quoted(name)}", value, MAX_WORD_BYTES - name_size)
        if total > MAX_TOTAL_BYTES:
            raise _refuse(f"command and env are {total:,} bytes long. The most is {MAX_TOTAL_BYTES:,}.")
        _size("cwd", self.cwd)
        if not os.path.isabs(self.cwd):
            raise _refuse(f"cwd {quoted(self.cwd)} must be an absolute path, such as /srv/app.")
        if self.stdin is not None:
            _size("stdin", self.stdin, MAX_STDIN_BYTES)
        if not isinstance(self.sandbox, bool) and self.sandbox != "strict":
            raise _refuse(f"sandbox {quoted(self.sandbox)} must be true or false.")

    def to_json(self) -> dict[str, Any]:
        """Equal commands give equal text, since a key's schedule is unchanged only if its payload is."""
        return {
            "argv": list(self.argv),
            "cwd": self.cwd,
            "env": dict(sorted(self.env.items())),
            "stdin": self.stdin,
            "sandbox": self.sandbox,
        } | ({"leaves": True} if self.leaves else {})

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Command":
        if not isinstance(data, Mapping) or not {"argv", "cwd"} <= data.keys():
            raise _refuse(f"command {quoted(data)} must be an object with argv and cwd.")
        return cls(**{name: data[name] for name in attrs.fields_dict(cls) if name in data})
