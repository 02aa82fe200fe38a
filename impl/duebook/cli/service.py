"""`duebook service`: keep a worker running under the user's own systemd, launchd or Task Scheduler."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any

import attrs
import click

from duebook import values
from duebook.cli.options import open_book, store_option, wants_json
from duebook.cli.printing import note, print_json, say, warn
from duebook.cli.service_files import MARK, Launchd, Service, Systemd
from duebook.cli.service_windows import TaskScheduler
from duebook.cli.serving import given_flags, require_module, serve_options, worker_flags
from duebook.errors import Error, Refused, quoted
from duebook.process.paths import as_typed
from duebook.time.durations import parse_duration
from duebook.work.environment import is_postgres, resolved_store, without_password

Manager = Systemd | Launchd | TaskScheduler
MANAGERS: dict[str, type[Manager]] = {each.kind: each for each in (Systemd, Launchd, TaskScheduler)}

# A service manager starts with almost no environment, and jobs expect the one in which they were tried.
_CARRIED = ("PATH", "PYTHONPATH", "LANG", "TZ", "DUEBOOK_MACHINE", "XDG_STATE_HOME")
_VERBS = {"install": "install", "remove": "remove", "uninstall": "remove", "print": None}


@click.command()
@click.argument("folder", required=False, type=click.Path(readable=False))
@click.option("--install", is_flag=True, help="Write it in place, and start it now and at each login.")
@click.option("--remove", "--uninstall", is_flag=True, help="Stop it and remove its files.")
@click.option("--no-start", is_flag=True, help="Only write or remove the files.")
@click.option(
    "--for", "manager", metavar="MANAGER", help="systemd, launchd or task-scheduler. Default: this system's."
)
@click.option("--name", default="duebook", help="To run several. Default: duebook.")
@click.option(
    "--env", "settings", metavar="NAME[=VALUE]", multiple=True, help="A private setting for the worker."
)
@worker_flags
@click.option("--log-json", is_flag=True, help="As for serve.")
def service(
    folder: str | None,
    install: bool,
    remove: bool,
    no_start: bool,
    manager: str | None,
    name: str,
    settings: tuple[str, ...],
    log_json: bool,
    **keywords: Any,
) -> None:
    """Print a systemd unit, a launchd agent or a scheduled task that runs duebook serve [FOLDER], or install it."""
    if folder is not None and folder in _VERBS and not os.path.isdir(folder):
        install, remove = install or _VERBS[folder] == "install", remove or _VERBS[folder] == "remove"
        folder = None
    if install and remove:
        raise Refused("invalid_selector", "--install and --remove were given. Give one of them.")
    system = _manager(manager, name.strip())
    if remove:
        return _remove(system, no_start)
    flags = given_flags(keywords)
    grace_s = parse_duration(serve_options(flags)["grace"], "--grace") / 1000
    options = [f"{flag}={text}" for flag, texts in flags.items() for text in texts]
    wanted = _service(folder, options + ["--log-json"] * log_json, settings, grace_s)
    if flags["--import"] or flags["--around"]:  # modules are found from the folder in which they were named
        wanted = attrs.evolve(wanted, folder=as_typed())
    warn(system.warnings(wanted))
    if install:
        if "PYTHONPATH" not in wanted.private:  # with which the worker could find what this process cannot
            for module in flags["--import"]:
                require_module(module)
        return _install(system, wanted, folder, no_start)
    text = system.printed(wanted)
    if wants_json():
        print_json({"manager": system.kind, "path": str(system.path), "text": text})
    else:
        click.echo(text, nl=False)
    if wanted.private:
        warn([f"The private parts of {', '.join(wanted.private)} are left out. --install keeps them safe."])
    return None


def _manager(kind: str | None, name: str) -> Manager:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", name):
        raise Refused("invalid_name", f"--name {quoted(name)} must be up to 64 letters, digits, _, . or -.")
    kind = kind or {"darwin": "launchd", "win32": "task-scheduler"}.get(sys.platform, "systemd")
    return MANAGERS[values.choice(kind, "--for", tuple(MANAGERS))](name)


def _service(folder: str | None, options: list[str], settings: tuple[str, ...], grace_s: float) -> Service:
    if folder is not None and not os.path.isdir(folder := as_typed(folder)):
        raise Refused(
            "invalid_folder", f"FOLDER {quoted(folder, 300)} is not a folder. Give one that holds tasks/."
        )
    location, private = resolved_store(store_option()), dict(map(_setting, settings))
    if heartbeat := os.environ.get("DUEBOOK_HEARTBEAT"):
        private.setdefault("DUEBOOK_HEARTBEAT", heartbeat)
    if is_postgres(location):
        private = {name: value for name, value in os.environ.items() if name.startswith("PG")} | private
    carried = {name: os.environ[name] for name in _CARRIED if os.environ.get(name)}
    public = without_password(carried, location, os.environ)
    # Kept even if the user is named as the password.
    public |= without_password({"DUEBOOK_STORE": location}, "", {})
    if public["DUEBOOK_STORE"] != location:
        private["DUEBOOK_STORE"] = location
    argv = [sys.executable, "-P", "-m", "duebook", "serve", *options, *([folder] if folder else [])]
    return Service(argv, folder, public, private, grace_s)


def _setting(text: str) -> tuple[str, str]:
    name, has_value, value = text.partition("=")
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):  # not echoed, since it may be the secret itself
        raise Refused(
            "invalid_setting", "--env must be NAME or NAME=VALUE, with letters, digits and _ in NAME."
        )
    if not has_value and name not in os.environ:
        raise Refused(
            "invalid_setting", "--env names a setting that this shell lacks. Export it, or give NAME=VALUE."
        )
    return name, value if has_value else os.environ[name]


def _install(system: Manager, wanted: Service, folder: str | None, no_start: bool) -> None:
    from duebook.agents.hosts.settings_files import whole_file
    from duebook.sources.folder.imports import PARTS

    files = system.files(wanted)
    _require_ours(system)
    # Both are better refused here than in a loop of restarts.
    if folder and not any(any(Path(folder, part).expanduser().glob("*.py")) for part in PARTS):
        advice = "has no Python file in tasks/ or cron/. Leave it out to run only jobs and prompts."
        raise Refused("invalid_folder", f"FOLDER {quoted(folder, 300)} {advice}")
    open_book(create=True)
    for path, text in files.items():
        if path.exists():
            path.chmod(0o600)
        whole_file(path, text).write()
    if not no_start:
        _run(system.start(), f"{system.path} is written, but the worker was not started")
    _report(system, "Wrote" if no_start else "Installed and started", list(files))
    if not wants_json():
        note(f"See that it runs with: duebook status\n{system.advice()}")


def _remove(system: Manager, no_start: bool) -> None:
    _require_ours(system)
    if system.path.exists() and not no_start:
        _run(
            system.stop(),
            "Nothing was removed, since the worker could not be stopped (--no-start skips that)",
        )
    present = [path for path in system.paths if path.exists()]
    for path in present:
        path.unlink()
    _report(system, "Removed" if present else "There is no", present)


def _require_ours(system: Manager) -> None:
    for path in system.paths:
        if path.exists() and MARK.encode() not in path.read_bytes():
            raise Refused("file_exists", f"{path} was not written by Duebook. Give another --name.")


def _run(commands: list[tuple[list[str], bool]], outcome: str) -> None:
    """Each command comes with whether it must succeed."""
    for argv, needed in commands:
        try:
            ran = subprocess.run(argv, capture_output=True, text=True, errors="replace")
            failure = (ran.stderr.strip() or f"exit code {ran.returncode}") if ran.returncode else None
        except OSError as problem:
            failure = problem.strerror
        if failure and needed:
            raise Error("service_failed", f"{outcome}. {shlex.join(argv)} failed: {failure}")


def _report(system: Manager, done: str, files: list[Path]) -> None:
    if wants_json():
        print_json({"manager": system.kind, "path": str(system.path), "files": list(map(str, files))})
    else:
        say(f"{done} {system.path}.")
