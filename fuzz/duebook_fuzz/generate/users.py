"""The commands of users: mostly sensible, often on a boundary, now and then wrong."""

from datetime import UTC, datetime, timedelta
from random import Random
from typing import Any

from duebook_fuzz.generate.config import DAY_MS, THEMES, ZONES, Config, clock_changes
from duebook_fuzz.generate.releases import Release
from duebook_fuzz.oracles.occurrences import zone_info
from duebook_fuzz.trace import Json
from duebook_model import State, to_json
from duebook_model.records import LAST_INSTANT, Schedule

MACHINES = ("", "m1", "m2")
OWNERS = (None, None, "ann", "bob")
KEYS = ("app:a", "app:b", "App:a", "a_p:a", "x", "", "app:\U0010ffff", "app;")
TEXTS = ("", "hello", 'it\'s "quoted" \\ %_', "line\none ☃ \U0001f600", "null")
FREQUENT_CRONS = ("* * * * *", "*/2 * * * *", "*/15 * * * *", "5/20 * * * *", "0,30 0-23 * * *", "@hourly")
RARE_CRONS = (
    "30 2 * * *",
    "0,15,30,45 0-3 * * *",
    "30 1 * * *",
    "*/20 1,2 * * *",
    "45 23,2,3 * * *",
    "0 */2 * * *",
    "@daily",
    "@weekly",
    "0 9 * * MON-fri",
    "15 2 * * 5-7",
    "0 0 1,15 * sun",
    "0 12 */2 * 0,6",
    "0 12 29 feb *",
    "10 10 28-31 * *",
    "@yearly",
)
# Runs start near the end of February or a change of the clocks, which is on a month's last or first Sundays.
MOVING_DAYS = ("L * *", "L-1,1 * *", "L-30 * *", "LW * *", "1W,29w * *", "31W * *", "15W * 1")
MOVING_WEEKDAYS = ("* * 0L", "* * 4L,friL", "* * sun#1,7#2", "* * 4#5", "2 * 5#1")
BAD_CRONS = (
    "* * * *",
    "60 * * * *",
    "5-1 * * * *",
    "*/0 * * * *",
    "*/61 * * * *",
    "0 0 30 2 *",
    "0 0 L-31 * *",
    "0 0 * * 1#6",
    "0 0 L/2 * *",
)
EDITABLE = (
    "rule",
    "end",
    "for_ms",
    "times",
    "missed",
    "overlap",
    "jitter_ms",
    "pause_after",
    "action",
    "on_failure",
)


