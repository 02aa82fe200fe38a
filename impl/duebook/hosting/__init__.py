"""`Hosting`: what the tools, the inbox and the hosts' adapters need of the engine, for one owner or for all."""

from __future__ import annotations

import copy
import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import attrs

from duebook import values
from duebook.core import clocks, planning, records
from duebook.core.change import Change
from duebook.core.occurrences import exhausted
from duebook.core.plan import lane_for
from duebook.engine.operations import Operations
from duebook.engine.presence import machine_name
from duebook.errors import Refused
from duebook.hosting.project import Project
from duebook.plans import Plan, for_owner
from duebook.report.coverage import Coverage
from duebook.report.views import Fire, Schedule
from duebook.store.transaction import Transaction
from duebook.work.command import Command
from duebook.work.job import Job
from duebook.work.kinds import job_of, stored_work
from duebook.work.prompt import Prompt

if TYPE_CHECKING:
    from duebook.hosting.holding import Boundary, Holding

SAME_TIME_MS = 60_000
"""Two requests for one delay, made within this time of each other, ask for the same thing."""

MOST_WAKES = 10_000
_TRAIL_EVENTS = 200


@attrs.frozen
class Session:
    """A session as it was when it was read. It is `live` while a host serves it, else `cold`, or `stopped`."""

    id: str
    owner: str | None
    state: str
    child: bool
    resume: Command | None
    machine: str

    def to_json(self) -> dict[str, Any]:
        """The resume command's environment is left out: it may hold a secret."""
        resume = self.resume
        return {
            "id": self.id,
            "owner": self.owner,
            "state": self.state,
            "child": self.child,
            "resume": resume and list(resume.argv),
            "cwd": resume and resume.cwd,
            "machine": (resume and self.machine) or None,
        }


class _Rehearsed(Exception):
    """Rolls back a transaction that was only tried."""


