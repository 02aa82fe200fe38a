"""A scenario played on a fresh store, and judged."""

import logging
from collections import Counter
from contextlib import ExitStack, closing
from typing import NamedTuple

from duebook_fuzz.simulate.machines import Network, simulated
from duebook_fuzz.simulate.promises import CHECKS
from duebook_fuzz.simulate.scenario import Scenario
from duebook_fuzz.simulate.turns import START_S
from duebook_fuzz.simulate.world import World
from duebook_fuzz.subject.product import _file, _schema


class Verdict(NamedTuple):
    """`promise` is the first that was broken, if any. `story` tells of each run of a task; `seen` counts them."""

    promise: str | None
    breach: str
    story: list[str]
    seen: Counter[str]


def play(scenario: Scenario, url: str | None = None) -> Verdict:
    """With a PostgreSQL URL, the store is a new schema on that server. Otherwise it is a new file."""
    with ExitStack() as stack:
        location, _ = stack.enter_context(_schema(url) if url else _file())
        network = Network(location, scenario.seed, scenario.rings_lost)
        stack.enter_context(simulated(network))
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable()
        world = stack.enter_context(closing(World(network)))
        world.play(scenario)
        breaches = ((name, breach) for name, check in CHECKS.items() for breach in check(world))
        promise, breach = next(breaches, (None, ""))
        runs = world.ledger.runs
        story = [f"{r.began - START_S:8.3f}  {r}: {r.how} at {r.ended - START_S:.3f}" for r in runs]
        seen = Counter(run.how for run in runs)
        seen.update(prompts=len(world.handed), kills=len(world.kills), overlaps=network.overlaps)
        seen.update(lapses=sum(len(machine.lapses()) for machine in network.machines.values()))
        seen.update(seconds=round(world.turns.now - START_S))
        return Verdict(promise, breach, story, seen)
