"""The commands of users and operators."""

from collections.abc import Callable, Iterator

from duebook_fuzz.generate.config import DAY_MS
from duebook_fuzz.generate.plans import LARGEST_NUMBER, MACHINES, OWNERS, TEXTS, Plans
from duebook_fuzz.trace import Json
from duebook_model import State, to_json
from duebook_model.records import OPEN, Fire, Schedule


class Users:
    """Each method named after a command makes one, from the state and the wall reading that it will get."""

    def __init__(self, plans: Plans) -> None:
        self.plans, self.rng = plans, plans.rng

    def add(self, state: State, wall: int) -> Json:
        rng = self.rng
        if rng.random() < 0.1:
            return {"command": "add", "plans": [self.plans.plain_plan(wall)]}
        plans = [self.plans.plan(state, wall) for _ in range(rng.choice((1, 1, 1, 1, 2, 3)))]
        command = {"command": "add", "plans": plans, "deferring": self.plans.uses("keys", 0.15)}
        if not self.plans.uses("keys", 0.12):
            return command
        scope = {"owner": rng.choice(OWNERS), "prefix": rng.choice(("", "", "app:", "app:a", "a_p", "%"))}
        return command | {"plans": plans[rng.randrange(2) :], "scope": scope}

    def edit(self, state: State, wall: int) -> Json:
        if self.rng.random() < 0.4 and (telling := list(_telling_edits(state))):
            schedule, part = self.rng.choice(telling)
            return {
                "command": "edit",
                "id": schedule.id,
                "changes": {"action": to_json(schedule.plan.action) | part},
            }
        if self.rng.random() < 0.25 and (followed := _followed_actions(state)):
            schedule, name = self.rng.choice(followed)
            return {"command": "edit", "id": schedule.id, "changes": self.plans.one_part(schedule, name)}
        if self.plans.uses("windows", 0.08) and (
            fires := [each for each in state.fires if each.state in OPEN]
        ):
            fire = self.rng.choice(fires)  # its window is to open just before it, or just after
            start = self.rng.choice((fire.first or wall, fire.due, fire.ready, wall)) + self.rng.randint(
                -1, 1
            )
            return {"command": "edit", "id": fire.schedule, "changes": {"start": max(0, start)}}
        id, found = self._schedule(state)
        return {"command": "edit", "id": id, "changes": self.plans.changes(found, wall)}

    def declare(self, state: State, wall: int) -> Json:
        """Bring a schedule that is behind up to the present release: by an `add` if it has a key, else by an `edit`."""
        schedule = self.rng.choice(self.behind_release(state))
        plan = to_json(schedule.plan)
        plan["action"] |= self.plans.release.changes_to(schedule.plan.action)
        if schedule.plan.key is None:
            return {"command": "edit", "id": schedule.id, "changes": {"action": plan["action"]}}
        return {"command": "add", "plans": [plan]}

    def behind_release(self, state: State) -> list[Schedule]:
        return [s for s in state.schedules if not s.ended and self.plans.release.changes_to(s.plan.action)]

    def pause(self, state: State, wall: int) -> Json:
        id, schedule = self._schedule(state, self.rng.choice(("active", "active", "active", "paused")))
        waiting = {fire.schedule for fire in state.fires if fire.state == "waiting"}
        perishing = [
            s for s in state.schedules if s.once and s.id in waiting and s.plan.max_late_ms is not None
        ]
        if perishing and self.rng.random() < 0.5:  # it will end while it is paused
            return {"command": "pause", "id": self.rng.choice(perishing).id}
        until = self.rng.choice((None, self.plans.instant(wall, 12), schedule and schedule.resume_at))
        return {"command": "pause", "id": id, "until": until}

    def resume(self, state: State, wall: int) -> Json:
        return {"command": "resume", "id": self._schedule(state, "paused")[0]}

    def trigger(self, state: State, wall: int) -> Json:
        opening = [each.id for each in state.schedules if abs((each.plan.start or 0) - wall) <= 1]
        return {"command": "trigger", "id": opening[0] if opening else self._schedule(state)[0]}

    def delete(self, state: State, wall: int) -> Json:
        wanted = self.rng.choice(("active", "active", "paused", "expired"))
        return {"command": "delete", "id": self._schedule(state, wanted)[0]}

    def move(self, state: State, wall: int) -> Json:
        owned = [s.id for s in state.schedules if not s.ended and (s.plan.creator or s.plan.action.session)]
        id = self.rng.choice(owned) if owned and self.rng.random() < 0.8 else self._schedule(state)[0]
        return {"command": "move", "id": id, "session": self.plans.some_session()}

    def cancel(self, state: State, wall: int) -> Json:
        return {"command": "cancel", "fire": self._fire(state, lambda fire: fire.state == "waiting")}

    def kill(self, state: State, wall: int) -> Json:
        return {"command": "kill", "fire": self._fire(state, lambda fire: fire.state == "running")}

    def retry(self, state: State, wall: int) -> Json:
        return {"command": "retry", "fires": self._fires(state, ("failed", "missed", "cancelled"))}

    def dismiss(self, state: State, wall: int) -> Json:
        return {"command": "dismiss", "fires": self._fires(state, ("failed",))}

    def backfill(self, state: State, wall: int) -> Json:
        """A range of a few of the schedule's own steps, which often starts or ends on an occurrence."""
        rng = self.rng
        id, schedule = self._schedule(state, rng.choice(("active", "active", "active", "done", "expired")))
        rule = schedule.plan.rule if schedule else None
        step_ms = (
            min(rule.every_ms or (DAY_MS if rule.kind == "calendar" else 60_000), 9 * DAY_MS) if rule else 1
        )
        near = wall
        if schedule and rng.random() < 0.6:
            near = schedule.anchor if schedule.once else max(0, schedule.cursor)
        start = max(0, near - rng.randrange(5) * step_ms + rng.choice((0, 0, 1)))
        until = start + rng.randrange(6) * step_ms + rng.choice((0, 1))
        return {"command": "backfill", "id": id, "start": start, "until": until}

    def report(self, state: State, wall: int) -> Json:
        fire = self._fire(state, lambda fire: fire.way in ("handover", "resume"))
        return {
            "command": "report",
            "fire": fire,
            "report": self.rng.choice(TEXTS),
            "failed": self.rng.random() < 0.6,
        }

    def session(self, state: State, wall: int) -> Json:
        rng = self.rng
        return {
            "command": "session",
            "id": self.plans.some_session(),
            "resume": rng.choice((None, "agent --resume", "agent --resume", "")),
            "machine": rng.choice(("", *MACHINES)),
            "child": rng.random() < 0.06,
        }

    def stop(self, state: State, wall: int) -> Json:
        """A new session takes the place of the stopped one."""
        session = self.plans.some_session()
        self.plans.replace_session(session)
        return {"command": "stop", "id": session}

    def hold(self, state: State, wall: int) -> Json:
        """Maintenance is mostly short, or nothing else would be tried."""
        rng, held = self.rng, [queue.id for queue in state.queues if queue.held]
        if held and rng.random() < (0.5 if "maintenance" in self.plans.config.themes else 0.8):
            return {"command": "hold", "queue": rng.choice((*held, "*")), "held": False}
        queue = rng.choice(("*", *self.plans.release.queues))
        return {"command": "hold", "queue": queue, "held": self.plans.uses("limits", 0.6)}

    def limit(self, state: State, wall: int) -> Json:
        rng, plans = self.rng, self.plans
        command: Json = {"command": "limit", "queue": rng.choice(plans.release.queues)}
        if plans.uses("limits", 0.5):
            command["concurrency"] = rng.choice((1, 1, 2, 3))
        if plans.uses("limits", 0.5):
            command |= {
                "rate": rng.choice((1, 1, 2, 3, 10_000)),
                "per_ms": rng.choice((1, 1_000, plans.length_ms(8))),
            }
        if (limited := [each for each in state.queues if each.id != "*"]) and rng.random() < 0.5:
            old = rng.choice(limited)  # one of its limits stays as it is
            kept = {"rate": old.rate, "per_ms": old.per_ms or 1_000}
            command |= {"queue": old.id} | rng.choice((kept, {"concurrency": old.concurrency}))
        if plans.errs():
            command |= rng.choice(({"concurrency": 0}, {"rate": 0}, {"rate": 10_001}, {"per_ms": 0}))
        return command

    def restore(self, state: State, wall: int) -> Json:
        """A real floor is far ahead, where arithmetic on ids can overflow. A near one may split the two counters."""
        last = self.rng.choice((state.last_schedule, state.last_fire))
        floor = self.rng.choice((last - 1, last, last + 3, 30_000_000_000_000, LARGEST_NUMBER - 1_000_000))
        return {"command": "restore", "floor": max(0, floor)}

    def _schedule(self, state: State, wanted: str = "active") -> tuple[int, Schedule | None]:
        rng = self.rng
        if not state.schedules or self.plans.errs():
            return max(0, state.last_schedule + 1 - rng.randrange(8)), None
        fitting = [schedule for schedule in state.schedules if schedule.state == wanted]
        if rng.random() < 0.4:
            busy_as = rng.choice(("running", "waiting"))
            busy = {fire.schedule for fire in state.fires if fire.state == busy_as}
            fitting = [schedule for schedule in fitting if schedule.id in busy] or fitting
        schedule = rng.choice(fitting if fitting and rng.random() < 0.85 else state.schedules)
        return schedule.id, schedule

    def _fire(self, state: State, fits: Callable[[Fire], bool]) -> int:
        fitting = [fire.id for fire in state.fires if fits(fire)]
        if fitting and self.rng.random() < 0.8:
            return self.rng.choice(fitting[-5:])
        return self.rng.randint(max(0, state.last_fire - 4), state.last_fire + 1)

    def _fires(self, state: State, states: tuple[str, ...]) -> list[int]:
        return [
            self._fire(state, lambda fire: fire.state in states) for _ in range(self.rng.choice((1, 1, 2, 3)))
        ]


