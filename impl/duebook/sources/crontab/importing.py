"""Turns a crontab's lines into jobs, and matches them with what earlier imports stored."""

import getpass
import json
import os
import sys
from collections import Counter
from collections.abc import Callable, Hashable
from itertools import count
from typing import Any

import attrs

from duebook.book import Book
from duebook.core import plan as core
from duebook.engine.presence import offered_machine
from duebook.errors import Refused, quoted
from duebook.plans import Plan
from duebook.report.views import Schedule, action_json
from duebook.sources.crontab.parsing import Crontab, Entry, Remark
from duebook.sources.digest import digest
from duebook.time.describe import cron_warnings
from duebook.work.kinds import Job

PIPE = "piped crontab"
MAX_STORED_SETTINGS_CHARS = 20_000_000
MAX_SOURCES = 16  # a script that imports from a new temporary file each time would add one for ever

# Cron's own path comes first, so that a line finds the programs that it found under cron.
PATH = "/usr/bin:/bin:/usr/local/bin:/usr/sbin:/sbin:/usr/local/sbin"


@attrs.define
class Line:
    """`change` is `created`, `edited`, `unchanged` or `skipped`. `schedule` is None until there is one."""

    entry: Entry
    plan: Plan | None
    change: str = "skipped"
    schedule: Schedule | None = None


class Import:
    """What importing a crontab would do. Its remarks are added to `crontab`, and only `store` changes anything.

    `source` is the file's path, or None for a pipe. A schedule's `surface` lists the sources that have it.
    """

    def __init__(self, book: Book, crontab: Crontab, source: str | None, zone: Callable[[], str]) -> None:
        self._book, self._crontab, self._zone, self._user = book, crontab, zone, current_user()
        self._prefix = f"crontab:{digest(f'{self._user}@{offered_machine(book.operations.store)}')}/"
        settings = (len(name) + len(value) for entry in crontab.entries for name, value in entry.env.items())
        if sum(settings) > MAX_STORED_SETTINGS_CHARS:
            limit = f"Each line keeps its settings, and together they pass {MAX_STORED_SETTINGS_CHARS:,} characters."
            raise Refused("invalid_crontab", f"The crontab is too large. {limit} Move long ones into a file.")
        stored = book.declared(self._prefix)
        self._keys = {schedule.key for schedule in stored}
        commands = {entry.command for entry in crontab.entries}
        related = Counter(name for s in stored if _command(s.record.plan) in commands for name in sources(s))
        self._source = _pipe_name(commands, related) if source is None else _file_name(source)
        self.lines = [Line(entry, self._plan(entry)) for entry in crontab.entries]
        wanted = [line for line in self.lines if line.plan is not None]
        stored.sort(key=lambda schedule: self._source not in sources(schedule))
        left = _match(wanted, stored, _definition, "unchanged")
        own = [schedule for schedule in left if sources(schedule) == [self._source]]
        others = [schedule for schedule in left if sources(schedule) != [self._source]]
        own = _match(wanted, own, lambda plan: (plan.terms.cron, _command(plan)), "edited")
        self.cancelled = _match(wanted, own, _command, "edited")
        self._given_up = [schedule for schedule in others if self._source in sources(schedule)]

        def doubtful(name: str) -> bool:
            return name in related or name == self._source or (source is None and name.startswith(PIPE))

        self.left_running = [schedule for schedule in others if any(map(doubtful, sources(schedule)))]
        if not wanted:  # more likely a failed export than a wish to cancel everything
            self.cancelled, self._given_up, self.left_running = [], [], self.cancelled + self.left_running
        for line in wanted:
            line.change = line.change if line.schedule else "created"

    def store(self) -> None:
        if self._crontab.errors:
            raise refusal(self._crontab)
        changed = [
            (line, line.plan) for line in self.lines if line.plan and line.change in ("created", "edited")
        ]
        plans = [
            _updated(line.schedule, plan) if line.schedule else self._keyed(plan) for line, plan in changed
        ]
        plans += [_from(s, [name for name in sources(s) if name != self._source]) for s in self._given_up]
        if not self._source.startswith(PIPE):  # from now on the file answers for what a pipe brought
            kept = [line.schedule for line in self.lines if line.schedule and line.change == "unchanged"]
            plans += [
                _from(s, [*(name for name in sources(s) if not name.startswith(PIPE)), self._source])
                for s in kept
                if self._source not in sources(s)
            ]
        ids = self._book.operations.add_in_bulk(plans, [schedule.id for schedule in self.cancelled])
        for (line, _), schedule_id in zip(changed, ids, strict=False):
            line.schedule = self._book.schedule(schedule_id)

    def _keyed(self, plan: Plan) -> core.Plan:
        """The key comes from the line itself, so that two imports at once make one schedule."""
        stem = self._prefix + digest(ascii(_definition(plan)))
        plan.key = next(key for number in count(1) if (key := f"{stem}-{number}") not in self._keys)
        self._keys.add(plan.key)
        return plan

    def _plan(self, entry: Entry) -> Plan | None:
        if entry.user not in (None, self._user):
            why = f"It is for the user {quoted(entry.user)}. Import the file as that user too, into their store."
            self._crontab.skipped.append(Remark(entry.line, why))
            return None
        shell, home = entry.env.get("SHELL") or "/bin/sh", entry.env.get("HOME") or os.path.expanduser("~")
        env = {
            "PATH": PATH,
            "USER": self._user,
            **entry.env,
            "SHELL": shell,
            "HOME": home,
            "LOGNAME": self._user,
        }
        zone = entry.zone or self._zone()
        try:
            if not os.path.isabs(home):
                raise Refused(
                    "invalid_crontab", f"HOME {quoted(home)} must be a full path, such as /srv/app."
                )
            job = Job([shell, "-c", entry.command], cwd=home, env=env, stdin=entry.stdin)
            plan = Plan(job, cron=entry.cron, tz=zone, surface=self._source)
        except Refused as problem:
            self._crontab.errors.append(Remark(entry.line, problem.message))
            return None
        assert plan.terms.rule is not None
        self._crontab.warnings.extend(Remark(entry.line, why) for why in cron_warnings(plan.terms.rule))
        return plan


