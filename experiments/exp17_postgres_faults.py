"""EXP-17: on PostgreSQL, nothing is lost, early or doubled through kills, dropped connections and restarts.

Eight workers stand for eight machines: each has its own name, its own folder of locks, and, through libfaketime, its
own wall clock. Every task notes its run in a file, with the monotonic clock, which is left true. Controls: workers that
judge by their own clocks must be caught running early, and evidence with a run removed or a fire doubled must fail.
"""

import argparse
import os
import random
import select
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta
from pathlib import Path

import duebook
from duebook.report.audit.whole import audit
from duebook.time.clock import SystemClock
from duebook_fuzz.faults.isolation import faketime_library

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

SKEWS_H = (-12, 12, -7, 7, -2, 2, -0.1, 0.1)
LEASE_S = 5
JOBS = 4
RECURRING_SHARE = 0.2
SINGLE_ADDS_PER_S = 30
ROUNDING_MS = 2

Occurrence = tuple[int, int]  # a schedule and an instant


@duebook.task
def witness() -> None:
    attempt = duebook.current()
    with open(os.environ["WITNESS"], "a") as notes:
        notes.write(f"{attempt.fire_id} {attempt.attempt} {time.monotonic_ns() // 10**6}\n")


def work(own_clock: bool) -> None:
    # libfaketime 0.9.10 makes `time.sleep` fail when the monotonic clock is left alone. Runners are other
    # interpreters, which this cannot reach, so they keep the true time.
    del os.environ["LD_PRELOAD"]
    vars(time)["sleep"] = lambda seconds: select.select([], [], [], seconds)
    Path(os.environ["WITNESS"]).with_suffix(".skew").write_text(str(time.time() - time.monotonic()))
    while True:
        # As a service manager would, try again if the server is down just as the worker starts.
        with suppress(duebook.StoreUnavailable):
            book = duebook.open(clock=SystemClock() if own_clock else None)
            serving = book.serving(lease=LEASE_S).__enter__()
            break
        time.sleep(0.2)
    serving.wait()
    sys.exit(1)


class Fleet:
    def __init__(self, url: str, folder: Path, own_clocks: bool) -> None:
        self._url, self._folder, self._own_clocks = url, folder, own_clocks
        self.crashes = 0
        self._workers = [self._start(number) for number in range(len(SKEWS_H))]

    def _start(self, number: int) -> subprocess.Popen[bytes]:
        settings = {
            "LD_PRELOAD": faketime_library() or "",
            "FAKETIME": f"{SKEWS_H[number] * 3600:+.0f}",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "FAKETIME_FORCE_MONOTONIC_FIX": "0",
            "DUEBOOK_STORE": self._url,
            "DUEBOOK_MACHINE": f"machine{number}",
            "XDG_STATE_HOME": str(self._folder / f"machine{number}"),
            "WITNESS": str(self._folder / f"{number}.runs"),
        }
        command = [sys.executable, __file__, "--work", *["--own-clock"] * self._own_clocks]
        with open(self._folder / "workers.log", "ab") as log:
            return subprocess.Popen(command, env=os.environ | settings, stderr=log)

    def kill(self, number: int, restart: bool = True) -> None:
        worker = self._workers[number]
        self.crashes += worker.poll() is not None
        worker.kill()
        worker.wait()
        for left_by_faketime in (f"faketime_shm_{worker.pid}", f"sem.faketime_sem_{worker.pid}"):
            Path("/dev/shm", left_by_faketime).unlink(missing_ok=True)
        if restart:
            self._workers[number] = self._start(number)

    def close(self) -> None:
        for number in range(len(self._workers)):
            self.kill(number, restart=False)


@dataclass
class Evidence:
    expected: set[Occurrence]
    fires: list[tuple[int, Occurrence, str]]  # with its id and state
    runs: list[tuple[int, int, int]]  # fire, attempt, and the true time
    facts: Counter[str] = field(default_factory=Counter)

    def faults(self) -> Counter[str]:
        ran = {fire for fire, _, _ in self.runs}
        done = {occurrence for fire, occurrence, state in self.fires if state == "completed" and fire in ran}
        instants = {fire: instant for fire, (_, instant), _ in self.fires}
        return Counter(
            {
                "lost": len(self.expected - done),
                "not asked for": len({occurrence for _, occurrence, _ in self.fires} - self.expected),
                "early": sum(at < instants.get(fire, 0) - ROUNDING_MS for fire, _, at in self.runs),
                "in two fires": len(self.fires) - len({occurrence for _, occurrence, _ in self.fires}),
                "attempts run twice": len(self.runs) - len({run[:2] for run in self.runs}),
            }
        )


