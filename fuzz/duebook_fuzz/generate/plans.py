"""Plans and changes to them, as users write them: mostly sensible, often on a boundary, now and then wrong."""

from datetime import UTC, datetime, timedelta
from random import Random
from typing import Any

from duebook_fuzz.generate.config import DAY_MS, ZONES, Config, clock_changes
from duebook_fuzz.generate.crons import draw_cron
from duebook_fuzz.generate.releases import Release
from duebook_fuzz.oracles.occurrences import zone_info
from duebook_fuzz.trace import Json
from duebook_model import State, to_json
from duebook_model.records import LAST_INSTANT, Schedule

LARGEST_NUMBER = 2**53 - 1
MACHINES = ("", "m1", "m2")
OWNERS = (None, None, "ann", "bob")
KEYS = ("app:a", "app:b", "App:a", "a_p:a", "x", "", "app:\U0010ffff", "app;")
TEXTS = ("", "hello", 'it\'s "quoted" \\ %_', "line\none ☃ \U0001f600", "null", "#3:abc")
EVERY_DAY = {"kind": "every", "every_ms": DAY_MS}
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
DOUBTFUL_DATES = (
    [["2024-02-30", "2024-03-01"]],
    [["2024-03-02", "2024-03-01"]],
    [["2024-03-01"] * 2, ["2024-03-02"] * 2],
    [["2024-03-01"] * 2, ["2024-03-02", "2024-03-05"]],
    [["20240301", "20240302"]],
    *([[day, day]] for day in ("1969-12-31", "1970-01-01", "9998-12-31", "9999-01-01")),
    *([[f"{year}-01-01"] * 2 for year in range(3000, 3000 + count)] for count in (1_000, 1_001)),
)
EDITABLE = (
    "start",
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
    "exclude",
    "max_late_ms",
    "alert_after_ms",
)
LOCKS = (*["sync:1"] * 7, "Sync:1", "a/b", "__proto__")