class Hosting:
    """Every method takes a session's id as its owner knows it."""

    def __init__(self, engine: Operations, owner: str | None) -> None:
        self._engine, self._owner = engine, owner

    def _stored(self, session: str) -> str:
        return values.owned_session(values.name(session, "session"), self._owner)

    # Sessions

    def session(self, session: str) -> Session | None:
        record = self._engine.session(self._stored(session))
        return None if record is None else _session(record, self._coverage())

    def sessions(self) -> list[Session]:
        coverage = self._coverage()
        found = (_session(record, coverage) for record in self._engine.sessions())
        return [each for each in found if self._owner in (None, each.owner)]

    def describe(self, session: str, resume: Job | None, *, child: bool = False) -> None:
        """Set the command with which a worker resumes it while it is cold."""
        payload, machine = (resume.payload, resume.action.machine) if resume else (None, machine_name())
        self._engine.describe_session(self._stored(session), payload, machine, child)

    def mark_child(self, session: str, child: bool) -> None:
        stored = self._stored(session)
        old = self._engine.session(stored) or records.Session(stored)
        self._engine.describe_session(stored, old.resume, old.machine, child)

    def stop(self, session: str) -> None:
        self._engine.stop_session(self._stored(session))

    def project(self, folder: str) -> Project:
        return Project(self._engine, self._owner, folder)

    def has_worker(self) -> bool:
        return bool(self._coverage().workers)

    def holding(
        self, sessions: str, lease_ms: int, on_wake: Callable[[], None], *, many: bool = False
    ) -> Holding:
        """With `many`, of every session whose id starts with `sessions`."""
        from duebook.hosting.holding import Holding

        self.gather(sessions, many=many)
        return Holding(self._engine, self._host(sessions, many), lease_ms, on_wake)

    def is_quiet(self, session: str, boundary: Boundary) -> bool:
        """Whether a host that opened the inbox now would find nothing to do."""
        from duebook.hosting.holding import is_quiet

        self.gather(session)
        return is_quiet(self._engine, self._host(session, False), boundary)

    def _host(self, sessions: str, many: bool) -> records.Holder:
        """The whole book has every owner's schedules, so its host serves every owner's session of that name."""
        if many:
            return records.Holder("", "host", patterns=((sessions, values.owned_session("", self._owner)),))
        of_owners = ((values.owned_session(sessions, ""), ""),) if self._owner is None else ()
        return records.Holder("", "host", self._stored(sessions), patterns=of_owners)

    def gather(self, sessions: str, *, many: bool = False) -> None:
        """Version 0.1.0 stored an owner's prompts under the bare id of their session. Bring them to the owner's."""
        if self._owner is None:
            return
        for each in self._engine.schedules(owner=self._owner, session=None if many else sessions):
            if (
                each.session
                and each.session == values.session_name(each.session)
                and each.session.startswith(sessions)
            ):
                # It has just ended, or is being delivered; the next call tries again.
                with suppress(Refused):
                    self._engine.move(each.id, self._stored(each.session))

    def limit_wakes(self, per_hour: int | None = None, per_day: int | None = None) -> tuple[int, int]:
        """Set how often one session may be woken, in every process; 0 is no limit. Returns both limits."""
        given = {"wakes_per_hour": per_hour, "wakes_per_day": per_day}
        wanted = {
            name: values.count(most, name[6:], 0, MOST_WAKES)
            for name, most in given.items()
            if most is not None
        }
        if wanted and self._owner is not None:
            raise Refused("wrong_owner", "The limits are the whole store's, and not one owner's to set.")
        limits = self._engine.configure(**wanted) if wanted else self._engine.limits()
        return limits.wakes_per_hour, limits.wakes_per_day

    def can_resume(self, schedule: Schedule) -> bool | None:
        """Whether a running worker would resume its session once that is cold. None if it has no command for that."""
        terms = schedule.record.terms
        action = terms.action if schedule.session else terms.on_failure
        session = self._engine.session(action.target) if action and action.session else None
        if action is None or session is None or session.resume is None:
            return None
        return self._coverage().serves(lane_for("job", action.queue, session.machine))

    def _coverage(self) -> Coverage:
        store = self._engine.store
        return store.read(lambda transaction: Coverage(store, transaction))

    # A session's schedules

    def schedules(self, session: str, *, ended: bool = False, limit: int | None = None) -> list[Schedule]:
        """Those that it made or that prompt it, soonest first; with `ended`, those too, newest first."""
        found = self._engine.schedules(session=self._stored(session), ended=ended, limit=limit)
        return [Schedule(record, self._engine) for record in found]

    def is_of(self, schedule: Schedule, session: str) -> bool:
        return self._stored(session) in (schedule.record.session, schedule.record.creator)

    def reached(self, fire: Fire, session: str) -> bool:
        return fire.record.action.session == self._stored(session)

    def report(self, fire: Fire, report: Mapping[str, Any]) -> bool:
        """Record how a delivered prompt's work went. Returns whether its schedule is over."""
        self._engine.report(fire.id, json.dumps(report, sort_keys=True), report["status"] == "failed")
        schedule = self._engine.schedule(fire.schedule_id)
        # A resumed session reports while its fire is still running, just before a one-shot ends.
        return schedule.ended or (exhausted(schedule) and schedule.open == 1 and fire.state == "running")

    def adopt(self, schedule: Schedule, session: str) -> Schedule:
        self._engine.move(schedule.id, self._stored(session))
        return Schedule(self._engine.schedule(schedule.id), self._engine)

    def approve(self, schedule: Schedule) -> Schedule:
        """Let its command run. It is refused if that has changed since `schedule` was read."""

        def changes(record: records.Schedule) -> dict[str, Any]:
            if command_of(Schedule(record)) != command_of(schedule):
                raise Refused(
                    "schedule_changed", f"The command of schedule {record.id} has changed. Look at it again."
                )
            return {"action": attrs.evolve(record.terms.action, approved=True)}

        return Schedule(self._engine.edit(schedule.id, changes), self._engine)

    def skipped(self, schedule: Schedule) -> tuple[int, int | None]:
        """How many of its occurrences have lately had no delivery, and the last of them."""
        events = self._engine.events(schedule.id, limit=_TRAIL_EVENTS)
        spans = [(e.occurrences or 1, e.last or e.at) for e in events if e.kind in ("skipped", "missed")]
        return sum(count for count, _ in spans), max((last for _, last in spans), default=None)

    # Plans that are not yet stored

    def draft(self, plan: Plan, now_ms: int) -> Schedule:
        """The schedule that the plan would become."""
        return Schedule(planning.draft(self._owned(plan), now_ms), self._engine)

    def rehearse(self, plan: Plan) -> None:
        """Raise whatever adding the plan would raise. Nothing is stored."""

        def work(transaction: Transaction) -> None:
            change = Change(transaction)
            clocks.read_clock(change)
            list(planning.add(change, [self._owned(plan)], None))
            raise _Rehearsed

        with suppress(_Rehearsed):
            self._engine.store.write(work)

    def repeats(self, plan: Plan, schedule: Schedule, now_ms: int) -> bool:
        """Whether the plan asks for what this schedule is still going to do."""
        record = schedule.record
        if record.terms.after_ms is not None and now_ms - record.created > SAME_TIME_MS:
            return False
        is_spent = exhausted(record) or (record.next_due is None and record.state == "active")
        is_past = record.terms.kind == "once" and record.anchor <= now_ms
        asked = approving(self._owned(plan), schedule.approved)
        return not is_spent and not is_past and record.plan.same_as(asked)

    def _owned(self, plan: Plan) -> Plan:
        return plan if self._owner is None else for_owner(plan, self._owner)


def _session(record: records.Session, coverage: Coverage) -> Session:
    name = values.session_name(record.id)
    try:
        resume = None if record.resume is None else Command.from_json(json.loads(record.resume))
    except (ValueError, Refused):
        resume = Command(["(unreadable)"], "/")
    state = "stopped" if record.stopped else "live" if coverage.hosts(record.id) else "cold"
    return Session(
        name, record.id[len(name) + 1 :] or None, state, bool(record.child), resume, record.machine
    )


def prompt_of(schedule: Schedule) -> Prompt | None:
    """What it says to its session: its own prompt, or else the one that tells of its failure."""
    terms = schedule.record.terms
    if terms.action.kind == "prompt":
        return Prompt.stored(terms.action, schedule.record.payload)
    if terms.on_failure is not None and terms.on_failure.kind == "prompt":
        return Prompt.stored(terms.on_failure, terms.on_failure_payload)
    return None


def command_of(schedule: Schedule) -> Command | None:
    """That of its job or its check."""
    job = job_of(stored_work(schedule.record.terms.action, schedule.record.payload))
    return None if job is None else job.command


def approving(plan: Plan, approved: bool) -> Plan:
    """A copy. While it is not approved, its fires are made and held."""
    changed = copy.copy(plan)
    changed.terms = attrs.evolve(plan.terms, action=attrs.evolve(plan.terms.action, approved=approved))
    return changed
