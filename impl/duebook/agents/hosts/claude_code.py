"""What Claude Code writes about its running processes: one file each, in `sessions/` of its home.

No hook reports a turn that the user interrupts, so this is the only way to learn that it has ended.
"""

import json
from itertools import takewhile
from pathlib import Path
from typing import Any

import psutil

from duebook.agents.hosts.adapter import Adapter, Permissions


def state_of(home: Path, pid: int) -> dict[str, Any]:
    try:
        return dict(json.loads((home / "sessions" / f"{pid}.json").read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def is_open(home: Path, conversation: str) -> bool:
    for path in (home / "sessions").glob("*.json"):
        if path.stem.isdigit() and state_of(home, int(path.stem)).get("sessionId") == conversation:
            try:
                process = psutil.Process(int(path.stem))
                # A killed host leaves its file, and its pid may have gone to a younger process.
                if (
                    process.status() != psutil.STATUS_ZOMBIE
                    and process.create_time() <= path.stat().st_mtime + 2
                ):
                    return True
            except (psutil.Error, OSError):
                continue
    return False


# Permissions

_ONE_VALUE = {"--agent", "--agents", "--plugin-dir", "--setting-sources", "--settings"}
_MANY_VALUES = {"--add-dir", "--allowedTools", "--disallowedTools", "--tools"}
_NO_VALUE = {"--disable-slash-commands", "--restricted", "--strict-mcp-config"}
_SPELLINGS = {"--allowed-tools": "--allowedTools", "--disallowed-tools": "--disallowedTools"}
_LIMITING_SETTINGS = ("permissions", "sandbox", "hooks")
"""The other settings may hold a key, and Duebook stores none."""

_STRICTEST = ["--permission-mode", "dontAsk", "--tools", "", "--strict-mcp-config"]


def permissions(home: Path, host: psutil.Process, mode: str | None, project: str) -> Permissions | None:
    """The options that allow a run what this process's conversation is allowed now. None if that is unknown."""
    try:
        words = host.cmdline()[1:]
        # A program that sets its title leaves blanks where its arguments were.
        if not mode or (words and not any(words)):
            return None
        options, settings = ["--permission-mode", mode], dict[str, Any]()
        for flag, given in _options(words):
            if flag == "--settings":
                text = given[0] if given[0].lstrip().startswith("{") else Path(project, given[0]).read_bytes()
                settings = {k: v for k, v in json.loads(text).items() if k in _LIMITING_SETTINGS}
            else:
                options += [flag, *given]
        saved = (home / "settings.json", *Path(project, ".claude").glob("settings*.json"))
        rules = settings.setdefault("permissions", {})
        for path in filter(Path.exists, saved):
            for kind in ("deny", "ask"):
                theirs = (json.loads(path.read_bytes()).get("permissions") or {}).get(kind) or []
                rules[kind] = list(dict.fromkeys([*rules.get(kind, ()), *theirs]))
        return {"options": [*options, "--settings", json.dumps(settings)]}
    except (psutil.Error, OSError, ValueError, TypeError, AttributeError, IndexError):
        return None


def _options(words: list[str]) -> list[tuple[str, list[str]]]:
    """Those that bear on permissions, each with its values."""
    found: list[tuple[str, list[str]]] = []
    room = 0
    for word in takewhile("--".__ne__, words):
        if room and (not word.startswith("-") or not found[-1][1]):
            found[-1][1].append(word)
            room -= 1
            continue
        flag, equals, value = word.partition("=")
        flag, room = _SPELLINGS.get(flag, flag), 0
        if flag in _ONE_VALUE | _MANY_VALUES | _NO_VALUE:
            found.append((flag, [value] if equals else []))
            room = 0 if equals or flag in _NO_VALUE else 1 if flag in _ONE_VALUE else len(words)
    return found


def limiting_options(adapter: Adapter, recorded: Permissions | None) -> list[str]:
    options = list(recorded["options"] if recorded else _STRICTEST)
    if "--strict-mcp-config" in options:  # which would leave the run no way to report
        command, *args = adapter.entry("tool_server")
        options += [
            "--mcp-config",
            json.dumps({"mcpServers": {"duebook": {"command": command, "args": args}}}),
        ]
    return options
