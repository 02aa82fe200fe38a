"""I10: once faults stop, every fire whose receiver is there ends."""

from collections.abc import Callable, Iterator

from duebook_fuzz.oracles.change import OPEN, ORDINARY
from duebook_fuzz.trace import Json, Move, require
from duebook_model import State, to_json

LEASE_MS = 60_000
PLENTY = 1_000_000


def run_without_faults(state: State, last: Move, play: Callable[[Move], tuple[State, Json | None]]) -> None:
    """Go on from the last move without faults, until nothing is left to start; then nothing may be open.

    The old holders stay silent, and users undo whatever they have stopped. One worker, and a host for each
    session that may have one, do everything that they are given. `play` makes a move and returns its result.
    """
    silence_ms = max((holder.until - holder.granted for holder in state.holders), default=0)
    all_ready = max([state.mark] + [fire.ready for fire in state.fires if fire.state in OPEN])
    waited_ms = 0

    def send(process: str, command: Json) -> Json:
        nonlocal state
        wall, steady, now = (reading + waited_ms for reading in (last.wall, last.steady, last.now))
        state, reply = play(Move(process, command, wall, steady, now, last.boot))
        return reply or {}

    # The ids are new even if this trace has been finished before.
    tag = f"calm.{state.last_event}"
    worker = {"command": "step", "holder": tag, "lease_ms": LEASE_MS, "sweep": PLENTY}
    # A reboot can put the steady clock just below an old grant, so the silence lasts two leases.
    for waited_ms in (0, silence_ms, max(2 * silence_ms, all_ready - last.wall)):  # noqa: B007 (`send` reads it)
        send("worker0", worker)
    hosted = [session.id for session in state.sessions if not session.stopped and not session.child]
    hosts = [worker | {"holder": f"{tag}.{id}", "session": id, "boundary": "idle"} for id in hosted]
    first_event, quiet_since = state.last_event, None
    while quiet_since != state.last_event:
        quiet_since = state.last_event
        for command in list(_undoing(state)):
            send("user", command)
        for command in [*hosts, worker | {"offer": _offer(state)}]:
            process = "host0" if "session" in command else "worker0"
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
        require(state.last_event < first_event + PLENTY, "I10", "the work does not end", state.last_event)
    _require_no_open_fire(state, last.wall + waited_ms)


def _undoing(state: State) -> Iterator[Json]:
    """A rate goes too, since no more time will pass. What can no longer be approved is cancelled."""
    for queue in state.queues:
        if queue.held:
            yield {"command": "hold", "queue": queue.id, "held": False}
        if queue.rate is not None:
            yield {"command": "limit", "queue": queue.id, "concurrency": queue.concurrency}
    going = {schedule.id for schedule in state.schedules if not schedule.ended}
    for schedule in state.schedules:
        if schedule.state == "paused":
            yield {"command": "resume", "id": schedule.id}
        if schedule.id in going and not schedule.plan.action.approved:
            action = to_json(schedule.plan.action) | {"approved": True}
            yield {"command": "edit", "id": schedule.id, "changes": {"action": action}}
    for fire in state.fires:
        approvable = fire.kind in ORDINARY and fire.schedule in going
        if fire.state == "waiting" and not fire.action.approved and not approvable:
            yield {"command": "cancel", "fire": fire.id}


def _offer(state: State) -> Json:
    """P2: the worker serves only the tasks and queues that the schedules name now, and their alarms."""
    actions = [schedule.plan.action for schedule in state.schedules]
    actions += [fire.action for fire in state.fires if fire.kind not in ORDINARY]
    return {
        "tasks": {action.target: 1 for action in actions if action.kind == "task"},
        "machine": "*",
        "rooms": {action.queue: PLENTY for action in actions},
    }


def _require_no_open_fire(state: State, wall: int) -> None:
    """A prompt may still wait if its session is a child, which has no host, or has been woken too often."""
    children = {session.id for session in state.sessions if session.child and not session.stopped}
    waiting = [fire for fire in state.fires if fire.state == "waiting" and fire.action.kind == "prompt"]
    throttled = {fire.action.target for fire in waiting if fire.ready > wall}
    excused = {fire.id for fire in waiting if fire.action.target in children | throttled}
    for fire in state.fires:
        require(fire.state not in OPEN or fire.id in excused, "I10", "a fire never ends", fire)
