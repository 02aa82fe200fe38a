"""The product behind the interface of SPEC.md: JSON commands and clocks in, JSON replies and state out.

Every command is the call on `Operations` that a worker or a front door makes.
"""

from duebook.core.holders import Probe
from duebook.core.records import Holder, Outcome
from duebook.engine.operations import Operations
from duebook.errors import Refused
from duebook.store import open_store
from duebook_fuzz.subject import translate
from duebook_fuzz.subject.details import details_of
from duebook_fuzz.trace import Json


class GivenClock:
    def __init__(self) -> None:
        self.readings = (0, 0)

    def read(self) -> tuple[int, int]:
        return self.readings


class Adapter:
    """One process's connection to a store."""

    def __init__(self, location: str, clock: GivenClock | None = None) -> None:
        self.clock = clock or GivenClock()
        self.book = Operations(open_store(location, clock=self.clock))

    def close(self) -> None:
        self.book.close()

    def configure(self, limits: dict[str, int]) -> None:
        self.book.configure(**limits)

    def state(self) -> Json:
        return translate.state_json(self.book.dump())

    def call(self, command: Json, wall: int, steady: int) -> Json:
        self.clock.readings = wall, steady
        try:
            return self._dispatch(command)
        except Refused as refusal:
            # The product has a code of its own for the zone, which the specification counts as part of the rule.
            return {"error": "invalid_rule" if refusal.code == "invalid_time_zone" else refusal.code}

    def peek(self, step: Json, wall: int, steady: int) -> int:
        """How long the sender of this step may sleep before it would do more than renew its lease."""
        self.clock.readings = wall, steady
        offer = translate.offer_from(step.get("offer"))
        return self.book.peek(_stepper(step), probe=_probe(step), offer=offer, boundary=step.get("boundary"))

    def _dispatch(self, c: Json) -> Json:
        book = self.book
        match c["command"]:
            case "step":
                return self._step(c)
            case "settle":
                accepted, held = book.settle(
                    c["holder"], c["lease_ms"], _outcomes(c), leave=c.get("leave", False)
                )
                return {"accepted": accepted, "held": held}
            case "adopt":
                book.adopt(Holder(c["holder"], "runner"), c["lease_ms"], c["fire"], c["attempt"])
            case "add":
                scope = (c["scope"]["owner"], c["scope"]["prefix"]) if c.get("scope") else None
                added = book.add([translate.plan_from(plan) for plan in c["plans"]], scope)
                return {"schedules": [{"id": schedule.id, "change": change} for schedule, change in added]}
            case "edit":
                book.edit(c["id"], translate.flat_fields(c["changes"]))
            case "pause":
                book.pause(c["id"])
            case "resume":
                book.resume(c["id"])
            case "trigger":
                return {"fire": book.trigger(c["id"]).id}
            case "delete":
                return {"deleted": book.delete(c["id"])}
            case "cancel":
                book.cancel(c["fire"])
            case "report":
                book.report(c["fire"], c["report"])
            case "session":
                book.describe_session(c["id"], c.get("resume"), c.get("machine", ""), c.get("child", False))
            case "stop":
                book.stop_session(c["id"])
            case unknown:
                raise ValueError(f"SPEC.md has no command called {unknown!r}")
        return {}

    def _step(self, c: Json) -> Json:
        stepped = self.book.step(
            _stepper(c),
            c["lease_ms"],
            probe=_probe(c),
            outcomes=_outcomes(c),
            sweep=c.get("sweep", 0),
            offer=translate.offer_from(c.get("offer")),
            boundary=c.get("boundary"),
        )
        started = [{"fire": fire.id, "attempt": fire.attempt, "way": fire.way} for fire in stepped.started]
        return {
            "accepted": stepped.accepted,
            "started": started,
            "joined": stepped.joined,
            "more": stepped.more,
        }


def _stepper(step: Json) -> Holder:
    session = step.get("session")
    return Holder(step["holder"], "worker" if session is None else "host", session)


def _probe(step: Json) -> Probe:
    proofs = dict.fromkeys(step.get("alive", ()), "alive") | dict.fromkeys(step.get("dead", ()), "dead")
    return lambda holder: proofs.get(holder.id, "unknown")


def _outcomes(command: Json) -> list[Outcome]:
    return [Outcome(**outcome, **details_of(outcome)) for outcome in command.get("outcomes", ())]
