"""What the store keeps beside the specification's state: times, errors, exit codes, output, labels and the like."""

import zlib
from collections.abc import Sequence
from contextlib import suppress

import attrs

from duebook.core.plan import Action
from duebook.core.records import Event, Fire, Schedule
from duebook.engine.operations import Operations
from duebook.errors import Refused
from duebook_fuzz.comparison import difference
from duebook_fuzz.oracles.change import OPEN, settled_by
from duebook_fuzz.subject import translate
from duebook_fuzz.subject.snapshot import Snapshot
from duebook_fuzz.trace import Failure, Json, Move
from duebook_model import State

ERROR_IN_EVENT = 200
NO_REAL_PORT = 70_000


def details_of(outcome: Json) -> Json:
    """The error and the exit code that go with an outcome. No two attempts have the same."""
    fire, attempt, error = outcome["fire"], outcome["attempt"], None
    if outcome["outcome"] in ("failed", "fatal") or (
        outcome["outcome"] in ("lost", "postponed") and fire % 2
    ):
        error = "Traceback ☃\n" * (fire % 3 * 10) + f'"error" of attempt {attempt} of fire {fire}\n'
    return {"error": error, "exit_code": fire % 1_000 * 1_000 + attempt}


def holder_details(id: str, wall: int) -> tuple[str, int, str]:
    """Its machine, its doorbell's port, and what it says about itself, which changes and is sometimes long."""
    about = f'{{"tasks":"{"x" * 1_500}"}}' if wall % 101 == 0 else f'{{"load":{wall % 11 // 8}}}'
    return f"machine of {id}", NO_REAL_PORT + zlib.crc32(id.encode()) % 1_000_000, about


def trace_at(wall: int) -> str | None:
    return f"trace {wall}" if wall % 3 else None


class Details:
    def __init__(self, engine: Operations) -> None:
        self._engine = engine
        self._output: dict[tuple[int, int], bytes] = {}
        self._last_event = 0

    def check(self, move: Move, reply: Json, snapshot: Snapshot) -> None:
        self.check_output(snapshot)
        settled = settled_by(move, reply)
        for old, fire in snapshot.fires.changes:
            if fire:
                outcome = settled.get(fire.id)
                _check_fire(
                    old, fire, outcome if outcome and outcome["outcome"] != "returned" else None, move.wall
                )
                if (
                    fire.way == "job"
                    and fire.state == "running"
                    and (fire.id, fire.attempt) not in self._output
                ):
                    self._output[fire.id, fire.attempt] = data = b"\0\xff output %d.%d" % (
                        fire.id,
                        fire.attempt,
                    )
                    self._engine.append_output(fire.id, fire.attempt, 1, data)
                if old and (old.way, old.state) == ("job", "running") and fire.state != "running":
                    self._engine.append_output(old.id, old.attempt, 2, b"too late to be kept")
                if old and old.state != "failed" == fire.state and "holder" in move.command:
                    once = snapshot.schedules.records[fire.schedule.id].terms.kind == "once"
                    _require(f"`outstanding` of fire {fire.id}", fire.outstanding, once and not fire.aside)
        for schedule in snapshot.schedules.present(whole=False):
            _check_schedule(schedule)
        for pack in snapshot.packs.present(whole=False):
            for event in pack:
                if event.id > self._last_event:
                    self._last_event = event.id
                    _check_event(event, settled.get(event.fire or 0))

    def check_output(self, snapshot: Snapshot) -> None:
        """Each attempt of a job writes some output, which must last just as long as its fire."""
        if self._output and snapshot.fires.changes:
            self._output = {
                key: data for key, data in self._output.items() if key[0] in snapshot.fires.records
            }
        if snapshot.output != self._output:
            raise Failure("details", f"fires wrote {self._output}, and the store has {snapshot.output}")


def check_caller(move: Move, given: Sequence[Fire | Schedule], snapshot: Snapshot) -> None:
    """After a command that has worked: the records that it returned are those stored, and so is its holder's."""
    for record in given:
        if isinstance(record, Fire):
            stored, returned = snapshot.fires.json_of(record.id), translate.fire_json(record)
        else:
            stored, returned = snapshot.schedules.json_of(record.id), translate.schedule_json(record)
        if stored != returned:
            raise Failure("details", difference("a returned record", stored, returned))
    if move.command["command"] == "step":
        holder = next(each for each in snapshot.holders if each.id == move.command["holder"])
        _require(holder.id, (holder.machine, holder.port, holder.about), holder_details(holder.id, move.wall))


def try_edits_beside_the_specification(engine: Operations, state: State) -> None:
    """An edit of any one part of an action that no rule reads must reach a waiting fire all the same."""
    for id in [each.id for each in state.schedules if each.state == "active"][:1]:
        with suppress(Refused):
            fire = engine.trigger(id)
            for part in ({"timeout_ms": 7}, {"principal": "bob"}, {"home": "tasks"}):
                action = attrs.evolve(engine.schedule(id).terms.action, **part)
                engine.edit(id, {"action": action})
                _require(f"fire {fire.id}", engine.fire(fire.id).action, action)


def _check_schedule(schedule: Schedule) -> None:
    found = schedule.trace, schedule.terms.notes
    _require(
        f"schedule {schedule.id}", found, (trace_at(schedule.created), translate.notes_for(schedule.owner))
    )
    _check_action(schedule.terms.action)


def _check_action(action: Action) -> None:
    beside = translate.BESIDE_ACTION[action.kind]
    if (action.timeout_ms, action.principal) != (beside.get("timeout_ms"), beside.get("principal")):
        raise Failure("details", f"an action was given {beside}, and is now {action}")


def _check_event(event: Event, outcome: Json | None) -> None:
    """An attempt that is not a fire's last leaves the end of its error in the log."""
    error = None
    if outcome and event.kind in ("retry", "stranded", "postponed", "lost"):
        error = (details_of(outcome)["error"] or "").strip()[-ERROR_IN_EVENT:] or None
    if event.error != error:
        raise Failure("details", f"event {event.id} has the error {event.error!r}, and should have {error!r}")


def _require(what: str, found: object, expected: object) -> None:
    if found != expected:
        raise Failure("details", f"{what} has {found}, and should have {expected}")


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
    _require(f"fire {fire.id}", {name: getattr(fire, name) for name in expected}, expected)
    _check_action(fire.action)
