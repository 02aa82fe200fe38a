"""EXP-1: under simulated faults the product does what the model does, and neither breaks an invariant."""

import json
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import count
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import click

from duebook.core.records import Holder
from duebook_fuzz.arguments import COUNT, store_option
from duebook_fuzz.campaign import Finding, fuzz
from duebook_fuzz.commands.fuzz import report
from duebook_fuzz.marks import expected_marks
from duebook_fuzz.oracles.coverage import unreached
from duebook_fuzz.subject.product import mixed_product
from duebook_model import leases

PIECE_STEPS, PIECE_SEEDS = 100_000, 1_000
ENOUGH_FOR_EVERY_MARK = 1_000_000
EXERCISED = {
    "steps on a file or a server, where every row is read each time": ["step read whole"],
    "prompts handed to a host": ["F4 handover"],
    "cold sessions resumed": ["F4 resume"],
    "prompts missed as unreachable": ["A2 unreachable"],
    "sessions stopped": ["U12"],
    "checks": ["F4 check"],
    "keyed plans met again": ["U3 unchanged", "U3 edited", "U3 replaced"],
    "fires chosen in a named queue": ["W7 named queue"],
    "edits that reached a waiting fire": ["F11", "F11 attempted"],
    "fires that waited for a lock": ["F9 running", "F9 in line", "F9 not swept"],
    "fires that waited for a rate or a concurrency": ["Q1 rate", "Q1 concurrency"],
    "reruns and backfills": ["F1 rerun", "F1 backfill"],
    "running fires killed": ["U16 killed"],
    "prompts handed over by a pattern": ["S5 by a pattern"],
    "prompts put off by the wake limit": ["S6"],
    "restores": ["U18"],
    "advances with jitter": ["O2 offset"],
    "auto-pauses": ["F13 halted"],
    "alarms": ["F1 alarm"],
    "corrections": ["C4"],
    "corrections taken back": ["C8"],
    "leases that lapsed": ["L4 lapsed"],
    "stale outcomes refused": ["T1 stale"],
    "adds in one round trip to PostgreSQL": ["add in one trip"],
    "steps that said to sleep": ["step sleep"],
    "peeks that said to sleep": ["peek sleep"],
}


def controls_are_caught() -> bool:
    """A lease one millisecond too long: in the product alone, and then on both sides."""

    def too_long(holder: Holder, steady_ms: int) -> bool:
        return holder.granted <= steady_ms <= holder.until

    with patch.object(Holder, "holds", too_long):
        alone = fuzz(mixed_product, range(20))
        with patch.object(leases, "holds", too_long):
            shared = fuzz(mixed_product, range(20))
    for name, tally in (("in the product", alone), ("on both sides", shared)):
        result = f"caught by `{tally.finding.failure.oracle}`" if tally.finding else "NOT caught"
        print(f"Control, a lease 1 ms too long {name}: {result} after {tally.steps:,} steps.")
    return bool(alone.finding and shared.finding)


class Piece(NamedTuple):
    steps: int
    seeds: int
    cpu_seconds: float
    marks: dict[str, int]
    finding: Finding | None = None


def run_piece(store: str | None, record: Path | None, first_seed: int, steps: int) -> Piece:
    """One that has passed before is read from the record."""
    path = record and record / f"{'postgresql' if store else 'sqlite'}-{first_seed}-{steps}.json"
    if path and path.exists():
        return Piece(*json.loads(path.read_bytes()))
    started = time.process_time()
    tally = fuzz(partial(mixed_product, url=store), range(first_seed, first_seed + PIECE_SEEDS), steps=steps)
    piece = Piece(tally.steps, tally.seeds, time.process_time() - started, tally.marks, tally.finding)
    if tally.finding:
        print(f"Seed {tally.finding.seed} fails. {tally.finding.failure}", flush=True)
    elif path:
        path.write_text(json.dumps(piece), encoding="utf-8")
    return piece


@click.command()
@click.option("--steps", type=COUNT, default=1_000_000, help="The least number of steps.")
@click.option("--first-seed", type=click.IntRange(min=0), default=0)
@click.option("--jobs", type=COUNT, default=1, help="How many processes share the work.")
@click.option(
    "--record",
    type=click.Path(file_okay=False, path_type=Path),
    help="Keep each piece's result in this folder, and go on from those there. Empty it when the code changes.",
)
@click.option("--quick", is_flag=True, help="10,000 steps.")
@store_option
def main(steps: int, first_seed: int, jobs: int, record: Path | None, quick: bool, store: str | None) -> None:
    """The work is done in pieces of 100,000 steps, whose first seeds are 1,000 apart."""
    steps = 10_000 if quick else steps
    if record:
        record.mkdir(parents=True, exist_ok=True)
    controlled = controls_are_caught()
    sizes = [min(PIECE_STEPS, steps - done) for done in range(0, steps, PIECE_STEPS)]
    with ProcessPoolExecutor(jobs) as pool:
        pieces = list(pool.map(partial(run_piece, store, record), count(first_seed, PIECE_SEEDS), sizes))
    done, cpu_seconds = sum(piece.steps for piece in pieces), sum(piece.cpu_seconds for piece in pieces)
    marks = sum((Counter(piece.marks) for piece in pieces), Counter[str]())
    print(f"{done:,} steps over {sum(piece.seeds for piece in pieces):,} seeds from {first_seed}:")
    print(f"{cpu_seconds:,.0f} CPU seconds, {done / cpu_seconds:,.0f} steps in each.")
    for name, names in EXERCISED.items():
        print(f"{sum(marks[mark] for mark in names):12,}  {name}")
    missing = unreached(marks)
    print(
        f"Marks reached: {len(expected_marks()) - len(missing)} of {len(expected_marks())}.",
        *missing,
        sep="\n  not: ",
    )
    findings = [piece.finding for piece in pieces if piece.finding]
    for finding in findings:
        report(finding, partial(mixed_product, url=store))
    if not findings:
        print("No divergence and no breach.")
    thorough = not missing or steps < ENOUGH_FOR_EVERY_MARK
    sys.exit(0 if controlled and thorough and not findings else 1)


if __name__ == "__main__":
    main()
