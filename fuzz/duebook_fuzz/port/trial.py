"""Try a port: first on the vectors, then on live fuzzing."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from duebook_fuzz.campaign import fuzz, replay
from duebook_fuzz.port import vectors
from duebook_fuzz.port.blame import blame
from duebook_fuzz.port.levels import LEVELS, level_of
from duebook_fuzz.port.program import Program
from duebook_fuzz.port.protocol import Port
from duebook_fuzz.shrink import shrink
from duebook_fuzz.timeline import timeline
from duebook_fuzz.trace import Failure, Trace

RUN_STEPS = 300  # short runs meet more configurations in the same time


class Fault(NamedTuple):
    where: str
    failure: Failure
    trace: Trace


def first_fault(
    program: Program, level: str, seed: int, steps: float, seconds: float, say: Callable[[str], object]
) -> Fault | None:
    opener, top = partial(Port, program), LEVELS.index(level)
    for each in LEVELS[: top + 1]:
        listed = vectors.load(each)
        for name, trace in listed.items():
            failure, played = replay(trace, opener, finish=False)
            if failure:
                return Fault(f"Vector {each}/{name}", failure, played)
        say(f"{each}: {len(listed)} vectors pass.")
    if not (steps and seconds):
        return None
    tally = fuzz(
        opener,
        itertools.count(seed),
        run_steps=RUN_STEPS,
        steps=steps,
        seconds=seconds,
        allows=lambda command: level_of(command) <= top,
    )
    if tally.finding:
        return Fault(f"Seed {tally.finding.seed}", tally.finding.failure, tally.finding.trace)
    say(f"Fuzzing: {tally.steps:,} steps over seeds {seed} to {seed + tally.seeds - 1} pass.")
    return None


def explain(program: Program, fault: Fault) -> str:
    """The shortest trace that was found to fail in the same way, and the rule that it breaks."""
    opener = partial(Port, program)
    trace, failure = shrink(fault.trace, fault.failure, opener)
    return "\n".join([timeline(trace, failure), *blame(trace, failure, opener)])
