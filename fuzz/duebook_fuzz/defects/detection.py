"""How soon the fuzzer finds a defect, and by which oracle."""

import itertools
import math
import time
from contextlib import closing, nullcontext
from typing import NamedTuple

from duebook_fuzz.campaign import fuzz
from duebook_fuzz.defects import applied
from duebook_fuzz.oracles import invariants
from duebook_fuzz.subject.product import mixed_product
from duebook_fuzz.trace import Failure, Trace
from duebook_model import State, from_json

# Short runs meet more configurations in the same time.
RUN_STEPS = 300
RUNS_OF_A_SEED = 1_000_000
DIVERGENCES = ("reply", "state")


class Detection(NamedTuple):
    steps: int
    seconds: float
    cpu_seconds: float
    oracle: str | None  # None if the defect survived
    invariant: str | None  # the one that the product breaks in the step where it diverges


def detect(
    name: str | None,
    seed: int,
    *,
    seconds: float = math.inf,
    steps: float = math.inf,
    clock_faults: bool = True,
) -> Detection:
    """Fuzz the product with this defect, or with none. No two seeds share a run."""
    started = time.process_time()
    with applied(name) if name else nullcontext():
        runs = itertools.count(seed * RUNS_OF_A_SEED)
        tally = fuzz(
            mixed_product, runs, run_steps=RUN_STEPS, steps=steps, seconds=seconds, clock_faults=clock_faults
        )
        cpu_seconds, finding = time.process_time() - started, tally.finding
        oracle = finding.failure.oracle if finding else None
        invariant = _broken_invariant(finding.trace) if finding and oracle in DIVERGENCES else None
    return Detection(tally.steps, tally.seconds, cpu_seconds, oracle, invariant)


def _broken_invariant(trace: Trace) -> str | None:
    """A run stops at a divergence, before the invariants look. Here they judge the product's own last step."""
    *earlier, last = trace.moves
    with closing(mixed_product(trace.limits)) as product:
        for move in earlier:
            product.apply(move)
        before = from_json(State, product.state())
        reply = product.apply(last)
        after = from_json(State, product.state())
    if reply is None:
        whole = after == before or (last.crash_at_commit > 1 and after.events[-1].id == after.last_event)
        return None if whole else "I11"
    try:
        invariants.check(before, last, reply, after)
    except Failure as failure:
        return failure.oracle
    return None