def _followed_actions(state: State) -> list[tuple[Schedule, str]]:
    """The actions that an open fire follows, by schedule and field. Alarms are rare, so any that wait come first."""
    going = {schedule.id: schedule for schedule in state.schedules if not schedule.ended}
    fires = [fire for fire in state.fires if fire.state in OPEN and fire.schedule in going]
    alarms = [going[fire.schedule] for fire in fires if fire.kind == "alarm"]
    return [(schedule, "on_failure") for schedule in alarms if schedule.plan.on_failure] or [
        (going[fire.schedule], "action") for fire in fires
    ]


def _telling_edits(state: State) -> Iterator[tuple[Schedule, Json]]:
    """Changes to one part of an action, for schedules in which something now hangs on that part."""
    waiting = [fire for fire in state.fires if fire.state == "waiting" and fire.action.lock is not None]
    for schedule in state.schedules:
        action = schedule.plan.action
        if schedule.ended:
            continue
        if not action.approved:
            yield schedule, {"approved": True}
        if action.check is not None and schedule.digest is not None:
            yield schedule, {"check": "change" if action.check == "success" else "success"}
        in_line = {fire.schedule for fire in waiting if fire.action.lock == action.lock}
        if schedule.id in in_line and len(in_line) > 1:
            yield schedule, {"lock": None}