class Plans:
    def __init__(self, config: Config, rng: Random) -> None:
        self.config, self.rng = config, rng
        self.release = Release(("a",), ("default",)) if "one lane" in config.themes else Release()
        self._sessions = ["s0", "s1"]
        self._sessions_made = 2

    def replace_session(self, session: str) -> None:
        if session in self._sessions:
            self._sessions[self._sessions.index(session)] = f"s{self._sessions_made}"
            self._sessions_made += 1

    def some_session(self) -> str:
        return (
            f"s{self.rng.randrange(self._sessions_made)}" if self.errs() else self.rng.choice(self._sessions)
        )

    def uses(self, feature: str, chance: float) -> bool:
        if feature in self.config.favoured:
            chance **= 0.35
        return feature in self.config.features and self.rng.random() < chance

    def errs(self) -> bool:
        return self.rng.random() < self.config.mishap_rate

    def length_ms(self, most_units: int) -> int:
        return self.rng.randint(1, most_units) * self.config.unit_ms + self.rng.choice((0, 0, 0, 0, 1, 250))

    def instant(self, wall: int, most_units: int) -> int:
        """Mostly ahead of `wall`. Half of them share a grid, so that due times tie and meet window ends."""
        rng = self.rng
        if rng.random() < 0.1:
            return max(0, wall + rng.choice((-1, 0, 1, -self.length_ms(most_units))))
        return wall + self.length_ms(most_units) - rng.choice((0, wall % self.config.unit_ms))

    def plan(self, state: State, wall: int) -> Json:
        rng = self.rng
        keyed = [schedule for schedule in state.schedules if schedule.plan.key is not None]
        if keyed and rng.random() < 0.35:
            schedule = rng.choice(keyed)
            again: Json = to_json(schedule.plan)
            return _in_one_zone(again | self.changes(schedule, wall)) if rng.random() < 0.6 else again
        session = self.some_session() if self.uses("prompts", 0.55) else None
        creator = rng.choice((session, self.some_session())) if self.uses("prompts", 0.5) else None
        plan = self._fresh_plan(wall, session, creator)
        return (
            plan | {"key": rng.choice(KEYS), "owner": rng.choice(OWNERS)} if self.uses("keys", 0.5) else plan
        )

    def plain_plan(self, wall: int) -> Json:
        """With no key, session or jitter, so that a store needs to read nothing before it adds it."""
        return self._fresh_plan(wall, None, None) | {"jitter_ms": 0}

    def changes(self, schedule: Schedule | None, wall: int) -> Json:
        """One to three fields, from a fresh plan or, to change nothing, from the schedule's own."""
        if schedule is None:
            return {"times": 2}
        changes = self._any_changes(schedule, wall)
        plan = _in_one_zone(to_json(schedule.plan) | changes)
        return (
            changes | {"exclude": plan["exclude"]}
            if plan["exclude"] and changes.keys() & {"rule", "exclude"}
            else changes
        )

    def _any_changes(self, schedule: Schedule, wall: int) -> Json:
        if schedule.once and self.rng.random() < 0.3:
            return {"rule": {"kind": "once", "at": self.instant(wall, 10)}}
        rule = schedule.plan.rule
        if (rule.kind == "calendar" or (rule.every_ms or 1) % DAY_MS == 0) and self.rng.random() < 0.4:
            by_calendar = {"kind": "calendar", "zone": self.config.zone, "days": self.rng.randint(1, 2)}
            return {"rule": by_calendar if rule.every_ms else EVERY_DAY}  # it keeps its time of day
        source: dict[str, Any] = {"jitter_ms": 0}
        source |= self._fresh_plan(wall, schedule.plan.action.session, schedule.plan.creator)
        if self.rng.random() < 0.2:
            source = to_json(schedule.plan)
        elif self.errs():
            return self._mistake(wall, EDITABLE)
        elif self.rng.random() < 0.25:
            alarm = schedule.plan.on_failure and self.rng.random() < 0.3
            return self.one_part(schedule, "on_failure" if alarm else "action")
        names = self.rng.sample(("rule", "rule", *EDITABLE), self.rng.randint(1, 3))
        return {name: source.get(name) for name in names}

    def one_part(self, schedule: Schedule, name: str) -> Json:
        """A change to just one part of its `action` or its `on_failure`.

        A store that compares actions by parts can forget one, which a wholly new action would not show.
        """
        action = to_json(getattr(schedule.plan, name))
        choices: dict[str, tuple[object, ...]] = {
            "payload": TEXTS,
            "queue": self.release.queues,
            "priority": (-1, 0, 1, 10),
            "retries": (0, 1, 3),
            "backoff_ms": (0, 1_000, self.config.unit_ms),
            "machine": MACHINES,
        }
        if action["kind"] != "prompt":
            choices["lock"] = (None, *LOCKS)
        else:
            choices["delivery"] = ("followup", "steer", "interrupt")
            if name == "action":
                choices |= {"check": (None, "success", "change"), "until_success": (False, True)}
        if action["kind"] == "task":
            choices["target"] = self.release.tasks
        if self.uses("approval", 0.3):
            choices["approved"] = (False, True)
        choices = {part: values for part, values in choices.items() if set(values) != {action[part]}}
        # The parts that are in use matter most.
        in_use = [part for part in ("payload", "lock", "lock", "check") if action[part] and part in choices]
        part = self.rng.choice([*choices, *in_use])
        return {
            name: action | {part: self.rng.choice([each for each in choices[part] if each != action[part]])}
        }

    def _fresh_plan(self, wall: int, session: str | None, creator: str | None) -> Json:
        rng = self.rng
        plan: Json = {
            "rule": self._rule(wall),
            "action": self.action(session, session is not None and self.uses("checks", 0.4)),
            "missed": rng.choice(("skip", "skip", "latest", "latest", "all")),
            "overlap": rng.choice(("coalesce", "coalesce", "allow")),
            "creator": creator,
        }
        if self.uses("windows", 0.15):
            plan["start"] = self.instant(wall, 5)
        if plan["rule"]["kind"] == "calendar" and rng.random() < 0.7:
            plan["start"] = self._steps_before_now(plan["rule"], wall)
        if self.uses("windows", 0.5):
            plan |= rng.choice(({"end": self.instant(wall, 30)}, {"for_ms": self.length_ms(30)}))
        if (step_ms := plan["rule"].get("every_ms") or plan["rule"].get("after_ms")) and self.uses(
            "windows", 0.2
        ):
            # The window ends on an early occurrence, or a millisecond from it.
            plan |= {"end": None, "for_ms": step_ms * rng.randint(1, 3) + rng.choice((-1, 0, 0, 1))}
        if rng.random() < 0.25:
            plan["times"] = rng.randint(1, 5)
        if self.uses("jitter", 0.4):
            plan["jitter_ms"] = rng.choice(
                (1, self.length_ms(1), self.length_ms(8), self.length_ms(8), DAY_MS)
            )
        if self.uses("auto-pause", 0.5):
            plan["pause_after"] = rng.randint(1, 3)
        if self.uses("alarms", 0.5):
            plan["on_failure"] = self.action(rng.choice((None, session, creator)))
        if self.uses("lateness", 0.5 if plan["rule"]["kind"] == "once" else 0.2):
            plan["max_late_ms"] = rng.choice(
                (1, self.config.unit_ms // 2, self.length_ms(3), self.length_ms(10))
            )
        if self.uses("alerts", 0.25):
            plan["alert_after_ms"] = rng.choice((1, self.length_ms(4), self.length_ms(20)))
        if plan["rule"]["kind"] != "once" and self.uses("calendars", 0.2):
            plan["exclude"] = self._exclusions(wall)
        return _in_one_zone(plan | self._mistake(wall) if self.errs() or rng.random() < 0.05 else plan)

    def _exclusions(self, wall: int) -> Json:
        """One or two short ranges, from about today."""
        rng, zone = self.rng, self.config.zone
        day = datetime.fromtimestamp(max(wall, 3 * DAY_MS) / 1000, zone_info(zone)).date() + timedelta(
            rng.randint(-1, 2)
        )
        dates = []
        for _ in range(rng.randint(1, 2)):
            last = day + timedelta(rng.choice((0, 0, 1, 6)))
            dates.append([str(day), str(last)])
            day = last + timedelta(rng.randint(2, 4))
        return {"zone": zone, "dates": dates}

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
            {"start": self.instant(wall, 3), "end": self.instant(wall, 3), "for_ms": None},
            {"end": wall + rng.choice((-1, 0, 1)), "for_ms": None},
            {"rule": {"kind": "calendar", "zone": "UTC", **rng.choice(({"days": 0}, {"months": 12_001}))}},
            {
                "rule": {
                    "kind": "calendar",
                    "zone": "UTC",
                    **rng.choice(({"days": 365_000}, {"months": 12_000})),
                }
            },
            {"exclude": {"zone": "UTC", "dates": rng.choice(DOUBTFUL_DATES)}},
            {"exclude": {"zone": "UTC", "dates": rng.choice(DOUBTFUL_DATES)}},
            {"exclude": self._exclusions(wall)},
            {"exclude": self._exclusions(wall) | {"zone": "Mars/Olympus"}},
            {"rule": {"kind": "calendar", "zone": "Mars/Olympus", "days": 1}},
            {"on_failure": self.action(None) | {"priority": rng.choice((-1_001, 1_001))}},
            {"max_late_ms": 0},
            {"alert_after_ms": 0},
            {"action": self.action(None) | {"priority": rng.choice((-1_001, -1_000, 1_000, 1_001))}},
            {"action": self.action(self.some_session()) | {"lock": LOCKS[0]}},
            {"times": 0},
            {"pause_after": 0},
            {"jitter_ms": rng.choice((-1, DAY_MS + 1))},
            {"action": self.action(None, checked=True)},
            {"action": self.action(self.some_session())},
            {"on_failure": self.action(self.some_session(), checked=rng.random() < 0.5)},
        )
        return rng.choice([mistake for mistake in mistakes if mistake.keys() <= set(fields)])

    def _rule(self, wall: int) -> Json:
        rng, unit_ms = self.rng, self.config.unit_ms
        if self.uses("calendars", 0.07):
            step = rng.choice(
                ({"days": 1}, {"days": 1}, {"days": 2}, {"days": 14}, {"months": 1}, {"months": 12})
            )
            return rng.choice(({"kind": "calendar", "zone": self.config.zone, **step},) * 4 + (EVERY_DAY,))
        if self.uses("cron", 0.08):
            return self._at_clock_change(wall)
        if self.uses("cron", 0.12):
            return {"kind": "cron", "cron": draw_cron(rng, rng.random() < 0.15), "zone": self.config.zone}
        if self.uses("cron", 0.04):
            cron = f"{rng.choice(('*/20 *', '0 */3', '30 2'))} {rng.choice(MOVING_DAYS + MOVING_WEEKDAYS)}"
            return {"kind": "cron", "cron": cron, "zone": self.config.zone}
        if self.uses("cron", 0.45 if unit_ms >= 20_000 else 0.1):
            crons = RARE_CRONS if rng.random() < (0.6 if unit_ms > 60_000 else 0.25) else FREQUENT_CRONS
            zone = self.config.zone if rng.random() < 0.9 else rng.choice(ZONES)
            return {"kind": "cron", "cron": rng.choice(crons), "zone": zone}
        if rng.random() < 0.6:
            return {"kind": "every", "every_ms": self.length_ms(6)}
        if rng.random() < 0.5:
            return {"kind": "once", "at": self.instant(wall, 10)}
        return {"kind": "once", "after_ms": rng.choice((0, self.length_ms(3), self.length_ms(10)))}

    def _steps_before_now(self, rule: Json, wall: int) -> int:
        """A start from which a calendar rule comes round soon, perhaps in a gap or on a short month's end."""
        days = rule.get("days") or rule["months"] * 365 // 12 + self.rng.randint(-2, 1)
        return max(0, self.instant(wall, 30) - self.rng.randint(0, 2) * int(days) * DAY_MS)

    def _at_clock_change(self, wall: int) -> Json:
        """A fixed time at an edge of a coming gap or fold, or inside it: daily, or on that day of the year."""
        rng, zone = self.rng, self.config.zone
        change_ms = rng.choice(sorted(clock_changes(zone), key=lambda at: (at < wall - DAY_MS, at))[:3])
        offset = datetime.fromtimestamp(change_ms / 1000 - rng.randrange(2), zone_info(zone)).utcoffset()
        local = datetime.fromtimestamp(change_ms / 1000, UTC) + (offset or timedelta())
        local += timedelta(minutes=rng.choice((-15, -1, 0, 1, 15)))
        days = "* *" if abs(change_ms - wall) < DAY_MS else f"{local.day} {local.month}"
        # With a star in the minute or the hour it has no fixed time, and follows the clock through the change.
        fixed = f"{local.minute} {local.hour}"
        time = rng.choice((fixed, fixed, fixed, f"*/15 {local.hour}", f"{local.minute} *", "0,30 0-3,22,23"))
        return {"kind": "cron", "cron": f"{time} {days} *", "zone": zone}

    def action(self, session: str | None, checked: bool = False) -> Json:
        rng = self.rng
        action: Json = {"kind": "task", "target": rng.choice(self.release.tasks)}
        if session is not None:
            delivery = rng.choice(("followup", "followup", "steer", "interrupt"))
            action = {"kind": "prompt", "target": session, "delivery": delivery}
        elif self.uses("jobs", 0.4):
            action = {"kind": "job"}
        if checked:
            action |= {"check": rng.choice(("success", "change")), "until_success": rng.random() < 0.4}
        if action["kind"] != "task" and rng.random() < 0.3:
            action["machine"] = rng.choice(MACHINES)
        queue = rng.choice(self.release.queues) if self.uses("queues", 0.6) else self.release.queues[0]
        if queue != "default":
            action["queue"] = queue
        if session is None and self.uses("locks", 0.3):
            action["lock"] = rng.choice(LOCKS)
        if self.uses("priorities", 0.4):
            action["priority"] = rng.choice((-1, 1, 10))
        if self.uses("approval", 0.06):
            action["approved"] = False
        backoff_ms = LARGEST_NUMBER if rng.random() < 0.02 else rng.choice((0, 1_000, self.length_ms(3)))
        if self.uses("long retries", 0.06):  # whose waits stay short for long
            return action | {"payload": rng.choice(TEXTS), "retries": 80, "backoff_ms": 1}
        return action | {
            "payload": rng.choice(TEXTS),
            "retries": rng.choice((0, 0, 1, 3)),
            "backoff_ms": backoff_ms,
        }


def _in_one_zone(plan: Json) -> Json:
    """G3: exclusions are in the zone of their rule, if it has one."""
    if plan.get("exclude") and "zone" in plan["rule"]:
        return plan | {"exclude": plan["exclude"] | {"zone": plan["rule"]["zone"]}}
    return plan
