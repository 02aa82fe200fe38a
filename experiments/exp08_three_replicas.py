"""EXP-8: the weekday report runs once per occurrence under three replicas, through kills and restarts.

Each replica is a process that serves its own copy of examples/weekday_report. They share a wall clock that is
stepped to just before each 09:00, weekends included; leases run on real time. The control gives each copy another
name, so that nothing joins them.
"""

import argparse
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import duebook
from duebook.engine.presence import live_holders
from duebook.report.audit.whole import audit

EXAMPLE = Path(__file__).parents[1] / "examples" / "weekday_report"
MONDAY = datetime(2030, 1, 7, 9, tzinfo=UTC)
FAULTS = (
    "none",
    "kill before the write",
    "kill after the write",
    "kill all",
    "stop one",
    "all down at 09:00",
)
LINGER_S = 0.25


class SharedClock:
    def __init__(self, work: Path) -> None:
        self._file = work / "offset_ms"

    def read(self) -> tuple[int, int]:
        steady_ms = time.monotonic_ns() // 1_000_000
        return steady_ms + int(self._file.read_text()), steady_ms

    def set(self, instant: datetime) -> None:
        draft = self._file.with_suffix(".new")
        draft.write_text(str(int(instant.timestamp() * 1000) - time.monotonic_ns() // 1_000_000))
        draft.replace(self._file)


def replica(work: Path, folder: str, store: str) -> None:
    """Serves the example as it is, but says when it is about to publish a report, and when it has."""
    replace = Path.replace

    def announce(moment: str) -> None:
        with (work / "moments").open("a") as moments:
            moments.write(f"{moment} {os.getpid()}\n")
        time.sleep(LINGER_S)

    def slow_replace(draft: Path, target: Any) -> Path:
        announce("before")
        published = replace(draft, target)
        announce("after")
        return published

    Path.replace = slow_replace  # type: ignore[method-assign,assignment]
    with duebook.open(store, clock=SharedClock(work)) as book:
        book.serve(folder)


def wait_until(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + 60
    while not condition():
        if time.monotonic() > deadline:
            sys.exit(f"FAILED: gave up waiting for {what}")
        time.sleep(0.01)


class Replicas:
    def __init__(self, work: Path, store: str, joined: bool) -> None:
        self._work, self._store = work, store
        self.processes: dict[Path, subprocess.Popen[bytes]] = {}
        self.kills = 0
        self._folders = [shutil.copytree(EXAMPLE, work / f"replica{number}") for number in range(3)]
        for folder in () if joined else self._folders:
            (folder / "duebook.toml").write_text(f'name = "{folder.name}"')

    def start(self, book: duebook.Book | None = None) -> None:
        """Start those that are down. With a book, wait until all have joined it."""
        env = os.environ | {"REPORTS": str(self._work / "reports")}
        for folder in self._folders:
            if folder not in self.processes or self.processes[folder].poll() is not None:
                command = [sys.executable, __file__, "--replica", str(self._work), str(folder), self._store]
                self.processes[folder] = subprocess.Popen(command, env=env)
        if book is not None:
            wait_until(lambda: len(live_holders(book._engine)) == 3, "three workers")

    def kill(self, pid: int | None = None) -> None:
        for process in self.processes.values():
            if pid in (None, process.pid) and process.poll() is None:
                process.kill()
                process.wait()
                self.kills += 1

    def at_work(self, moment: str) -> int:
        """Waits for a replica to reach that moment of the task, and returns its process id."""
        moments = self._work / "moments"
        wait_until(lambda: moment in moments.read_text(), f"the moment {moment} the write")
        words = moments.read_text().split()
        return int(words[words.index(moment) + 1])


def live_through(
    nine: datetime, fault: str, replicas: Replicas, book: duebook.Book, clock: SharedClock
) -> None:
    if fault == "all down at 09:00":
        replicas.kill()
        clock.set(nine + timedelta(hours=1))
    else:
        clock.set(nine - timedelta(seconds=0.1))
    if fault.endswith("the write"):
        replicas.kill(replicas.at_work(fault.split()[1]))
    elif fault == "kill all":
        replicas.at_work("before")
        replicas.kill()
    elif fault == "stop one":
        pid = replicas.at_work("before")
        [process] = [process for process in replicas.processes.values() if process.pid == pid]
        process.terminate()
        process.wait()
    replicas.start(book)

    def settled() -> bool:
        advanced = all(s.next_fire is not None and s.next_fire > nine for s in book.schedules())
        return advanced and book.now() > nine and all(fire.ended_at for fire in book.fires())

    wait_until(settled, f"the fire of {nine:%a %F} ({fault})")


def trial(days: int, store: str | None, *, joined: bool, seed: int = 0) -> list[str]:
    """Prints what happened, and returns what is wrong with it."""
    nines = [MONDAY + timedelta(days=day) for day in range(days)]
    weekdays = [nine for nine in nines if nine.weekday() < 5]
    faults = [FAULTS[number % len(FAULTS)] for number in range(len(weekdays))]
    random.Random(seed).shuffle(faults)
    fault_on = dict(zip(weekdays, faults, strict=True))
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        store, clock = store or str(work / "app.db"), SharedClock(work)
        clock.set(MONDAY - timedelta(hours=1))
        replicas = Replicas(work, store, joined)
        with duebook.open(store, clock=clock) as book:
            if book.events(limit=1):
                sys.exit("The store must be empty.")
            try:
                replicas.start(book)
                for nine in nines:
                    (work / "moments").write_text("")
                    live_through(nine, fault_on.get(nine, "none"), replicas, book, clock)
                kills = replicas.kills
            finally:
                replicas.kill()
            fires, problems = book.fires(), [str(breach) for breach in audit(book._engine)]
        reports = Counter(path.name[:10] for path in (work / "reports").glob("[0-9]*.json"))
    if reports != Counter(f"{nine:%F}" for nine in weekdays):
        problems.append(f"reports by day: {dict(reports)}")
    if sorted((fire.due_at, fire.state) for fire in fires) != [(nine, "completed") for nine in weekdays]:
        problems.append("the fires are not one completed for each weekday")
    retaken = sum(fire.attempt > 1 for fire in fires)
    print(
        f"{len(weekdays)} weekdays in {days} days, {kills} processes killed, {retaken} fires taken over mid-run: "
        f"{len(fires)} fires, {reports.total()} reports, {len(problems)} problems"
    )
    return problems


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="8 days instead of 84")
    parser.add_argument("--store", help="an empty PostgreSQL store; by default a new SQLite file")
    parser.add_argument("--replica", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.replica:
        replica(Path(options.replica[0]), *options.replica[1:])
        return 0
    problems = trial(8 if options.quick else 84, options.store, joined=True)
    print("Control, with each copy under a name of its own:")
    if not trial(1, None, joined=False):
        problems.append("the control found nothing wrong")
    print("\n".join(f"FAILED: {problem}" for problem in problems) or "Passed.")
    return bool(problems)


if __name__ == "__main__":
    sys.exit(main())
