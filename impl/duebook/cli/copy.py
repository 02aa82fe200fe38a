"""`duebook copy`."""

import sys

import click
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from duebook.book import open as open_book
from duebook.cli.options import wants_json
from duebook.cli.printing import print_json, say
from duebook.errors import Refused
from duebook.store.location import shown


@click.command()
@click.argument("source", metavar="FROM")
@click.argument("target", metavar="TO")
@click.option("--live", is_flag=True, help="Take a snapshot even though FROM is being served.")
def copy(source: str, target: str, live: bool) -> None:
    """Copy a whole store, with its history and output, into a new one.

    Each is a file or a postgresql:// URL. FROM is only read. Stop its workers first, and start them on TO afterwards.

    \b
      duebook copy app.db postgresql://app@db.example.com/app
    """
    if not source.strip() or not target.strip():
        raise Refused(
            "invalid_store", "FROM or TO is blank. Give a file's path or a postgresql:// URL for each."
        )
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with (
        open_book(source, create=False) as book,
        Progress(*columns, console=Console(stderr=True), disable=not sys.stderr.isatty()) as bar,
    ):
        row = bar.add_task("Copying rows", total=None)
        counts = book.copy_to(
            target, live=live, progress=lambda done, total: bar.update(row, completed=done, total=total)
        )
    if wants_json():
        print_json({"from": book.location, "to": shown(target), **counts})
    else:
        listed = ", ".join(f"{table}: {counts[table]:,}" for table in ("schedules", "fires", "events"))
        say(f"Copied {book.location} to {shown(target)} ({listed}).")
