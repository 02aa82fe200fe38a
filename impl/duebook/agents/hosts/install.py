"""What `duebook setup` puts into each host's home, and takes out again."""

import contextlib
import os
import shlex
import shutil
from collections.abc import Iterator, MutableMapping
from pathlib import Path
from typing import Any

from duebook.agents.hosts.adapter import DEDICATED, RECORD, Adapter
from duebook.agents.hosts.settings_files import (
    Change,
    Settings,
    json_file,
    toml_file,
    whole_file,
    yaml_list_file,
)
from duebook.errors import Refused

NAME = "duebook"
UNASKED_TOOLS = ("cron_list", "cron_report", "cron_delete", "schedule_list", "schedule_delete")
"""What a woken agent needs while nobody is there to approve it. None of these starts any work."""

_HERE = Path(__file__).parent
_OURS = f"{__package__}."
_HOOK_TIMEOUT_S = 30
_CODEX_GRACE = "mcp_optional_startup_grace_ms"
_CODEX_GRACE_MS = 10_001  # odd, so that --remove can tell it from a value that the user chose
_WAITER_TIMEOUT_S = 2_000_000  # 23 days; a JavaScript timer overflows at 24.8


def changes(adapter: Adapter, *, remove: bool = False) -> list[Change]:
    """Every file is read and parsed here, so a bad one is refused before any is written."""
    own = [
        whole_file(adapter.folder / RECORD, None if remove else adapter.record()),
        whole_file(_skill(adapter), None if remove else (_HERE / "SKILL.md").read_text("utf-8")),
    ]
    hosts = list(_HOSTS[adapter.host](adapter, not remove))
    # In this order, a host's settings never name a record that is not there.
    ordered = hosts + own if remove else own + hosts
    return [change for change in ordered if change.before != change.after]


def apply(adapter: Adapter, planned: list[Change], *, remove: bool = False) -> None:
    for change in planned:
        try:
            change.write()
        except OSError as error:
            raise Refused("invalid_settings", f"Cannot write {change.path}: {error.strerror}.") from None
    if remove:
        shutil.rmtree(adapter.folder / "run", ignore_errors=True)
        for folder in (adapter.folder, *_skill(adapter).parents[:2]):
            with contextlib.suppress(OSError):  # Something else is in it.
                folder.rmdir()


def _skill(adapter: Adapter) -> Path:
    return adapter.folder.parent / "skills" / NAME / "SKILL.md"


def _dsh(adapter: Adapter, wanted: bool) -> Iterator[Change]:
    row = {
        "id": NAME,
        "name": str(_HERE / "dsh_plugin.mjs"),
        "config": {"bridge": adapter.entry("dsh_bridge")},
    }
    patch = {"insert": [row]} if wanted else None
    yield yaml_list_file(adapter.folder.parent / "cordis.patch.yml", _OURS, patch)


def _claude_code(adapter: Adapter, wanted: bool) -> Iterator[Change]:
    tell = _hook(adapter)
    # Without "async", `claude -p` would wait for this hook before its first turn.
    wait = {**_hook(adapter, "wait"), "async": True, "asyncRewake": True, "timeout": _WAITER_TIMEOUT_S}
    wait |= {"rewakeMessage": "A prompt that this session scheduled is due:", "rewakeSummary": "Duebook"}
    hooks = {
        "SessionStart": {"hooks": [tell, wait]},
        "UserPromptSubmit": {"hooks": [tell, wait]},
        "PreToolUse": {"matcher": f"^mcp__{NAME}__", "hooks": [tell]},
        "PostToolUse": {"hooks": [tell]},
        "PostToolUseFailure": {"hooks": [tell]},
        "Stop": {"hooks": [tell, wait]},
        "StopFailure": {"hooks": [tell]},
        "SessionEnd": {"hooks": [tell]},
    }

    def edit(settings: Settings) -> None:
        _set_hooks(settings, hooks if wanted else {})
        rules = [f"mcp__{NAME}__{tool}" for tool in UNASKED_TOOLS]
        with _part(settings, "permissions", {}) as permissions, _part(permissions, "allow", []) as allowed:
            if wanted:
                allowed.extend(rule for rule in rules if rule not in allowed)
            else:
                allowed[:] = [rule for rule in allowed if rule not in rules]

    home = adapter.folder.parent
    yield json_file(home / "settings.json", edit)
    state = (home if os.environ.get("CLAUDE_CONFIG_DIR") else home.parent) / ".claude.json"
    yield json_file(state, lambda settings: _set_server(settings, "mcpServers", adapter, wanted))


