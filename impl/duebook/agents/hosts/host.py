"""What each host's file must say: how it is set up, what its conversations are allowed, and how one is resumed."""

import importlib
import json
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from duebook.agents.hosts.adapter import Adapter, Permissions

if TYPE_CHECKING:
    import psutil

    from duebook.agents.hosts.conversation import Conversation
    from duebook.agents.hosts.settings_files import Change


class Call(NamedTuple):
    """Who calls a tool, by the host's word."""

    conversation: str
    child: bool
    cwd: str
    permissions: Permissions | None
    approved: str | None = None  # a command to which the user has just said yes


class Resume(NamedTuple):
    """`start` is the host's program. With no `conversation` a new one is opened; with no `permissions`, the
    strictest apply."""

    adapter: Adapter
    start: list[str]
    conversation: str | None
    text: str
    permissions: Permissions | None


class Answer(NamedTuple):
    """How a resumed run went. `text` is the model's last words or, if `code` is not 0, the host's."""

    code: int
    text: str
    denied: tuple[str, ...] = ()
    is_lost: bool = False
    conversation: str | None = None  # if the host's hooks may not have told of it


class Host:
    """`program` is its command's name. `oldest` is the first version in which all that the adapter uses was tried."""

    title: str
    program: str
    oldest: str
    next_step: str

    def settings(self, adapter: Adapter, wanted: bool) -> Iterator["Change"]:
        """Its settings files with the adapter in them, or without."""
        raise NotImplementedError

    def own_rules(self, adapter: Adapter, installed: Adapter | None, wanted: bool) -> tuple[str, ...]:
        """The permission rules that setup has added or is to add, and which are therefore not the user's."""
        return ()

    def obstacle(self, adapter: Adapter) -> tuple[str, str] | None:
        """A problem that no reinstalling mends, and its remedy."""
        return None

    def resume(self, run: Resume) -> Answer:
        raise NotImplementedError


class HookedHost(Host):
    """One that tells of its turns through hooks, and calls the tools over MCP."""

    conversation: type["Conversation"]

    def call(
        self, adapter: Adapter, process: "psutil.Process", cwd: str, stamp: object, meta: dict[str, Any]
    ) -> Call | None:
        """`cwd` is where the host started the tool server, and `stamp` what a hook added to the arguments."""
        raise NotImplementedError


def host_of(adapter: Adapter) -> Host:
    host: Host = importlib.import_module(f"{__package__}.{adapter.host.replace('-', '_')}").HOST
    return host


def hooked_host_of(adapter: Adapter) -> HookedHost:
    host = host_of(adapter)
    assert isinstance(host, HookedHost)
    return host


def run_for_events(command: list[str], **settings: Any) -> tuple[int, list[dict[str, Any]], str]:
    """A host's exit code, the JSON objects that it printed a line each, and its standard error."""
    ran = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, **settings)
    return ran.returncode, list(objects_in(ran.stdout)), ran.stderr.decode(errors="replace").strip()


def objects_in(lines: bytes) -> Iterator[dict[str, Any]]:
    for line in lines.splitlines():
        with suppress(ValueError):
            if isinstance(found := json.loads(line), dict):
                yield found


def option_words(words: list[str]) -> list[str]:
    """With each `--name=value` as two words."""
    return [part for word in words for part in (word.split("=", 1) if word.startswith("--") else [word])]
