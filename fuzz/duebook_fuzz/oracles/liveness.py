"""I10: once faults stop, every fire whose receiver is there ends."""

from collections.abc import Callable

from duebook_fuzz.oracles.change import OPEN
from duebook_fuzz.trace import Json, Move, require
from duebook_model import State

LEASE_MS = 60_000


def run_without_faults(state: State, last: Move, play: Callable[[Move], tuple[State, Json | None]]) -> None:
    """Go on from the last move without faults, until nothing is left to start; then nothing may be open.

    The old holders stay silent, users resume what is paused, and one worker and a host for each session
    that may have one do everything that they are given. `play` makes a move and returns its result.
    """
    silence_ms = max((holder.until - holder.granted for holder in state.holders), default=0)
    all_ready = max([state.mark] + [fire.ready for fire in state.fires if fire.state in OPEN])
    waited_ms = 0

    def send(process: str, command: Json) -> Json:
        nonlocal state
        state, reply = play(
            Move(
                process,
                command,
                last.wall + waited_ms,
                last.steady + waited_ms,
                last.now + waited_ms,
                last.boot,
            )
        )
        return reply or {}

    # The ids are new even if this trace has calmed down before.
    tag = f"calm.{state.last_event}"
    worker = {"command": "step", "holder": tag, "lease_ms": LEASE_MS, "sweep": 1_000_000}
    # A reboot can put the steady clock just below an old grant, so the silence lasts two leases.
    for waited_ms in (0, silence_ms, max(2 * silence_ms, all_ready - last.wall)):  # noqa: B007 (`send` reads it)
        send("worker0", worker)
    hosted = [session.id for session in state.sessions if not session.stopped and not session.child]
    hosts = [worker | {"holder": f"{tag}.{id}", "session": id, "boundary": "idle"} for id in hosted]
    busy = True
    while busy:
        before = state
        for schedule in state.schedules:
            if schedule.state == "paused":
                send("user", {"command": "resume", "id": schedule.id})
        tasks = {fire.action.target: 1 for fire in state.fires if fire.action.kind == "task"}
        offer = {"tasks": tasks, "machine": "*", "command_cost": 1, "rooms": {}, "other_room": 1_000_000}
        for process, command in [("host0", host) for host in hosts] + [
            ("worker0", worker | {"offer": offer})
        ]:
            if started := send(process, command).get("started"):
                done = [
                    {"fire": each["fire"], "attempt": each["attempt"], "outcome": "ok"} for each in started
                ]
                send(
                    process,
                    {
                        "command": "settle",
                        "holder": command["holder"],
                        "lease_ms": LEASE_MS,
                        "outcomes": done,
                    },
                )
        busy = state.last_event > before.last_event
        require(
            state.last_event < before.last_event + 1_000_000, "I10", "the work does not end", state.last_event
        )
    children = {session.id for session in state.sessions if session.child and not session.stopped}
    for fire in state.fires:
        no_receiver = (
            fire.state == "waiting" and fire.action.kind == "prompt" and fire.action.target in children
        )
        require(fire.state not in OPEN or no_receiver, "I10", "a fire never ends", fire)