def current_user() -> str:
    """By the process's id, since USER and LOGNAME can say anything."""
    if sys.platform == "win32":
        return getpass.getuser()
    import pwd

    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:  # a container's user often has no name
        return str(os.geteuid())


def refusal(crontab: Crontab) -> Refused:
    listed = "".join(f"\n  line {r.line}: {r.why}" for r in sorted(crontab.errors, key=lambda r: r.line))
    bad = "a bad line" if len(crontab.errors) == 1 else f"{len(crontab.errors)} bad lines"
    return Refused("invalid_crontab", f"The crontab has {bad}, so nothing was imported.{listed}")


def _match(
    lines: list[Line], stored: list[Schedule], by: Callable[[core.Plan], Hashable], change: str
) -> list[Schedule]:
    """Give each line that has no schedule one that is alike. Returns the schedules left over."""
    alike: dict[Hashable, list[Schedule]] = {}
    for schedule in reversed(stored):
        alike.setdefault(by(schedule.record.plan), []).append(schedule)
    for line in lines:
        if line.schedule is None and line.plan is not None and (found := alike.get(by(line.plan))):
            line.schedule, line.change = found.pop(), change
    return sorted((schedule for found in alike.values() for schedule in found), key=lambda s: s.id)


def _definition(plan: core.Plan) -> Hashable:
    """What a crontab can say. The rest is the user's to edit, and no import changes it."""
    return plan.terms.cron, plan.terms.zone, _sandboxed(plan, False)


def _sandboxed(plan: core.Plan, sandbox: bool) -> str:
    if _shown(plan, "sandbox") in (None, sandbox):
        return plan.payload
    return json.dumps(json.loads(plan.payload) | {"sandbox": sandbox})


def _updated(schedule: Schedule, line: core.Plan) -> core.Plan:
    old = schedule.record.plan
    payload = _sandboxed(line, bool(_shown(old, "sandbox")))
    return old.changed({"kind": "cron", "cron": line.terms.cron, "zone": line.terms.zone, "payload": payload})


def _shown(plan: core.Plan, field: str) -> Any:
    return action_json(plan.terms.action, plan.payload).get(field)


def _command(plan: core.Plan) -> str | None:
    words = _shown(plan, "command")
    return words[-1] if words else None


def _file_name(path: str) -> str:
    return f"crontab {path if path.isprintable() else ascii(path)}"


def _pipe_name(commands: set[str], related: Counter[str]) -> str:
    """A pipe has no name, so it is taken for the earlier one with which it shares the most commands."""
    earlier = [name for name, _ in related.most_common() if name.startswith(PIPE)]
    return earlier[0] if earlier else f"{PIPE} {digest(ascii(sorted(commands)))[:6]}"


def sources(schedule: Schedule) -> list[str]:
    """The crontabs that have this schedule's line."""
    return (schedule.record.terms.surface or "crontab").split("\n")


def _from(schedule: Schedule, names: list[str]) -> core.Plan:
    return schedule.record.plan.changed({"surface": "\n".join(names[-MAX_SOURCES:])})
