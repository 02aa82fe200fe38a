"""EXP-1: under simulated faults the product does what the model does, and neither breaks an invariant."""

import math
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import count
from unittest.mock import patch

import click

from duebook.core.records import Holder
from duebook_fuzz.arguments import COUNT, store_option
from duebook_fuzz.campaign import Tally, fuzz
from duebook_fuzz.commands.fuzz import report
from duebook_fuzz.marks import expected_marks
from duebook_fuzz.oracles.coverage import unreached
from duebook_fuzz.subject.product import mixed_product
from duebook_model import leases

ENOUGH_FOR_EVERY_MARK = 1_000_000
EXERCISED = {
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


def share(store: str | None, first_seed: int, jobs: int, run_steps: int, steps: int) -> tuple[Tally, float]:
    started = time.process_time()
    tally = fuzz(partial(mixed_product, url=store), count(first_seed, jobs), run_steps=run_steps, steps=steps)
    return tally, time.process_time() - started


@click.command()
@click.option("--steps", type=COUNT, default=1_000_000, help="The least number of steps.")
@click.option(
    "--seeds", type=COUNT, help="About how many seeds share them. Default: one for each 1,000 steps."
)
@click.option("--first-seed", type=click.IntRange(min=0), default=0)
@click.option("--jobs", type=COUNT, default=1, help="How many processes share the work.")
@click.option("--quick", is_flag=True, help="10,000 steps.")
@store_option
def main(steps: int, seeds: int | None, first_seed: int, jobs: int, quick: bool, store: str | None) -> None:
    steps = 10_000 if quick else steps
    controlled = controls_are_caught()
    # The calm at the end of each run adds steps, so runs are cut a little short to reach the number of seeds.
    run_steps = max(1, steps // (seeds or math.ceil(steps / 1_000)) - 30)
    started = time.monotonic()
    with ProcessPoolExecutor(jobs) as pool:
        work = partial(share, store, jobs=jobs, run_steps=run_steps, steps=math.ceil(steps / jobs))
        tallies, cpu_seconds = zip(*pool.map(work, range(first_seed, first_seed + jobs)), strict=True)
    seconds = time.monotonic() - started
    done, marks = sum(tally.steps for tally in tallies), sum((tally.marks for tally in tallies), Counter())
    print(
        f"{done:,} steps over {sum(tally.seeds for tally in tallies):,} seeds from {first_seed}, in {seconds:.0f} s:"
    )
    print(
        f"{done / seconds:,.0f} steps/s in {jobs} process(es), {done / sum(cpu_seconds):,.0f} a CPU second."
    )
    for name, names in EXERCISED.items():
        print(f"{sum(marks[mark] for mark in names):12,}  {name}")
    missing = unreached(marks)
    print(
        f"Marks reached: {len(expected_marks()) - len(missing)} of {len(expected_marks())}.",
        *missing,
        sep="\n  not: ",
    )
    findings = [tally.finding for tally in tallies if tally.finding]
    for finding in findings:
        report(finding, partial(mixed_product, url=store))
    if not findings:
        print("No divergence and no breach.")
    thorough = not missing or steps < ENOUGH_FOR_EVERY_MARK
    sys.exit(0 if controlled and thorough and not findings else 1)


if __name__ == "__main__":
    main()
