"""Rounds of fuzzing, each on new seeds and longer than the last, against the mutants that still live."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from duebook_fuzz.mutants.population import Mutant
from duebook_fuzz.mutants.reviews import reviews
from duebook_fuzz.mutants.survey import survey
from duebook_fuzz.mutants.trial import trial
from duebook_fuzz.run import Opener
from duebook_fuzz.subject.product import Product


class Round(NamedTuple):
    seeds: range
    tries: int  # each mutant meets this many of the seeds: those that gave it most chances to differ


ROUNDS = (
    Round(range(20), 2),
    Round(range(20, 80), 4),
    Round(range(80, 240), 10),
    Round(range(240, 640), 25),
)
ROUNDS_ALONE = 2
"""The rounds in which only the invariants judge the model. Many of its mutants break none, and each costs time."""

ALONE, COMPARED = "invariants", "comparison"
OPENERS: dict[str, Opener | None] = {ALONE: None, COMPARED: Product}


class Kill(NamedTuple):
    judge: str
    oracle: str


class Ledger:
    """The trials so far. With a path it is kept there, a line each, and a later hunt goes on from it."""

    def __init__(self, path: Path | None = None) -> None:
        self.kills: dict[str, Kill] = {}
        self._tried: set[tuple[str, str, int]] = set()
        self._path = path
        if path and path.exists():
            for line in path.read_bytes().splitlines():
                self._take(*json.loads(line))

    def _take(self, name: str, judge: str, number: int, oracle: str | None) -> None:
        self._tried.add((name, judge, number))
        if oracle:
            self.kills[name] = Kill(judge, oracle)

    def record(self, name: str, judge: str, number: int, oracle: str | None) -> None:
        self._take(name, judge, number, oracle)
        if self._path:
            with self._path.open("a", encoding="utf-8") as file:
                print(json.dumps([name, judge, number, oracle]), file=file)

    def awaits(self, name: str, judge: str, number: int) -> bool:
        return name not in self.kills and (name, judge, number) not in self._tried


def hunt(mutants: list[Mutant], ledger: Ledger, rounds: int, say: Callable[[str], None]) -> None:
    """The model's mutants meet the invariants alone first. All that live are then judged by the whole fuzzer."""
    for number in range(min(rounds, ROUNDS_ALONE)):
        _round([mutant for mutant in mutants if mutant.part == "model"], ledger, ALONE, number, say)
    for number in range(rounds):
        # A reviewed mutant meets the first round only, which shows a review that is plainly wrong.
        doubtful = [mutant for mutant in mutants if number == 0 or mutant.name not in reviews()]
        _round(doubtful, ledger, COMPARED, number, say)


def _round(
    mutants: list[Mutant], ledger: Ledger, judge: str, number: int, say: Callable[[str], None]
) -> None:
    living = [mutant for mutant in mutants if ledger.awaits(mutant.name, judge, number)]
    if not living:
        return
    seeds, tries = ROUNDS[number]
    say(f"Round {number + 1}, by the {judge}: {len(living):,} mutants, {len(seeds)} seeds.")
    found = survey(living, OPENERS[judge], seeds)
    for mutant in living:
        best = [seed for seed, _ in found.hits[mutant.name].most_common(tries)]
        cpu_seconds = 2 + 5 * sum(found.cpu_seconds[seed] for seed in best)
        oracle = trial(mutant, OPENERS[judge], best, cpu_seconds) if best else None
        ledger.record(mutant.name, judge, number, oracle)