class Users:
    """Each public method makes one command, from the state and the wall reading that it will get."""

    def __init__(self, config: Config, rng: Random) -> None:
        self.config, self.rng = config, rng
        self.sessions = ["s0", "s1"]
        self.release = Release()
        self._sessions_made = 2

    def add(self, state: State, wall: int) -> Json:
        rng = self.rng
        plans = [self._plan(state, wall) for _ in range(rng.choice((1, 1, 1, 1, 2, 3)))]
        if not self._uses("keys", 0.12):
            return {"command": "add", "plans": plans, "scope": None}
        scope = {"owner": rng.choice(OWNERS), "prefix": rng.choice(("", "", "app:", "app:a", "a_p", "%"))}
        return {"command": "add", "plans": plans[rng.randrange(2) :], "scope": scope}

    def add_many(self, state: State, wall: int) -> Json:
        """A few hundred plans that are due at once, so that nothing refuses the command."""
        plans = [
            {
                "rule": {"kind": "once", "after_ms": 0},
                "action": self._action(None),
                "key": self.rng.choice((None, f"k{n}")),
            }
            for n in range(self.rng.randint(150, 300))
        ]
        return {"command": "add", "plans": plans, "scope": None}

    def edit(self, state: State, wall: int) -> Json:
        id, schedule = self._schedule(state)
        return {"command": "edit", "id": id, "changes": self._changes(schedule, wall)}

    def declare(self, state: State, wall: int) -> Json:
        """Bring a schedule up to the present release, by its key if it has one. With none left behind, edit any."""
        behind = self.behind_release(state)
        if not behind:
            return self.edit(state, wall)
        schedule = self.rng.choice(behind)
        plan = to_json(schedule.plan)
        plan["action"] |= self.release.changes_to(schedule.plan.action)
        if schedule.plan.key is None:
            return {"command": "edit", "id": schedule.id, "changes": {"action": plan["action"]}}
        return {"command": "add", "plans": [plan], "scope": None}

    def behind_release(self, state: State) -> list[Schedule]:
        return [s for s in state.schedules if not s.ended and self.release.changes_to(s.plan.action)]

    def pause(self, state: State, wall: int) -> Json:
        return {"command": "pause", "id": self._schedule(state)[0]}

    def resume(self, state: State, wall: int) -> Json:
        return {"command": "resume", "id": self._schedule(state, "paused")[0]}

    def trigger(self, state: State, wall: int) -> Json:
        opening = [each.id for each in state.schedules if abs((each.plan.start or 0) - wall) <= 1]
        return {"command": "trigger", "id": opening[0] if opening else self._schedule(state)[0]}

    def delete(self, state: State, wall: int) -> Json:
        return {"command": "delete", "id": self._schedule(state, self.rng.choice(("active", "paused")))[0]}

    def cancel(self, state: State, wall: int) -> Json:
        waiting = [fire.id for fire in state.fires if fire.state == "waiting"]
        return {"command": "cancel", "fire": self._fire(state, waiting)}

    def report(self, state: State, wall: int) -> Json:
        prompts = [fire.id for fire in state.fires if fire.action.kind == "prompt" and fire.way]
        return {"command": "report", "fire": self._fire(state, prompts), "report": self.rng.choice(TEXTS)}

    def session(self, state: State, wall: int) -> Json:
        rng = self.rng
        return {
            "command": "session",
            "id": self.some_session(),
            "resume": rng.choice((None, "agent --resume", "agent --resume", "")),
            "machine": rng.choice(("", *MACHINES)),
            "child": rng.random() < 0.06,
        }

    def stop(self, state: State, wall: int) -> Json:
        """A new session takes the place of the stopped one."""
        session = self.some_session()
        if session in self.sessions:
            self.sessions[self.sessions.index(session)] = f"s{self._sessions_made}"
            self._sessions_made += 1
        return {"command": "stop", "id": session}

    def some_session(self) -> str:
        return (
            f"s{self.rng.randrange(self._sessions_made)}" if self._errs() else self.rng.choice(self.sessions)
        )

    def _uses(self, feature: str, chance: float) -> bool:
        if feature in THEMES[self.config.theme].features:
            chance **= 0.35
        return feature in self.config.features and self.rng.random() < chance

    def _errs(self) -> bool:
        return self.rng.random() < self.config.mishap_rate

    def _length_ms(self, most_units: int) -> int:
        return self.rng.randint(1, most_units) * self.config.unit_ms + self.rng.choice((0, 0, 0, 0, 1, 250))

    def _instant(self, wall: int, most_units: int) -> int:
        """Mostly ahead of `wall`. Half of them share a grid, so that due times tie and meet window ends."""
        rng = self.rng
        if rng.random() < 0.1:
            return max(0, wall + rng.choice((-1, 0, 1, -self._length_ms(most_units))))
        return wall + self._length_ms(most_units) - rng.choice((0, wall % self.config.unit_ms))

    def _schedule(self, state: State, wanted: str = "active") -> tuple[int, Schedule | None]:
        rng = self.rng
        if not state.schedules or self._errs():
            return rng.randint(0, state.last_schedule + 1), None
        fitting = [schedule for schedule in state.schedules if schedule.state == wanted]
        if rng.random() < 0.4:
            busy = {fire.schedule for fire in state.fires if fire.state == "running"}
            fitting = [schedule for schedule in fitting if schedule.id in busy] or fitting
        schedule = rng.choice(fitting if fitting and rng.random() < 0.85 else state.schedules)
        return schedule.id, schedule

    def _fire(self, state: State, fitting: list[int]) -> int:
        if fitting and self.rng.random() < 0.8:
            return self.rng.choice(fitting)
        return self.rng.randint(max(0, state.last_fire - 4), state.last_fire + 1)

    def _rule(self, wall: int) -> Json:
        rng, unit_ms = self.rng, self.config.unit_ms
        if self._uses("cron", 0.08):
            return self._at_clock_change(wall)
        if self._uses("cron", 0.05):
            cron = f"{rng.choice(('*/20 *', '0 */3', '30 2'))} {rng.choice(MOVING_DAYS + MOVING_WEEKDAYS)}"
            return {"kind": "cron", "cron": cron, "zone": self.config.zone}
        if self._uses("cron", 0.45 if unit_ms >= 20_000 else 0.1):
            crons = RARE_CRONS if rng.random() < (0.6 if unit_ms > 60_000 else 0.25) else FREQUENT_CRONS
            zone = self.config.zone if rng.random() < 0.9 else rng.choice(ZONES)
            return {"kind": "cron", "cron": rng.choice(crons), "zone": zone}
        if rng.random() < 0.6:
            return {"kind": "every", "every_ms": self._length_ms(6)}
        if rng.random() < 0.5:
            return {"kind": "once", "at": self._instant(wall, 10)}
        return {"kind": "once", "after_ms": rng.choice((0, self._length_ms(3), self._length_ms(10)))}

    def _at_clock_change(self, wall: int) -> Json:
        """A fixed time at an edge of a coming gap or fold, or inside it: daily, or on that day of the year."""
        rng, zone = self.rng, self.config.zone
        change_ms = rng.choice(sorted(clock_changes(zone), key=lambda at: (at < wall - DAY_MS, at))[:3])
        offset = datetime.fromtimestamp(change_ms / 1000 - rng.randrange(2), zone_info(zone)).utcoffset()
        local = datetime.fromtimestamp(change_ms / 1000, UTC) + (offset or timedelta())
        local += timedelta(minutes=rng.choice((-15, -1, 0, 1, 15)))
        days = "* *" if abs(change_ms - wall) < DAY_MS else f"{local.day} {local.month}"
        return {"kind": "cron", "cron": f"{local.minute} {local.hour} {days} *", "zone": zone}

    def _action(self, session: str | None, checked: bool = False) -> Json:
        rng = self.rng
        action: Json = {"kind": "task", "target": rng.choice(self.release.tasks)}
        if session is not None:
            delivery = rng.choice(("followup", "followup", "steer", "interrupt"))
            action = {"kind": "prompt", "target": session, "delivery": delivery}
        elif self._uses("jobs", 0.4):
            action = {"kind": "job"}
        if checked:
            action |= {"check": rng.choice(("success", "change")), "until_success": rng.random() < 0.4}
        if action["kind"] != "task" and rng.random() < 0.3:
            action["machine"] = rng.choice(MACHINES)
        queue = rng.choice(self.release.queues) if self._uses("queues", 0.6) else self.release.queues[0]
        if queue != "default":
            action["queue"] = queue
        backoff_ms = rng.choice((0, 1_000, self._length_ms(3)))
        return action | {
            "payload": rng.choice(TEXTS),
            "retries": 80 if self._uses("long retries", 0.03) else rng.choice((0, 0, 1, 3)),
            "backoff_ms": backoff_ms,
        }

    def _fresh_plan(self, wall: int, session: str | None, creator: str | None) -> Json:
        rng = self.rng
        plan: Json = {
            "rule": self._rule(wall),
            "action": self._action(session, session is not None and self._uses("checks", 0.4)),
            "missed": rng.choice(("skip", "skip", "latest", "latest", "all")),
            "overlap": rng.choice(("coalesce", "coalesce", "allow")),
            "creator": creator,
        }
        if self._uses("windows", 0.15):
            plan["start"] = self._instant(wall, 5)
        if self._uses("windows", 0.5):
            plan |= rng.choice(({"end": self._instant(wall, 30)}, {"for_ms": self._length_ms(30)}))
        if (step_ms := plan["rule"].get("every_ms") or plan["rule"].get("after_ms")) and self._uses(
            "windows", 0.2
        ):
            # The window ends on an early occurrence, or a millisecond from it.
            plan |= {"end": None, "for_ms": step_ms * rng.randint(1, 3) + rng.choice((-1, 0, 0, 1))}
        if rng.random() < 0.25:
            plan["times"] = rng.randint(1, 5)
        if self._uses("jitter", 0.4):
            plan["jitter_ms"] = rng.choice(
                (1, self._length_ms(1), self._length_ms(8), self._length_ms(8), DAY_MS)
            )
        if self._uses("auto-pause", 0.5):
            plan["pause_after"] = rng.randint(1, 3)
        if self._uses("alarms", 0.5):
            plan["on_failure"] = self._action(rng.choice((None, session, creator)))
        return plan | self._mistake(wall) if self._errs() or rng.random() < 0.05 else plan

    def _mistake(self, wall: int, fields: tuple[str, ...] = (*EDITABLE, "start")) -> Json:
        rng = self.rng
        mistakes: tuple[Json, ...] = (
            {"rule": {"kind": "cron", "cron": rng.choice(BAD_CRONS), "zone": "UTC"}},
            {"rule": {"kind": "cron", "cron": "* * * * *", "zone": "Mars/Olympus"}},
            {"rule": {"kind": "every", "every_ms": rng.choice((999, 0))}},
            {"rule": {"kind": "once", "at": rng.choice((-1, LAST_INSTANT + 1))}},
            {"rule": {"kind": "once", "at": rng.choice((0, LAST_INSTANT))}},
            {"rule": {"kind": "every", "every_ms": LAST_INSTANT - wall + rng.choice((0, 1))}},
            {"end": wall + DAY_MS, "for_ms": DAY_MS},
            {"end": None, "for_ms": rng.choice((0, 1, LAST_INSTANT))},
            {"start": self._instant(wall, 3), "end": self._instant(wall, 3), "for_ms": None},
            {"end": wall + rng.choice((-1, 0, 1)), "for_ms": None},
            {"times": 0},
            {"pause_after": 0},
            {"jitter_ms": rng.choice((-1, DAY_MS + 1))},
            {"action": self._action(None, checked=True)},
            {"action": self._action(self.some_session())},
            {"on_failure": self._action(self.some_session(), checked=rng.random() < 0.5)},
        )
        return rng.choice([mistake for mistake in mistakes if mistake.keys() <= set(fields)])

    def _plan(self, state: State, wall: int) -> Json:
        rng = self.rng
        keyed = [schedule for schedule in state.schedules if schedule.plan.key is not None]
        if keyed and rng.random() < 0.35:
            schedule = rng.choice(keyed)
            again: Json = to_json(schedule.plan)
            return again | self._changes(schedule, wall) if rng.random() < 0.6 else again
        session = self.some_session() if self._uses("prompts", 0.55) else None
        creator = rng.choice((session, self.some_session())) if self._uses("prompts", 0.5) else None
        plan = self._fresh_plan(wall, session, creator)
        return (
            plan | {"key": rng.choice(KEYS), "owner": rng.choice(OWNERS)} if self._uses("keys", 0.5) else plan
        )

    def _one_part_of_action(self, plan: Json, fresh: Json) -> Json:
        """A store that compares actions by parts can forget one, which a wholly new action would not show."""
        name = self.rng.choice(("action", "action", "on_failure")) if plan["on_failure"] else "action"
        parts = [part for part in fresh["action"] if part not in ("kind", "target", "check")]
        if plan[name]["kind"] == fresh["action"]["kind"] and name == "action":
            parts = list(fresh["action"])
        part = self.rng.choice(parts)
        return {name: plan[name] | {part: fresh["action"][part]}}

    def _changes(self, schedule: Schedule | None, wall: int) -> Json:
        """One to three fields, from a fresh plan or, to change nothing, from the schedule's own."""
        if schedule is None:
            return {"times": 2}
        source: dict[str, Any] = {"jitter_ms": 0}
        source |= self._fresh_plan(wall, schedule.plan.action.session, schedule.plan.creator)
        if self.rng.random() < 0.2:
            source = to_json(schedule.plan)
        elif self._errs():
            return self._mistake(wall, EDITABLE)
        elif self.rng.random() < 0.25:
            return self._one_part_of_action(to_json(schedule.plan), source)
        names = self.rng.sample(("rule", "rule", *EDITABLE), self.rng.randint(1, 3))
        return {name: source.get(name) for name in names}
