"""`duebook serve`: a supervisor, whose child processes run the tasks."""

import gc
import importlib.util
import json
import logging
import os
import sys
from collections.abc import Callable
from functools import partial
from importlib.machinery import PathFinder
from typing import Any

import attrs
import click

from duebook import values
from duebook.cli.options import count, open_book, store_option, wants_json
from duebook.cli.printing import inert
from duebook.errors import Refused, quoted
from duebook.time.durations import parse_duration
from duebook.time.instants import format_instant
from duebook.work.around import listed
from duebook.work.encoding import result_text
from duebook.work.register import TaskSet
from duebook.worker.loop import DEFAULT_CONCURRENCY, DEFAULT_GRACE_S
from duebook.worker.settings import LEAST_PROCESSES, MAX_CONCURRENCY, ServeOptions, parse_lease

_LEVELS = ("debug", "info", "warning", "error")
_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime"}
_USUAL_THRESHOLD = gc.get_threshold()
_OBJECTS_FOR_A_FIRE = 40

WORKER_FLAGS = {
    "--import": ("MODULE", "Serve the tasks of this module, such as shop.tasks. May be repeated."),
    "--around": ("MODULE:NAME", "Enter this context manager around each attempt. May be repeated."),
    "--concurrency": ("N", f"Fires at once in each queue. Default: {DEFAULT_CONCURRENCY}."),
    "--queue": ("Q[=N]", "Serve only this queue. May be repeated."),
    "--processes": (
        "N",
        f"The most child processes. Default: {LEAST_PROCESSES}, and as many for other queues.",
    ),
    "--max-tasks-per-child": ("N", "Replace a child process after this many tasks."),
    "--max-memory-per-child": ("MB", "Replace a child process that a task has left larger than this."),
    "--start-method": ("METHOD", "fork or spawn. Default: fork on Linux, where that is safe."),
    "--lease": ("D", "How long a stalled worker keeps its fires. Default: 60s."),
    "--grace": ("D", f"How long tasks have to finish at a stop. Default: {DEFAULT_GRACE_S:g}s."),
}
"""`service` takes these too, and passes them on."""

_LISTS = ("--import", "--around", "--queue")

Flags = dict[str, list[str]]

log = logging.getLogger("duebook.worker")


def worker_flags(command: Callable[..., Any]) -> Callable[..., Any]:
    """The command gets each as a keyword, and gives those to `given_flags`."""
    for flag, (metavar, summary) in reversed(WORKER_FLAGS.items()):
        option = click.option(flag, _keyword(flag), metavar=metavar, multiple=flag in _LISTS, help=summary)
        command = option(command)
    return command


def _keyword(flag: str) -> str:
    return flag.replace("-", "_").lstrip("_") + "_flag"


def given_flags(keywords: dict[str, Any]) -> Flags:
    """The texts that each was given: at most one, unless it takes a list."""
    typed = {flag: keywords[_keyword(flag)] or () for flag in WORKER_FLAGS}
    return {
        flag: _split(texts) if flag in _LISTS else [texts.strip()] if texts else []
        for flag, texts in typed.items()
    }


def serve_options(flags: Flags) -> ServeOptions:
    one = {flag: texts[0] for flag, texts in flags.items() if texts}
    slots = count(one.get("--concurrency"), "--concurrency", 1, MAX_CONCURRENCY) or DEFAULT_CONCURRENCY
    method: Any = one.get("--start-method")
    method = method and values.choice(method, "--start-method", ("fork", "spawn"))
    return {
        "concurrency": slots,
        "queues": dict(_queue(each, slots) for each in flags["--queue"]) or None,
        "lease": parse_lease(one.get("--lease", 60), "--lease") / 1000,
        "grace": parse_duration(one.get("--grace", DEFAULT_GRACE_S), "--grace") / 1000,
        "processes": count(one.get("--processes"), "--processes", 1, MAX_CONCURRENCY) or True,
        "max_tasks_per_child": count(one.get("--max-tasks-per-child"), "--max-tasks-per-child", 1),
        "max_memory_per_child": count(
            one.get("--max-memory-per-child", "").upper().removesuffix("B").removesuffix("M"),
            "--max-memory-per-child, in megabytes,",
            1,
        ),
        "start_method": method,
    }


def _split(texts: tuple[str, ...]) -> list[str]:
    return [each.strip() for text in texts for each in text.split(",") if each.strip()]


def _queue(text: str, slots: int) -> tuple[str, int]:
    name, _, number = text.partition("=")
    return values.queue_name(name, "--queue"), count(
        number, f"--queue {name}=N:", 1, MAX_CONCURRENCY
    ) or slots


