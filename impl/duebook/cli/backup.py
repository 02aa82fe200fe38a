"""`duebook backup`."""

import os
from contextlib import closing

import click

from duebook.cli.options import store_option, wants_json
from duebook.cli.printing import print_json, say


@click.command()
@click.argument("file", type=click.Path(readable=False))
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
def backup(file: str, force: bool) -> None:
    """Write a consistent copy of the store to FILE. Workers may go on running.

    The copy is a SQLite store that only you can read. To restore it, give it as --store, or copy it into a new
    store with duebook copy.
    """
    from duebook.cli.copy import open_existing
    from duebook.report.status import size_words
    from duebook.store import default_location
    from duebook.store.backup import back_up

    with closing(open_existing((store_option() or "").strip() or default_location())) as store:
        path = back_up(store, file, replace=force)
    if wants_json():
        print_json({"store": store.shown, "file": path, "bytes": os.path.getsize(path)})
    else:
        say(f"Backed up {store.shown} to {path} ({size_words(os.path.getsize(path))}).")
