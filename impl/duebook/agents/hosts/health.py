"""Whether each host's adapter is installed, and would work."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import attrs

from duebook.agents.hosts.adapter import HOMES, HUNG_AFTER_MS, RECORD, Adapter, folder_of
from duebook.errors import Refused
from duebook.time.durations import format_duration
from duebook.work.environment import is_postgres


@attrs.frozen
class Health:
    """`store` is as recorded, with any password. An installed adapter with no `problems` works."""

    host: str
    installed: bool
    store: str | None = None
    problems: tuple[str, ...] = ()
    remedy: str = ""


def shown_store(recorded: str) -> str:
    """An adapter's store as that store shows itself, with no password."""
    if not is_postgres(recorded):
        return os.path.realpath(recorded) if os.path.isabs(recorded) else "..."
    try:
        from duebook.store.postgres.url import parse_url

        return parse_url(recorded).shown
    except (ImportError, Refused):
        return "..."


def adapters() -> list[Health]:
    return [health(host) for host in HOMES]


def health(host: str) -> Health:
    folder = folder_of(host)
    if not (folder / RECORD).exists():
        return Health(host, installed=False)
    try:
        adapter = Adapter.read(folder)
        if problems := _problems(adapter):
            return Health(host, True, adapter.store, tuple(problems), _reinstalling(adapter))
        problem, remedy = _blocked_by_host(adapter)
        return Health(host, True, adapter.store, (problem,) if problem else (), remedy)
    except Refused as error:
        return Health(host, True, None, (error.message,), f"Install it afresh with: duebook setup {host}")


def _reinstalling(adapter: Adapter) -> str:
    """With the options that it has now, which a bare `setup` would drop."""
    store = "URL" if is_postgres(adapter.store) else shown_store(adapter.store)
    words = ["duebook", "setup", adapter.host, "--store", store]
    if adapter.allow_jobs:
        words.append("--allow-jobs")
    if adapter.hung_after_ms != HUNG_AFTER_MS:
        words += ["--hung-after", format_duration(adapter.hung_after_ms)]
    return f"Install it afresh with: {shlex.join(words)}"


def _problems(adapter: Adapter) -> list[str]:
    from duebook.agents.hosts.install import changes

    if not shutil.which(adapter.python):
        return [f"Its Python, {adapter.python}, is gone."]
    found = [] if (reason := _start_failure(adapter)) is None else [f"It cannot start: {reason}"]
    # Another installation of Duebook has other paths, which would all look like changes.
    if os.path.dirname(adapter.python) == os.path.dirname(sys.executable):
        stale = [change.path for change in changes(adapter) if change.path.name != "SKILL.md"]
        found += [f"{path} lacks some of the adapter." for path in stale]
    return found


def _blocked_by_host(adapter: Adapter) -> tuple[str, str]:
    """A problem that no reinstalling mends, and its remedy; or blanks."""
    if adapter.host == "codex" and _has_untrusted_hooks(adapter.folder.parent):
        return "Codex does not trust its hooks yet, so nothing is steered.", "Trust them in Codex's /hooks."
    if adapter.host == "claude-code" and _has_hooks_off(adapter.folder.parent):
        return "Claude Code's hooks are off.", "Take disableAllHooks out of its settings.json."
    return "", ""


def _has_hooks_off(home: Path) -> bool:
    return bool(json.loads((home / "settings.json").read_bytes()).get("disableAllHooks"))


def _start_failure(adapter: Adapter) -> str | None:
    needed = ["duebook"] if adapter.host == "dsh" else ["duebook", "mcp"]
    find = f"import importlib.util as u; print(*[n for n in {needed} if not u.find_spec(n)])"
    tried = subprocess.run([adapter.python, "-P", "-c", find], capture_output=True, text=True)
    if tried.returncode:
        return tried.stderr.strip()
    return (
        f"{adapter.python} lacks {tried.stdout.strip()}. Install duebook[mcp]."
        if tried.stdout.strip()
        else None
    )


def _has_untrusted_hooks(home: Path) -> bool:
    from duebook.agents.hosts.install import is_ours

    trusted = tomllib.loads((home / "config.toml").read_text("utf-8-sig")).get("hooks", {}).get("state", {})
    on = {key for key, state in trusted.items() if state.get("trusted_hash") and state.get("enabled", True)}
    places = [
        f"hooks.json:{re.sub('(?<=.)(?=[A-Z])', '_', event).lower()}:{index}:0"
        for event, groups in json.loads((home / "hooks.json").read_bytes())["hooks"].items()
        for index, group in enumerate(groups)
        if isinstance(group, dict) and any(map(is_ours, group.get("hooks", ())))
    ]
    return not all(any(key.endswith(place) for key in on) for place in places)
