"""The requests of docs/porting.md, and a port as the subject of a run."""

from duebook_fuzz.port.program import Program
from duebook_fuzz.run import Subject
from duebook_fuzz.trace import Failure, Json, Move, shown

VERSION = 2
FAULTS = ("early", "crash_at_commit", "reopen")


def move_json(move: Move, faults: bool = True) -> Json:
    plain = {"process": move.process, "command": move.command, "wall": move.wall, "steady": move.steady}
    return plain | {name: getattr(move, name) for name in FAULTS if faults and getattr(move, name)}


def move_from(data: Json, now: int = 0, boot: int = 0) -> Move:
    faults = {name: data[name] for name in FAULTS if name in data}
    return Move(data["process"], data["command"], data["wall"], data["steady"], now, boot, **faults)


def start(program: Program, limits: dict[str, int]) -> Json:
    answer = program.ask({"op": "start", "version": VERSION, "limits": limits}, ("version", "state"))
    if answer["version"] != VERSION:
        raise Failure(
            "junk", f"the port speaks version {shown(answer['version'])}, and this is version {VERSION}."
        )
    return answer


class Port(Subject):
    """It starts at the first move, where a failure is a finding like any other."""

    def __init__(self, program: Program, limits: dict[str, int]) -> None:
        self._program, self._limits = program, limits
        self._answer: Json = {}
        self._faults = False

    def apply(self, move: Move) -> Json | None:
        if not self._answer:
            self._answer = start(self._program, self._limits)
            self._faults = self._answer.get("faults") is True
        if move.crash_at_commit == 1 and not self._faults:
            return None  # a command that never commits is one that was never sent
        self._answer = self._program.ask({"op": "step", **move_json(move, self._faults)}, ("reply", "state"))
        reply: Json | None = self._answer["reply"]
        return reply

    def state(self) -> Json:
        state: Json = self._answer["state"]
        return state
