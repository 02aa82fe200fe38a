"""`duebook backup`."""

import os

import click

from duebook.cli.options import open_book, store_option, wants_json
from duebook.cli.printing import print_json, say
from duebook.errors import Refused, quoted


@click.command()
@click.argument("file", type=click.Path(readable=False))
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
def backup(file: str, force: bool) -> None:
    """Write a consistent copy of the store to FILE. Workers may go on running.

    The copy is a SQLite store that only you can read. To restore it, give it as --store, or copy it into a new
    store with duebook copy.
    """
    from duebook.api.status import size_words
    from duebook.store import default_location
    from duebook.store.backup import back_up

    # Opening a mistyped path would make an empty store, whose copy could then replace a good backup.
    location = (store_option() or "").strip() or default_location()
    if "://" not in location and not os.path.exists(os.path.expanduser(location)):
        raise Refused(
            "invalid_store", f"There is no store at {quoted(location, 300)}. Name one with --store."
        )
    store = open_book().operations.store
    path = back_up(store, file, replace=force)
    if wants_json():
        print_json({"store": store.shown, "file": path, "bytes": os.path.getsize(path)})
    else:
        say(f"Backed up {store.shown} to {path} ({size_words(os.path.getsize(path))}).")
