"""The same drawn adds and edits, through each way in, give the same stored plan, refusal and next times.

A case is written in Python's terms. Each other door says it in its own, if it can, beside a twin store that Python
changes. A door's `twin` adds the defaults that its manual states.
"""

import json
from collections import Counter
from datetime import datetime
from functools import partial
from random import Random
from typing import NamedTuple

import attrs
import pytest

import duebook
import duebook.book
from duebook.options import CRON_OPTIONS, EDIT_OPTIONS, OPTIONS, RULES
from duebook.work import register
from support.cli import Cli

NOW = "2030-03-04T12:00:00Z"
CASES = 150

GOOD = {
    "at": ["2030-03-05T09:00Z", "2030-04-01T09:00+02:00"],
    "after": [600, 86_400],
    "every": [600, 5400, 86_400, "2w", "1mo"],
    "cron": [
        "0 9 * * 1-5",
        "*/15 * * * *",
        "30 2 * * *",
        "@DAILY",
        "0 18 L * *",
        "TZ=Asia/Tokyo 0 9 * * mon#1",
    ],
    "tz": ["Europe/London", "america/new_york", "UTC"],
    "start": ["2030-03-05T00:00Z", "2030-03-09T00:00Z"],
    "until": ["2030-03-12T00:00Z", "2030-06-01T00:00+08:00"],
    "duration": [7200, 2_592_000],
    "times": [1, 2, 30],
    "missed": ["skip", "Latest", "all"],
    "overlap": ["coalesce", "allow"],
    "jitter": [30, "10m"],
    "pause_after": [1, 5],
    "queue": ["reports", "default"],
    "max_retries": [0, 7],
    "backoff": ["5s", 90],
    "timeout": ["2m", 30],
    "principal": ["ann"],
    "exclude": ["2030-03-05", "2030-03-06..2030-03-08, 2030-12-25"],
    "max_late": ["2h", 60],
    "alert_after": ["26h"],
    "priority": [-5, 1000],
    "lock": ["sync:42"],
    "label": ["Nightly", "夜間"],
    "arguments": [{"n": 1}, {"n": [2, "x"]}],
    "prompt": ["Look again.", "Two\nlines"],
    "delivery": ["steer", "followup"],
    "mode": ["self", "sub-agent"],
}
BAD = {
    "at": ["soon", "2030-02-30T09:00Z"],
    "every": [0.5],
    "cron": ["61 * * * *", "0 0 30 2 *"],
    "tz": ["Mars/Base"],
    "until": ["2030-01-01T00:00Z"],
    "duration": [1],
    "times": [0],
    "missed": ["some"],
    "jitter": ["2d"],
    "queue": ["a b"],
    "max_retries": [-1],
    "timeout": [0],
    "exclude": ["friday"],
    "max_late": [0],
    "priority": [1001],
}
WINDOW = ("until", "duration")
OF_PROMPTS = ("prompt", "delivery", "mode")


class Case(NamedTuple):
    number: int
    kind: str  # task, job, prompt, or watch: a prompt whose check wakes it on a change
    add: dict
    edits: list


def drawn(number):
    rng = Random(number)
    kind = rng.choice(["task", "task", "job", "prompt", "watch"])
    rules, others = RULES, [name for name in GOOD if name not in (*RULES, *OF_PROMPTS, "arguments")]
    plain = rng.random() < 0.6  # with only what a folder, or an agent, can say
    if plain and kind == "task":
        rules, others = ["cron"], [name for name in others if name in CRON_OPTIONS]
    elif plain and kind != "job":
        others = ["tz", *WINDOW]
    others += ["arguments"] if kind == "task" else []

    def options(names):
        return {n: rng.choice(BAD[n] if n in BAD and rng.random() < 0.07 else GOOD[n]) for n in names}

    def edit():
        editable = [name for name in others if name in EDIT_OPTIONS]
        editable += [rng.choice(rules)] * 2 + list(OF_PROMPTS if kind in ("prompt", "watch") else ())
        given = options(rng.sample(editable, rng.randint(1, 2)))
        return {n: None if OPTIONS[n].clears and rng.random() < 0.2 else v for n, v in given.items()}

    add = options([rng.choice(rules), *rng.sample(others, rng.randint(0, 3))])
    if plain and kind in ("prompt", "watch"):
        add = {name: value for name, value in add.items() if name not in WINDOW}
        add |= options([rng.choice(WINDOW)]) if add.keys() & {"every", "cron"} else {}
    return Case(number, kind, add, [edit() for _ in range(4)])


