"""The product behind the interface of SPEC.md: JSON commands and clocks in, JSON replies and state out.

Every command is the call on `Operations` that a worker or a front door makes.
"""

from collections.abc import Sequence

from duebook.core.holders import Probe
from duebook.core.records import Fire, Holder, Outcome, Schedule
from duebook.core.words import HolderKind
from duebook.engine.operations import Operations
from duebook.errors import Refused
from duebook.store import open_store
from duebook_fuzz.subject import translate
from duebook_fuzz.subject.details import details_of, holder_details, trace_at
from duebook_fuzz.subject.memory import Memory, MemoryStore
from duebook_fuzz.trace import Json


class GivenClock:
    def __init__(self) -> None:
        self.readings = (0, 0)

    def read(self) -> tuple[int, int]:
        return self.readings


class Adapter:
    """One process's connection to a store."""

    def __init__(self, place: str | Memory, clock: GivenClock | None = None) -> None:
        self.clock = clock = clock or GivenClock()
        store = open_store(place, clock=clock) if isinstance(place, str) else MemoryStore(place, clock)
        self.engine = Operations(store)
        self.given: Sequence[Fire | Schedule] = ()  # the records that its latest command returned
        self.wait_ms = 0  # and for how long it told its worker to sleep

    def close(self) -> None:
        self.engine.close()

    def configure(self, limits: dict[str, int]) -> None:
        self.engine.configure(**limits)

    def state(self) -> Json:
        return translate.state_json(self.engine.dump())

    def call(self, command: Json, wall: int, steady: int) -> Json:
        self.clock.readings, self.given, self.wait_ms = (wall, steady), (), 0
        try:
            return self._dispatch(command)
        except Refused as refusal:
            # The product has a code of its own for the zone, which the specification counts as part of the rule.
            return {"error": "invalid_rule" if refusal.code == "invalid_time_zone" else refusal.code}

    def peek(self, step: Json, wall: int, steady: int) -> int:
        """How long the sender of this step may sleep before it would do more than renew its lease."""
        self.clock.readings = wall, steady
        return self.engine.peek(_stepper(step, wall), **_wishes(step))

    def _dispatch(self, c: Json) -> Json:
        engine, wall = self.engine, self.clock.readings[0]
        match c["command"]:
            case "step":
                return self._step(c, wall)
            case "settle":
                settled = engine.settle(
                    c["holder"], c["lease_ms"], _outcomes(c), begun=_begun(c), leave=c.get("leave", False)
                )
                return {"accepted": settled.accepted, "held": settled.held, "killed": list(settled.killed)}
            case "adopt":
                runner = Holder(c["holder"], "runner", None, *holder_details(c["holder"], wall))
                self.given = [engine.adopt(runner, c["lease_ms"], c["fire"], c["attempt"])]
            case "add":
                scope = (c["scope"]["owner"], c["scope"]["prefix"]) if c.get("scope") else None
                plans = [translate.plan_from(plan, trace_at(wall)) for plan in c["plans"]]
                added = engine.add(plans, scope, deferring=c.get("deferring", False))
                self.given = [schedule for schedule, _ in added]
                return {"schedules": [{"id": schedule.id, "change": change} for schedule, change in added]}
            case "edit":
                self.given = [engine.edit(c["id"], lambda old: translate.flat_fields(c["changes"], old.plan))]
            case "pause":
                self.given = [engine.pause(c["id"], c.get("until"))]
            case "resume":
                self.given = [engine.resume(c["id"])]
            case "trigger":
                self.given = [engine.trigger(c["id"])]
                return {"fire": self.given[0].id}
            case "delete":
                return {"deleted": engine.delete(c["id"], whole=False)}
            case "move":
                self.given = [engine.move(c["id"], c["session"])]
            case "cancel":
                engine.cancel(c["fire"])
            case "kill":
                self.given = [engine.kill(c["fire"])]
            case "retry":
                replies = engine.retry(c["fires"])
                self.given = [each for each in replies if isinstance(each, Fire)]
                return {"fires": [each.code if isinstance(each, Refused) else each.id for each in replies]}
            case "dismiss":
                return {"dismissed": engine.dismiss(c["fires"])}
            case "backfill":
                self.given = engine.backfill(c["id"], c["start"], c["until"])
                return {"fires": [fire.id for fire in self.given]}
            case "report":
                engine.report(c["fire"], c["report"], c.get("failed", False))
            case "session":
                engine.describe_session(c["id"], c.get("resume"), c.get("machine", ""), c.get("child", False))
            case "stop":
                engine.stop_session(c["id"])
            case "hold":
                engine.hold(None if c["queue"] == "*" else c["queue"], c["held"])
            case "limit":
                self._limit(c, wall)
            case "restore":
                engine.restore(c["floor"])
            case unknown:
                raise ValueError(f"SPEC.md has no command called {unknown!r}")
        return {}

    def _limit(self, c: Json, wall: int) -> None:
        """Mostly, a limit that is to stay as it stands is left out, as a user would leave it out."""
        name, concurrency, rate, per_ms = (
            c["queue"],
            c.get("concurrency"),
            c.get("rate"),
            c.get("per_ms", 1000),
        )
        keep = set()
        for old in self.engine.queues() if wall % 7 else ():
            if old.id == name and old.concurrency == concurrency:
                keep.add("concurrency")
                concurrency = None
            if old.id == name and (old.rate, old.per_ms or 1000) == (rate, per_ms):
                keep.add("rate")
                rate, per_ms = None, 1000
        self.engine.set_queue(name, concurrency, rate, per_ms, keep)

    def _step(self, c: Json, wall: int) -> Json:
        stepped = self.engine.step(
            _stepper(c, wall),
            c["lease_ms"],
            begun=_begun(c),
            outcomes=_outcomes(c),
            sweep=c.get("sweep", 0),
            **_wishes(c),
        )
        self.given, self.wait_ms = stepped.started, stepped.wait_ms
        started = [{"fire": fire.id, "attempt": fire.attempt, "way": fire.way} for fire in stepped.started]
        return {
            "accepted": stepped.accepted,
            "started": started,
            "joined": stepped.joined,
            "more": stepped.more,
            "killed": list(stepped.killed),
        }


def _stepper(step: Json, wall: int) -> Holder:
    id, session = step["holder"], step.get("session")
    patterns = tuple([(each["prefix"], each["suffix"]) for each in step.get("patterns", ())])
    kind: HolderKind = "worker" if session is None and not patterns else "host"
    return Holder(id, kind, session, *holder_details(id, wall), patterns=patterns)


def _wishes(step: Json) -> Json:
    """What a step and its peek both say about the work that their holder wants."""
    return {
        "probe": _probe(step),
        "offer": translate.offer_from(step.get("offer")),
        "boundary": step.get("boundary"),
        "busy": step.get("busy", ()),
    }


def _begun(command: Json) -> list[tuple[int, int]]:
    return [(each["fire"], each["attempt"]) for each in command.get("begun", ())]


def _probe(step: Json) -> Probe:
    proofs = dict.fromkeys(step.get("alive", ()), "alive") | dict.fromkeys(step.get("dead", ()), "dead")
    return lambda holder: proofs.get(holder.id, "unknown")


def _outcomes(command: Json) -> list[Outcome]:
    return [Outcome(**outcome, **details_of(outcome)) for outcome in command.get("outcomes", ())]
