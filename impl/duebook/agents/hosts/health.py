"""Whether each host's adapter is installed, and would work."""

import os
import re
import shlex
import shutil
import subprocess
import sys

import attrs

from duebook.agents.hosts.adapter import HOMES, HUNG_AFTER_MS, RECORD, Adapter, folder_of
from duebook.agents.hosts.host import Host, host_of
from duebook.agents.hosts.install import OURS
from duebook.errors import Refused, install_advice
from duebook.time.durations import format_duration
from duebook.work.environment import is_postgres, shown_store

_VERSION_S = 20


@attrs.frozen
class Health:
    """`store` is as recorded, with any password. An installed adapter with no `problems` works.

    `upgrade` is set if it works but is that of an earlier Duebook, and says what to run.
    """

    host: str
    installed: bool
    store: str | None = None
    problems: tuple[str, ...] = ()
    remedy: str = ""
    upgrade: str | None = None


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
        if obstacle := host_of(adapter).obstacle(adapter) or too_old(host_of(adapter)):
            return Health(host, True, adapter.store, obstacle[:1], obstacle[1])
        is_current = adapter.added_rules is not None
        return Health(host, True, adapter.store, upgrade=None if is_current else _reinstalling(adapter))
    except Refused as error:
        return Health(host, True, None, (error.message,), f"Install it afresh with: duebook setup {host}")


def _reinstalling(adapter: Adapter) -> str:
    """With the options that it has now, which a bare `setup` would drop."""
    store = "URL" if is_postgres(adapter.store) else shown_store(adapter.store)
    words = ["duebook", "setup", adapter.host, "--store", store]
    if adapter.allow_jobs:
        words.append("--allow-jobs")
    if adapter.no_jobs:
        words.append("--no-jobs")
    words += [word for pattern in adapter.allow_checks for word in ("--allow-check", pattern)]
    if adapter.hung_after_ms != HUNG_AFTER_MS:
        words += ["--hung-after", format_duration(adapter.hung_after_ms)]
    return f"Install it afresh with: {shlex.join(words)}"


def _problems(adapter: Adapter) -> list[str]:
    if not shutil.which(adapter.python):
        return [f"Its Python, {adapter.python}, is gone."]
    found = [] if (reason := _start_failure(adapter)) is None else [f"It cannot start: {reason}"]
    # Another installation of Duebook writes other paths, so its files are only asked to mention the adapter.
    is_this_installations = os.path.dirname(adapter.python) == os.path.dirname(sys.executable)
    # A user may take the permission rules out, and be asked each time.
    for change in host_of(adapter).settings(attrs.evolve(adapter, added_rules=()), True):
        if OURS not in (change.before or "") or (is_this_installations and change.before != change.after):
            found.append(f"{change.path} lacks some of the adapter.")
    return found


def too_old(host: Host) -> tuple[str, str] | None:
    """A problem and its remedy, if the host on the PATH says that it is older than the adapter needs."""
    try:
        said = subprocess.run(
            [host.program, "--version"], stdin=subprocess.DEVNULL, capture_output=True, timeout=_VERSION_S
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    found = re.search(r"\d+(\.\d+)+", said.stdout.decode(errors="replace"))
    if found is None or [*map(int, found[0].split("."))] >= [*map(int, host.oldest.split("."))]:
        return None
    return f"It needs {host.title} {host.oldest} or later, and this is {found[0]}.", f"Update {host.title}."


def _start_failure(adapter: Adapter) -> str | None:
    needed = ["duebook"] if adapter.host == "dsh" else ["duebook", "mcp"]
    find = f"import importlib.util as u; print(*[n for n in {needed} if not u.find_spec(n)])"
    tried = subprocess.run([adapter.python, "-P", "-c", find], capture_output=True, text=True)
    if tried.returncode:
        return tried.stderr.strip()
    if not (missing := tried.stdout.strip()):
        return None
    return f"{adapter.python} lacks {missing}. {install_advice('mcp')}"