class CannotSay(Exception):
    pass


class Python:
    CODES = {}  # noqa: RUF012

    def less_its_own(self, plan):
        return plan

    def __init__(self, book, folder):
        self.book, self.folder = book, folder

    def work(self, case, mode="self"):
        job = duebook.Job(["true"], cwd=self.folder)
        if case.kind in ("task", "job"):
            return "report" if case.kind == "task" else job
        check = {"check": job, "wake": "change"} if case.kind == "watch" else {}
        return duebook.Prompt(f"s{case.number}", "Look.", mode=mode, **check)

    def add(self, work, options):
        return self.said(self.book.add(work, **options))

    def edit(self, number, options):
        return self.said(self.book.edit(number, **options))

    def said(self, schedule):
        return schedule.id, schedule.next_fires(3)


class CommandLine(Python):
    def __init__(self, book, folder):
        super().__init__(book, folder)
        self.cli = Cli(book.location, folder)

    def twin(self, case):
        return self.work(case), case.add

    def add(self, case):
        prompt = ["--session", f"s{case.number}", "--prompt", "Look."]
        watch = [*prompt, "--check", "true", "--wake", "change"]
        work = {"task": ["--task", "report"], "job": ["--", "true"], "prompt": prompt, "watch": watch}
        return self.run("add", *self.flags(case.add), *work[case.kind])

    def edit(self, number, options):
        return self.run("edit", number, *self.flags(options))

    def flags(self, options):
        for name, value in options.items():
            flag = OPTIONS[name].flag or f"--{name}"
            if value is None:
                yield f"--clear={flag}"
            elif name == "delivery":
                yield "--steer" if value == "steer" else "--no-steer"
            else:
                yield f"{flag}={json.dumps(value) if name == 'arguments' else value}"

    def run(self, *words):
        self.cli.env["DUEBOOK_DEBUG"] = "1"  # so that the refusal itself comes out
        reply = self.cli.json(*words)
        return reply["id"], [datetime.fromisoformat(text) for text in reply["next_fires"][:3]]


class Tools(Python):
    # The tools have one code for a time that cannot be read.
    CODES = {"invalid_time": "invalid_rule", "invalid_duration": "invalid_rule"}  # noqa: RUF012
    NAMES = {  # noqa: RUF012
        "at": "at",
        "after": "after_seconds",
        "every": "every_seconds",
        "cron": "cron",
        "tz": "time_zone",
        "until": "end_at",
        "duration": "max_duration_seconds",
        "prompt": "prompt",
        "delivery": "delivery_policy",
        "mode": "execution_mode",
    }

    def twin(self, case):
        work, defaults = self.work(case, "sub-agent" if self.recurs(case.add) else "self"), {}
        if self.recurs(case.add):
            defaults["missed"] = "skip"
        if case.kind == "watch":
            defaults["pause_after"] = 10
        return work, defaults | case.add

    def less_its_own(self, plan):
        """An agent's check is sandboxed, and its session hears when the check cannot run."""
        payload = {name: plan["payload"][name] for name in ("text", "mode")}
        times = plan["next"] if plan["cron"] else plan["next"][:1]  # only a cron rule's reply lists several
        return plan | {"next": times, "payload": payload, "on_failure": None, "on_failure_payload": None}

    def recurs(self, options):
        return bool(options.keys() & {"every", "cron"})

    def add(self, case):
        self.recurring = self.recurs(case.add)
        if case.kind not in ("prompt", "watch") or self.recurring != bool(case.add.keys() & set(WINDOW)):
            raise CannotSay
        self.tools = duebook.Tools(self.book, f"s{case.number}", allow_jobs=True, cwd=self.folder)
        check = {"check_command": "true", "wake_on": "change"} if case.kind == "watch" else {}
        return self.call(
            "cron_create" if self.recurring else "schedule_create", case.add, prompt="Look.", **check
        )

    def edit(self, number, options):
        once = self.book.schedule(number).to_json()["rule"] == "once"
        if (once and self.recurs(options)) or (
            (once or options.keys() & {"at", "after"}) and options.keys() & set(WINDOW)
        ):
            raise CannotSay  # an agent's recurring task must have an end, and its one-shot has none
        return self.call("schedule_edit", options, id=number)

    def call(self, tool, options, **more):
        if (
            not options.keys() <= self.NAMES.keys()
            or None in options.values()
            or isinstance(options.get("every"), str)
        ):
            raise CannotSay
        reply = self.tools.call(tool, {self.NAMES[name]: value for name, value in options.items()} | more)
        if not reply["ok"]:
            raise duebook.Refused(reply["code"], reply["error"])
        return reply["id"], [
            datetime.fromisoformat(t) for t in reply.get("upcoming", [reply["next_fire"]])[:3] if t
        ]


