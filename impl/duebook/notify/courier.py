"""A worker's part in notifications: it empties the outbox into the targets' digests, and starts their senders."""

import json
import logging
import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from duebook.errors import StoreError
from duebook.store.base import Store
from duebook.store.transaction import Transaction

if TYPE_CHECKING:
    from duebook.notify.digest import Notice
    from duebook.notify.targets import Target

POLL_S, IDLE_POLL_S = 1.0, 3.0
BATCH, _LOADED = 500, 50
PARTING_S = 5.0
"""How long a worker that stops waits for its last messages. Their senders go on without it."""

_log = logging.getLogger("duebook.notify")


class Courier:
    """Any number may serve one store. Call `start` when the worker starts, and `stop` before the store closes."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="duebook-courier", daemon=True)
        self._senders: list[subprocess.Popen[bytes]] = []
        self._complained: dict[int, str | None] = {}

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """Send what has been gathered, without waiting for more."""
        self._stopping.set()
        if self._thread.ident is not None:
            self._thread.join(2 * PARTING_S)

    def _run(self) -> None:
        pause_s = POLL_S
        while True:
            last = self._stopping.wait(pause_s)
            try:
                pause_s = POLL_S if self.look(hurry=last) else IDLE_POLL_S
            except (StoreError, OSError) as problem:  # all that is unsent stays in the store
                _log.debug("Notifications wait: %s", problem)
            if last:
                break
        deadline = time.monotonic() + PARTING_S
        for sender in self._senders:
            with suppress(subprocess.TimeoutExpired):
                sender.wait(max(deadline - time.monotonic(), 0))

    def look(self, hurry: bool = False) -> bool:
        """Do what there is to do now. Returns whether there is a target."""
        self._senders = [sender for sender in self._senders if sender.poll() is None]
        if not self._store.read(lambda transaction: transaction.query("SELECT 1 FROM targets LIMIT 1")):
            return False
        from duebook.notify import targets

        while self._gather() == BATCH:
            if not hurry:
                self._start_senders(False)
        self._start_senders(hurry)
        for target in self._store.read(targets.read):
            if target.error and self._complained.get(target.id) != target.error:
                _log.warning("Notifying %s failed, and will be tried again: %s", target.shown, target.error)
            self._complained[target.id] = target.error
        return True

    def _gather(self) -> int:
        """Move some of the outbox into the digests, in one commit. Returns how many rows it met."""
        from duebook.notify import targets
        from duebook.notify.digest import Digest

        notices = self._store.read(_notices)

        def move(transaction: Transaction, found: "list[Target]") -> None:
            # Another courier may have taken some of them meanwhile.
            sql = f"DELETE FROM outbox WHERE id IN ({', '.join(map(str, notices))}) RETURNING id"
            digest = Digest()
            for (row,) in sorted(transaction.query(sql)):
                if (notice := notices[row]) is not None:
                    digest.add(notice)
            for target in found if digest else ():
                if not target.gathered:
                    target.first_gathered = transaction.steady_ms
                target.last_gathered = transaction.steady_ms
                target.gathered.take_in(digest)

        if notices:
            targets.change(self._store, move)
        return len(notices)

    def _start_senders(self, hurry: bool) -> None:
        from duebook.notify import targets

        def hand_over(transaction: Transaction, found: "list[Target]") -> list[str]:
            due = {os.urandom(8).hex(): each for each in found if each.is_due(transaction.steady_ms, hurry)}
            for sender, target in due.items():
                target.hand_to(sender, transaction.steady_ms)
            return list(due)

        if self._store.read(lambda t: any(each.is_due(t.steady_ms, hurry) for each in targets.read(t))):
            for sender in targets.change(self._store, hand_over):
                self._spawn(sender)

    def _spawn(self, sender: str) -> None:
        argv = [sys.executable, "-P", "-m", "duebook.notify.sender"]
        quiet = subprocess.DEVNULL
        process = subprocess.Popen(
            argv, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True
        )
        self._senders.append(process)
        assert process.stdin is not None
        with process.stdin:
            process.stdin.write(json.dumps({"location": self._store.location, "sender": sender}).encode())


def _notices(transaction: Transaction) -> "dict[int, Notice | None]":
    """By the id of their row in the outbox."""
    from duebook.notify.digest import notice_of

    found: dict[int, Notice | None] = {}
    sql = "SELECT id, kind, reason, schedule_id, fire_id FROM outbox ORDER BY id LIMIT ?1"
    rows = transaction.query(sql, BATCH)
    for start in range(0, len(rows), _LOADED):
        some = rows[start : start + _LOADED]
        schedules = {each.id: each for each in transaction.schedules({row[3] for row in some})}
        fires = {each.id: each for each in transaction.fires({row[4] for row in some} - {None}, schedules)}
        for row, kind, reason, schedule, fire in some:
            found[row] = (
                notice_of(kind, reason, schedules[schedule], fires.get(fire))
                if schedule in schedules
                else None
            )
    return found
