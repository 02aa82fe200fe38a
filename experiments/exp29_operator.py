"""EXP-29: in a large store an operator finds failures at once, retries them in bulk, and is told of them once.

The search is timed on a store that a worker has really filled. The control for notifications is an on-failure
command that posts to the same webhook: it must be seen to lose its message to the 503.
"""

import argparse
import itertools
import logging
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import duebook

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.postgres import Server, in_new_schema
from support.receivers import Mailbox, Webhook
from support.watching import until

DUEBOOK = [sys.executable, "-m", "duebook"]
SEARCH_MS, HELD_UP_S = 200, 1.0
FAILURES = 10_000
TASKS = """
import time
import duebook

@duebook.task(queue="pulse")
def pulse():
    with open({log!r}, "a") as log:
        print(time.time() - duebook.current().due_at.timestamp(), file=log)

@duebook.task(max_retries=0)
def invoice(customer):
    if customer < 0:
        raise LookupError("no such customer")
"""


@duebook.task
def routine():
    pass


@duebook.task(queue="rare")
def seldom():
    pass


@duebook.task(name="invoice", max_retries=0, queue="billing")
def failing_invoice(customer):
    raise ConnectionError("billing is down")


def write_tasks(folder: Path) -> Path:
    (folder / "tasks").mkdir(parents=True)
    (folder / "tasks/work.py").write_text(TASKS.format(log=str(folder / "pulses")))
    return folder


def fill(book: duebook.Book, fires: int) -> None:
    """The failures and the rare task are the oldest, so a search must look past all the rest."""
    book.keep_history(10 * fires)
    book.defer(seldom)
    book.tasks.include(failing_invoice)
    book.add_many(
        duebook.Plan("invoice", queue="billing", max_retries=0, after=0, arguments={"customer": n})
        for n in range(FAILURES)
    )
    book.run_due()
    for start in range(FAILURES + 1, fires, 50_000):
        book.add_many(duebook.Plan(routine, after=0) for _ in range(min(50_000, fires - start)))
        book.run_due()


def slowest_ms(call: Callable[[], object]) -> float:
    def once() -> float:
        began = time.perf_counter()
        call()
        return (time.perf_counter() - began) * 1000

    return max(once() for _ in range(3))


def search(book: duebook.Book) -> bool:
    choices = {
        "state": (None, "failed", "completed", "missed", "running"),
        "task": (None, "invoice", "seldom", "routine", "absent"),
        "queue": (None, "billing", "rare", "default"),
        "since": (None, "1d", "1s"),
    }
    searches = [dict(zip(choices, given, strict=True)) for given in itertools.product(*choices.values())]
    times = sorted((slowest_ms(lambda f=f: book.fires(limit=50, **f)), str(f)) for f in searches)
    right = (
        len(book.fires(task="seldom")) == 1 and len(book.fires(state="failed", queue="billing")) == FAILURES
    )
    print(
        f"  {len(times)} searches: median {times[len(times) // 2][0]:.1f} ms, slowest {times[-1][0]:.1f} ms"
    )
    for took_ms, which in times[:-4:-1]:
        print(f"  {took_ms:.1f} ms: {which}")
    status_ms = slowest_ms(book.reader.status)
    print(f"  status: {status_ms:.1f} ms")
    return right and times[-1][0] <= SEARCH_MS


