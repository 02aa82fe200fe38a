"""`duebook-verify replay`."""

import sys
from functools import partial
from pathlib import Path

import click

from duebook_fuzz.arguments import store_option
from duebook_fuzz.campaign import replay
from duebook_fuzz.subject.product import mixed_product
from duebook_fuzz.timeline import timeline
from duebook_fuzz.trace import Trace


@click.command("replay")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@store_option
def command(file: Path, store: str | None) -> None:
    """Play a saved trace on the product and the model, and print its timeline."""
    trace = load_trace(file)
    failure, played = replay(trace, partial(mixed_product, url=store))
    click.echo(timeline(played if failure else trace, failure))
    if failure:
        sys.exit(1)
    click.echo("No divergence and no breach.")


def load_trace(file: Path) -> Trace:
    try:
        return Trace.load(file)
    except (ValueError, TypeError, KeyError, AttributeError) as problem:
        message = f"{file} is not a trace that `duebook-verify fuzz` saved ({problem!r})."
        raise click.BadParameter(message, param_hint="FILE") from None
