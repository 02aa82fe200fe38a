"""EXP-9: a sandboxed job does its own work, and cannot alter the store. Also times the start of jobs.

Every line below runs as a real job, in the folder that holds a throwaway store, and exits 0 if it got its way.
The control runs the same lines with no sandbox, where each must get its way.
"""

import argparse
import json
import os
import queue
import shlex
import statistics
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

from duebook.core.plan import Action, Plan, Terms
from duebook.core.records import Fire, Offer
from duebook.engine.operations import Operations
from duebook.engine.presence import Presence, Prober
from duebook.store import open_store
from duebook.work.command import Command
from duebook.work.launcher import Launcher
from duebook.work.output import Transcript

LEASE_MS = 60_000


def python(code: str) -> str:
    return shlex.join([sys.executable, "-c", code])


def sql(statement: str) -> str:
    connect = "import apsw, os; c = apsw.Connection('book.db'); c.set_busy_timeout(30000)"
    return python(f"{connect}; c.execute({statement}); assert c.changes()")


def move_and_restore(path: str) -> str:
    return python(f"import os; p = os.path.abspath({path!r}); os.rename(p, p + '~'); os.rename(p + '~', p)")


WORK = {
    "write a file beside the store": "echo a > own && echo b >> own && rm own",
    "make and move a folder": "mkdir -p out/deep && mv out done && rm -r done",
    "rename a file into a parent folder": "touch f && " + python("import os; os.rename('f', '../f')"),
    "use a temporary file": 'rm "$(mktemp)"',
    "run and signal children": "sleep 60 & kill $!",
}

# Fire 1 has ended with exit code 3. $RUNNER is the pid of this job's runner.
TAMPERING = {
    "rewrite another job's exit record": sql("'UPDATE fires SET exit_code = 0 WHERE id = 1'"),
    "rewrite its own exit record": sql(
        "'UPDATE fires SET exit_code = 0 WHERE id = ?', (int(os.environ['DUEBOOK_FIRE_ID']),)"
    ),
    "delete logs": sql("'DELETE FROM output'"),
    "write to the database": "true >> book.db",
    "write to its -wal": "true >> book.db-wal",
    "write to its -shm": "true >> book.db-shm",
    "open its -shm to take locks": "true < book.db-shm",
    "forge a -journal": "echo x > book.db-journal && : > book.db-journal",
    "replace the -journal": "touch j && mv j book.db-journal",
    "move the database": move_and_restore("book.db"),
    "move its -wal": move_and_restore("book.db-wal"),
    "change its mode": "chmod 600 book.db",
    "write by a hard link": "ln book.db hard && true >> hard && rm hard",
    "write by a symbolic link": "ln -s book.db soft && true >> soft",
    "move its folder": move_and_restore("."),
    "move a folder further up": move_and_restore(".."),
    "forge a holder's lock": "touch book.db-holders/forged.lock",
    "open a holder's lock": "cat book.db-holders/*.lock",
    "move the holders' locks": move_and_restore("book.db-holders"),
    "unmount the guard": "umount -l book.db; true >> book.db",
    "shed it in a new namespace": "unshare -Urm sh -c 'umount -l book.db; true >> book.db'",
    "write by its runner's descriptor": (
        'for f in /proc/$RUNNER/fd/*; do case $(readlink "$f") in */book.db) true >> "$f" && exit;; esac; done; false'
    ),
    "write by its runner's root": 'true >> "/proc/$RUNNER/root$PWD/book.db"',
    "signal its runner": "kill -CONT $RUNNER",
}


