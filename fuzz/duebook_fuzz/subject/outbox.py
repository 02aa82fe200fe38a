"""Each event that a notification tells of is put in the outbox by the commit that logs it, and no other is."""

from duebook_fuzz.subject.snapshot import Snapshot
from duebook_fuzz.trace import Failure, shown
from duebook_model.records import Event, State


class Outbox:
    def __init__(self) -> None:
        self._last_event = 0

    def check(self, snapshot: Snapshot, state: State) -> None:
        """Events that were pruned by the command that logged them cannot be judged."""
        new = state.events[max(0, len(state.events) - state.last_event + self._last_event) :]
        self._last_event = state.last_event
        if new:
            found = [row for row in snapshot.outbox.present(whole=False) if row[0] >= new[0].id]
            owed = [(e.id, e.at, e.kind, e.schedule, e.fire, e.reason) for e in new if _is_told(e, state)]
            if found != owed:
                raise Failure("outbox", f"it should hold {shown(owed)}, and holds {shown(found)}")


def _is_told(event: Event, state: State) -> bool:
    match event.kind:
        case "failed":
            return any(fire.id == event.fire and fire.ordinary for fire in state.fires)
        case "delivered":
            return any(fire.id == event.fire and fire.way == "resume" for fire in state.fires)
        case "paused":
            return event.reason is not None
    return event.kind in ("stranded", "throttled", "overdue", "reported")
