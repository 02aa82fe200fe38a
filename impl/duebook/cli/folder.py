"""`duebook run`: one task of a folder, now, with no store."""

import json
import sys
from contextlib import redirect_stdout
from contextvars import Context

import click

from duebook.cli.options import json_object, wants_json
from duebook.cli.printing import note, print_json, say


@click.command()
@click.argument("folder", type=click.Path(readable=False))
@click.argument("task_name", metavar="TASK")
@click.option("--arguments", metavar="JSON", help='The task\'s arguments, such as \'{"account_id": "a1"}\'.')
def run(folder: str, task_name: str, arguments: str | None) -> None:
    """Run one task of FOLDER now, once, and print its result.

    No schedule is activated and nothing is stored. If the task fails, the exit code is 1.
    """
    from duebook.sources.folder.reading import Folder
    from duebook.work.attempt import DirectCall
    from duebook.work.kinds import payload_of

    given = json_object(arguments, "--arguments") if arguments else None
    with redirect_stdout(sys.stderr if wants_json() else sys.stdout):  # what a task prints is not its result
        task = Folder(folder, parts=("tasks",)).task(task_name.strip())
        outcome = Context().run(DirectCall(task, payload_of(task, given, "--arguments")).run, task)
    if outcome.error is not None:
        note(outcome.error)
        sys.exit(130 if outcome.error.endswith("\nKeyboardInterrupt") else 1)
    result = json.loads(outcome.result or "null")
    if wants_json():
        print_json(result)
    elif result is not None:
        say(result if isinstance(result, str) else json.dumps(result, indent=2, ensure_ascii=False))
