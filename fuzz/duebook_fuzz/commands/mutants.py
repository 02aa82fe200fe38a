"""`duebook-verify mutants`."""

import sys
from functools import partial
from pathlib import Path
from random import Random

import click

from duebook_fuzz.arguments import COUNT, CannotRun
from duebook_fuzz.mutants.hunt import ROUNDS, Ledger, hunt
from duebook_fuzz.mutants.population import PARTS, population
from duebook_fuzz.mutants.score import Score
from duebook_fuzz.mutants.survey import UnmutatedFailureError


@click.command("mutants")
@click.option(
    "--part",
    "parts",
    type=click.Choice(PARTS, case_sensitive=False),
    multiple=True,
    help="Default: all three.",
)
@click.option("--match", default="", metavar="TEXT", help="Only the mutants whose names contain this.")
@click.option("--sample", type=COUNT, help="Only this many of each part, drawn at random.")
@click.option("--seed", type=click.IntRange(min=0), default=0, help="The seed of the sample.")
@click.option(
    "--rounds",
    type=click.IntRange(1, len(ROUNDS)),
    default=len(ROUNDS),
    help="Fewer are quicker and kill less.",
)
@click.option(
    "--ledger",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="Record each trial here, and go on from those that it holds. Delete it when the code changes.",
)
def command(
    parts: tuple[str, ...], match: str, sample: int | None, seed: int, rounds: int, ledger: Path | None
) -> None:
    """Make small changes to the code, one at a time, and count those that the fuzzer finds.

    The parts are the product's transitions, its SQL and the model. Each must lose 95% of the mutants that are
    not reviewed as equivalent or not observable. All of them take about half an hour.
    """
    if sys.platform == "win32":
        raise CannotRun("Each mutant runs in a forked process, so this needs Linux or macOS.")
    chosen = {}
    for part in parts or PARTS:
        mutants = [mutant for mutant in population(part) if match in mutant.name]
        if mutants:
            chosen[part] = (
                Random(seed).sample(mutants, sample) if sample and sample < len(mutants) else mutants
            )
    if not chosen:
        raise CannotRun(f"No mutant has {match!r} in its name. Give a function, such as settling:lose.")
    try:
        trials = Ledger(ledger)
    except (ValueError, TypeError):
        raise CannotRun(f"{ledger} is not a ledger of trials. Name a new file.") from None
    try:
        hunt(
            [each for part in chosen.values() for each in part], trials, rounds, partial(click.echo, err=True)
        )
    except UnmutatedFailureError as failure:
        raise click.ClickException(str(failure)) from None
    except OSError as error:
        raise CannotRun(str(error)) from None
    scores = {part: Score(mutants, trials) for part, mutants in chosen.items()}
    for part, score in scores.items():
        click.echo("\n".join(score.lines(part)))
    sys.exit(0 if all(score.passed for score in scores.values()) else 1)
