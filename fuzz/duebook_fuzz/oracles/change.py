"""One accepted command, with the states before and after it laid out for the oracles."""

from duebook_fuzz.trace import Json, Move
from duebook_model.records import Fire, Holder, State

OPEN = ("waiting", "running")
UNENDED = ("active", "paused")
REPLAYS = ("rerun", "backfill")
ORDINARY = ("occurrence", "triggered", *REPLAYS)


class Change:
    def __init__(self, before: State, move: Move, reply: Json, after: State) -> None:
        self.before, self.after, self.move, self.reply = before, after, move, reply
        self.command, self.wall, self.limits = move.command, move.wall, before.limits
        self.old_fires = old_fires = {fire.id: fire for fire in before.fires}
        self.old_schedules = old_schedules = {schedule.id: schedule for schedule in before.schedules}
        self.fires = {fire.id: fire for fire in after.fires}
        self.schedules = {schedule.id: schedule for schedule in after.schedules}
        self.old_holders = {holder.id: holder for holder in before.holders}
        self.holders = {holder.id: holder for holder in after.holders}
        self.sessions = {session.id: session for session in after.sessions}
        self.open = [fire for fire in after.fires if fire.state in OPEN]
        self.changed_fires = [f for f in after.fires if (old := old_fires.get(f.id)) is not f and old != f]
        self.changed_schedules = [
            s for s in after.schedules if (was := old_schedules.get(s.id)) is not s and was != s
        ]
        self.events = after.events[max(0, len(after.events) - after.last_event + before.last_event) :]
        # A very short history can lose a command's events within that command.
        self.is_logged = len(self.events) == after.last_event - before.last_event
        self.corrected = move.wall < before.mark - before.limits.correction_ms
        self.leapt = move.wall > before.mark + before.limits.correction_ms
        self.is_host = self.command.get("session") is not None or bool(self.command.get("patterns"))
        self.started = [self.fires[each["fire"]] for each in reply.get("started", ())]
        self.settled = settled_by(move, reply)

    def logged(self, kind: str, reason: str | None = None) -> bool:
        return any(event.kind == kind and reason in (None, event.reason) for event in self.events)

    def is_live(self, session: str) -> bool:
        return any(serves(holder, session) for holder in self.after.holders)

    def overlaps(self, fire: Fire) -> bool:
        """Whether an ordinary fire has one before it that its schedule wants finished first."""
        return self.schedules[fire.schedule].plan.overlap == "coalesce" and any(
            other.schedule == fire.schedule and other.id < fire.id and other.kind in ORDINARY
            for other in self.open
        )


def settled_by(move: Move, reply: Json) -> dict[int, Json]:
    """The outcomes that were accepted, by their fires."""
    outcomes = zip(move.command.get("outcomes", ()), reply.get("accepted", ()), strict=False)
    return {outcome["fire"]: outcome for outcome, accepted in outcomes if accepted}


def serves(holder: Holder, session: str | None) -> bool:
    return session is not None and (
        session == holder.session
        or any(
            session.startswith(each.prefix) and session[len(each.prefix) :].endswith(each.suffix)
            for each in holder.patterns
        )
    )


def is_held(state: State, fire: Fire) -> bool:
    return any(queue.held and queue.id in (fire.action.queue, "*") for queue in state.queues)


def room_of(offer: Json, queue: str) -> int:
    room: int = offer.get("rooms", {}).get(queue, offer.get("other_room", 0))
    return room
