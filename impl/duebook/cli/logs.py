"""`duebook logs`."""

import codecs
import json
import sys
import time
from collections.abc import Callable

import click

from duebook.cli.options import open_book, wants_json
from duebook.cli.printing import inert, note, print_json, say, warn
from duebook.report.events import last_line
from duebook.report.views import Fire

POLL_S = 0.1


@click.command()
@click.argument("fire_id", metavar="FIRE")
@click.option("--follow", "-f", is_flag=True, help="Go on until the fire has ended.")
def logs(fire_id: str, follow: bool) -> None:
    """Print a fire's output, and a task's result or traceback. duebook fires lists the fires."""
    book = open_book()
    fire = book.fire(fire_id)
    transcript = book.transcript(fire)
    decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
    output = bytearray()
    if follow and fire.state == "waiting":
        warn(book.schedule(fire.schedule_id).warnings)
    while True:
        data = transcript.more()  # after the fire was read, so that an ended fire's output is whole
        last = not follow or fire.state not in ("waiting", "running")
        output += data
        if not wants_json():
            # A pipe gets the very bytes. A terminal would act on some of them.
            sys.stdout.buffer.write(
                inert(decoder.decode(data, last)).encode() if sys.stdout.isatty() else data
            )
            sys.stdout.buffer.flush()
        if last:
            break
        time.sleep(POLL_S)
        fire = book.fire(fire.id)
    if wants_json():
        print_json(fire.to_json() | {"output": output.decode(errors="replace")})
    else:
        _print_ending(fire, output, lambda: book.reader.no_output(fire))


def _print_ending(fire: Fire, output: bytearray, why_none: Callable[[], str]) -> None:
    is_task, is_done = fire.record.action.kind == "task", fire.state == "completed"
    ending = []
    if is_task and fire.error:
        ending.append(fire.error.rstrip())
    elif is_task and is_done and (fire.result is not None or not output):
        ending.append(json.dumps(fire.result, indent=2, ensure_ascii=False))
    if fire.report is not None:
        ending.append(json.dumps(fire.report, indent=2, ensure_ascii=False))
    if ending:
        say("\n".join(ending if not output or output.endswith(b"\n") else ["", *ending]))
    reason = "" if is_task or not fire.error else f" {last_line(fire.error)}"
    if not is_done or reason:
        note(f"[duebook: fire {fire.id}, {fire.state}.{reason}]")
    elif not is_task and not output:
        note(f"[duebook: fire {fire.id}, completed. {why_none()}]")
