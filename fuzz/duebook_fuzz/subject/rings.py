"""A command that brings work forward must ring those who sleep. Without the ring it waits for their next poll."""

from duebook.core.change import Change
from duebook.core.lanes import HELD, IN_LINE, INBOX
from duebook.core.records import NEVER, Fire, Schedule
from duebook_fuzz.trace import Failure

Work = tuple[str | None, str]
"""Who would do it (a session's host, or None for a worker), and what it is."""


class Rings:
    def __init__(self) -> None:
        self._times: dict[Work, int] = {}

    def check(self, announced: list[Change], schedules: list[Schedule], fires: list[Fire]) -> None:
        """`announced` is what the command gave to the store to ring about. The records are those after it."""
        times: dict[Work, int] = {}
        for schedule in schedules:
            due = schedule.next_due if schedule.state == "active" else schedule.resume_at
            for what, at in (("next occurrence", due), ("end", schedule.end)):
                if at is not None and not schedule.ended:
                    times[None, f"the {what} of schedule {schedule.id}"] = at
        for fire in fires:
            if fire.state == "running" and fire.killed and fire.way != "handover":
                times[None, f"the kill of fire {fire.id}"] = 0
            if fire.state == "waiting" and fire.lane not in (HELD, IN_LINE):
                if fire.lane != INBOX:
                    times[None, f"fire {fire.id} in lane {fire.lane}"] = fire.ready
                if fire.action.session is not None and not fire.checking:
                    times[fire.action.session, f"fire {fire.id}"] = fire.ready
        for (session, what), at in times.items():
            sooner = at < self._times.get((session, what), NEVER)
            if sooner and not any(change.concerns(session) for change in announced):
                raise Failure("ring", f"{what} came forward with no ring for {session or 'the workers'}")
        self._times = times
