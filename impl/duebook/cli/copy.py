"""`duebook copy`."""

import os
import re
import sys
from contextlib import closing

import click

from duebook.cli.options import wants_json
from duebook.cli.printing import print_json, say
from duebook.engine.presence import live_holders
from duebook.engine.reading import Reading
from duebook.errors import Refused, quoted
from duebook.store import open_store
from duebook.store.base import Store
from duebook.store.copying import copy_store
from duebook.work.environment import is_postgres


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
    with closing(open_existing(source.strip())) as old:
        if not live and (holders := live_holders(Reading(old))):
            raise Refused(
                "store_in_use",
                f"{old.shown} is in use by a {holders[0].kind} on {holders[0].machine}, whose work would be done "
                "again in the copy. Stop its workers and sessions and let its jobs end, or give --live.",
            )
        with closing(open_store(target)) as new:
            counts = _copy_with_bar(old, new)
    if wants_json():
        print_json({"from": old.shown, "to": new.shown, **counts})
    else:
        listed = ", ".join(f"{table}: {counts[table]:,}" for table in ("schedules", "fires", "events"))
        say(f"Copied {old.shown} to {new.shown} ({listed}).")


def open_existing(location: str) -> Store:
    """Opening a mistyped name would make an empty store, which would pass a check or replace a good copy."""
    if is_postgres(location):
        from duebook.store.postgres.store import PostgresStore

        return PostgresStore(location, create=False)
    path = os.path.expanduser(location)
    if "://" not in location and not (os.path.exists(path) and os.path.getsize(path)):
        # What was meant for PostgreSQL may hold a password.
        where = "that path" if re.search("[@=]", location) else quoted(location, 300)
        advice = "Give the path or the postgresql:// URL of a store that exists."
        raise Refused("store_not_found", f"There is no store at {where}. {advice}")
    return open_store(location)


def _copy_with_bar(old: Store, new: Store) -> dict[str, int]:
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=Console(stderr=True), disable=not sys.stderr.isatty()) as bar:
        task = bar.add_task("Copying rows", total=None)
        return copy_store(old, new, lambda done, total: bar.update(task, completed=done, total=total))
