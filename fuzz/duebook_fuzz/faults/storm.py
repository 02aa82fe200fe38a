"""Real workers, runners and hosts on one SQLite file, under kills, stops, clock steps, a full disk and a held lock.

The seed fixes the faults that are drawn. How the processes interleave is the system's choice.
"""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import duebook
from duebook_fuzz.faults import checker
from duebook_fuzz.faults.actors import JOB, LEASE_S, NOTES, STORE, async_task, note, sync_task
from duebook_fuzz.faults.fleet import Fleet, set_clock
from duebook_fuzz.faults.isolation import faketime_library, isolated

SESSIONS = ("north", "south")
ROLES = ["worker"] * 3 + list(SESSIONS)
MOST_SKEW_S = 4800
"""Processes are assumed to agree within 3 hours."""
MOST_READY = {"task": 20, "job": 4, "prompt": 10}
"""Work of each kind is added while fewer fires than this are ready or running."""
PATIENCE_S = 120

SIGNALS = ("kill worker", "stop worker", "kill host", "stop host", "kill runner", "stop runner")
_DECK = (
    *["kill worker", "stop worker"] * 4,
    *["kill host", "stop host", "kill runner"] * 2,
    *["stop runner", "full disk", "held lock"],
    *["clock step"] * 4,
)


class Report(NamedTuple):
    faults: dict[str, int]
    facts: dict[str, int]
    breaches: list[tuple[str, str]]


def storm(seed: int, signals: int, defect: str | None = None) -> Report:
    """Go on until that many kills and stops have landed, and every kind of fault has. Then let the work finish."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", __name__, json.dumps([seed, signals, defect])]
        ran = isolated(command, Path(folder), 5 * (PATIENCE_S + signals))
    if ran.returncode:
        raise RuntimeError(f"The run broke down:\n{ran.stderr}")
    return Report(*json.loads(ran.stdout))


def _add_one(book: duebook.Book, kind: str, rng: Random) -> None:
    options: dict[str, Any] = {"after": rng.choice((0, 0, 0.3))}
    if rng.random() < 0.1:
        options = {"every": 1, "times": 3}
    if kind == "job":
        job = duebook.Job(["sh", "-c", JOB, "job", str(rng.choice((0, 0.5, 2)))])
        ids = [book.add(job, **options).id]
    elif kind == "prompt":
        ids = [book.add(duebook.Prompt(rng.choice(SESSIONS), "Look."), **options).id]
    else:
        # Quick tasks come in a crowd, so that workers claim more than they have slots for.
        seconds, crowd = rng.choice(((0, 10), (0.1, 2), (0.5, 1), (1.5, 1)))
        options["arguments"] = {"seconds": seconds, "flaky": rng.random() < 0.1}
        ids = book.add_many([duebook.Plan(rng.choice((sync_task, async_task)), **options)] * crowd)
    for schedule in ids:
        note("asked", schedule, options.get("times", 1))


def _keep_adding(book: duebook.Book, rng: Random, calm: threading.Event) -> None:
    """An application that counts on an error meaning that nothing was stored."""
    while not calm.wait(0.07):
        try:
            kind, now_ms = rng.choice(list(MOST_READY)), book._engine.now()
            fires = [fire.record for fire in book.fires(limit=100)]
            load = sum(f.action.kind == kind and f.ended is None and f.ready <= now_ms for f in fires)
            if load < MOST_READY[kind]:
                _add_one(book, kind, rng)
        except duebook.StoreUnavailable:
            note("add_refused")
        except duebook.Refused as refusal:
            if refusal.code != "too_many_schedules":
                raise


def _offset_s(rng: Random) -> int:
    return rng.choice((rng.randint(-5, 5), rng.randint(0, 100), rng.randint(-MOST_SKEW_S, MOST_SKEW_S)))


def _strike(fleet: Fleet, fault: str, rng: Random) -> bool:
    """False if there was nobody to strike."""
    verb, _, whom = fault.partition(" ")
    past_lease_s = LEASE_S * rng.uniform(1.2, 2)
    if fault == "clock step":
        set_clock(rng.choice(fleet.actors).clock_file, _offset_s(rng))
    elif fault in ("full disk", "held lock"):
        with fleet.disk_full() if fault == "full disk" else fleet.write_lock_held():
            fleet.pause(past_lease_s * rng.choice((0.3, 1)))
    elif whom == "runner":
        if not (runners := fleet.runners()):
            return False
        pid = rng.choice(runners)
        return fleet.stop(pid, past_lease_s) if verb == "stop" else fleet.kill_runner(pid, rng.random() < 0.5)
    elif not (actors := [a for a in fleet.serving() if (a.role == "worker") == (whom == "worker")]):
        return False
    elif verb == "stop":
        return fleet.stop(rng.choice(actors).process.pid, past_lease_s)
    else:
        fleet.kill(rng.choice(actors))
    return True


def _rage(fleet: Fleet, rng: Random, signals: int) -> Counter[str]:
    faults = Counter[str]()
    deadline = time.monotonic() + 3 * (PATIENCE_S + signals)
    while time.monotonic() < deadline:
        enough = sum(faults[fault] for fault in SIGNALS) >= signals
        if not (deck := [fault for fault in _DECK if not (enough and faults[fault])]):
            break
        fleet.pause(rng.uniform(0, 0.25))
        fault = rng.choice(deck)
        faults[fault] += _strike(fleet, fault, rng)
    return faults


def _run_without_faults(fleet: Fleet, book: duebook.Book) -> None:
    """The clocks agree at last, on a time that none had reached."""
    for actor in fleet.actors:
        set_clock(actor.clock_file, MOST_SKEW_S + 60)
    deadline = time.monotonic() + PATIENCE_S
    while book.schedules(limit=1) and time.monotonic() < deadline:
        fleet.pause(0.2)


def _run(seed: int, signals: int, defect: str | None) -> Report:
    rng, calm = Random(seed), threading.Event()
    Path(NOTES).touch()
    with duebook.open(STORE) as book:
        # So that every fire must finish, however unlucky it is and however often its session has been woken.
        book._engine.configure(lone_losses=1000, wakes_per_hour=0)
        fleet = Fleet(ROLES, [_offset_s(rng) for _ in ROLES], faketime_library() or "", defect)
        adder = threading.Thread(target=_keep_adding, args=(book, Random(rng.random()), calm), daemon=True)
        adder.start()
        faults = _rage(fleet, rng, signals)
        adder_died = not adder.is_alive()
        calm.set()
        while adder.is_alive():
            fleet.pause(0.1)
        _run_without_faults(fleet, book)
        fleet.close()
    evidence = checker.gather(Path(STORE), Path(NOTES))
    breaches = checker.breaches(evidence)
    check = subprocess.run(
        [sys.executable, "-m", "duebook", "--store", STORE, "check"], capture_output=True, text=True
    )
    if check.returncode:
        breaches.append(("check", check.stdout + check.stderr))
    log = Path("log").read_text()
    if fleet.crashes or adder_died:
        breaches.append(("crash", f"{fleet.crashes} actors ended by themselves; the adder: {adder_died}"))
    if (at := log.find("\nTraceback")) >= 0 or log.startswith("Traceback"):
        breaches.append(("crash", log[max(at, 0) :][:3000]))
    facts = checker.facts(evidence) | {
        "adds refused by a full disk": len(evidence.noted("add_refused")),
        "steps refused by a full disk": log.count("disk is full"),
        "lock files left": len(os.listdir(STORE + "-holders")),
    }
    return Report(dict(faults), facts, breaches)


if __name__ == "__main__":
    print(json.dumps(_run(*json.loads(sys.argv[1]))))
