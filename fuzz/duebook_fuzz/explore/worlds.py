"""The small worlds. Each has two workers, a runner, one session with its host, and two schedules."""

from typing import NamedTuple

from duebook_fuzz.trace import Json

TICK_MS = 1_000
LEASE_MS = 2 * TICK_MS
START_MS = 1_700_000_040_000 - TICK_MS  # one tick before a whole minute, for the cron rule
MOST_TICKS = 10  # past every window and one-shot
SESSION = "s"
# One tick late is timely and two are missed. One tick back is waited out and two are a correction.
LIMITS = {"grace_ms": TICK_MS, "correction_ms": TICK_MS, "catch_up": 1, "lone_losses": 1, "wakes_per_hour": 0}


class World(NamedTuple):
    story: str
    plans: tuple[Json, Json]  # each must end by itself, so that a world can finish
    resume: str | None = None
    concurrency: int | None = None


def _at(ticks: int) -> int:
    return START_MS + ticks * TICK_MS


def _once(ticks: int, action: Json, **more: object) -> Json:
    return {"rule": {"kind": "once", "at": _at(ticks)}, "action": action, **more}


def _each_tick(action: Json, **more: object) -> Json:
    return {"rule": {"kind": "every", "every_ms": TICK_MS}, "action": action, "end": _at(3), **more}


TASK = {"kind": "task", "target": "t"}
JOB = {"kind": "job"}
PROMPT = {"kind": "prompt", "target": SESSION}
CRON = {"kind": "cron", "cron": "* * * * *", "zone": "UTC"}

# The largest come first, so that the cores finish together.
WORLDS = {
    "check": World(
        "a prompt each tick until its check passes, and one task",
        (_each_tick(PROMPT | {"check": "success", "until_success": True}), _once(3, TASK)),
    ),
    "retry": World(
        "a task each tick that is tried again, and one prompt that may be missed",
        (_each_tick(TASK | {"retries": 1}), _once(1, PROMPT, missed="skip")),
    ),
    "expiry": World(
        "a prompt each tick that may be missed and ends in a notice, and one task",
        (_each_tick(PROMPT | {"delivery": "steer"}, missed="skip"), _once(1, TASK)),
    ),
    "alarm": World(
        "a task for every occurrence, which a failure pauses and reports, and one prompt",
        (
            _each_tick(TASK, missed="all", pause_after=1, on_failure=PROMPT, creator=SESSION),
            _once(3, PROMPT),
        ),
    ),
    "job": World(
        "a job by cron, limited to one fire, and one task that may be missed",
        ({"rule": CRON, "action": JOB, "times": 1, "end": _at(3)}, _once(0, TASK, missed="skip")),
    ),
    "resume": World(
        "two prompts for a session that a worker can resume",
        (_once(1, PROMPT, missed="skip"), _once(2, PROMPT)),
        resume="resume",
    ),
    "cold": World(
        "a prompt each tick for a session that a worker can resume, and a task that costs more than any room",
        (_each_tick(PROMPT), _once(1, TASK | {"target": "costly"}, max_late_ms=1)),
        resume="resume",
    ),
    "limits": World(
        "two tasks with one lock, in a queue with a limit",
        (
            _once(0, TASK | {"lock": "l"}),
            _each_tick(TASK | {"lock": "l"}, overlap="allow"),
        ),
        concurrency=1,
    ),
}


def setup(world: World) -> list[Json]:
    return [
        {"command": "session", "id": SESSION, "resume": world.resume},
        {"command": "limit", "queue": "default", "concurrency": world.concurrency},
        {"command": "add", "plans": list(world.plans)},
    ]
