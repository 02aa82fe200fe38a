"""EXP-12: the fuzzer kills mechanical mutants of the product and the model, and reaches every rule of SPEC.md."""

import sys
from functools import partial
from itertools import count
from pathlib import Path
from random import Random
from unittest.mock import patch

import click

from duebook_fuzz.campaign import fuzz
from duebook_fuzz.marks import expected_marks
from duebook_fuzz.mutants.hunt import ROUNDS, Ledger, hunt
from duebook_fuzz.mutants.population import PARTS, Mutant, population
from duebook_fuzz.mutants.score import Score
from duebook_fuzz.mutants.survey import RUN_STEPS, survey
from duebook_fuzz.mutants.trial import trial
from duebook_fuzz.oracles.coverage import rule_counts, unreached

SPECIFICATION = Path(__file__).parents[1] / "model" / "SPEC.md"
CONTROLS = 20


def every_rule_is_reached(steps: int) -> bool:
    specification = SPECIFICATION.read_text(encoding="utf-8")
    tally = fuzz(None, count(), run_steps=RUN_STEPS, steps=steps)
    counts, missing = rule_counts(specification, tally.marks), unreached(tally.marks)
    print(f"Rules reached in {tally.steps:,} steps: {sum(map(bool, counts.values()))} of {len(counts)}.")
    print(", ".join(f"{rule} {times:,}" for rule, times in counts.items()))
    marks = expected_marks()
    print(
        f"Marked branches, boundaries and moves: {len(marks) - len(missing)} of {len(marks)}.",
        *missing,
        sep="\n  not: ",
    )
    print(", ".join(f"{mark}: {tally.marks[mark]:,}" for mark in sorted(marks) if mark[-2] in "+-"))
    calm = rule_counts(specification, fuzz(None, range(20), run_steps=RUN_STEPS, clock_faults=False).marks)
    print(f"Control, with no clock faults: a correction (C4) is reached {calm['C4']} times.")
    return tally.finding is None and all(counts.values()) and not calm["C4"]


def only_a_mutation_kills(mutants: list[Mutant], ledger: Ledger) -> bool:
    """The trials that killed mutants must find nothing when the code is left as it is."""
    dead = [mutant for mutant in mutants if mutant.name in ledger.kills]
    dead = Random(0).sample(dead, min(CONTROLS, len(dead)))
    seeds, steps, _ = ROUNDS[0]
    found = survey(dead, seeds)
    with patch("duebook_fuzz.mutants.trial.changes", lambda mutants: []):
        living = [mutant for mutant in dead if trial(mutant, found[mutant.name], steps) is None]
    print(
        f"Control, with the mutation left out of the trial: {len(living)} of {len(dead)} killed mutants live."
    )
    return len(living) == len(dead) > 0


@click.command()
@click.option("--quick", is_flag=True, help="Eight mutants of each part, and a shorter count of rules.")
@click.option(
    "--sample", type=click.IntRange(min=1), help="Only this many mutants of each part, drawn at random."
)
@click.option("--rounds", type=click.IntRange(1, len(ROUNDS)), default=len(ROUNDS))
@click.option("--ledger", type=click.Path(dir_okay=False, path_type=Path), help="Makes the run resumable.")
@click.option("--part", "parts", type=click.Choice(PARTS), multiple=True, help="Default: all three.")
def main(quick: bool, parts: tuple[str, ...], sample: int | None, rounds: int, ledger: Path | None) -> None:
    chosen = {}
    for part in parts or PARTS:
        mutants = population(part)
        size = 8 if quick else sample
        chosen[part] = Random(0).sample(mutants, min(size, len(mutants))) if size else mutants
        print(f"{part}: {len(chosen[part]):,} of {len(mutants):,} mutants are tried.")
    trials = Ledger(ledger)
    tried = [mutant for mutants in chosen.values() for mutant in mutants]
    hunt(tried, trials, rounds, partial(print, flush=True))
    scores = {part: Score(mutants, trials) for part, mutants in chosen.items()}
    for part, score in scores.items():
        print(*score.lines(part), sep="\n")
    checks = [only_a_mutation_kills(tried, trials)]
    if "model" in chosen:
        checks.append(every_rule_is_reached(15_000 if quick else 100_000))
    sys.exit(0 if all(checks) and all(score.passed for score in scores.values()) else 1)


if __name__ == "__main__":
    main()
