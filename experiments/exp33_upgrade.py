"""EXP-33: stores of release 0.1.0 are upgraded whole, and its running processes cannot change them afterwards.

First, that release's own fuzzer leaves stores in every sort of state. Then a store of each kind is upgraded under a
worker and a producer of that release. In the control the upgrade leaves out the renaming that shuts those out, and
they must be seen to go on writing.
"""

import argparse
import importlib
import os
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path
from unittest.mock import patch

from released import released

import duebook
from duebook.report.audit.whole import audit
from duebook.store.log import PACK, unpacked

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.postgres import Server, in_new_schema
from support.stores import contents, eventually, operations

HISTORIES = """
import sys, apsw
from duebook_fuzz.campaign import fuzz
from duebook_fuzz.product import Product

class Saved(Product):
    moves = 0
    def inspect(self, state):
        self.moves += 1
        if self.moves % 25 == 0:
            apsw.Connection(self._location).execute("VACUUM INTO ?", (f"{seed}-{self.moves}.db",))

for seed in range(int(sys.argv[1])):
    assert fuzz(Saved, [seed], run_steps=250).finding is None
"""
PROGRAM = """
import itertools, sys, time, duebook

@duebook.task(name="mark")
def mark(n, padding):
    with open("ran", "a") as ran:
        print(n, file=ran)

book = duebook.open(sys.argv[2])
if sys.argv[1] == "serve":
    book.serve()
elif sys.argv[1] == "drain":
    book.run_due()
else:
    for n in itertools.count():
        book.defer(mark, arguments={"n": n, "padding": "x" * (n % 2 * 2000)}, key=f"task-{n}")
        with open("acknowledged", "a") as acknowledged:
            print(n, file=acknowledged)
        time.sleep(0.005)
"""
KEPT = {
    "schedules": "id, terms, state, cursor, made, key, next",
    "fires": "id, schedule_id, state, occurrence, count, due, ready, attempt, failures, result",
    "sessions": "id, resume, stopped",
    "output": "*",
}


def kept_rows(path: Path) -> list[list[tuple]]:
    with closing(sqlite3.connect(path)) as file:
        if file.execute("PRAGMA user_version").fetchone() == (1,):
            events = file.execute("SELECT * FROM events ORDER BY id").fetchall()
        else:
            packs = file.execute(f"SELECT {PACK.listed} FROM log ORDER BY id")
            events = [row for pack in packs for row in unpacked(pack)]
        kept = [file.execute(f"SELECT {names} FROM {table} ORDER BY 1") for table, names in KEPT.items()]
        return [events, *map(list, kept)]


def upgrade_histories(folder: Path, old: dict[str, str], seeds: int) -> bool:
    subprocess.run([sys.executable, "-c", HISTORIES, str(seeds)], cwd=folder, env=old, check=True)
    paths, faulty = sorted(folder.glob("*.db")), 0
    for path in paths:
        before = kept_rows(path)
        with closing(operations(str(path))) as engine:
            engine.set_fact("opened", "for writing")
            breaches = audit(engine)
        if breaches or kept_rows(path) != before:
            faulty += 1
            print(f"{path.name}: {breaches[0] if breaches else 'its rows have changed'}")
    print(
        f"{len(paths) - faulty} of {len(paths)} stores that the fuzzer left have the same rows, and pass the audit"
    )
    return bool(paths) and not faulty


def lines(path: Path) -> list[str]:
    return path.read_text().split() if path.exists() else []


def upgrade_in_use(folder: Path, location: str, old: dict[str, str], *, control: bool) -> bool:
    kind, state = "postgres" if "://" in location else "sqlite", {"XDG_STATE_HOME": str(folder)}

    def start(role: str, env: dict[str, str]) -> subprocess.Popen[bytes]:
        command = [sys.executable, "-c", PROGRAM, role, location]
        process = subprocess.Popen(command, cwd=folder, env=env | state, stderr=subprocess.DEVNULL)
        stack.callback(process.wait)
        stack.callback(process.kill)
        return process

    with ExitStack() as stack:
        running = [start(role, old) for role in ("serve", "produce")]
        eventually(lambda: len(lines(folder / "ran")) >= 200)
        if control:
            harmless = "ALTER TABLE store ADD COLUMN settings TEXT NOT NULL DEFAULT '{}'"
            stack.enter_context(
                patch.object(importlib.import_module(f"duebook.store.{kind}.upgrade"), "RENAME", harmless)
            )
            stack.enter_context(patch("duebook.store.upgrading.DROP_EVENTS", "SELECT 1"))
        book = stack.enter_context(duebook.open(location))
        upgraded, deadline = contents(book._engine.store), time.monotonic() + (2 if control else 30)
        while (alive := sum(process.poll() is None for process in running)) and time.monotonic() < deadline:
            time.sleep(0.05)
        untouched = contents(book._engine.store) == upgraded
        if control:
            print(
                f"{kind}, control: {alive} of 2 old processes go on; the store is {'un' * untouched}changed"
            )
            return not untouched
        start("drain", dict(os.environ)).wait()
        runs, acknowledged = Counter(lines(folder / "ran")), lines(folder / "acknowledged")
        missing, breaches = sum(not runs[n] for n in acknowledged), audit(book._engine, payloads=True)
    print(
        f"{kind}: {2 - alive} of 2 old processes ended, and the store is {'un' * untouched}changed."
        f" Of {len(acknowledged)} tasks, {missing} never ran and {sum(n > 1 for n in runs.values())} ran twice;"
        f" {len(breaches)} breaches"
    )
    return untouched and not (alive or missing or breaches)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="fewer histories")
    seeds = 8 if parser.parse_args().quick else 60
    with tempfile.TemporaryDirectory() as scratch, Server() as server:
        old = released(Path(tempfile.mkdtemp(dir=scratch)))
        passed = [upgrade_histories(Path(tempfile.mkdtemp(dir=scratch)), old, seeds)]
        for on_server in (False, True):
            for control in (False, True):
                folder = Path(tempfile.mkdtemp(dir=scratch))
                location = in_new_schema(server.url) if on_server else str(folder / "store.db")
                passed.append(upgrade_in_use(folder, location, old, control=control))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
