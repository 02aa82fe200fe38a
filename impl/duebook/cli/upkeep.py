"""`duebook check` and `duebook history`."""

import sys
from typing import Any

import click

from duebook.cli.options import count, open_book, wants_json
from duebook.cli.printing import one_line, print_json, say
from duebook.options import DURATION
from duebook.report.audit.whole import MOST_BREACHES
from duebook.time.durations import format_duration, parse_duration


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
@click.option("--keys", metavar="D", help="Keep an ended schedule's key for at least this long.")
@click.option("--failures", metavar="D", help="Keep a failed fire for at least this long.")
@click.option("--results", metavar="D", help="Keep a fire that has a result for at least this long.")
@click.option("--fires", metavar="N", help="Keep at least this many of each live schedule's newest fires.")
def history(keep: str | None, fires: str | None, **lengths: str | None) -> None:
    """Show or set how much history the store keeps. A fire takes about three events. Workers prune the oldest."""
    given: dict[str, Any] = {"events": count(keep, "--keep", 1000), "fires": count(fires, "--fires")}
    given |= {name: parse_duration(text, f"--{name}") / 1000 for name, text in lengths.items() if text}
    changing = any(value is not None for value in given.values())
    book = open_book(create=changing or None)
    if changing:
        book.keep_history(**given)
    limits = book.limits()
    kept = {
        "keys": limits.keep_keys_ms,
        "failures": limits.keep_failures_ms,
        "results": limits.keep_results_ms,
    }
    if wants_json():
        seconds = {f"keep_{name}_seconds": DURATION.to_json(ms) for name, ms in kept.items()}
        print_json({"keep_events": limits.keep_events, "keep_fires": limits.keep_fires, **seconds})
    else:
        lasting = ", ".join(f"{name} for {format_duration(ms)}" for name, ms in kept.items())
        say(f"The store keeps its newest {limits.keep_events:,} events.")
        say(f"Beyond those it keeps {lasting}, and each live schedule's newest {limits.keep_fires:,} fires.")
