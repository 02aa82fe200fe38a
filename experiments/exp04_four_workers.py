"""EXP-4: four `duebook serve` processes on one file run 10,000 due tasks once each, and `duebook check` passes.

Each task appends its number to a file, so runs are counted outside the store. In the control the workers have a
store each, with the same tasks, and must be seen to repeat tasks; and `check` must fail once an event is taken out.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import duebook

WORKERS = 4
PATIENCE_S = 120
DUEBOOK = [sys.executable, "-m", "duebook"]
TASK = """
import os, duebook

runs = os.open("runs", os.O_WRONLY | os.O_APPEND | os.O_CREAT)

@duebook.task
def mark(n):
    os.write(runs, f"{n} {os.getppid()}\\n".encode())
"""


def drain(folder: Path, tasks: int, *, shared: bool) -> tuple[Counter[str], Counter[str]]:
    """How often each task ran, and how many each worker ran. A task's parent process stands for its worker."""
    (folder / "tasks").mkdir(parents=True)
    (folder / "tasks" / "mark.py").write_text(TASK)
    stores = [folder / f"{0 if shared else n}.db" for n in range(WORKERS)]
    with ExitStack() as stack:
        for store in stores:
            command = [*DUEBOOK, "serve", ".", "--store", str(store)]
            worker = stack.enter_context(subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE))
            stack.callback(worker.terminate)
            assert worker.stderr is not None and b"Serving" in worker.stderr.readline()
        books = [stack.enter_context(duebook.open(store)) for store in set(stores)]
        for book in books:
            book.add_many(duebook.Plan("mark", arguments={"n": n}, after=0) for n in range(tasks))
        deadline = time.monotonic() + PATIENCE_S
        while any(book.schedules(limit=1) for book in books) and time.monotonic() < deadline:
            time.sleep(0.1)
    runs = [line.split() for line in (folder / "runs").read_text().splitlines()]
    return Counter(task for task, _ in runs), Counter(worker for _, worker in runs)


def check(store: Path) -> int:
    return subprocess.run([*DUEBOOK, "check", "--store", str(store)], capture_output=True).returncode


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="2,000 tasks")
    quick = parser.parse_args().quick
    tasks = 2000 if quick else 10_000
    with tempfile.TemporaryDirectory() as scratch:
        store = Path(scratch, "shared", "0.db")
        runs, shares = drain(store.parent, tasks, shared=True)
        once, code = sum(runs[str(n)] == 1 for n in range(tasks)), check(store)
        print(f"{once:,} of {tasks:,} tasks ran once; shares {sorted(shares.values())}; check exits {code}")
        with duebook.open(store) as book:
            completed = sum((fire.state, fire.attempt) == ("completed", 1) for fire in book.fires())
            cut = """DELETE FROM log WHERE id = (SELECT max(id) FROM log WHERE events LIKE '%"started"%')"""
            book._engine.store.write(lambda transaction: transaction.query(cut))
        print(f"{completed:,} fires completed at the first attempt")
        control_runs, _ = drain(Path(scratch, "apart"), 100, shared=False)
        repeated, control_code = sum(count > 1 for count in control_runs.values()), check(store)
        print(
            f"control: {repeated} of 100 tasks repeated; with some events taken out, check exits {control_code}"
        )
    passed = once == completed == tasks and code == 0 and len(shares) > 1
    return 0 if passed and repeated and control_code == 1 else 1


if __name__ == "__main__":
    sys.exit(main())
