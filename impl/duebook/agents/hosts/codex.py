"""Codex."""

import json
import mmap
from itertools import pairwise
from pathlib import Path
from typing import Any

import psutil

from duebook.agents.hosts.adapter import Permissions

# Permissions

_MODES = ("read-only", "workspace-write", "danger-full-access")
_OF_WORKSPACE = {
    "writable_roots": [],
    "network_access": False,
    "exclude_tmpdir_env_var": False,
    "exclude_slash_tmp": False,
}
_LIMITING_KEYS = ("features.", "tools.", "web_search", "apps.", "shell_environment_policy.inherit")
_LIMITING_ENDS = (".enabled", ".enabled_tools", ".disabled_tools", "approval_mode")


def permissions(home: Path, host: psutil.Process, thread: str, turn: str | None) -> Permissions | None:
    """The options that allow a run what this turn is allowed. None if that is unknown."""
    try:
        context = _turn_context(home, thread)
        policy = context["sandbox_policy"]
        if context["turn_id"] != turn or policy["type"] not in _MODES:
            return None
        # Nobody is asked in the background, so what needed a yes to every command must not run unasked.
        asks_always = context["approval_policy"] == "untrusted"
        options = [
            *_own_options(host.cmdline()[1:]),
            "--sandbox",
            "read-only" if asks_always else policy["type"],
        ]
        if policy["type"] == "workspace-write":
            for name, default in _OF_WORKSPACE.items():
                value = json.dumps(policy.get(name, default), ensure_ascii=False)
                options += ["--config", f"sandbox_workspace_write.{name}={value}"]
        return {"options": options}
    except (psutil.Error, OSError, ValueError, TypeError, LookupError):
        return None


def _transcript(home: Path, thread: str) -> Path:
    ending = f"-{thread}.jsonl"
    return max(path for path in (home / "sessions").glob("*/*/*/rollout-*") if path.name.endswith(ending))


def _turn_context(home: Path, thread: str) -> Any:
    """What Codex wrote down as the newest turn began. Its options do not tell: a window may share a server."""
    with (
        _transcript(home, thread).open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text,
    ):
        text.seek(text.rfind(b"\n", 0, text.rfind(b'"type":"turn_context"')) + 1)
        return json.loads(text.readline())["payload"]


def _own_options(words: list[str]) -> list[str]:
    """Those of a process that take tools away. Other overrides may hold a key, and Duebook stores none."""
    parts = [part for word in words for part in (word.split("=", 1) if word.startswith("--") else [word])]
    kept = []
    for flag, value in pairwise(parts):
        key = value.partition("=")[0].strip()
        limits = key.startswith(_LIMITING_KEYS) or key.endswith(_LIMITING_ENDS)
        if flag in ("-p", "--profile", "--disable") or (flag in ("-c", "--config") and limits):
            kept += [flag, value]
    return kept


def limiting_options(recorded: Permissions | None) -> list[str]:
    options = recorded["options"] if recorded else ["--sandbox", "read-only"]
    # An automatic reviewer could let a command out of the sandbox.
    return [*options, "--config", 'approval_policy="never"', "--config", 'approvals_reviewer="user"']
