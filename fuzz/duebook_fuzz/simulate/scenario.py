"""What happens in one run, as data: drawn from a seed, made smaller, saved and loaded."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from random import Random
from time import monotonic
from typing import Any, NamedTuple

Json = dict[str, Any]

CANARY = "canary"
"""A queue that has only quick, good tasks, which trouble elsewhere must not delay."""

SESSION = "chat"
OUTLASTING = [["work", 8], ["work", 0.0002]]
_LENGTH_S = 12.0


class Scenario(NamedTuple):
    """Each happening has `at` (seconds) and `do`. The seed decides what is too small to list, such as latencies."""

    seed: int
    rings_lost: float
    happenings: list[Json]

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(self._asdict(), indent=1), encoding="utf-8")

    @classmethod
    def load(cls, path: Path) -> "Scenario":
        return cls(**json.loads(path.read_text(encoding="utf-8")))

    def has(self, part: Json) -> bool:
        """Whether some happening has these values. `act` is what a task does first."""
        return any(
            part.items() <= (each | {"act": each.get("acts", [[""]])[0][0]}).items()
            for each in self.happenings
        )

    def timeline(self) -> str:
        lines = [
            f"{each['at']:8.3f}  {each['do']} "
            + " ".join(f"{k}={v}" for k, v in each.items() if k not in ("at", "do"))
            for each in self.happenings
        ]
        return "\n".join([f"Seed {self.seed}, with {self.rings_lost:.0%} of rings lost:", *lines])


def draw(seed: int) -> Scenario:
    """Each run has its own few kinds of trouble, so that one kind does not always hide another."""
    rng = Random(seed)
    acts = ["work", *rng.sample(list(_ACTS), rng.randint(0, 4))]
    troubles = rng.sample(_TROUBLES, rng.randint(0, 4))
    kinds = ["add"] * 4 + [
        "probe",
        *troubles,
        *rng.sample(["burst", "stream", "recur", "prompt", "limit"], 2),
    ]
    names = [f"w{number}" for number in range(1, rng.choice([1, 1, 2, 2, 3]) + 1)]
    happenings = [{"at": 0.0, **_worker(rng, name)} for name in names]
    if "prompt" in kinds:
        happenings.append({"at": 0.0, "do": "open", "who": "host", "lease": rng.choice([2, 60])})
        names += ["host"]
    at = 0.0
    for _ in range(rng.randint(4, 24)):
        at += rng.choice([0, 0.001, 0.02, 0.3, 1]) * rng.uniform(0, 2 * _LENGTH_S / 6)
        happening = _happening(rng, rng.choice(kinds), acts, rng.choice(names))
        if happening["do"] in _TROUBLES and rng.random() < 0.6:  # trouble does most harm to work in hand
            work = _happening(rng, rng.choice(["add", "burst"]), [*acts, "slow"], "")
            happenings.append({"at": round(at, 3), **work})
            if happening.get("who") == "host":
                happenings[-1] = {"at": round(at, 3), "do": "prompt"}
            elif happening["do"] in ("stall", "outage", "kill", "stop") and rng.random() < 0.5:
                happenings[-1] |= {"acts": OUTLASTING, "timeout": 3600}  # and to work that outlasts it
            at += rng.choice([0, 0, 0.05, 0.5])
        happenings.append({"at": round(at, 3), **happening})
        if happening["do"] in ("stop", "crash") and rng.random() < 0.7:
            names.append(f"w{len(names) + 1}")
            happenings.append({"at": round(at, 3), **_worker(rng, names[-1])})
    return Scenario(seed, rng.choice([0, 0, 0.3, 1]), happenings)


_TROUBLES = ["stop", "crash", "stall", "outage", "lose_reply", "kill", "no_processes", "kill_child"]

# What one run of a task does, and for how many seconds, given its timeout. `executors.py` acts each out.
_ACTS: dict[str, Callable[[Random, float], tuple[str, float]]] = {
    "work": lambda rng, timeout: ("work", rng.choice([0.0002, 0.0002, 0.01, 0.3])),
    "slow": lambda rng, timeout: ("work", rng.choice([1.5, 4, 8])),
    "edge": lambda rng, timeout: ("work", min(timeout, 3) + rng.choice([-0.002, 0, 0.0005, 0.002])),
    "hang": lambda rng, timeout: ("deaf", rng.choice([2, 9, 15])),
    "block": lambda rng, timeout: ("block", rng.choice([0.7, 3, 9])),
    "crash": lambda rng, timeout: ("crash", rng.choice([0.0002, 0.2])),
    "raise": lambda rng, timeout: ("raise", rng.choice([0.0002, 0.2])),
    "steer": lambda rng, timeout: (rng.choice(["retry", "fail"]), 0.001),
}


def _worker(rng: Random, name: str) -> Json:
    return {
        "do": "start",
        "who": name,
        "isolated": rng.random() < 0.7,
        "concurrency": rng.choice([1, 2, 10]),
        "bound": rng.choice([None, None, 2, 4]),
        "renew_after": rng.choice([None, None, None, 3]),
        "lease": rng.choice([2, 2, 60]),
        "grace": rng.choice([0.5, 3, 30]),
        "remote": rng.random() < 0.3,
    }


def _happening(rng: Random, kind: str, acts: list[str], who: str) -> Json:
    if kind in ("add", "burst", "stream", "recur"):
        timeout = rng.choice([0.3, 1, 3, 3600])
        script = [list(_ACTS[rng.choice(acts)](rng, timeout)) for _ in range(rng.randint(1, 2))]
        return {
            "do": "add",
            "count": rng.choice([12, 40]) if kind == "burst" else 12 if kind == "stream" else 1,
            "gap": rng.choice([0, 0.004]) if kind == "stream" else None,  # a stream is added one by one
            "task": rng.choice(["quick", "quick", "other", "async_quick", "async_other"]),
            "queue": rng.choice(["default", "default", "bulk"]),
            "acts": [*script, ["work", 0.0002]] if rng.random() < 0.8 else [["work", 0.0002]],
            "odd_one": rng.randrange(12),  # of many, the others are good, and take this long:
            "others": rng.choice([0.0002, 0.0002, 0.05]),
            "timeout": timeout,
            "retries": rng.choice([0, 2]),
            "every": 1 if kind == "recur" else None,
            "lock": rng.choice([None, None, None, "one"]),
        }
    if kind == "limit":
        return {"do": kind, "rate": rng.choice([None, 5]), "concurrency": rng.choice([None, 2])}
    if kind in ("stall", "outage", "no_processes"):
        return {"do": kind, "who": who, "seconds": rng.choice([0.2, 1.2, 4, 4]), "late": rng.random() < 0.5}
    if kind == "stop":
        return {"do": kind, "who": who, "twice": rng.random() < 0.2}
    if kind in ("kill", "kill_child"):
        return {"do": kind, "which": rng.randrange(10)}
    return {"do": kind} if kind in ("probe", "prompt") else {"do": kind, "who": who}


def shrink(scenario: Scenario, still_fails: Callable[[Scenario], bool], seconds: float) -> Scenario:
    deadline = monotonic() + seconds
    while smaller := next((s for s in _smaller(scenario) if monotonic() < deadline and still_fails(s)), None):
        scenario = smaller
    return scenario


_PLAINEST = {
    "count": 1,
    "gap": None,
    "lock": None,
    "every": None,
    "bound": None,
    "renew_after": None,
    "remote": False,
}


def _smaller(scenario: Scenario) -> Iterator[Scenario]:
    listed = scenario.happenings
    size = len(listed) // 2
    while size:
        for start in reversed(range(0, len(listed), size)):
            yield scenario._replace(happenings=listed[:start] + listed[start + size :])
        size //= 2
    if scenario.rings_lost:
        yield scenario._replace(rings_lost=0)
    for index, each in enumerate(listed):
        for name, plain in _PLAINEST.items():
            if each.get(name, plain) != plain:
                yield scenario._replace(
                    happenings=[*listed[:index], each | {name: plain}, *listed[index + 1 :]]
                )
