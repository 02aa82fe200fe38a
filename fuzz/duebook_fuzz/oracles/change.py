"""One accepted command, with the states before and after it laid out for the oracles."""

from duebook_fuzz.trace import Json, Move
from duebook_model.records import State

OPEN = ("waiting", "running")
UNENDED = ("active", "paused")
ORDINARY = ("occurrence", "triggered")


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
        self.changed_fires = [f for f in after.fires if (old := old_fires.get(f.id)) is not f and old != f]
        self.changed_schedules = [
            s for s in after.schedules if (was := old_schedules.get(s.id)) is not s and was != s
        ]
        self.events = after.events[max(0, len(after.events) - after.last_event + before.last_event) :]
        self.corrected = move.wall < before.mark - before.limits.correction_ms
