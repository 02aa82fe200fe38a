"""`duebook-verify port`."""

import math
import secrets
import sys
from contextlib import closing

import click

from duebook.report.inert import inert
from duebook_fuzz.arguments import CannotRun, Seconds
from duebook_fuzz.port import protocol
from duebook_fuzz.port.levels import LEVELS
from duebook_fuzz.port.program import Program
from duebook_fuzz.port.trial import explain, first_fault
from duebook_fuzz.trace import Failure

DEFAULT_STEPS = 10_000


@click.command("port", context_settings={"allow_interspersed_args": False})
@click.option(
    "--level",
    type=click.Choice(LEVELS, case_sensitive=False),
    default=LEVELS[-1],
    show_default=True,
    help="How much of the specification the port claims.",
)
@click.option(
    "--seed", type=click.IntRange(min=0), help="The first seed of the fuzzing. Default: a random one."
)
@click.option(
    "--steps", type=click.IntRange(min=0), help=f"Fuzz this many steps. Default: {DEFAULT_STEPS:,}."
)
@click.option("--seconds", type=Seconds(min=0), help="Fuzz for this long.")
@click.option(
    "--timeout",
    type=Seconds(0, 86_400, min_open=True),
    default=30,
    show_default=True,
    help="Seconds to wait for one answer.",
)
@click.argument("arguments", nargs=-1, required=True, type=click.UNPROCESSED, metavar="-- COMMAND...")
def command(
    level: str,
    seed: int | None,
    steps: int | None,
    seconds: float | None,
    timeout: float,
    arguments: tuple[str, ...],
) -> None:
    """Check another implementation against the model: first the test vectors, then live fuzzing.

    COMMAND reads one JSON request a line and prints one JSON answer a line, as docs/porting.md says. A failure is
    shrunk, and printed with the rule that it breaks.
    """
    first = secrets.randbelow(10**9) if seed is None else seed
    most_steps = steps if steps is not None else DEFAULT_STEPS if seconds is None else math.inf
    with closing(Program(arguments, timeout)) as program:
        try:
            faults = protocol.start(program, {}).get("faults") is True
        except OSError as error:
            raise CannotRun(f"{arguments[0]!r} cannot be run: {error.strerror}.") from None
        except Failure as failure:
            click.echo(inert(f"FAILED at the first `start` request. {failure}"))
            sys.exit(1)
        most_seconds = math.inf if seconds is None else seconds
        if fault := first_fault(program, level, first, most_steps, most_seconds, click.echo):
            click.echo(f"{fault.where} failed at step {len(fault.trace.moves)}. Shrinking it.")
            click.echo(inert(explain(program, fault)))
            sys.exit(1)
    click.echo(f"The port passes at level {level}, {'with' if faults else 'without'} faults of the store.")
