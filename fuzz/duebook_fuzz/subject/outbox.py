"""Each event that a notification tells of is put in the outbox by the commit that logs it, and no other is."""

from duebook.store.base import Store
from duebook_fuzz.trace import Failure, shown
from duebook_model.records import Event, State


class Outbox:
    def __init__(self, store: Store) -> None:
        self._store, self._last_event = store, 0
        store.write(lambda t: t.query("INSERT INTO targets (id, url, progress) VALUES (1, 'none://', '{}')"))

    def check(self, state: State) -> None:
        """Events that were pruned by the command that logged them cannot be judged."""
        new = [event for event in state.events if event.id > self._last_event]
        self._last_event = state.last_event
        if new:
            query = "SELECT id, at, kind, schedule_id, fire_id, reason FROM outbox WHERE id >= ?1 ORDER BY id"
            found = [tuple(row) for row in self._store.read(lambda t: t.query(query, new[0].id))]
            owed = [(e.id, e.at, e.kind, e.schedule, e.fire, e.reason) for e in new if _is_told(e, state)]
            if found != owed:
                raise Failure("outbox", f"it should hold {shown(owed)}, and holds {shown(found)}")


def _is_told(event: Event, state: State) -> bool:
    fire = next((each for each in state.fires if each.id == event.fire), None)
    match event.kind:
        case "failed":
            return fire is not None and fire.ordinary
        case "delivered":
            return fire is not None and fire.way == "resume"
        case "paused":
            return event.reason is not None
    return event.kind in ("stranded", "throttled", "overdue", "reported")
