"""The same world as a Hypothesis state machine: Hypothesis chooses the happenings, and shrinks the list."""

from random import Random

from hypothesis import strategies
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from duebook_fuzz.generate.world import WEIGHTS, World
from duebook_fuzz.run import Opener, Run
from duebook_fuzz.timeline import timeline
from duebook_fuzz.trace import Failure

SEEDS = strategies.integers(0, 2**32)
# Hypothesis favours no name, so the frequent ones are listed more than once.
HAPPENINGS = strategies.sampled_from(
    [name for name, weight in WEIGHTS.items() for _ in range(1 + int(weight))]
)


def state_machine(opener: Opener | None) -> type[RuleBasedStateMachine]:
    class Duebook(RuleBasedStateMachine):
        run: Run | None = None
        failed = False

        @initialize(seed=SEEDS)
        def begin(self, seed: int) -> None:
            self.world = World(Random(seed))
            self.run = Run(self.world.config.limits, opener)

        @rule(name=HAPPENINGS, seed=SEEDS)
        def happen(self, name: str, seed: int) -> None:
            """Each happening has its own seed, so that dropping one leaves the others much as they were."""
            assert self.run
            self.world.rng.seed(f"{name} {seed}")
            if move := self.world.happen(name):
                try:
                    self.world.observe(move, *self.run.play(move))
                except Failure as failure:
                    self.failed = True
                    failure.add_note(timeline(self.run.trace))
                    raise

        def teardown(self) -> None:
            if self.run:
                with self.run:
                    if not self.failed:
                        self.run.finish()

    return Duebook
