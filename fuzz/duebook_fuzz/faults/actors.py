"""The processes that are put under faults: a worker, and a session's host. Each notes what it does.

python -m duebook_fuzz.faults.actors FOLDER (worker | SESSION) [DEFECT]
"""

import asyncio
import json
import os
import random
import select
import sys
import time
from contextlib import AbstractContextManager, nullcontext, suppress

import duebook

LEASE_S = 1.0
STORE = "disk/duebook.db"
NOTES = "notes"

# The lock lasts while any process of the job does, so a second copy that fails to take it runs beside the first.
JOB = f"""note() {{ echo "$1 $DUEBOOK_FIRE_ID $DUEBOOK_ATTEMPT $$" >> {NOTES}; }}
exec 9> "job-$DUEBOOK_SCHEDULE_ID.lock"
flock -n 9 || note beside
note start
echo "$DUEBOOK_FIRE_ID $DUEBOOK_ATTEMPT $$"
sleep "$1"
note end
"""


def note(*words: object) -> None:
    """One write to a file that is not on the store's disk, so a line is whole and lines are in their true order."""
    with open(NOTES, "ab", buffering=0) as notes:
        notes.write(" ".join(map(str, words)).encode() + b"\n")


def _start() -> str:
    attempt = duebook.current()
    note("start", signature := f"{attempt.fire_id} {attempt.attempt} {os.getpid()}")
    return signature


def _end(signature: str, flaky: bool) -> str:
    if flaky and duebook.current().attempt == 1:
        note("fail", signature)
        raise RuntimeError("The first attempt fails.")
    note("end", signature)
    return signature


@duebook.task(backoff=0.05)
def sync_task(seconds: float, flaky: bool = False) -> str:
    signature = _start()
    time.sleep(seconds)
    return _end(signature, flaky)


@duebook.task(backoff=0.05)
async def async_task(seconds: float, flaky: bool = False) -> str:
    signature = _start()
    await asyncio.sleep(seconds)
    return _end(signature, flaky)


def _introduce(book: duebook.Book) -> None:
    with suppress(duebook.StoreUnavailable):
        for holder in book._engine.holders():
            if json.loads(holder.about)["pid"] == os.getpid():
                note("holder", os.getpid(), holder.id)
    note("ready", os.getpid(), round(time.time() - time.monotonic()))


def _work(book: duebook.Book) -> None:
    book.serving(concurrency=4, lease=LEASE_S).run(on_start=lambda: _introduce(book))


def _host(book: duebook.Book, session: str) -> None:
    with duebook.Inbox(book, session, lease=LEASE_S) as inbox:
        _introduce(book)
        while True:
            for delivery in inbox.wait():
                signature = f"{delivery.fire_id} {delivery.attempt} {os.getpid()}"
                note("start", signature)
                note("session", delivery.fire_id, session)
                time.sleep(random.random() / 5)
                note("end", signature)
                with suppress(duebook.StoreUnavailable):  # the inbox keeps the outcome for its next commit
                    note("accepted" if inbox.acknowledge(delivery) else "refused", signature)


def _defect(name: str | None) -> AbstractContextManager[None]:
    if name is None:
        return nullcontext()
    from duebook_fuzz.faults.controls import PROCESS_DEFECTS
    from duebook_fuzz.patching import patched

    return patched(PROCESS_DEFECTS[name].target, [PROCESS_DEFECTS[name]])


def main(folder: str, role: str, defect: str | None = None) -> None:
    os.chdir(folder)
    # libfaketime 0.9.10 makes `time.sleep` fail when the monotonic clock is left alone. Runners are other
    # interpreters, which this cannot reach, so they keep the true time.
    os.environ.pop("LD_PRELOAD", None)
    vars(time)["sleep"] = lambda seconds: select.select([], [], [], seconds)
    with _defect(defect):
        while True:
            try:
                with duebook.open(STORE) as book:
                    return _work(book) if role == "worker" else _host(book, role)
            except duebook.StoreUnavailable:  # as a service manager would, start again
                note("unavailable", os.getpid())
                time.sleep(0.2)


if __name__ == "__main__":
    main(*sys.argv[1:])
