"""The seeded runner: many runs, each made from its seed alone."""

import gc
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from random import Random

from attrs import define, field

from duebook_fuzz.generate.world import World
from duebook_fuzz.marks import Marks
from duebook_fuzz.run import Opener, Run
from duebook_fuzz.trace import Failure, Json, Trace

RUN_STEPS = 1_000
LAG = 100
# Every step reads the whole state, so a run whose limits keep a long history ends at this many events or fires.
MOST_RECORDS = 250


@define
class Finding:
    seed: int
    failure: Failure
    trace: Trace


@define
class Tally:
    steps: int = 0
    seeds: int = 0
    seconds: float = 0
    marks: Marks = field(factory=Counter)
    finding: Finding | None = None


def fuzz(
    opener: Opener | None,
    seeds: Iterable[int],
    *,
    run_steps: int = RUN_STEPS,
    steps: float = float("inf"),
    seconds: float = float("inf"),
    clock_faults: bool = True,
    allows: Callable[[Json], bool] = lambda command: True,
) -> Tally:
    """Run seed after seed, until a failure or until the seeds, the steps or the seconds are spent."""
    tally, started = Tally(), time.monotonic()
    for seed in seeds:
        most = int(min(run_steps, steps - tally.steps))
        run, failure = run_seed(seed, opener, most, tally.marks, started + seconds, clock_faults, allows)
        if failure:
            tally.finding = Finding(seed, failure, run.trace)
        tally.steps += len(run.trace.moves)
        tally.seeds += 1
        tally.seconds = time.monotonic() - started
        if tally.finding or tally.steps >= steps or tally.seconds > seconds:
            break
    return tally


def run_seed(
    seed: int,
    opener: Opener | None,
    steps: int,
    marks: Marks | None = None,
    deadline: float = float("inf"),
    clock_faults: bool = True,
    allows: Callable[[Json], bool] = lambda command: True,
) -> tuple[Run, Failure | None]:
    world = World(Random(seed), clock_faults)
    with no_collection(), Run(world.config.limits, opener, marks, LAG) as run:
        try:
            for _ in range(steps):
                move = world.next_move()
                if allows(move.command):
                    world.observe(move, *run.play(move))
                if (
                    max(len(run.state.events), len(run.state.fires)) > MOST_RECORDS
                    or time.monotonic() > deadline
                ):
                    break
            for move in world.rush():
                if allows(move.command):
                    world.observe(move, *run.play(move))
            run.finish()
        except Failure as failure:
            return run, failure
    return run, None


@contextmanager
def no_collection() -> Iterator[None]:
    """A run keeps nearly all that it makes until it ends, so looking for garbage before then is a waste."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def replay(trace: Trace, opener: Opener | None, finish: bool = True) -> tuple[Failure | None, Trace]:
    """The failure, if there is one, and the moves that were made up to it."""
    with Run(trace.limits, opener) as run:
        try:
            for move in trace.moves:
                run.play(move)
            if finish:
                run.finish()
        except Failure as failure:
            return failure, run.trace
    return None, run.trace
