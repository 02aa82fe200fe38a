"""Simulated workers, hosts and runners: what each remembers, and the commands that it sends."""

from random import Random

from attrs import define, field

from duebook_fuzz.generate.clocks import Skew
from duebook_fuzz.generate.config import Config
from duebook_fuzz.generate.plans import MACHINES, TEXTS
from duebook_fuzz.generate.releases import Release
from duebook_fuzz.trace import Json

# Sessions are called s0, s1 and so on. Some of these match none, though they would with a careless test of text.
PATTERNS = [
    {"prefix": prefix, "suffix": suffix}
    for prefix, suffix in (
        ("s", ""),
        ("s", ""),
        ("", "1"),
        ("s", "0"),
        ("s1", ""),
        ("s1", "1"),
        ("s0", "0"),
        ("s", "s1"),
        ("S", ""),
        ("_", "%"),
    )
]


@define(eq=False)
class Process:
    """`name` is a place with its own connection. Each process that fills it is a new holder."""

    name: str
    holder: str | None = None  # None while nothing runs here
    session: str | None = None
    patterns: list[Json] = field(factory=list)
    lease_ms: int = 0
    release: Release = field(factory=Release)  # the one that it was started with
    skew: Skew = field(factory=Skew)
    work: list[Json] = field(factory=list)  # the attempts that it was given and has not settled
    stalled_until: int = 0
    busy: bool = False  # a host in the middle of a turn
    reopen: bool = False

    def outcomes(self, config: Config, rng: Random, chance: float) -> list[Json]:
        """Finish each piece of work with this chance. A command mostly waits for a runner to adopt it."""
        outcomes = []
        for work in list(self.work):
            for_a_runner = work["way"] not in ("task", "handover") and not self.name.startswith("runner")
            if rng.random() < (chance / 8 if for_a_runner else chance):
                self.work.remove(work)
                outcomes.append(draw_outcome(config, rng, work))
        return outcomes


def draw_outcome(config: Config, rng: Random, work: Json) -> Json:
    outcome = {"fire": work["fire"], "attempt": work["attempt"], "outcome": "ok"}
    if work["attempt"] > 2 and "long retries" in config.features and rng.random() < 0.8:
        outcome["outcome"] = "failed"  # what has gone wrong twice mostly goes on so
    elif rng.random() < config.loss_rate:
        outcome["outcome"] = "lost"
    elif rng.random() < config.failure_rate:
        outcome["outcome"] = "fatal" if rng.random() < 0.05 else "failed"
    elif rng.random() < 0.08:
        outcome["outcome"] = "returned"
    elif rng.random() < 0.1:
        outcome |= {
            "outcome": "postponed",
            "after_ms": rng.choice((0, 1, config.unit_ms, 5 * config.unit_ms)),
        }
    elif rng.random() < (0.95 if work["way"] == "check" else 0.03):
        outcome |= {
            "outcome": "checked",
            "passed": rng.random() < 0.5,
            "digest": rng.choice(("", "d1", "d2")),
        }
    if rng.random() < 0.4:
        outcome["result"] = rng.choice(TEXTS)
    return outcome


def draw_offer(rng: Random, release: Release) -> Json | None:
    luck = rng.random()
    if luck < 0.1:
        return None
    if luck < 0.45:
        return {
            "tasks": dict.fromkeys(release.tasks, 1),
            "machine": "*",
            "command_cost": 1,
            **rng.choice(({"other_room": 8}, {"rooms": dict.fromkeys(release.queues, 8)})),
        }
    return {
        "tasks": {name: rng.choice((1, 1, 2, 3)) for name in release.tasks if rng.random() < 0.8},
        "machine": rng.choice((None, "*", *MACHINES)),
        "command_cost": rng.choice((1, 1, 2)),
        "rooms": {queue: rng.randrange(5) for queue in release.queues if rng.random() < 0.4},
        "other_room": rng.randrange(5),
        "most": rng.choice((None, None, None, 0, 1, 2)),
    }
