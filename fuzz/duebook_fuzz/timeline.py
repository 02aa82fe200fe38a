"""A trace as text for people: each move with the model's reply and the events that it logs."""

import json
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from duebook_fuzz.trace import Failure, Json, Move, Trace
from duebook_model import Clocks, Limits, State, command_from_json, step, to_json

INSTANT_FIELDS = ("at", "start", "end", "until", "first", "last")
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def timeline(trace: Trace, failure: Failure | None = None) -> str:
    state = State(Limits(**trace.limits))
    lines = [f"limits: {_fields(trace.limits) or 'the defaults'}"]
    for number, move in enumerate(trace.moves, 1):
        command = dict(move.command)
        lines += [f"     ({note})" for note in move.notes + _faults(move)]
        lines.append(f"{number:3}. {_instant(move.wall)}, steady {move.steady:,}: {move.process}")
        lines.append(f"       {command.pop('command')} {_fields(command)}")
        if move.crash_at_commit == 1:
            continue
        with suppress(Exception):  # a model that raises is the failure, which is printed below
            seen = state.last_event
            state, reply = step(state, command_from_json(move.command), Clocks(move.wall, move.steady))
            for event in (to_json(event) for event in state.events if event.id > seen):
                del event["id"], event["at"]
                lines.append(
                    f"         | {event.pop('kind')} {_fields({k: v for k, v in event.items() if v is not None})}"
                )
            lines.append(f"         -> {_fields(reply) or 'ok'}")
    if failure:
        lines.append(f"FAILED {failure}")
    return "\n".join(lines)


def _faults(move: Move) -> list[str]:
    faults = {
        f"{move.process} opens the store again": move.reopen,
        f"{move.process} has to wait for the write lock": move.early,
        f"{move.process} peeks first": move.peek,
        f"{move.process} will die before commit {move.crash_at_commit}": move.crash_at_commit,
    }
    return [fault for fault, happens in faults.items() if happens]


def _instant(instant: int) -> str:
    with suppress(OverflowError):
        return (
            (EPOCH + timedelta(milliseconds=instant))
            .isoformat(timespec="milliseconds")
            .replace("+00:00", "Z")
        )
    return str(instant)


def _fields(data: Json) -> str:
    return " ".join(f"{name}={_value(name, value)}" for name, value in data.items() if value != [])


def _value(name: str, value: object) -> str:
    if isinstance(value, dict):
        return f"{{{_fields(value)}}}"
    if isinstance(value, list):
        return f"[{', '.join(_value(name, item) for item in value)}]"
    return _instant(value) if name in INSTANT_FIELDS and isinstance(value, int) else json.dumps(value)
