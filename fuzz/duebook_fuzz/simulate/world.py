"""One run: act a scenario out, let all become calm, stop everybody, and keep what the checks need."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from math import inf

import attrs

import duebook
from duebook.engine.operations import Operations
from duebook.store import open_store
from duebook.work.attempt import Attempt
from duebook.worker.costs import Limits
from duebook.worker.loop import Worker
from duebook.worker.roster import IDLE_S
from duebook_fuzz.simulate.executors import Executors, Ledger
from duebook_fuzz.simulate.machines import Machine, Network
from duebook_fuzz.simulate.scenario import CANARY, SESSION, Json, Scenario
from duebook_fuzz.simulate.turns import START_S, Bell

CALM_WITHIN_S = 400.0
_QUICK_AND_GOOD = [["work", 0.0002]]
_LAST_WORKER = {
    "isolated": True,
    "concurrency": 10,
    "bound": None,
    "renew_after": None,
    "lease": 60,
    "grace": 3,
}


@attrs.define
class Handed:
    """A prompt as the agent got it. `acknowledged` is when the inbox confirmed that."""

    fire_id: int
    machine: Machine
    at: float
    until: float = inf
    acknowledged: float = inf


class World:
    def __init__(self, network: Network) -> None:
        self.network, self.turns = network, network.turns
        self.user = Machine(network, "user", {})
        self.observer = Operations(open_store(network.location, clock=self.turns))
        self.ledger = Ledger(self._is_current)
        self.executors: dict[Machine, Executors] = {}
        self.added: dict[int, Json] = {}  # by schedule, with the time at which it was
        self.kills: dict[int, float] = {}
        self.handed: list[Handed] = []
        self.limit: Json | None = None
        self.is_calm = False
        self.idle_calls: dict[Machine, int] = {}
        self.idle_children: dict[Machine, int] = {}

    def close(self) -> None:
        self.turns.close()
        self.observer.close()
        for machine in self.network.machines.values():
            machine.book.close()

    def _is_current(self, attempt: Attempt) -> bool:
        fire = self.observer.fire(attempt.fire_id)
        return (fire.state, fire.attempt) == ("running", attempt.attempt)

    def play(self, scenario: Scenario) -> None:
        for each in scenario.happenings:
            self.turns.sleep(START_S + each["at"] - self.turns.now)
            if each["do"] in ("start", "open") or "who" not in each:
                getattr(self, f"_{each['do']}")(each)
            elif (machine := self.network.machines.get(each["who"])) in self._up():
                self._trouble(machine, each)
        self.turns.sleep(2)
        self._calm_down()
        up = self._up()
        for machine in up:
            self._stop(machine)
        self._until(lambda: all(machine.exited != inf for machine in up), 60)

    def _up(self) -> list[Machine]:
        others = [machine for machine in self.network.machines.values() if machine is not self.user]
        return [each for each in others if min(each.stopped, each.crashed, each.exited) == inf]

    def _until(self, condition: Callable[[], bool], seconds: float) -> bool:
        deadline = self.turns.now + seconds
        while not (is_met := condition()) and self.turns.now < deadline and not self.turns.errors:
            self.turns.sleep(1)
        return is_met

    def _calm_down(self) -> None:
        """No worker is restarted: one that is still up must recover by itself."""
        for machine in self.network.machines.values():
            machine.heal()
        for schedule, added in self.added.items():
            if added.get("every"):
                self.user.book.delete(schedule)
        if not any(machine in self.executors for machine in self._up()):
            self._start({"who": "last", **_LAST_WORKER})
        if (
            any(each["do"] == "prompt" for each in self.added.values())
            and set(self._up()) <= self.executors.keys()
        ):
            self._open({"who": "last host", "lease": 60})
        self.is_calm = self._until(lambda: not self.open_work(), CALM_WITHIN_S)
        if self.is_calm:
            self._until(lambda: all(run.ended != inf for run in self.ledger.runs), 20)
            self.turns.sleep(1)
            before = {machine: machine.calls for machine in self._up()}
            self.turns.sleep(IDLE_S)
            self.idle_calls = {machine: machine.calls - calls for machine, calls in before.items()}
            self.idle_children = {
                m: len(e.children) for m, e in self.executors.items() if e.isolated and m in before
            }

    def open_work(self) -> list[str]:
        fires = [
            fire for state in ("running", "waiting") for fire in self.observer.fires(state=state, limit=3)
        ]
        schedules = self.observer.schedules(limit=3)
        return [f"fire {f.id} is {f.state}" for f in fires] or [
            f"schedule {s.id} is {s.state}" for s in schedules
        ]

    # What users do

    def _add(self, each: Json) -> None:
        options = {"max_retries": each["retries"], "timeout": each["timeout"], "queue": each["queue"]}
        options |= {"backoff": 0.2, "every": each["every"], "after": None if each["every"] else 0}
        options |= {"lock": each["lock"]} if each["lock"] else {}
        odd = each["odd_one"] % each["count"]
        scripts = [each["acts"] if n == odd else [["work", each["others"]]] for n in range(each["count"])]
        plans = [duebook.Plan(each["task"], arguments={"acts": acts}, **options) for acts in scripts]
        for page in [plans] if each["gap"] is None else [[plan] for plan in plans]:
            self.added |= dict.fromkeys(self.user.book.add_many(page), each | {"at": self.turns.now})
            self.turns.sleep(each["gap"] or 0)

    def _probe(self, each: Json) -> None:
        handle = self.user.book.defer("other", arguments={"acts": _QUICK_AND_GOOD}, queue=CANARY)
        self.added[handle.id] = each | {"at": self.turns.now}

    def _prompt(self, each: Json) -> None:
        self.added[self.user.book.add(duebook.Prompt(SESSION, "Look."), after=0.1).id] = each

    def _limit(self, each: Json) -> None:
        if self.limit is None:
            self.user.book.set_queue("bulk", rate=each["rate"], concurrency=each["concurrency"])
            self.limit = each | {
                "at": self.turns.now,
                "held": {fire.id for fire in self.observer.fires(state="running")},
            }

    def _kill(self, each: Json) -> None:
        if running := [fire for fire in self.observer.fires(state="running") if fire.way == "task"]:
            with suppress(duebook.Refused):  # it has ended meanwhile
                fire = self.user.book.kill(running[each["which"] % len(running)].id)
                self.kills.setdefault(fire.id, self.turns.now)

    # What goes wrong

    def _kill_child(self, each: Json) -> None:
        if children := [
            child for e in self.executors.values() if e.isolated for child in e.children.values()
        ]:
            child = children[each["which"] % len(children)]
            for run in child.running:
                run.was_shot = True
            child.die("was killed", True)

    def _trouble(self, machine: Machine, each: Json) -> None:
        match each["do"]:
            case "stop":
                self._stop(machine, each["twice"])
            case "crash":
                machine.crashed = self.turns.now
                self.turns.kill(machine)
                if machine in self.executors:
                    self.executors[machine].close()
            case "stall":
                machine.stall(each["seconds"], each["late"])
            case "outage":
                machine.lose_store(each["seconds"])
                machine.replies_to_lose += each["late"]  # the first commit after it goes unanswered too
            case "lose_reply":
                machine.replies_to_lose += 1
                machine.loses_settling = True
            case "no_processes":
                machine.no_processes_until = self.turns.now + each["seconds"]

    def _stop(self, machine: Machine, twice: bool = False) -> None:
        machine.stopped = self.turns.now
        machine.settings["forced"] = twice
        for _ in range(1 + twice):
            machine.stop()

    # Workers and agents

    def _start(self, each: Json) -> None:
        machine = Machine(self.network, each["who"], dict(each))
        executors = self.executors[machine] = Executors(machine, self.ledger)
        renew_after = (each["isolated"] and each["renew_after"]) or inf
        limits = Limits(
            each["concurrency"],
            {},
            each["bound"] or 64,
            0 if each["bound"] else 64,
            each["isolated"],
            renew_after,
        )

        def serve() -> None:
            worker = Worker(
                machine.book._engine, executors, limits, lease_ms=each["lease"] * 1000, grace_s=each["grace"]
            )
            machine.stop = worker.stop
            if machine.stopped == inf:
                worker.run()

        self._live(machine, serve)

    def _open(self, each: Json) -> None:
        machine, bell = Machine(self.network, each["who"], dict(each)), Bell(self.turns)
        machine.stop = bell.ring

        def converse() -> None:
            with duebook.Inbox(machine.book, SESSION, lease=each["lease"]) as inbox:
                while machine.stopped == inf:
                    with inbox.watching(None, "idle", bell.ring) as look:
                        deliveries, sleep_s = look()
                        if not deliveries:
                            bell.wait(sleep_s or 0)
                    for delivery in deliveries:
                        self._answer(machine, inbox, delivery)

        self._live(machine, converse)

    def _answer(self, machine: Machine, inbox: duebook.Inbox, delivery: duebook.Delivery) -> None:
        self.handed.append(handed := Handed(delivery.fire_id, machine, self.turns.now))
        self.turns.sleep(machine.rng.choice([0.001, 0.1, 3]))
        handed.until = self.turns.now
        with suppress(duebook.StoreUnavailable):  # the inbox keeps the outcome for its next call
            if machine.rng.random() < 0.2:
                inbox.give_back(delivery)
            elif inbox.acknowledge(delivery):
                handed.acknowledged = self.turns.now

    def _live(self, machine: Machine, body: Callable[[], None]) -> None:
        def live() -> None:
            try:
                body()
            except duebook.StoreUnavailable:
                if machine.renewals[1:] and machine.stopped == inf:  # it may fail to start, or to leave
                    raise
            finally:
                machine.exited = self.turns.now

        self.turns.spawn(machine, live)