def retry(book: duebook.Book, location: str, folder: Path) -> bool:
    """Beside a worker that has a task due five times a second in another queue."""
    pulses = folder / "pulses"
    worker = subprocess.Popen(
        [*DUEBOOK, "serve", str(folder), "--store", location], stderr=subprocess.DEVNULL
    )
    try:
        for _ in range(5):
            book.add("pulse", every=1, queue="pulse")
            time.sleep(0.2)
        until(lambda: pulses.exists() and len(pulses.read_text().split()) > 10)
        before, began = len(pulses.read_text().split()), time.monotonic()
        command = [*DUEBOOK, "retry", "--state", "failed", "--task", "invoice", "--store", location]
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        took_s = time.monotonic() - began
        until(
            lambda: (
                not any(book.fires(state=state, queue="billing", limit=1) for state in ("waiting", "running"))
            )
        )
        time.sleep(1)
    finally:
        worker.terminate()
        worker.wait()
    late_s = max(map(float, pulses.read_text().split()[before:]))
    rerun = len(book.fires(state="completed", task="invoice"))
    print(f"  retry: {rerun:,} run again; the command took {took_s:.1f} s")
    print(f"  the other queue was at most {late_s * 1000:.0f} ms late")
    print(f"  its progress: {len(done.stderr.splitlines())} lines")
    return rerun == FAILURES and late_s <= HELD_UP_S and bool(done.stderr)


def notification(location: str, folder: Path) -> bool:
    """The worker is killed as the webhook refuses the message, and its successor as the webhook takes it."""
    workers: list[subprocess.Popen[bytes]] = []

    def serve() -> None:
        workers.append(
            subprocess.Popen([*DUEBOOK, "serve", str(folder), "--store", location], stderr=subprocess.DEVNULL)
        )

    with duebook.open(location) as book, Webhook(503) as hook, Mailbox(refusals=1) as mailbox:
        for url in (hook.url, mailbox.url):
            subprocess.run(
                [*DUEBOOK, "notify", "add", url, "--store", location], check=True, capture_output=True
            )
        book.add_many(
            duebook.Plan("invoice", after=0, max_retries=0, arguments={"customer": -1}) for _ in range(500)
        )
        hook.on_request = lambda: os.kill(workers[-1].pid, signal.SIGKILL)
        try:
            for _ in range(2):
                serve()
                workers[-1].wait(90)
            hook.on_request = lambda: None
            serve()
            until(lambda: not any(target.waiting for target in book.reader.targets().all()))
            time.sleep(3)
            titles = [each["title"] for each in hook.messages] + [
                each["Subject"] for each in mailbox.messages
            ]
            hook.refusals, hook.messages = [503], []
            for target in book.reader.targets().all():
                book.reader.targets().remove(str(target.id))
            post = f"import urllib.request as r; r.urlopen({hook.url.replace('json:', 'http:')!r}, b'{{}}')"
            alarm = duebook.Job([sys.executable, "-c", post], env={"no_proxy": "*"})
            control = book.add(
                "invoice", after=0, max_retries=0, arguments={"customer": -1}, on_failure=alarm
            )
            until(lambda: [fire.state for fire in book.fires(control)] == ["failed", "failed"])
        finally:
            for worker in workers:
                worker.terminate()
                worker.wait()
    print(f"  through a refusal each and two kills, the webhook and the mail server got: {titles}")
    print(f"  control, an on-failure command through a 503: {len(hook.messages)} messages")
    return titles == ["Duebook: 500 fires failed"] * 2 and not hook.messages and not hook.refusals


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fires", type=int, default=1_000_000)
    parser.add_argument(
        "--postgres", action="store_true", help="on a scratch PostgreSQL server, in place of SQLite"
    )
    options = parser.parse_args()
    logging.disable(logging.ERROR)
    with (
        tempfile.TemporaryDirectory() as scratch,
        Server() if options.postgres else tempfile.TemporaryDirectory() as server,
    ):
        os.environ["XDG_STATE_HOME"] = scratch
        large, small = (
            in_new_schema(server.url) if options.postgres else f"{scratch}/{n}.db" for n in (1, 2)
        )
        folder = write_tasks(Path(scratch) / "app")
        print(f"{'PostgreSQL' if options.postgres else 'SQLite'}, {options.fires:,} fires:")
        with duebook.open(large) as book:
            fill(book, options.fires)
            passed = [search(book), retry(book, large, folder)]
        passed.append(notification(small, folder))
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
