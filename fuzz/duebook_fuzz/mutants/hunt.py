"""Rounds of fuzzing, each on new seeds, against the mutants that still live."""

import json
from collections.abc import Callable
from pathlib import Path
from random import Random
from typing import NamedTuple

from duebook_fuzz.campaign import no_collection
from duebook_fuzz.mutants.crowd import crowds, kills
from duebook_fuzz.mutants.population import Mutant
from duebook_fuzz.mutants.reviews import reviews
from duebook_fuzz.mutants.survey import record, survey
from duebook_fuzz.mutants.trial import trial


class Round(NamedTuple):
    seeds: range
    steps: (
        int  # about how many of their steps a mutant meets alone: those that give it most chances to differ
    )
    crowds: bool = False  # the product's mutants meet all the steps instead, many at once


ROUNDS = (
    Round(range(20), 400),
    Round(range(20, 80), 1_000, crowds=True),
    *(Round(range(first, first + 120), 3_000, crowds=True) for first in range(80, 800, 120)),
)


class Ledger:
    """The trials so far. With a path it is kept there, a line each, and a later hunt goes on from it."""

    def __init__(self, path: Path | None = None) -> None:
        self.kills: dict[str, str] = {}  # the oracle, by mutant
        self._tried: set[tuple[str, int]] = set()
        self._path = path
        if path and path.exists():
            for line in path.read_bytes().splitlines():
                self._take(*json.loads(line))

    def _take(self, name: str, number: int, oracle: str | None) -> None:
        self._tried.add((name, number))
        if oracle:
            self.kills[name] = oracle

    def record(self, name: str, number: int, oracle: str | None) -> None:
        self._take(name, number, oracle)
        if self._path:
            with self._path.open("a", encoding="utf-8") as file:
                print(json.dumps([name, number, oracle]), file=file)

    def awaits(self, name: str, number: int) -> bool:
        return name not in self.kills and (name, number) not in self._tried


def hunt(mutants: list[Mutant], ledger: Ledger, rounds: int, say: Callable[[str], None]) -> None:
    for number, each in enumerate(ROUNDS[:rounds]):
        living = [mutant for mutant in mutants if ledger.awaits(mutant.name, number)]
        if living:
            say(f"Round {number + 1}: {len(living):,} mutants, {len(each.seeds)} seeds.")
        if crowded := [mutant for mutant in living if each.crowds and mutant.part != "model"]:
            _in_crowds(crowded, ledger, number)
        # The rest, and those that fitted in no crowd. A reviewed mutant is tried alone in the first round only.
        alone = [
            m for m in living if ledger.awaits(m.name, number) and (number == 0 or m.name not in reviews())
        ]
        found = survey(alone, each.seeds) if alone else {}
        for mutant in alone:
            chances = found[mutant.name]
            ledger.record(mutant.name, number, trial(mutant, chances, each.steps) if chances else None)


def _in_crowds(mutants: list[Mutant], ledger: Ledger, number: int) -> None:
    """The reviewed have crowds of their own, since many of them switch off a short cut in which others lie."""
    with no_collection():
        runs = [record(seed) for seed in ROUNDS[number].seeds]
    for reviewed in (False, True):
        for crowd in crowds(
            [each for each in mutants if (each.name in reviews()) == reviewed], Random(number)
        ):
            oracles = dict(kills(crowd, runs))
            for mutant in crowd:
                ledger.record(mutant.name, number, oracles.get(mutant))
