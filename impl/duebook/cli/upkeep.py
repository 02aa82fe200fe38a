"""`duebook check` and `duebook history`."""

import sys

import click

from duebook.cli.options import count, open_book, wants_json
from duebook.cli.printing import one_line, print_json, say
from duebook.report.audit.whole import MOST_BREACHES


@click.command()
def check() -> None:
    """Audit the store's rows and event log against the invariants. Changes nothing; exits with 1 on a breach."""
    book = open_book(create=False)
    breaches, shown = book.check(), book.location
    if wants_json():
        print_json(
            {"ok": not breaches, "store": shown, "breaches": [breach._asdict() for breach in breaches]}
        )
    elif breaches:
        for breach in breaches:
            say(one_line(str(breach)))
        found = f"{len(breaches)}{' or more' if len(breaches) == MOST_BREACHES else ''}"
        say(f"Breaches in {shown}: {found}. Delete a schedule that is unreadable; else restore a backup.")
    else:
        say(f"No breach in {shown}.")
    sys.exit(1 if breaches else 0)


@click.command()
@click.option("--keep", metavar="N", help="Keep this many events, and the fires that they tell of.")
def history(keep: str | None) -> None:
    """Show or set how many events the store keeps. A fire takes about three. Workers prune the oldest."""
    events = count(keep, "--keep", 1000)
    book = open_book(create=True if events else None)
    if events is not None:
        book.keep_history(events)
    kept = book.limits().keep_events
    if wants_json():
        print_json({"keep_events": kept})
    else:
        say(f"The store keeps its newest {kept:,} events.")
