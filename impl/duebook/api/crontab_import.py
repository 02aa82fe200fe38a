"""Turns a crontab's lines into jobs, and matches them with what earlier imports stored."""

import getpass
import os
import sys
from collections import Counter
from collections.abc import Callable, Hashable
from itertools import count

import attrs

from duebook.api.book import Book
from duebook.api.crontab import Crontab, Entry, Remark
from duebook.api.folder_reading import digest
from duebook.api.plans import Plan
from duebook.api.views import Schedule, action_json
from duebook.api.work import Job
from duebook.book.presence import offered_machine
from duebook.core import plan as core
from duebook.core.values import MAX_NAME
from duebook.errors import Refused, quoted
from duebook.time.describe import cron_warnings

PIPE = "piped crontab"
MAX_STORED_SETTINGS_CHARS = 20_000_000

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

    `source` is the file's path, or None for a pipe. A schedule's label says which source it is from.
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
        related = Counter(_source(s) for s in stored if _command(s.record.plan) in commands)
        self._label = _pipe_label(commands, related) if source is None else _file_label(source)
        self.lines = [Line(entry, self._plan(entry)) for entry in crontab.entries]
        wanted = [line for line in self.lines if line.plan is not None]
        stored.sort(key=lambda schedule: _source(schedule) != self._label)
        left = _match(wanted, stored, _definition, "unchanged")
        own = [schedule for schedule in left if _source(schedule) == self._label]
        own = _match(wanted, own, lambda plan: (plan.terms.cron, _command(plan)), "edited")
        self.cancelled = _match(wanted, own, _command, "edited")
        doubtful = {*related, *(_source(s) for s in left if source is None and _source(s).startswith(PIPE))}
        self.left_running = [s for s in left if _source(s) in doubtful and _source(s) != self._label]
        if not wanted:  # more likely a failed export than a wish to cancel everything
            self.cancelled, self.left_running = [], self.cancelled + self.left_running
        for line in wanted:
            line.change = line.change if line.schedule else "created"

    def store(self) -> None:
        if self._crontab.errors:
            raise refusal(self._crontab)
        changed = [
            (line, line.plan) for line in self.lines if line.plan and line.change in ("created", "edited")
        ]
        for line, plan in changed:
            plan.key = self._new_key(plan) if line.schedule is None else line.schedule.key
        plans: list[core.Plan] = [plan for _, plan in changed]
        if not self._label.startswith(PIPE):  # from now on the file answers for what a pipe brought
            kept = [line.schedule for line in self.lines if line.schedule and line.change == "unchanged"]
            plans += [
                s.record.plan.changed({"label": self._label}) for s in kept if _source(s).startswith(PIPE)
            ]
        ids = self._book.operations.add_in_bulk(plans, [schedule.id for schedule in self.cancelled])
        for (line, _), schedule_id in zip(changed, ids, strict=False):
            line.schedule = self._book.schedule(schedule_id)

    def _new_key(self, plan: Plan) -> str:
        """From the line itself, so that two imports at once make one schedule."""
        stem = self._prefix + digest(ascii(_definition(plan)))
        key = next(key for number in count(1) if (key := f"{stem}-{number}") not in self._keys)
        self._keys.add(key)
        return key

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
            plan = Plan(job, cron=entry.cron, tz=zone, label=self._label)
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
    return plan.terms.cron, plan.terms.zone, plan.payload


def _command(plan: core.Plan) -> str | None:
    words = action_json(plan.terms.action, plan.payload).get("command")
    return words[-1] if words else None


def _file_label(path: str) -> str:
    return f"crontab {(path if path.isprintable() else ascii(path))[20 - MAX_NAME :]}"


def _pipe_label(commands: set[str], related: Counter[str]) -> str:
    """A pipe has no name, so it is taken for the earlier one with which it shares the most commands."""
    earlier = [label for label, _ in related.most_common() if label.startswith(PIPE)]
    return earlier[0] if earlier else f"{PIPE} {digest(ascii(sorted(commands)))[:6]}"


def _source(schedule: Schedule) -> str:
    return schedule.record.terms.label or "crontab"
