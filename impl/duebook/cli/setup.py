"""`duebook setup`: connect an agent host."""

import importlib.util
import json
import re
import sys
from contextlib import redirect_stdout

import click

from duebook.agents.hosts import install
from duebook.agents.hosts.adapter import HOMES, HUNG_AFTER_MS, Adapter, folder_of
from duebook.agents.hosts.health import too_old
from duebook.agents.hosts.host import host_of
from duebook.agents.hosts.settings_files import Change
from duebook.cli.agents import check_patterns, job_options
from duebook.cli.options import store_option, wants_json
from duebook.cli.printing import print_json, say, warn
from duebook.errors import Refused, quoted
from duebook.time.durations import parse_duration
from duebook.work.environment import resolved_store, shown_store

_SPELLINGS = {"claude": "claude-code", "claudecode": "claude-code", "deepseekharness": "dsh"}


@click.command()
@click.argument("host", metavar="|".join(HOMES))
@job_options
@click.option("--hung-after", metavar="D", help="In dsh, when a tool call counts as hung. Default: 10s.")
@click.option("--service/--no-service", default=None, help="Keep a worker running. Default: ask, if none is.")
@click.option("--dry-run", is_flag=True, help="Show the changes and make none.")
@click.option("--remove", is_flag=True, help="Take the adapter out. Schedules are kept.")
def setup(
    host: str,
    allow_jobs: bool,
    allow_checks: tuple[str, ...],
    no_jobs: bool,
    hung_after: str | None,
    service: bool | None,
    dry_run: bool,
    remove: bool,
) -> None:
    """Install the adapter that gives a host's agents the scheduling tools, and brings their prompts back.

    Each run sets the store and the options anew. The host's other settings are kept.
    """
    host, patterns = _host(host), check_patterns(allow_jobs, allow_checks, no_jobs)
    if not remove:
        _require_support(host)
    store = "" if remove else lasting_location()
    adapter = Adapter(
        host,
        folder_of(host),
        store,
        allow_jobs,
        _hung_after_ms(host, hung_after),
        allow_checks=patterns,
        no_jobs=no_jobs,
    )
    changes = install.changes(adapter, remove=remove)
    has_worker = False
    if not dry_run:
        if not remove:
            # A store that is of no use is refused now, not inside the host.
            with adapter.open_book() as book:
                has_worker = book.hosting.has_worker()
        install.apply(adapter, changes, remove=remove)
    if not remove and (old := too_old(host_of(adapter))):
        warn([f"The adapter may not work. {' '.join(old)}"])
    if wants_json():
        listed = [{"path": str(c.path), "action": c.verb, "lines": _lines(c)} for c in changes]
        shown = None if remove else shown_store(store)
        print_json({"host": host, "store": shown, "dry_run": dry_run, "changes": listed})
    else:
        _print(adapter, changes, dry_run, remove)
    if not (dry_run or remove):
        _offer_service(service, has_worker)


def _print(adapter: Adapter, changes: list[Change], dry_run: bool, remove: bool) -> None:
    host, store = adapter.host, adapter.store
    for change in changes:
        say(f"{change.verb} {change.path}")
        for line in _lines(change):
            say(f"    {line}")
    if not changes:
        say(f"The {host} adapter is {'not installed' if remove else 'up to date'}.")
    elif dry_run:
        say("This was a dry run: nothing was changed.")
    elif remove:
        say(f"Removed the {host} adapter. Its sessions' schedules are kept: see duebook list.")
    else:
        say(f"Installed the {host} adapter for {shown_store(store)}. {host_of(adapter).next_step}")


def _offer_service(wanted: bool | None, has_worker: bool) -> None:
    if wanted is None and not has_worker:
        why = "A closed conversation is resumed by a worker, and none is running."
        if sys.stdin.isatty() and sys.stderr.isatty() and sys.platform != "win32" and not wants_json():
            wanted = click.confirm(f"{why} Start one now and at each login?", default=True, err=True)
        if not wanted and not wants_json():
            say(f"{why} Keep one running with: duebook service --install")
    if wanted:
        context = click.get_current_context()
        root = context.find_root()
        assert isinstance(root.command, click.Group)
        command = root.command.get_command(root, "service")
        assert command is not None
        # With --json, standard output holds one document.
        with redirect_stdout(sys.stderr if wants_json() else sys.stdout):
            command.invoke(command.make_context("service", ["--install"], parent=context))


def _host(typed: str) -> str:
    name = re.sub(r"[\s_-]", "", typed.lower())
    if (host := _SPELLINGS.get(name, name)) not in HOMES:
        raise Refused("invalid_host", f"host {quoted(typed)} is not known. Write dsh, claude-code or codex.")
    return host


def _require_support(host: str) -> None:
    if host != "dsh" and sys.platform == "win32":
        raise Refused("invalid_host", f"The {host} adapter needs Linux or macOS. On Windows, use WSL.")
    if host != "dsh" and not importlib.util.find_spec("mcp"):
        raise ImportError(name="mcp")


def _hung_after_ms(host: str, typed: str | None) -> int:
    if typed is None:
        return HUNG_AFTER_MS
    if host != "dsh":
        raise Refused("invalid_option", f"--hung-after is for dsh: {host} lets nothing abort a tool call.")
    if (hung_after_ms := parse_duration(typed, "--hung-after")) <= 0:
        raise Refused("invalid_duration", f"--hung-after {quoted(typed)} must be above zero, such as 10s.")
    return hung_after_ms


def lasting_location() -> str:
    """The chosen store, as it is named from any folder. What could name no store is refused, and none is opened."""
    return resolved_store(store_option())


def _lines(change: Change) -> list[str]:
    if change.path.name == "SKILL.md":
        return []
    hide = re.compile(r'(?<="store": )"(?:[^"\\]|\\.)*"')
    return [
        hide.sub(lambda found: json.dumps(shown_store(json.loads(found[0]))), line) for line in change.lines()
    ]
