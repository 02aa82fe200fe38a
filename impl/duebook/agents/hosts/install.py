"""What `duebook setup` puts into a host's home and takes out again, and the edits that hosts have in common."""

import contextlib
import shlex
import shutil
from collections.abc import Iterator, MutableMapping
from pathlib import Path
from typing import Any

import attrs

from duebook.agents.hosts.adapter import RECORD, Adapter
from duebook.agents.hosts.host import host_of
from duebook.agents.hosts.settings_files import Change, Settings, whole_file
from duebook.errors import Refused

NAME = "duebook"
OURS = f"{__package__}."
"""A hook, a server or a plugin is Duebook's if its command has this in it."""
UNASKED_TOOLS = (
    *("cron_list", "cron_report", "cron_delete", "schedule_list", "schedule_delete"),
    *("job_output", "current_time"),
)
"""What a woken agent needs while nobody is there to approve it. None of these starts any work."""

_HOOK_TIMEOUT_S = 30


def changes(adapter: Adapter, *, remove: bool = False) -> list[Change]:
    """Every file is read and parsed here, so a bad one is refused before any is written."""
    host = host_of(adapter)
    try:
        installed = Adapter.read(adapter.folder)
    except Refused:
        installed = None
    adapter = attrs.evolve(adapter, added_rules=host.own_rules(adapter, installed, not remove))
    own = [whole_file(adapter.folder / RECORD, None if remove else adapter.record()), skill(adapter, remove)]
    hosts = list(host.settings(adapter, not remove))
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


def skill(adapter: Adapter, remove: bool = False) -> Change:
    return whole_file(
        _skill(adapter), None if remove else Path(__file__).with_name("SKILL.md").read_text("utf-8")
    )


def _skill(adapter: Adapter) -> Path:
    return adapter.home / "skills" / NAME / "SKILL.md"


def hook(adapter: Adapter, *arguments: str) -> dict[str, Any]:
    # `exec` makes the host the hook's parent, which is how the hook knows it.
    command = "exec " + shlex.join(adapter.entry("hook", adapter.host, *arguments))
    return {"type": "command", "command": command, "timeout": _HOOK_TIMEOUT_S}


def is_ours(handler: object) -> bool:
    return isinstance(handler, dict) and OURS in str(handler.get("command"))


def set_hooks(settings: Settings, wanted: dict[str, Any]) -> None:
    """Ours keep their place, since Codex knows the hooks that it trusts by their place."""
    with part(settings, "hooks", {}) as events:
        for event in [*wanted, *(event for event in events if event not in wanted)]:
            with part(events, event, []) as groups:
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


def set_server(settings: Settings, key: str, adapter: Adapter, wanted: bool) -> None:
    with part(settings, key, {}) as servers:
        ours = isinstance(server := servers.get(NAME), MutableMapping) and OURS in str(server.get("args"))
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
def part(settings: Settings, key: str, empty: dict[str, Any] | list[Any]) -> Iterator[Any]:
    """`settings[key]`, which is added only if something is put in it, and dropped if it is emptied."""
    found = empty if settings.get(key) is None else settings[key]
    if not isinstance(found, type(empty)):
        raise ValueError(f"{key} must be {'a list' if isinstance(empty, list) else 'an object'}")
    was_filled = bool(found)
    yield found
    if found and found is empty:
        settings[key] = found
    elif was_filled and not found:
        del settings[key]