@click.command()
@click.argument("folder", required=False, type=click.Path(exists=True, file_okay=False))
@worker_flags
@click.option("--heartbeat", metavar="URL", envvar="DUEBOOK_HEARTBEAT", help="Ask for this URL every minute.")
@click.option("--log-level", metavar="LEVEL", default="info", help=f"{', '.join(_LEVELS)}. Default: info.")
@click.option("--log-json", is_flag=True, help="Log a JSON object to a line.")
def serve(folder: str | None, heartbeat: str | None, log_level: str, log_json: bool, **keywords: Any) -> None:
    """Run a worker until Ctrl-C or SIGTERM. With FOLDER, also serve its tasks/ and activate its cron/."""
    flags = given_flags(keywords)
    options, modules = serve_options(flags), flags["--import"]
    set_up_log = partial(
        _set_up_log, values.choice(log_level, "--log-level", _LEVELS), log_json or wants_json()
    )
    set_up_log()
    book = open_book(create=True)
    options["heartbeat"] = heartbeat if heartbeat and heartbeat.strip() else None
    serving = book.serving(**options)
    folder = folder and os.path.abspath(folder)
    application = _Application(store_option(), folder, modules, flags["--around"], set_up_log)
    serving.on_step = _pace_the_collector
    serving.load_apart(application.load if folder or modules else None, application.import_again)

    def on_start() -> None:
        gc.freeze()
        queues: Any = options["queues"] or {}
        room = ", ".join(f"{n} at once in queue {q}" for q, n in queues.items())
        sources = " and ".join(filter(None, [folder, *modules]))
        tasks = f", with the tasks of {sources}" if sources else ""
        room = room or f"{options['concurrency']} at once in each queue"
        log.info("Serving %s as process %d: %s%s.", book.location, os.getpid(), room, tasks)

    serving.run(on_start=on_start)
    log.info("Stopped.")


def _pace_the_collector(started: int) -> None:
    """A large step makes thousands of records that are freed together, and collecting among them took a sixth of a
    drain. At other times it runs as usual, since the records of a fire that waits again are freed only by it.
    """
    gc.set_threshold(_USUAL_THRESHOLD[0] + _OBJECTS_FOR_A_FIRE * started)


@attrs.define
class _Application:
    """The user's code. Only the preloader and its children call these methods; the supervisor imports none of it."""

    store: str | None = attrs.field(repr=False)
    folder: str | None
    modules: list[str]
    around: list[str]
    set_up_log: Callable[[], None]

    def load(self) -> TaskSet:
        from duebook.book import open

        gc.set_threshold(*_USUAL_THRESHOLD)
        self._import_modules()
        tasks = TaskSet()
        if self.folder is not None:
            with open(self.store) as book:
                book.activate(self.folder)
            tasks = book.tasks
            self.folder = os.path.realpath(self.folder)  # a link such as `current` may move on
        elif not tasks.by_name():
            advice = "Name the module whose functions have @duebook.task."
            raise Refused("invalid_task", f"--import {' '.join(self.modules)} defines no task. {advice}")
        tasks.around += listed([_found(text) for text in self.around])
        return tasks

    def import_again(self) -> None:
        self._import_modules()
        if self.folder is not None:
            from duebook.sources.folder.reading import Folder

            Folder(self.folder)

    def _import_modules(self) -> None:
        self.set_up_log()
        if (self.modules or self.around) and os.getcwd() not in sys.path:
            sys.path.insert(0, os.getcwd())
        for name in self.modules:
            _imported(name, "--import")


def require_module(name: str) -> None:
    """Refuse an `--import` whose outermost package is nowhere to be found. None of the user's code is run."""
    module, problem = _module_name(name, "--import")
    top = module.partition(".")[0]
    if not (PathFinder.find_spec(top, [os.getcwd()]) or importlib.util.find_spec(top)):
        raise Refused("invalid_task", problem)


def _module_name(name: str, flag: str) -> tuple[str, str]:
    """The module that is meant, and what to say if there is none."""
    if name.endswith(".py") and os.path.isfile(name):
        name = os.path.relpath(name).removesuffix(".py").replace(os.sep, ".")
    problem = f"{flag} {quoted(name)} names no module here. Give one such as shop.tasks, from the folder above shop."
    if not all(part.replace("-", "_").isidentifier() for part in name.split(".")):
        raise Refused("invalid_task", problem)
    return name, problem


def _imported(name: str, flag: str) -> object:
    name, problem = _module_name(name, flag)
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as missing:
        if f"{name}.".startswith(f"{missing.name}."):
            raise Refused("invalid_task", problem) from None
        raise


def _found(text: str) -> Any:
    module, _, name = text.partition(":") if ":" in text else text.rpartition(".")
    if (found := getattr(_imported(module or text, "--around"), name, None)) is None:
        raise Refused(
            "invalid_policy", f"--around {quoted(text)} names nothing. Write it like shop.db:session."
        )
    return found


def _set_up_log(level: str, as_json: bool) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines() if as_json else _Lines())
    logging.basicConfig(level=level.upper(), handlers=[handler])
    logging.captureWarnings(True)


class _Lines(logging.Formatter):
    """Later lines are indented, so that an error's text cannot pose as a record."""

    def format(self, record: logging.LogRecord) -> str:
        text = inert(super().format(record)).rstrip().replace("\n", "\n    ")
        return f"{format_instant(int(record.created) * 1000)} {record.levelname} {text}"


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = {name: value for name, value in vars(record).items() if name not in _STANDARD_FIELDS}
        fields |= {"at": format_instant(int(record.created * 1000)), "level": record.levelname.lower()}
        fields |= {"logger": record.name, "message": super().format(record)}
        return json.dumps({name: _plain(value) for name, value in fields.items()})


def _plain(value: object) -> object:
    try:
        return json.loads(result_text(value))
    except Refused:
        return value if isinstance(value, str) else quoted(value, 1000)
