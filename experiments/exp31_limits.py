"""EXP-31: with four workers being killed, no lock is held twice and no second exceeds its rate.

The evidence is the tasks' own: each notes the monotonic clock as it begins and every few milliseconds until it ends or
dies. The control is the same work with no lock and no rate, in which the same analysis must find both faults.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from bisect import bisect_left
from collections import defaultdict
from pathlib import Path

import duebook

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.postgres import QUICK, Server, in_new_schema

WORKERS, LOCKS, RATE = 4, 5, 20
HOLD_S = 0.08
KILL_EVERY_S = 0.4


def note(subject: str, seconds: float) -> None:
    began, attempt = time.monotonic(), duebook.current()
    with open(os.environ["WITNESS"], "a", buffering=1) as notes:
        notes.write(f"{subject} {attempt.fire_id}.{attempt.attempt} {began}\n")
        while time.monotonic() < began + seconds:
            time.sleep(0.004)
            notes.write(f"{subject} {attempt.fire_id}.{attempt.attempt} {time.monotonic()}\n")


@duebook.task(name="sync")
def sync(lock: str) -> None:
    note(lock, HOLD_S)


@duebook.task(name="call", queue="api")
def call() -> None:
    note("api", HOLD_S)


def run(location: str, witness: Path, seconds: int, limited: bool, rng: random.Random) -> dict[str, int]:
    env = {**os.environ, "WITNESS": str(witness), "XDG_STATE_HOME": str(witness.parent)}

    def start() -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [sys.executable, __file__, "--serve", location], env=env, stderr=subprocess.DEVNULL
        )

    with duebook.open(location) as book:
        if limited:
            book.set_queue("api", rate=f"{RATE}/s")
        locks = [f"sync:{number % LOCKS}" for number in range(int(seconds * LOCKS / HOLD_S / 2))]
        plans = [
            duebook.Plan(sync, after=0, arguments={"lock": lock}, lock=lock if limited else None)
            for lock in locks
        ]
        ids = book.add_many([*plans, *[duebook.Plan(call, after=0)] * (seconds * RATE)])
        workers, kills = [start() for _ in range(WORKERS)], 0
        try:
            began = time.monotonic()
            while book.schedules(limit=1) and time.monotonic() < began + 6 * seconds + 30:
                time.sleep(rng.uniform(0.5, 1.5) * KILL_EVERY_S)
                if witness.exists() and time.monotonic() < began + seconds:
                    victim = workers.pop(rng.randrange(WORKERS))
                    victim.kill()
                    victim.wait()
                    workers.append(start())
                    kills += 1
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
        unfinished = len(ids) - sum(fire.state == "completed" for fire in book.fires(limit=None))
        return {
            "Tasks": len(ids),
            "Kills": kills,
            "Not completed": unfinished,
            "Breaches": len(book.check()),
        } | judge(witness)


def judge(witness: Path) -> dict[str, int]:
    seen: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for subject, attempt, at in map(str.split, witness.read_text().splitlines()):
        seen[subject][attempt].append(float(at))
    repeats = sum(not attempt.endswith(".1") for attempts in seen.values() for attempt in attempts)
    starts = sorted(times[0] for times in seen.pop("api").values())
    doubled = 0
    for attempts in seen.values():
        held_until = 0.0
        for times in sorted(attempts.values()):
            doubled += times[0] < held_until
            held_until = max(held_until, times[-1])
    busiest = max(bisect_left(starts, at + 1) - position for position, at in enumerate(starts))
    return {"Run again": repeats, "Locks held twice": doubled, "Most starts in a second": busiest}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=15, help="of work and of kills, on each store")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.serve:
        duebook.open(given.serve).serve(lease=5)
    rows, rng = {}, random.Random(given.seed)
    with tempfile.TemporaryDirectory() as scratch, Server(**QUICK) as server:
        for name, location, limited in (
            ("SQLite", f"{scratch}/limited.db", True),
            ("PostgreSQL", in_new_schema(server.url), True),
            ("Control", f"{scratch}/control.db", False),
        ):
            rows[name] = run(location, Path(scratch, name), given.seconds, limited, rng)
    control = rows["Control"]
    print("| |", " | ".join(control), "|\n" + "|---" * (len(control) + 1) + "|")
    for name, row in rows.items():
        print(f"| {name} |", " | ".join(map(str, row.values())), "|")
    del rows["Control"]
    held = all(
        row["Run again"]  # or the kills met no task
        and row["Most starts in a second"] <= RATE
        and not (row["Locks held twice"] or row["Not completed"] or row["Breaches"])
        for row in rows.values()
    )
    return int(not (held and control["Locks held twice"] and control["Most starts in a second"] > RATE))


if __name__ == "__main__":
    sys.exit(main())
