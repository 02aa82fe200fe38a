"""`duebook-verify explore`."""

import os
import sys
from functools import partial

import click

from duebook_fuzz.arguments import COUNT, store_option
from duebook_fuzz.explore.report import explore
from duebook_fuzz.explore.search import DEFAULT_BOUNDS, Bounds
from duebook_fuzz.explore.worlds import MOST_TICKS, WORLDS
from duebook_fuzz.subject.product import Product

STORIES = "\b\nThe worlds:\n" + "\n".join(f"  {name:<8}{world.story}" for name, world in WORLDS.items())


@click.command("explore", epilog=STORIES)
@click.argument(
    "worlds", nargs=-1, type=click.Choice(list(WORLDS), case_sensitive=False), metavar="[WORLD]..."
)
@click.option(
    "--ticks",
    type=click.IntRange(0, MOST_TICKS),
    default=DEFAULT_BOUNDS.ticks,
    show_default=True,
    help="How many seconds the wall clock may go past its start.",
)
@click.option(
    "--upsets",
    type=click.IntRange(0, 5),
    default=DEFAULT_BOUNDS.upsets,
    show_default=True,
    help="The most crashes, stalls, clock steps, reboots, failures and commands of users on one path. "
    "Each more multiplies the states by some tens.",
)
@click.option("--jobs", type=COUNT, help="How many worlds are searched at once. Default: one for each core.")
@store_option
@click.option("--model-only", is_flag=True, help="Replay nothing on a store.")
def command(
    worlds: tuple[str, ...], ticks: int, upsets: int, jobs: int | None, store: str | None, model_only: bool
) -> None:
    """Check the invariants in every state of the model that a small world can reach.

    Each world has two workers, a runner, a session and two schedules. A trace for each kind of transition is then
    replayed on the real store. A state takes about 2 kB of memory.
    """
    opener = None if model_only else partial(Product, url=store)
    chosen = list(dict.fromkeys(worlds or WORLDS))
    found = explore(chosen, Bounds(ticks, upsets), opener, jobs or os.cpu_count() or 1, click.echo)
    sys.exit(1 if found.failure else 0)
