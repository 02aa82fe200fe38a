"""`duebook-verify fuzz`."""

import itertools
import math
import secrets
import sys
from functools import partial
from pathlib import Path

import click

from duebook_fuzz.arguments import COUNT, Seconds, store_option
from duebook_fuzz.campaign import RUN_STEPS, Finding, fuzz
from duebook_fuzz.run import Opener
from duebook_fuzz.shrink import shrink
from duebook_fuzz.subject.product import mixed_product
from duebook_fuzz.timeline import timeline

DEFAULT_SECONDS = 10


@click.command("fuzz")
@click.option("--seed", type=click.IntRange(min=0), help="The first seed. Default: a random one.")
@click.option("--seconds", type=Seconds(min=0, min_open=True), help="Stop after this long.")
@click.option("--steps", type=COUNT, help="Stop after this many steps.")
@click.option("--seeds", type=COUNT, help="Stop after this many seeds. With --steps, they share the steps.")
@store_option
@click.option("--clock-faults/--no-clock-faults", default=True, help="Steps, skew, suspends and reboots.")
@click.option("--model-only", is_flag=True, help="Check the model against the invariants, with no store.")
def command(
    seed: int | None,
    seconds: float | None,
    steps: int | None,
    seeds: int | None,
    store: str | None,
    clock_faults: bool,
    model_only: bool,
) -> None:
    """Compare the product with the model under simulated faults.

    With no limit, it runs for 10 seconds. A failure is shrunk, printed, and saved for `replay`.
    """
    first = secrets.randbelow(10**9) if seed is None else seed
    opener = None if model_only else partial(mixed_product, url=store)
    tally = fuzz(
        opener,
        itertools.islice(itertools.count(first), seeds),
        run_steps=math.ceil(steps / seeds) if steps and seeds else RUN_STEPS,
        steps=steps or math.inf,
        seconds=seconds or (math.inf if steps or seeds else DEFAULT_SECONDS),
        clock_faults=clock_faults,
    )
    done = f"{tally.steps:,} steps over seeds {first} to {first + tally.seeds - 1}"
    click.echo(f"{done} in {tally.seconds:.1f} s ({tally.steps / tally.seconds:,.0f} steps/s).")
    if tally.finding:
        report(tally.finding, opener)
        sys.exit(1)
    click.echo("No divergence and no breach.")


def report(finding: Finding, opener: Opener | None) -> None:
    """Shrink a finding, print it, and save it in the current folder."""
    click.echo(f"Seed {finding.seed} failed at step {len(finding.trace.moves)}. Shrinking it.")
    trace, failure = shrink(finding.trace, finding.failure, opener)
    click.echo(timeline(trace, failure))
    path = Path(f"duebook-fuzz-{finding.seed}.json")
    try:
        trace.save(path)
    except OSError as error:
        click.echo(f"The trace cannot be saved as {path}: {error.strerror}.", err=True)
    else:
        click.echo(f"To see it again: duebook-verify replay {path}")