class Folder(Python):
    def less_its_own(self, plan):
        """A folder's tasks are stored under its name."""
        return plan | {"target": plan["target"].rpartition("/")[2]}

    def twin(self, case):
        return "report", {"label": "daily"} | case.add

    def add(self, case):
        self.app = self.folder / f"app{case.number}"
        for part in ("tasks", "cron"):
            (self.app / part).mkdir(parents=True)
        (self.app / "duebook.toml").write_text(f'name = "app{case.number}"')
        (self.app / "tasks/report.py").write_text("import duebook\n@duebook.task\ndef report(n=0): ...")
        self.options = {}
        if case.kind != "task":
            raise CannotSay
        return self.edit(None, case.add)

    def edit(self, number, options):
        if not options.keys() <= {"cron", "arguments", *CRON_OPTIONS}:
            raise CannotSay
        if options.get("timeout", 0) is None or options.get("label", "") is None:
            raise CannotSay  # left out of a file, they are the task's timeout and the file's name
        if "TZ=" in str((self.options, options)) and self.options and options.keys() & {"cron", "tz"}:
            raise CannotSay  # an edit keeps the zone that a rule brought, and a file says all anew
        merged = {name: value for name, value in (self.options | options).items() if value is not None}
        if "all" in (merged.get("missed"), self.options.get("missed")) and "overlap" in self.options:
            raise CannotSay  # the store does not keep an overlap that missed=all has overruled
        text = f"import duebook\ndaily = duebook.Cron(task='report', **{merged!a})"
        (self.app / "cron/daily.py").write_text(text)
        duebook.Cron(task="report", **merged)  # a folder gathers all its refusals under one code
        (schedule,) = self.book.activate(self.app)
        self.options = merged
        return self.said(schedule)


def outcome(door, side, call, *arguments):
    """A refusal's code; or the id, the next times and the stored plan of `side`, as `door` is held to them."""
    try:
        number, times = call(*arguments)
    except duebook.Refused as refusal:
        return door.CODES.get(refusal.code, refusal.code)
    record = side.book.schedule(number).record
    terms = attrs.asdict(record.terms, filter=lambda field, _: field.eq)
    terms["notes"].pop("surface", None)
    plan = {"rule": terms.pop("kind")} | terms.pop("action") | terms
    plan |= {"anchor": record.anchor, "end": record.end, "state": record.state}
    return door.less_its_own(plan | {"id": number, "next": times, "payload": json.loads(record.payload)})


@pytest.mark.parametrize("kind", [CommandLine, Tools, Folder])
def test_a_door_does_what_python_does(kind, tmp_path, monkeypatch):
    monkeypatch.setenv("TZ", "UTC")
    monkeypatch.setattr(duebook.book, "open", partial(duebook.open, clock=duebook.ManualClock(NOW)))
    for name in ("_defined", "_chosen"):  # so that later tests' workers do not find the folders' tasks
        monkeypatch.setattr(register, name, {})
    seen = Counter()
    with duebook.book.open(tmp_path / "door.db") as book, duebook.book.open(tmp_path / "twin.db") as twin:
        door, python = kind(book, tmp_path), Python(twin, tmp_path)

        def both(step, for_door, for_python):
            try:
                got = outcome(door, door, getattr(door, step), *for_door)
            except CannotSay:
                return None
            assert got == outcome(door, python, getattr(python, step), *for_python), (for_door, case)
            seen[step, type(got)] += 1
            return got

        for case in map(drawn, range(CASES)):
            if isinstance(added := both("add", [case], door.twin(case)), dict):
                for options in case.edits:
                    both("edit", [added["id"], options], [added["id"], options])
    assert len(seen) == 4 and min(seen.values()) >= 3, seen


def test_the_cases_use_every_option_of_the_table():
    assert OPTIONS.keys() - GOOD.keys() == {"key", "owner", "action", "on_failure", "notify"}
