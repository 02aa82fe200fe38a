"""`duebook backup`."""

import os

import click

from duebook.cli.options import open_book, wants_json
from duebook.cli.printing import print_json, say
from duebook.report.status import size_words


@click.command()
@click.argument("file", type=click.Path(readable=False))
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
def backup(file: str, force: bool) -> None:
    """Write a consistent copy of the store to FILE. Workers may go on running.

    The copy is a SQLite store that only you can read. To restore it, give it as --store, or copy it into a new
    store with duebook copy.
    """
    book = open_book(create=False)
    path = book.backup(file, replace=force)
    if wants_json():
        print_json({"store": book.location, "file": path, "bytes": os.path.getsize(path)})
    else:
        say(f"Backed up {book.location} to {path} ({size_words(os.path.getsize(path))}).")