def load(book: duebook.Book, folder: Path, fires: int, seconds: int, jobs: int) -> set[Occurrence]:
    """One-shots and intervals that fall due evenly over the run, and jobs that last through all of it."""
    start = book.now() + timedelta(seconds=5)
    start_ms = round(start.timestamp() * 1000)
    recurring = int(fires * RECURRING_SHARE) // seconds
    count = fires - recurring * seconds
    offsets = [number * seconds * 1000 // count for number in range(count)]
    ids = book.add_many(duebook.Plan(witness, at=start + timedelta(milliseconds=ms)) for ms in offsets)
    expected = {(schedule, start_ms + ms) for schedule, ms in zip(ids, offsets, strict=True)}
    ids = book.add_many(
        [duebook.Plan(witness, every=1, start=start, times=seconds, missed="all")] * recurring
    )
    expected |= {(schedule, start_ms + 1000 * n) for schedule in ids for n in range(seconds)}
    for number in range(jobs):
        script = f"echo {number} >> jobs; until [ -e calm ] || [ ! -e jobs ]; do sleep 0.5; done"
        book.defer(duebook.Job(script, cwd=folder, queue="jobs"))
    return expected


def add_singly(
    book: duebook.Book, calm: threading.Event, added: set[Occurrence], facts: Counter[str]
) -> None:
    """An application that adds with no key, and counts on an error meaning that nothing was stored."""
    while not calm.wait(1 / SINGLE_ADDS_PER_S):
        try:
            schedule = book.add(witness, after=1)
            added.add((schedule.id, schedule.record.anchor))
        except duebook.StoreUnavailable:
            facts["adds refused in an outage"] += 1


def run(fires: int, seconds: int, seed: int, *, own_clocks: bool = False) -> tuple[Evidence, Counter[str]]:
    from support.postgres import Server

    chance, facts, added, calm = random.Random(seed), Counter[str](), set[Occurrence](), threading.Event()
    with tempfile.TemporaryDirectory() as name, Server() as server, duebook.open(server.url) as book:
        folder = Path(name)
        # The control stops early, and a job's runner would wait for ever for the server to come back.
        expected = load(book, folder, fires, seconds, 0 if own_clocks else JOBS)
        fleet = Fleet(server.url, folder, own_clocks)
        adder = threading.Thread(target=add_singly, args=(book, calm, added, facts))
        try:
            adder.start()
            time.sleep(5)
            for second in range(0 if own_clocks else seconds):
                time.sleep(chance.uniform(0.5, 1.5))
                if second in (seconds // 3, 2 * seconds // 3):
                    server.stop("immediate" if facts["restarts"] else "fast")
                    time.sleep(LEASE_S + 1)
                    server.start()
                    facts["restarts"] += 1
                elif second % 2:
                    fleet.kill(chance.randrange(len(SKEWS_H)))
                    facts["kills"] += 1
                else:
                    facts["dropped connections"] += server.drop_connections()
        finally:
            calm.set()
            adder.join()
            (folder / "calm").touch()
            deadline = time.monotonic() + (60 if own_clocks else 300)
            # The control has seen enough once the worker whose clock is furthest ahead has run something.
            enough = folder / f"{SKEWS_H.index(max(SKEWS_H))}.runs"
            while book.schedules(limit=1) and time.monotonic() < deadline:
                time.sleep(0.5)
                if own_clocks and enough.exists() and enough.stat().st_size:
                    break
            fleet.close()
        offset_ms = (time.time() - time.monotonic()) * 1000
        lines = [line.split() for notes in folder.glob("*.runs") for line in notes.read_text().splitlines()]
        stored = server.sql("SELECT id, schedule_id, occurrence, state FROM duebook.fires WHERE way = 'task'")
        evidence = Evidence(
            expected | added,
            [(fire, (schedule, occurrence), state) for fire, schedule, occurrence, state in stored],
            [(int(fire), int(attempt), int(int(at) + offset_ms)) for fire, attempt, at in lines],
            facts,
        )
        if own_clocks:
            return evidence, evidence.faults()
        skews = [float(path.read_text()) for path in folder.glob("*.skew")]
        facts["hours between the workers' clocks"] = round((max(skews) - min(skews)) / 3600)
        facts["single adds"] = len(added)
        facts["attempts lost with a holder"] = server.sql("SELECT sum(losses) FROM duebook.fires")[0][0]
        facts["deadlocks, each run again"] = server.log().count("deadlock detected")
        faults = evidence.faults()
        faults["jobs not run exactly once"] = abs(len((folder / "jobs").read_text().split()) - JOBS)
        faults["schedules left"] = len(book.schedules())
        faults["workers that ended by themselves"] = fleet.crashes
        faults["tracebacks"] = (log := (folder / "workers.log").read_text()).count("Traceback")
        faults["passwords in the log"] = log.count(server.password)
        faults["breaches in the audit"] = len(breaches := audit(book._engine))
        faults["clocks that were not skewed"] = facts["hours between the workers' clocks"] != 24
        if faults.total():
            print(log[max(0, log.find("Traceback")) :][:5000], *breaches[:5], sep="\n")
        return evidence, faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="10,000 fires")
    parser.add_argument("--seed", type=int, default=17)
    parser.add_argument("--work", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--own-clock", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.work:
        work(options.own_clock)
    if faketime_library() is None:
        sys.exit("This needs libfaketime (Debian: apt-get install libfaketime).")
    evidence, faults = run(*((10_000, 12) if options.quick else (100_000, 60)), options.seed)
    print(f"{len(evidence.fires):,} fires in {len(evidence.runs):,} runs.")
    for name, count in [*evidence.facts.items(), *faults.items()]:
        print(f"  {name}: {count:,}")
    first_fire = evidence.fires[0]
    controls = {
        "early, with workers on their own clocks": run(1000, 100, options.seed, own_clocks=True)[1]["early"],
        "lost, with a run removed": replace(
            evidence, runs=[each for each in evidence.runs if each[0] != first_fire[0]]
        ).faults()["lost"],
        "in two fires, with a fire doubled": replace(evidence, fires=[*evidence.fires, first_fire]).faults()[
            "in two fires"
        ],
    }
    for name, count in controls.items():
        print(f"Control: {count:,} {name}.")
    return int(bool(faults.total()) or not all(controls.values()))


if __name__ == "__main__":
    sys.exit(main())
