"""Turns a crontab's lines into plans, under the keys of the schedules that earlier imports made of them.

A schedule's `surface` lists its *sources*: the crontabs that have its line. Its note `settings` names the part of its
environment that came from them, so that an import can tell it from what the user has added since.
"""

import os
from collections import Counter
from collections.abc import Callable, Iterable
from itertools import count

import attrs

from duebook.core import plan as core
from duebook.core.records import Schedule
from duebook.errors import Refused, quoted
from duebook.plans import Door, Plan
from duebook.sources.crontab.formats import PATH, current_user, why_skipped
from duebook.sources.crontab.pairing import Traits, pair
from duebook.sources.crontab.parsing import REBOOT, Crontab, Entry, Remark
from duebook.sources.digest import digest
from duebook.time.cron.rule import parse_cron
from duebook.time.describe import cron_warnings
from duebook.time.instants import AT_BOOT_MS, to_datetime
from duebook.work.job import Job
from duebook.worker.boot import PREFIX

PIPE = "piped crontab"
MAX_STORED_SETTINGS_CHARS = 20_000_000
MAX_SOURCES = 16  # a script that imports from a new temporary file each time would add one for ever


def key_prefix(machine: str) -> str:
    """What the keys of this user's lines on this machine start with."""
    return f"{PREFIX}{digest(f'{current_user()}@{machine}')}/"


@attrs.define
class Line:
    """`change` is `created`, `edited`, `unchanged` or `skipped`. `old` is the schedule that it already has."""

    entry: Entry
    plan: Plan | None
    change: str = "skipped"
    old: Schedule | None = None


class Import:
    """What importing a crontab comes to: `plans` to add, and `cancelled` to delete. Remarks are added to `crontab`.

    `path` is None for a pipe. `stored` holds the schedules under `prefix` that have not ended.
    """

    def __init__(
        self, crontab: Crontab, path: str | None, zone: Callable[[], str], prefix: str, stored: list[Schedule]
    ) -> None:
        settings = (len(name) + len(value) for entry in crontab.entries for name, value in entry.env.items())
        if sum(settings) > MAX_STORED_SETTINGS_CHARS:
            limit = f"Each line keeps its settings, and together they pass {MAX_STORED_SETTINGS_CHARS:,} characters."
            raise Refused("invalid_crontab", f"The crontab is too large. {limit} Move long ones into a file.")
        self._crontab, self._zone, self._user = crontab, zone, current_user()
        self._prefix, self._keys = prefix, {schedule.key for schedule in stored}
        traits = {schedule: _traits(schedule.plan) for schedule in stored}
        commands = {entry.command for entry in crontab.entries}
        related = Counter(name for s in stored if traits[s].command in commands for name in sources(s))
        self._source = source = _source_name(path, commands, related)

        self.lines = [Line(entry, self._plan(entry)) for entry in crontab.entries]
        wanted = [(line, line.plan) for line in self.lines if line.plan is not None]
        own = [schedule for schedule in stored if sources(schedule) == [source]]
        others = sorted(traits.keys() - own, key=lambda s: (source not in sources(s), s.id))
        olds = pair([_traits(plan) for _, plan in wanted], own, others, traits)
        self.plans: list[Plan] = []
        for (line, plan), old in zip(wanted, olds, strict=True):
            line.plan = self._new(line, plan) if old is None else self._revised(line, plan, old)
            if old is None or not line.plan.same_as(old.plan):
                self.plans.append(line.plan)

        paired = set(olds)
        own, others = ([s for s in each if s not in paired] for each in (own, others))
        piped = (name for s in others for name in sources(s) if path is None and name.startswith(PIPE))
        doubtful = {source, *related, *piped}
        self.left_running = [schedule for schedule in others if doubtful.intersection(sources(schedule))]
        self.cancelled = own if wanted else []
        if wanted:
            given_up = [schedule for schedule in others if source in sources(schedule)]
            self.plans += [_from(s.plan, (name for name in sources(s) if name != source)) for s in given_up]
        else:  # more likely a failed export than a wish to cancel everything
            self.left_running += own

    def _new(self, line: Line, plan: Plan) -> Plan:
        """The key comes from the line itself, so that two imports at once make one schedule."""
        stem = self._prefix + digest(ascii(_traits(plan)))
        plan.key = next(key for number in count(1) if (key := f"{stem}-{number}") not in self._keys)
        self._keys.add(plan.key)
        line.change = "created"
        return plan

    def _revised(self, line: Line, plan: Plan, old: Schedule) -> Plan:
        """Only what a crontab can say changes. The rest is the user's to edit."""
        was, job = _job(old.plan), Job.stored(plan.terms.action, plan.payload)
        if was is not None:
            had, imported = was.command, _settings(old.plan, was)
            job = job.replace(
                env={name: value for name, value in had.env.items() if name not in imported}
                | job.command.env,
                cwd=job.command.cwd if had.cwd == imported.get("HOME") else had.cwd,
                sandbox=had.sandbox,
                # A schedule without the note is from 0.1.0, where its user could not have turned this off.
                leave_running=had.leaves or "settings" not in old.terms.notes,
            )
        rule = {"kind": plan.terms.kind, "cron": plan.terms.cron, "at": plan.at, "zone": plan.terms.zone}
        notes = old.terms.notes | {"settings": plan.terms.notes["settings"]}
        new = old.plan.changed(rule | {"payload": job.payload, "notes": notes})
        line.old, line.change = old, "unchanged" if new.same_as(old.plan) else "edited"
        names = sources(old)
        if self._source not in names and not self._source.startswith(PIPE):
            # From now on the file answers for what a pipe brought.
            names = [*(name for name in names if not name.startswith(PIPE)), self._source]
        return _from(new, names)

    def _plan(self, entry: Entry) -> Plan | None:
        if entry.user is not None and entry.user != self._user:
            self._crontab.skipped.append(Remark(entry.line, why_skipped(entry.user)))
            return None
        shell, home = entry.env.get("SHELL") or "/bin/sh", entry.env.get("HOME") or os.path.expanduser("~")
        env = (
            {"PATH": PATH, "USER": self._user}
            | entry.env
            | {"SHELL": shell, "HOME": home, "LOGNAME": self._user}
        )
        door, zone = Door(surface=self._source), entry.zone or self._zone()
        try:
            if not os.path.isabs(home):
                raise Refused(
                    "invalid_crontab", f"HOME {quoted(home)} must be a full path, such as /srv/app."
                )
            job = Job([shell, "-c", entry.command], cwd=home, env=env, stdin=entry.stdin, leave_running=True)
            rule = {"at": to_datetime(AT_BOOT_MS)} if entry.cron == REBOOT else {"cron": entry.cron}
            plan = door.plan(job, tz=zone, **rule)
        except Refused as problem:
            self._crontab.errors.append(Remark(entry.line, problem.message))
            return None
        action = plan.terms.action
        if entry.cron == REBOOT:  # such a command is often a server, which no time limit should end
            action = attrs.evolve(action, timeout_ms=None)
        else:
            doubts = cron_warnings(parse_cron(entry.cron, zone))
            self._crontab.warnings.extend(Remark(entry.line, why) for why in doubts)
        notes = plan.terms.notes | {"settings": " ".join(sorted(env))}
        plan.terms = attrs.evolve(plan.terms, action=action, notes=notes)
        return plan


