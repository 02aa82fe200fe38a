"""I1 and I11: the log only grows, and a command's events, played on the old states, give the new ones."""

from attrs import evolve

from duebook_fuzz.oracles.change import OPEN, UNENDED, Change
from duebook_fuzz.trace import require

ENDED = ("done", "expired", "cancelled", "missed", "failed")
States = tuple[str | None, ...]

# For each kind of event about a fire: the states that it may find, and the state that it leaves.
FIRE_EVENTS: dict[str, tuple[States, str]] = {
    "made": ((None,), "waiting"),
    **dict.fromkeys(("absorbed", "rearmed", "shifted", "spared", "throttled"), (("waiting",), "waiting")),
    "started": (("waiting",), "running"),
    **dict.fromkeys(("adopted", "killed"), (("running",), "running")),
    **dict.fromkeys(
        ("retry", "stranded", "postponed", "returned", "checked", "lost"), (("running",), "waiting")
    ),
    **{kind: (("running",), kind) for kind in ("delivered", "completed")},
    "missed": (("waiting",), "missed"),
    **{kind: (OPEN, kind) for kind in ("failed", "cancelled")},
    "dismissed": (("failed",), "failed"),
}
# The same for a schedule, which may be left in either of two states. `ended` gives its state as its reason.
SCHEDULE_EVENTS: dict[str, tuple[States, States]] = {
    "created": ((None,), ("active",)),
    "paused": (UNENDED, ("paused",)),
    "resumed": (("paused",), ("active",)),
    "reopened": (ENDED, UNENDED),
    "ended": (UNENDED, ()),
}


def check_history(change: Change) -> None:
    _log_grows(change)
    if change.is_logged and (change.events or change.changed_fires or change.changed_schedules):
        _events_explain_states(change)
        _every_change_has_an_event(change)


def _log_grows(change: Change) -> None:
    before, after, new = change.before, change.after, change.events
    kept = after.events[: len(after.events) - len(new)]
    require(kept == before.events[len(before.events) - len(kept) :], "I11", "history was rewritten", "")
    enough = min(change.limits.keep_events, after.last_event)
    require(len(after.events) >= enough, "I11", "history is too short", len(after.events))
    for id, event in enumerate(new, after.last_event - len(new) + 1):
        require((event.id, event.at) == (id, change.wall), "I11", "an event is out of place", event)


def _events_explain_states(change: Change) -> None:
    fires: dict[int | None, str] = {id: fire.state for id, fire in change.old_fires.items()}
    schedules: dict[int | None, States] = {id: (each.state,) for id, each in change.old_schedules.items()}
    holders = set(change.old_holders)
    for event in change.events:
        if event.kind in FIRE_EVENTS:
            found, left = FIRE_EVENTS[event.kind]
            require(fires.get(event.fire) in found, "I1", f"the fire was {fires.get(event.fire)}", event)
            fires[event.fire] = left
        elif event.kind in SCHEDULE_EVENTS:
            found, becomes = SCHEDULE_EVENTS[event.kind]
            legal = any(state in found for state in schedules.get(event.schedule, (None,)))
            require(legal, "I1", "a schedule cannot move so", event)
            schedules[event.schedule] = becomes or (event.reason,)
        elif event.kind in ("joined", "released"):
            holders ^= {str(event.subject)}
    require(holders == change.holders.keys(), "I11", "holders and their events differ", holders)
    for id, state in fires.items():
        fire = change.fires.get(id or 0)
        require(fire.state == state if fire else state not in OPEN, "I11", f"events leave fire {id}", state)
    for id, logged in schedules.items():
        schedule = change.schedules.get(id or 0)
        explained = schedule.state in logged if schedule else logged[0] in ENDED
        require(explained, "I11", f"events leave schedule {id}", logged)


def _every_change_has_an_event(change: Change) -> None:
    """Pruning and a fire's place in a rate are not logged. A schedule's event may speak for its fires."""
    named = {event.fire for event in change.events}
    named |= {fire.cause for fire in change.changed_fires if fire.kind == "rerun" and fire.id in named}
    schedules = {event.schedule for event in change.events}
    with_fires = {event.schedule for event in change.events if event.kind in ("rewound", "edited", "moved")}
    for fire in change.changed_fires:
        if fire.id not in named and fire.schedule not in with_fires:
            same = evolve(
                change.old_fires.get(fire.id, fire), keep=fire.keep, unlogged=fire.unlogged, metered=False
            )
            silent = fire.id in change.old_fires and same == evolve(fire, metered=False)
            require(silent, "I11", "a fire changed with no event", fire)
    for schedule in change.changed_schedules:
        if schedule.id not in schedules:
            was = change.old_schedules.get(schedule.id)
            require(
                was and evolve(was, keep=None) == schedule,
                "I11",
                "a schedule changed with no event",
                schedule,
            )
    settings = [
        [(q.id, q.held, q.concurrency, q.rate, q.per_ms) for q in s.queues]
        for s in (change.before, change.after)
    ]
    told = any(event.kind in ("held", "freed", "limited") for event in change.events)
    require(told == (settings[0] != settings[1]), "I11", "queues and their events differ", settings[1])
