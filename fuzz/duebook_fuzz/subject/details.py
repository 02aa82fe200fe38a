"""What the store keeps about a fire beside the specification's state: times, errors, exit codes and output."""

from duebook.core.records import Fire
from duebook.engine.operations import Operations
from duebook_fuzz.oracles.change import OPEN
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
        self._fires: dict[int, Fire] = {}
        self._output: dict[int, bytes] = {}

    def check(self, move: Move, reply: Json, fires: list[Fire]) -> None:
        """`fires` are all that the store holds after the move. A row that has not changed is the same object."""
        outcomes = zip(move.command.get("outcomes", ()), reply.get("accepted", ()), strict=False)
        settled = {
            each["fire"]: each for each, accepted in outcomes if accepted and each["outcome"] != "returned"
        }
        for fire in fires:
            if (old := self._fires.get(fire.id)) is not fire:
                _check_fire(old, fire, settled.get(fire.id), move.wall)
        self._fires = {fire.id: fire for fire in fires}
        self._check_output(fires)

    def _check_output(self, fires: list[Fire]) -> None:
        """Each job writes some output, which must last just as long as its fire."""
        for fire in fires:
            if fire.way == "job" and fire.state == "running" and fire.id not in self._output:
                self._output[fire.id] = b"\0\xff output of %d" % fire.id
                self._engine.append_output(fire.id, fire.attempt, 1, self._output[fire.id])
        if self._output:
            self._output = {id: data for id, data in self._output.items() if id in self._fires}
            rows = self._engine.store.read(lambda t: t.query("SELECT fire_id, data FROM output"))
            if (found := {id: bytes(data) for id, data in rows}) != self._output:
                raise Failure("details", f"fires wrote {self._output}, and the store has {found}")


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
