"""Many mutants of the product at once, so that each meets a hundred times as many steps as it could alone.

Most that have lived this long change nothing in most runs, so a crowd of them mostly passes. When it fails, halving
finds the mutant that it fails for. That one counts as killed only if it also fails the same run alone.
"""

from bisect import bisect_left
from collections.abc import Iterator
from random import Random

from duebook_fuzz.mutants.population import Mutant
from duebook_fuzz.mutants.survey import Recording, UnmutatedFailureError
from duebook_fuzz.mutants.trial import first_failure

CROWD = 150


def crowds(mutants: list[Mutant], rng: Random) -> list[list[Mutant]]:
    """One mutant can hide another, so they are drawn afresh each time. One may fit in none."""
    drawn: list[list[Mutant]] = [[] for _ in range(0, len(mutants), CROWD)]
    for mutant in rng.sample(mutants, len(mutants)):
        if fitting := [crowd for crowd in drawn if not any(map(mutant.overlaps, crowd))]:
            rng.choice(fitting).append(mutant)
    return [sorted(crowd) for crowd in drawn]


def kills(crowd: list[Mutant], runs: list[Recording]) -> Iterator[tuple[Mutant, str]]:
    """Each mutant that dies, and by which oracle."""
    crowd = list(crowd)
    while crowd and (failed := first_failure(crowd, runs)):
        runs = runs[failed.run :]
        culprit = crowd.pop(_fewest_that_fail(crowd, runs[0], failed.steps) - 1)
        if alone := first_failure([culprit], runs[:1]):
            yield culprit, alone.oracle


def _fewest_that_fail(crowd: list[Mutant], run: Recording, steps: int) -> int:
    def fail(count: int) -> bool:
        return first_failure(crowd[:count], [run], steps) is not None

    if fewest := bisect_left(range(len(crowd)), True, key=fail):
        return fewest
    raise UnmutatedFailureError(f"Seed {run.seed} fails with no mutant.")