def _codex(adapter: Adapter, wanted: bool) -> Iterator[Change]:
    tell = _hook(adapter)
    hooks = {event: {"hooks": [tell]} for event in ("SessionStart", "UserPromptSubmit", "Stop")}
    hooks["PostToolUse"] = {"hooks": [{**tell, "additionalContextLimit": 0}]}  # 0: never cut a prompt short
    # Codex allows these two at most 3 s.
    hooks |= {event: {"hooks": [{**tell, "timeout": 3}]} for event in ("Interrupt", "SessionEnd")}

    def edit(settings: Settings) -> None:
        _set_server(settings, "mcp_servers", adapter, wanted)
        if not wanted and settings.get(_CODEX_GRACE) == _CODEX_GRACE_MS:
            del settings[_CODEX_GRACE]
        if wanted:
            # By default a first turn goes without the tools of a server that takes a second to start.
            settings.setdefault(_CODEX_GRACE, _CODEX_GRACE_MS)
            server = settings["mcp_servers"][NAME]
            # Codex gives a server only the variables that it names.
            with _part(server, "env_vars", []) as passed:
                passed.extend(name for name in (DEDICATED, "TZ") if name not in passed)
            with _part(server, "tools", {}) as tools:
                for tool in UNASKED_TOOLS:
                    tools.setdefault(tool, {"approval_mode": "approve"})

    home = adapter.folder.parent
    yield json_file(home / "hooks.json", lambda settings: _set_hooks(settings, hooks if wanted else {}))
    yield toml_file(home / "config.toml", edit)


_HOSTS = {"dsh": _dsh, "claude-code": _claude_code, "codex": _codex}


def _hook(adapter: Adapter, *arguments: str) -> dict[str, Any]:
    # `exec` makes the host the hook's parent, which is how the hook knows it.
    command = "exec " + shlex.join(adapter.entry("hook", adapter.host, *arguments))
    return {"type": "command", "command": command, "timeout": _HOOK_TIMEOUT_S}


def is_ours(handler: object) -> bool:
    return isinstance(handler, dict) and _OURS in str(handler.get("command"))


def _set_hooks(settings: Settings, wanted: dict[str, Any]) -> None:
    """Ours keep their place, since Codex knows the hooks that it trusts by their place."""
    with _part(settings, "hooks", {}) as events:
        for event in [*wanted, *(event for event in events if event not in wanted)]:
            with _part(events, event, []) as groups:
                if (missing := wanted.get(event)) and missing in groups:
                    continue
                for group in [g for g in groups if isinstance(g, dict) and isinstance(g.get("hooks"), list)]:
                    others = [handler for handler in group["hooks"] if not is_ours(handler)]
                    if others or not group["hooks"]:
                        group["hooks"] = others
                    elif missing:
                        groups[groups.index(group)], missing = missing, None
                    else:
                        groups.remove(group)
                if missing:
                    groups.append(missing)


def _set_server(settings: Settings, key: str, adapter: Adapter, wanted: bool) -> None:
    with _part(settings, key, {}) as servers:
        ours = isinstance(server := servers.get(NAME), MutableMapping) and _OURS in str(server.get("args"))
        if not wanted:
            if ours:
                del servers[NAME]
            return
        command, *args = adapter.entry("tool_server")
        if ours:
            servers[NAME].update(command=command, args=args)
        elif NAME in servers:
            raise ValueError(f"it has an MCP server named {NAME} that setup did not add; remove or rename it")
        else:
            servers[NAME] = {"command": command, "args": args}


@contextlib.contextmanager
def _part(settings: Settings, key: str, empty: dict[str, Any] | list[Any]) -> Iterator[Any]:
    """`settings[key]`, which is added only if something is put in it, and dropped if it is emptied."""
    part = empty if settings.get(key) is None else settings[key]
    if not isinstance(part, type(empty)):
        raise ValueError(f"{key} must be {'a list' if isinstance(empty, list) else 'an object'}")
    was_filled = bool(part)
    yield part
    if part and part is empty:
        settings[key] = part
    elif was_filled and not part:
        del settings[key]