def refusal(crontab: Crontab) -> Refused:
    listed = "".join(f"\n  line {r.line}: {r.why}" for r in sorted(crontab.errors, key=lambda r: r.line))
    bad = "a bad line" if len(crontab.errors) == 1 else f"{len(crontab.errors)} bad lines"
    return Refused("invalid_crontab", f"The crontab has {bad}, so nothing was imported.{listed}")


def sources(schedule: Schedule) -> list[str]:
    return (schedule.terms.surface or "crontab").split("\n")


def _from(plan: core.Plan, names: Iterable[str]) -> Plan:
    return Door(surface="\n".join(list(names)[-MAX_SOURCES:])).revised(plan)


def _source_name(path: str | None, commands: set[str], related: Counter[str]) -> str:
    """A pipe has no name, so it is taken for the earlier one with which it shares the most commands."""
    if path is not None:
        return f"crontab {path if path.isprintable() else ascii(path)}"
    earlier = [name for name, _ in related.most_common() if name.startswith(PIPE)]
    return earlier[0] if earlier else f"{PIPE} {digest(ascii(sorted(commands)))[:6]}"


def _job(plan: core.Plan) -> Job | None:
    """None if an edit has made it other work, or it is damaged."""
    try:
        return Job.stored(plan.terms.action, plan.payload)
    except Refused:
        return None


def _settings(plan: core.Plan, job: Job) -> dict[str, str]:
    """The part of its environment that a crontab gave it."""
    names = plan.terms.notes.get("settings")
    imported = job.command.env.keys() if names is None else set(str(names).split())
    return {name: value for name, value in job.command.env.items() if name in imported}


def _traits(plan: core.Plan) -> Traits:
    time = (plan.terms.cron or REBOOT).lower()
    if (job := _job(plan)) is None:
        return Traits(time, "", ())
    command = job.command
    rest = plan.terms.zone, tuple(sorted(_settings(plan, job).items())), command.stdin
    return Traits(time, command.argv[-1], rest)