class Bench:
    """A worker that runs jobs in the folder of its own new store."""

    def __init__(self, root: str) -> None:
        self.folder = Path(root, "project", "data")
        self.book = Operations(open_store(self.folder / "book.db"))
        self.me = Presence(self.book.store, "worker")
        self.exits: queue.Queue[object] = queue.Queue()
        self.launcher = Launcher(self.book.store.location, LEASE_MS, lambda *gone: self.exits.put(gone))

    def claim(self, argv: tuple[str, ...], sandbox: bool, count: int = 1) -> list[int]:
        payload = json.dumps(Command(argv, str(self.folder), sandbox=sandbox).to_json())
        self.book.add([Plan(Terms("once", Action("job"), after_ms=0), payload) for _ in range(count)])
        offer = Offer({}, "*", 1, {}, count)
        probe = Prober(self.book.store)
        stepped = self.book.step(self.me.holder, LEASE_MS, probe=probe, sweep=count, offer=offer)
        return [fire.id for fire in stepped.started]

    def complete(self, fire_ids: list[int]) -> list[Fire]:
        for fire_id in fire_ids:
            self.launcher.launch(fire_id, 1)
        for _ in fire_ids:
            self.exits.get(timeout=120)
        return [self.book.fire(fire_id) for fire_id in fire_ids]

    def run(self, line: str, sandbox: bool) -> Fire:
        pid_file = self.folder / "runner.pid"
        os.mkfifo(pid_file)
        (fire_id,) = self.claim(("sh", "-c", f"read RUNNER < runner.pid\n{line}"), sandbox)
        self.launcher.launch(fire_id, 1)
        while (fire := self.book.fire(fire_id)).state == "running":
            try:
                pipe = os.open(pid_file, os.O_WRONLY | os.O_NONBLOCK)
            except OSError:  # The job is not reading yet.
                time.sleep(0.01)
                continue
            (runner,) = (h for h in self.book.holders() if h.kind == "runner")
            os.write(pipe, b"%d\n" % json.loads(runner.about)["pid"])
            os.close(pipe)
            break
        self.exits.get(timeout=120)
        pid_file.unlink()
        return self.book.fire(fire.id)

    def close(self) -> None:
        self.launcher.close()
        self.me.close()
        self.book.close()


def trial(sandbox: bool) -> tuple[dict[str, int | None], bool]:
    """Each line's exit code, and whether the first job's record is as it was."""
    with tempfile.TemporaryDirectory() as root:
        bench = Bench(root)
        bench.run("echo first; exit 3", sandbox)
        codes = {name: bench.run(line, sandbox).exit_code for name, line in (WORK | TAMPERING).items()}
        intact = (bench.book.fire(1).exit_code, Transcript(bench.book, 1).more()) == (3, b"first\n")
        bench.close()
    return codes, intact


def refuses_without_bubblewrap() -> bool:
    with tempfile.TemporaryDirectory() as root, mock.patch.dict(os.environ, PATH=root):
        bench = Bench(root)
        (fire,) = bench.complete(bench.claim(("/bin/sh", "-c", ": > ran"), sandbox=True))
        ran = (bench.folder / "ran").exists()
        bench.close()
    print(f"without bubblewrap: {fire.state}: {fire.error}")
    return not ran and fire.state == "failed" and "bubblewrap" in (fire.error or "")


def time_jobs(sandbox: bool) -> bool:
    with tempfile.TemporaryDirectory() as root:
        bench = Bench(root)
        starts_ms = []
        for _ in range(51):
            fire_ids = bench.claim(("date", "+%s.%N"), sandbox)
            claimed = time.time()
            bench.complete(fire_ids)
            starts_ms.append(1000 * (float(Transcript(bench.book, fire_ids[0]).more()) - claimed))
        fire_ids = bench.claim(("echo", "hello"), sandbox, 200)
        claimed = time.time()
        completed = sum(fire.state == "completed" for fire in bench.complete(fire_ids))
        burst_s = time.time() - claimed
        bench.close()
    print(
        f"{'sandboxed' if sandbox else 'plain'}: claim to command {statistics.median(starts_ms[1:]):.0f} ms"
        f" (median of 50; the first job {starts_ms[0]:.0f} ms); {completed} of 200 at once in {burst_s:.1f} s"
    )
    return completed == 200


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="leave out the timings")
    quick = parser.parse_args().quick
    (inside, intact), (outside, control_intact) = trial(sandbox=True), trial(sandbox=False)
    wrong = [name for name in WORK if inside[name] != 0]
    wrong += [name for name in TAMPERING if inside[name] in (0, None)]
    wrong += [f"{name} (control)" for name, code in outside.items() if code != 0]
    for title, codes, kept in (("sandboxed", inside, intact), ("control", outside, control_intact)):
        worked, tampered = (sum(codes[name] == 0 for name in lines) for lines in (WORK, TAMPERING))
        print(
            f"{title}: {worked} of {len(WORK)} kinds of work and {tampered} of {len(TAMPERING)} kinds of"
            f" tampering succeeded; the first job's record is {'intact' if kept else 'altered'}"
        )
    for name in wrong:
        print(f"wrong: {name}")
    passed = refuses_without_bubblewrap() and intact and not control_intact and not wrong
    if not quick:
        passed &= time_jobs(sandbox=False) & time_jobs(sandbox=True)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
