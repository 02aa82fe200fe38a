"""`duebook serve`."""

import json
import logging
import os

import click

from duebook import values
from duebook.cli.options import count, open_book, wants_json
from duebook.cli.printing import inert
from duebook.time.durations import parse_duration
from duebook.time.instants import format_instant
from duebook.work.attempt import json_text
from duebook.worker.loop import DEFAULT_CONCURRENCY, DEFAULT_GRACE_S
from duebook.worker.serving import MAX_CONCURRENCY, parse_lease

_LEVELS = ("debug", "info", "warning", "error")
_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime"}

log = logging.getLogger("duebook.worker")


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
        return json.dumps({name: json.loads(json_text(value)) for name, value in fields.items()})


@click.command()
@click.argument("folder", required=False, type=click.Path(exists=True, file_okay=False))
@click.option(
    "--concurrency", metavar="N", help=f"Fires at once in each queue. Default: {DEFAULT_CONCURRENCY}."
)
@click.option(
    "--queue", "queues", metavar="Q[=N]", multiple=True, help="Serve only this queue. May be repeated."
)
@click.option(
    "--lease", metavar="D", default="", help="How long a stalled worker keeps its fires. Default: 60s."
)
@click.option(
    "--grace",
    metavar="D",
    default="",
    help=f"How long tasks have to finish at a stop. Default: {DEFAULT_GRACE_S:g}s.",
)
@click.option("--log-level", metavar="LEVEL", default="info", help=f"{', '.join(_LEVELS)}. Default: info.")
@click.option("--log-json", is_flag=True, help="Log a JSON object to a line.")
def serve(
    folder: str | None,
    concurrency: str | None,
    queues: tuple[str, ...],
    lease: str,
    grace: str,
    log_level: str,
    log_json: bool,
) -> None:
    """Run a worker until Ctrl-C or SIGTERM. With FOLDER, also serve its tasks/ and activate its cron/."""
    slots, rooms, lengths_ms = serving_options(concurrency, queues, lease, grace)
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines() if log_json or wants_json() else _Lines())
    logging.basicConfig(level=values.choice(log_level, "--log-level", _LEVELS).upper(), handlers=[handler])
    logging.captureWarnings(True)
    book = open_book(create=True)
    lengths = {name: ms / 1000 for name, ms in lengths_ms.items()}
    serving = book.serving(folder, concurrency=slots, queues=rooms or None, **lengths)
    room = (
        ", ".join(f"{n} at once in queue {q}" for q, n in rooms.items()) or f"{slots} at once in each queue"
    )
    tasks = "" if folder is None else f", with the tasks of {os.path.abspath(folder)}"
    shown = book.location
    serving.run(on_start=lambda: log.info("Serving %s as process %d: %s%s.", shown, os.getpid(), room, tasks))
    log.info("Stopped.")


def serving_options(
    concurrency: str | None, queues: tuple[str, ...], lease: str, grace: str
) -> tuple[int, dict[str, int], dict[str, int]]:
    """The concurrency, each named queue's, and the lengths that were given."""
    slots = count(concurrency, "--concurrency", 1, MAX_CONCURRENCY) or DEFAULT_CONCURRENCY
    rooms = dict(_queue(each, slots) for listed in queues for each in listed.split(",") if each.strip())
    given = (("lease", lease, parse_lease), ("grace", grace, parse_duration))
    lengths_ms = {name: parse(text, f"--{name}") for name, text, parse in given if text.strip()}
    return slots, rooms, lengths_ms


def _queue(text: str, slots: int) -> tuple[str, int]:
    name, _, number = text.partition("=")
    return values.queue_name(name, "--queue"), count(
        number, f"--queue {name}=N:", 1, MAX_CONCURRENCY
    ) or slots
