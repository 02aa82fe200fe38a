"""A worker that the test steps by hand, so that it can act between a claim, a launch and a settle."""

import contextlib
import json
import os
import queue
import time

import psutil

from duebook.core.plan import Action, Plan, Terms
from duebook.core.records import Offer
from duebook.engine.operations import Operations
from duebook.engine.presence import Presence
from duebook.process import locks
from duebook.store import open_store
from duebook.work.command import Command
from duebook.work.launcher import Launcher
from duebook.work.output import Transcript

PATIENCE_S = 60


def until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return value


def is_running(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


class SteppedWorker:
    def __init__(self, location, folder, lease_ms=60_000):
        self.folder = folder
        self.book = Operations(open_store(location))
        self._presence = Presence(self.book.store, "worker")
        self._exits = queue.Queue()
        self.launcher = Launcher(self.book.store.location, lease_ms, lambda *gone: self._exits.put(gone))

    def command(self, line, **fields):
        argv = ("sh", "-c", line) if isinstance(line, str) else line
        return Command(argv, **{"cwd": str(self.folder), **fields}).to_json()

    def add(self, action, payload, **terms):
        plan = Plan(Terms("once", action, after_ms=0, **terms), json.dumps(payload))
        return self.book.add([plan])[0][0]

    def add_job(self, line, timeout_ms=None, **fields):
        return self.add(Action("job", timeout_ms=timeout_ms), self.command(line, **fields))

    def step(self):
        """The fires that it claimed. Holders are probed afresh."""
        stepped = self.book.step(
            self._presence.holder,
            600_000,
            probe=lambda holder: locks.probe(self.book.store.lock_folder, holder.id),
            sweep=500,
            offer=Offer({}, "*", 1, {}, 500),
        )
        return [(fire.id, fire.attempt) for fire in stepped.started]

    def launch(self):
        ((fire_id, attempt),) = until(self.step)
        self.launcher.launch(fire_id, attempt)
        return fire_id

    def exit(self):
        """The next (fire id, attempt, problem) of a runner that is gone."""
        return self._exits.get(timeout=PATIENCE_S)

    def finish(self):
        fire_id, _, problem = self.exit()
        assert problem is None
        return self.book.fire(fire_id)

    def run(self, line, **fields):
        self.add_job(line, **fields)
        self.launch()
        return self.finish()

    def output(self, fire_id):
        return Transcript(self.book, fire_id).more()

    def runner(self, fire_id):
        holder_id = self.book.fire(fire_id).holder
        (holder,) = (each for each in self.book.dump().holders if each.id == holder_id)
        assert holder.kind == "runner"
        return psutil.Process(json.loads(holder.about)["pid"])

    def lines(self, name):
        path = os.path.join(self.folder, name)
        if not os.path.exists(path):
            return []
        with open(path) as file:
            return file.read().splitlines()

    def close(self):
        self.launcher.close()
        self._presence.close()
        self.book.close()
