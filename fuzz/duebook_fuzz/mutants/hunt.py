"""Rounds of fuzzing, each on new seeds, against the mutants that still live."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from duebook_fuzz.mutants.population import Mutant
from duebook_fuzz.mutants.reviews import reviews
from duebook_fuzz.mutants.survey import survey
from duebook_fuzz.mutants.trial import trial


class Round(NamedTuple):
    seeds: range
    steps: int  # about how many of their steps each mutant meets: those that give it most chances to differ


ROUNDS = (
    Round(range(20), 400),
    Round(range(20, 80), 700),
    *(Round(range(first, first + 120), 1_000) for first in range(80, 800, 120)),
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
    for number, (seeds, steps) in enumerate(ROUNDS[:rounds]):
        # A reviewed mutant meets the first round only, which shows a review that is plainly wrong.
        doubtful = [mutant for mutant in mutants if number == 0 or mutant.name not in reviews()]
        if living := [mutant for mutant in doubtful if ledger.awaits(mutant.name, number)]:
            say(f"Round {number + 1}: {len(living):,} mutants, {len(seeds)} seeds.")
            _round(living, ledger, number, seeds, steps)


def _round(mutants: list[Mutant], ledger: Ledger, number: int, seeds: range, steps: int) -> None:
    found = survey(mutants, seeds)
    for mutant in mutants:
        chances = found[mutant.name]
        ledger.record(mutant.name, number, trial(mutant, chances, steps) if chances else None)
