"""What the store keeps about a fire beside the specification's state: times, errors, exit codes and output."""

from duebook.core.records import Fire
from duebook.engine.operations import Operations
from duebook_fuzz.oracles.change import OPEN, settled_by
from duebook_fuzz.subject.snapshot import Snapshot
from duebook_fuzz.trace import Failure, Json, Move


def details_of(outcome: Json) -> Json:
    """The error and the exit code that go with an outcome. No two attempts have the same."""
    error = f"error of attempt {outcome['attempt']} of fire {outcome['fire']}"
    return {
        "error": error if outcome["outcome"] == "failed" else None,
        "exit_code": outcome["fire"] % 1_000 * 1_000 + outcome["attempt"],
    }


class Details:
    def __init__(self, engine: Operations) -> None:
        self._engine = engine
        self._output: dict[int, bytes] = {}

    def check(self, move: Move, reply: Json, snapshot: Snapshot) -> None:
        changes = snapshot.fires.changes
        settled = settled_by(move, reply) if changes else {}
        self.check_output(snapshot)
        for old, fire in changes:
            if fire:
                outcome = settled.get(fire.id)
                _check_fire(
                    old, fire, outcome if outcome and outcome["outcome"] != "returned" else None, move.wall
                )
                if fire.way == "job" and fire.state == "running" and fire.id not in self._output:
                    self._output[fire.id] = b"\0\xff output of %d" % fire.id
                    self._engine.append_output(fire.id, fire.attempt, 1, self._output[fire.id])

    def check_output(self, snapshot: Snapshot) -> None:
        """Each job writes some output, which must last just as long as its fire."""
        for id in self._output.keys() - snapshot.fires.records.keys() if self._output else ():
            del self._output[id]
        if snapshot.output != self._output:
            raise Failure("details", f"fires wrote {self._output}, and the store has {snapshot.output}")


def _check_fire(old: Fire | None, fire: Fire, outcome: Json | None, wall: int) -> None:
    expected: Json = {name: getattr(old, name, None) for name in ("started", "ended", "error", "exit_code")}
    if fire.attempt > (old.attempt if old else 0):
        expected["started"] = wall
    if fire.state not in OPEN and (old is None or old.state in OPEN):
        expected["ended"] = wall
    if outcome:
        expected |= details_of(outcome)
    if (
        fire.state == "failed"
        and old
        and (fire.losses, fire.postponements) != (old.losses, old.postponements)
    ):
        expected["error"] = fire.error or "a sentence that says why"
    if (found := {name: getattr(fire, name) for name in expected}) != expected:
        raise Failure("details", f"fire {fire.id} has {found}, and should have {expected}")
