"""The state while one command works on it. A refusal throws the draft away (G1)."""

from typing import Any, NoReturn

from attrs import evolve

from duebook_model.records import OPEN, Clocks, Event, Fire, Schedule, Span, State
from duebook_model.transitions import FIRE_MOVES, SCHEDULE_MOVES, Moves


class RefusalError(Exception):
    """Its arguments are the error code, and the rule that refuses."""


class Draft:
    def __init__(self, state: State, clocks: Clocks) -> None:
        self.wall, self.steady = clocks.wall, clocks.steady
        self.limits, self.mark = state.limits, state.mark
        self.steady_mark, self.age = state.steady_mark, state.age
        self.peaks, self.retried = state.peaks, state.retried
        self.last_schedule, self.last_fire = state.last_schedule, state.last_fire
        self.last_event = state.last_event
        self.schedules = {schedule.id: schedule for schedule in state.schedules}
        self.fires = {fire.id: fire for fire in state.fires}
        self.open = {fire.id: fire for fire in state.fires if fire.state in OPEN}
        self.holders = {holder.id: holder for holder in state.holders}
        self.sessions = {session.id: session for session in state.sessions}
        self.queues = {queue.id: queue for queue in state.queues}
        self.events = list(state.events)
        self.since = self.wall  # W5
        for holder in state.holders:
            if holder.sweep and abs(self.wall - holder.sweep.seen) <= self.limits.grace_ms:
                self.since = min(self.since, holder.sweep.since)

    def freeze(self) -> State:
        return State(
            self.limits,
            self.mark,
            self.last_schedule,
            self.last_fire,
            self.last_event,
            tuple(self.schedules.values()),
            tuple(self.fires.values()),
            tuple([self.holders[name] for name in sorted(self.holders)]),
            tuple([self.sessions[name] for name in sorted(self.sessions)]),
            tuple(self.events),
            tuple([self.queues[name] for name in sorted(self.queues)]),
            self.steady_mark,
            self.age,
            self.peaks,
            self.retried,
        )

    def fires_of(self, schedule: int) -> list[Fire]:
        return [fire for fire in self.fires.values() if fire.schedule == schedule]

    def running_fires(self, holder: str | None = None) -> list[Fire]:
        """Those of one holder, or of all."""
        return [
            fire for fire in self.open.values() if fire.state == "running" and holder in (None, fire.holder)
        ]

    def open_fires(self, schedule: int) -> list[Fire]:
        return [fire for fire in self.open.values() if fire.schedule == schedule]

    def waiting_fires(self, schedule: int) -> list[Fire]:
        return [fire for fire in self.open_fires(schedule) if fire.state == "waiting"]

    def put_schedule(self, schedule: Schedule) -> Schedule:
        old = self.schedules.get(schedule.id)
        self._move("schedule", SCHEDULE_MOVES, old.state if old else None, schedule.state)
        self.schedules[schedule.id] = schedule
        return schedule

    def put_fire(self, fire: Fire) -> Fire:
        old = self.fires.get(fire.id)
        self._move("fire", FIRE_MOVES, old.state if old else None, fire.state)
        self.fires[fire.id] = fire
        if fire.state in OPEN:
            self.open[fire.id] = fire
        else:
            self.open.pop(fire.id, None)
        return fire

    def change_schedule(self, schedule: int, **changes: Any) -> Schedule:
        return self.put_schedule(evolve(self.schedules[schedule], **changes))

    def change_fire(self, fire: int, **changes: Any) -> Fire:
        return self.put_fire(evolve(self.fires[fire], **changes))

    def _move(self, record: str, moves: Moves, old: str | None, new: str) -> None:
        if old != new and (old, new) not in moves:
            raise AssertionError(f"a {record} cannot go from {old} to {new}")

    def log(self, kind: str, schedule: int | None = None, span: Span | None = None, **fields: Any) -> None:
        self.last_event += 1
        if span:
            fields.update(first=span.first, last=span.last, count=span.count)
        self.events.append(Event(self.last_event, self.wall, kind, schedule, **fields))

    def log_fire(self, kind: str, fire: Fire, reason: str | None = None, subject: str | None = None) -> None:
        """Log an event that names a fire and its latest attempt, if it has had one."""
        self.log(
            kind, fire.schedule, fire=fire.id, attempt=fire.attempt or None, reason=reason, subject=subject
        )

    def refuse(self, rule: str, code: str) -> NoReturn:
        raise RefusalError(code, rule)
