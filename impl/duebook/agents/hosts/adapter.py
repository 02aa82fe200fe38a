"""The adapter of one host: where it lives, and what `duebook setup` recorded for it."""

import json
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import attrs

from duebook.errors import Refused

if TYPE_CHECKING:
    from duebook.book import Book

HOMES = {
    "dsh": ("DSH_HOME", ".dsh"),
    "claude-code": ("CLAUDE_CONFIG_DIR", ".claude"),
    "codex": ("CODEX_HOME", ".codex"),
}
"""For each host, the variable that names its home, and the home's default name. The rest is in its own file."""

Permissions = dict[str, Any]
"""What a conversation was allowed when it scheduled a prompt, in its host's terms. A resume gets no more."""

RECORD = "adapter.json"
HUNG_AFTER_MS = 10_000

NEW = "new"
"""In a resume command, in place of a conversation's id: open one."""

DEDICATED = "DUEBOOK_DEDICATED"
"""The variable that names the dedicated session which a host was started to open."""


def home_of(host: str) -> Path:
    variable, default = HOMES[host]
    return Path(os.environ.get(variable, "").strip() or Path.home() / default).expanduser().absolute()


def folder_of(host: str) -> Path:
    return home_of(host) / "duebook"


@attrs.frozen
class Adapter:
    """A host's settings name only `folder`, so that a store's password is in no argument or shared file."""

    host: str
    folder: Path
    store: str
    allow_jobs: bool = False
    hung_after_ms: int = HUNG_AFTER_MS
    python: str = sys.executable
    added_rules: tuple[str, ...] | None = None  # the permission rules that setup wrote, and so may remove
    allow_checks: tuple[str, ...] = attrs.field(default=(), converter=tuple[str, ...])
    no_jobs: bool = False

    @property
    def jobs(self) -> bool | Literal["ask"]:
        """Whether an agent's command runs, or needs the user's yes."""
        return self.allow_jobs or (False if self.no_jobs else "ask")

    def to_ask(self, tool: str, arguments: object) -> str | None:
        """The command in a call, if it needs the user's yes."""
        from duebook.agents.tools.approval import command_in, is_allowed

        found = command_in(arguments) if self.jobs == "ask" and tool.endswith("_create") else None
        return None if found is None or (found[1] and is_allowed(found[0], self.allow_checks)) else found[0]

    @property
    def home(self) -> Path:
        return self.folder.parent

    @classmethod
    def read(cls, folder: str | Path) -> "Adapter":
        path = Path(folder, RECORD)
        try:
            return cls(folder=Path(folder), **json.loads(path.read_bytes()))
        except (OSError, ValueError, TypeError) as error:
            raise Refused(
                "invalid_settings", f"Cannot read {path}: {error}. Run duebook setup again."
            ) from None

    def record(self) -> str:
        return json.dumps(attrs.asdict(self, filter=attrs.filters.exclude("folder")), indent=2) + "\n"

    def entry(self, module: str, *arguments: str) -> list[str]:
        """A command that runs a module of this package. `-P` keeps a project's files from posing as one."""
        return [self.python, "-P", "-m", f"{__package__}.{module}", str(self.folder), *arguments]

    def open_book(self) -> "Book":
        from duebook.book import open

        return open(self.store)
