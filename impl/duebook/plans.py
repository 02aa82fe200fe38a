"""From options to a plan: a schedule that has been checked and not yet stored.

An add lays its options over the work's defaults, and an edit lays them over the stored plan. `_Request.lay` does both,
so the two cannot disagree on what an option means or on what is refused.
"""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any, Unpack

import attrs

from duebook import values
from duebook.core import plan as core
from duebook.core.plan import UNREADABLE, Action, Terms
from duebook.errors import Refused
from duebook.options import ADD_OPTIONS, EDIT_OPTIONS, NAME, OPTIONS, RULES, AddOptions, Context, takes
from duebook.time.instants import from_datetime
from duebook.work.encoding import arguments_of
from duebook.work.job import ANY_MACHINE
from duebook.work.kinds import Work, action_of, job_of, payload_of, stored_work
from duebook.work.prompt import Prompt
from duebook.work.register import TaskSet
from duebook.work.task import Task, refuse_unknown
from duebook.work.tracing import current_trace

_CACHEABLE = frozenset((str, int, float, timedelta, type(None)))
"""Options of these types can key a cache. Two datetimes in a fold are equal, yet an hour apart."""

_OF_PROMPTS = {"prompt": "text", "delivery": "delivery", "mode": "mode", "notify": "notify"}
_READING_ORDER = {name: place for place, name in enumerate(OPTIONS)} | {
    "tz": -2,
    "cron": -1,
    "until": len(OPTIONS),
}
"""Local times depend on the zone, which a cron rule may bring, and an end such as 17:00 depends on the start."""

_LIMITS = ("retries", "backoff_ms", "timeout_ms")
_DEFAULTS = {field.name: field.default for field in attrs.fields(Terms)}
_PLAN_FIELDS = tuple(field.name for field in attrs.fields(core.Plan))


class Plan(core.Plan):
    """Takes what `Book.add` takes, for `add_many` and `declare`. docs/python.md lists the options."""

    __slots__ = ("alarm", "work")
    work: object  # both as they were given: a book's workers serve the tasks that it was given as functions
    alarm: object

    @takes(AddOptions)
    def __init__(self, work: Work, /, **options: Unpack[AddOptions]) -> None:
        # Plans in bulk differ in these four, and share the rest.
        arguments, at = options.pop("arguments", None), options.pop("at", None)
        key, owner = options.pop("key", None), options.pop("owner", None)
        types = tuple(map(type, options.values())) if options else ()
        if (
            type(work) in (Task, str)
            and (at is None or isinstance(at, datetime))
            and _CACHEABLE.issuperset(types)
        ):
            self.terms, self.end = _shared(work, at is not None, types, *options.items())
            self.at = None if at is None else from_datetime(at, "at")
            self.payload = payload_of(work, arguments)
            self.key = None if key is None else values.optional_name(key, "key")
            self.owner = None if owner is None else values.name(owner, "owner")
            self.creator = self.alarm = None
            self.work, self.trace = work, current_trace()
        else:
            PYTHON.fill(self, work, {**options, "arguments": arguments, "at": at, "key": key, "owner": owner})


@lru_cache(maxsize=16384)
def _shared(work: Work, has_at: bool, types: object, *options: tuple[str, Any]) -> tuple[Terms, int | None]:
    """`types` is in the cache's key because True equals 1, and only one of them is a count."""
    at = {"at": datetime(2000, 1, 1, tzinfo=UTC)} if has_at else {}
    terms, own = _Request(PYTHON, dict(options, **at), None).new_terms(work)
    return terms, own.get("end")


@attrs.frozen
class Door:
    """A way in, such as the command line or an agent's tool.

    `names` gives what its users call each option, for messages. `surface` and `creator`, the session that asks, are
    stored with what it adds. `zone` is that of a new plan which names none. `typed_at_ms` is set if its values are
    text that a person typed just then.
    """

    names: Mapping[str, str] = attrs.field(factory=dict)
    surface: str | None = None
    creator: str | None = None
    zone: str | None = None
    typed_at_ms: int | None = None

    def plan(self, work: Work, /, **options: Any) -> Plan:
        return self.fill(Plan.__new__(Plan), work, options)

    def fill(self, plan: Plan, work: Work, options: Mapping[str, Any]) -> Plan:
        request = _Request(self, options, None)
        terms, own = request.new_terms(work)
        payload = payload_of(work, request.given.get("arguments"), request.field("arguments"))
        core.Plan.__init__(plan, terms, payload, creator=self.creator, trace=current_trace(), **own)
        plan.work, plan.alarm = work, options.get("on_failure")
        return plan

    def changes(self, old: core.Plan, options: Mapping[str, Any], tasks: TaskSet) -> dict[str, Any]:
        """The fields of the plan and of its terms that an edit changes. `tasks` are those whose code is here."""
        return _Request(self, options, old).changes(old, tasks)

    def revised(self, old: core.Plan, /, **options: Any) -> Plan:
        """A stored plan after an edit, to be added again under its key."""
        new = old.changed(self.changes(old, options, TaskSet())) if options else old
        if self.surface is not None:
            new = new.changed({"notes": new.terms.notes | {"surface": self.surface}})
        return _copied(new, options.get("action"), options.get("on_failure"))


PYTHON = Door()


class _Request:
    """The options of one add, or of one edit of `old`. In `given`, each is read, and None asks for its default."""

    def __init__(self, door: Door, options: Mapping[str, Any], old: core.Plan | None) -> None:
        refuse_unknown(options, ADD_OPTIONS if old is None else EDIT_OPTIONS)
        self._door = door
        self.given: dict[str, Any] = {}
        context = Context(door.zone, door.typed_at_ms)
        if old is not None:
            context = Context(
                old.terms.zone, door.typed_at_ms, 0 if "start" in options else old.terms.start or 0
            )
        for name in sorted(options, key=_READING_ORDER.__getitem__):
            option, value = OPTIONS[name], options[name]
            if not values.is_blank(value) or (name == "owner" and value is not None):
                read = self.given[name] = option.kind.read(value, self.field(name), context)
                if name == "cron" and read.zone is not None:
                    self.given["tz"] = read.zone
                if name in ("tz", "cron") and "tz" in self.given:
                    context = context._replace(zone=self.given["tz"], zone_is_given=True)
                elif name in ("at", "start"):
                    context = context._replace(start_ms=max(context.start_ms, read))
            elif old is not None and option.clears and (value is None or option.kind is NAME):
                self.given[name] = None
        if old is not None and not self.given and (stuck := [n for n in options if options[n] is None]):
            raise Refused("nothing_to_change", f"{self.field(stuck[0])} cannot be cleared. Give it a value.")

    def field(self, name: str) -> str:
        return self._door.names.get(name, name)

    def _has(self, name: str) -> bool:
        return self.given.get(name) is not None

    def new_terms(self, work: Work) -> tuple[Terms, dict[str, Any]]:
        """A new plan's terms, and those of its own fields that were given."""
        action = action_of(work)
        fields = self.lay(None, self._placed(work, action), action)
        fields.setdefault("zone", self._door.zone or "UTC")
        own: dict[str, Any] = {
            name: fields.pop(name) for name in ("at", "end", "key", "owner") if name in fields
        }
        return self._checked(Terms(**fields)), own

    def changes(self, old: core.Plan, tasks: TaskSet) -> dict[str, Any]:
        action, defaults, payload = self._edited_work(old, tasks)
        changes = self.lay(old.terms, action, defaults) | {"payload": payload}
        if changes.get("kind") == "once" and old.terms.kind != "once":  # these were the old rule's
            changes = {"start": None, "end": None, "exclude": _DEFAULTS["exclude"]} | changes
        elif self.given.get("duration", 0) is None and old.terms.for_ms is None:
            del changes["for_ms"]  # it has none, and an end that `until` gave stays
        if old.terms.missed == "all" and changes.get("missed", "all") != "all":
            changes.setdefault("overlap", "coalesce")  # `allow` came with the policy, and goes with it
        changes |= _addressed(changes, old.owner, old.terms.action.session, old.creator)
        self._checked(old.changed(changes).terms)
        return changes

    def lay(self, old: Terms | None, action: Action, defaults: Action) -> dict[str, Any]:
        """The fields that the options set. One of the action that is cleared becomes as it is in `defaults`."""
        fields: dict[str, Any] = self._rule(required=old is None)
        of_action = {}
        notes: dict[str, Any] = {"surface": self._door.surface} if old is None else dict(old.notes)
        for name, value in self.given.items():
            record, _, field = OPTIONS[name].stored.partition(".")
            if record == "action":
                of_action[field] = getattr(defaults, field) if value is None and name != "timeout" else value
            elif record == "notes":
                notes[field] = value
            elif record:
                fields[field] = _DEFAULTS.get(field) if value is None else value
        fields["notes"] = {name: value for name, value in notes.items() if value is not None}
        if "on_failure" in self.given:
            alarm = self.given["on_failure"]
            fields["on_failure"] = None if alarm is None else action_of(alarm)
            fields["on_failure_payload"] = (
                "" if alarm is None else payload_of(alarm, None, f"{self.field('on_failure')}'s arguments")
            )
        return fields | {"action": attrs.evolve(action, **of_action) if of_action else action}

    def _rule(self, *, required: bool) -> dict[str, Any]:
        named = [name for name in RULES if name in self.given]
        if len(named) > 1 or (required and not named):
            got = f"{' and '.join(map(self.field, named))} were given" if named else "No time was given"
            raise Refused(
                "invalid_selector", f"{got}. Give exactly one of {', '.join(map(self.field, RULES))}."
            )
        if not named or named[0] in ("at", "after"):
            return {"kind": "once"} if named else {}
        rule = self.given[named[0]]
        return {name: value for name, value in rule._asdict().items() if name != "zone"}

    def _checked(self, terms: Terms) -> Terms:
        """Refuse options that make no sense together."""
        field, action = self.field, terms.action
        if self._has("until") and self._has("duration"):
            message = f"{field('until')} and {field('duration')} both end the window. Give one of them."
            raise Refused("invalid_window", message)
        if terms.missed == "all" and self.given.get("overlap") == "coalesce":
            raise Refused(
                "invalid_policy",
                f"{field('missed')} all makes a fire each, which {field('overlap')} coalesce would merge. "
                f"Leave {field('overlap')} out, or give {field('missed')} latest or skip.",
            )
        if terms.kind == "once" and terms.exclude:
            message = (
                f"{field('exclude')} goes only with {field('every')} or {field('cron')}. This runs once."
            )
            raise Refused("invalid_policy", message)
        if action.kind == "prompt" and action.lock is not None:
            message = (
                f"{field('lock')} goes only with a task or a job. A session takes its prompts in turn anyway."
            )
            raise Refused("invalid_action", message)
        if terms.kind == "once" and action.check == "change" and not action.until_success:
            raise Refused(
                "invalid_action",
                "A check that runs once has no earlier output to differ from. "
                "Give a rule that recurs, or wake on success.",
            )
        return terms

    def _placed(self, work: Work, action: Action) -> Action:
        """A command that names a queue and no machine runs on any machine, wherever the queue was named."""
        job = job_of(work)
        if job is not None and job.machine is None and self._has("queue"):
            return attrs.evolve(action, machine=ANY_MACHINE)
        return action

    def _edited_work(self, old: core.Plan, tasks: TaskSet) -> tuple[Action, Action, str]:
        """The action after the edit, the same with nothing overridden, and the payload."""
        given, action = self.given, old.terms.action
        work: Work | None = given.get("action")
        if work is None:
            if not any(name in _OF_PROMPTS or name == "arguments" or given[name] is None for name in given):
                return action, action, old.payload
            work = tasks.find(action) or stored_work(action, old.payload)
        kind = action_of(work).kind
        for name in (*_OF_PROMPTS, "arguments"):
            if self._has(name) and kind != ("task" if name == "arguments" else "prompt"):
                raise Refused("invalid_action", f"This schedule is a {kind}: it has no {self.field(name)}.")
        if isinstance(work, Prompt):
            work = work.replace(**{part: given[name] for name, part in _OF_PROMPTS.items() if name in given})
        payload, defaults = old.payload, action_of(work)
        if kind != "task" or "arguments" in given or "action" in given:
            kept = _arguments(old) if kind == action.kind == "task" and "arguments" not in given else None
            payload = payload_of(work, given.get("arguments", kept), self.field("arguments"))
        if "action" in given:
            return self._placed(work, _succeeding(work, action)), defaults, payload
        action = attrs.evolve(action, delivery=defaults.delivery)
        return action, defaults if kind == "task" else attrs.evolve(defaults, queue="default"), payload


def _arguments(plan: core.Plan) -> object:
    try:
        return arguments_of(plan.payload)
    except (ValueError, RecursionError):
        raise Refused(UNREADABLE, "The stored arguments are unreadable. Give new ones.") from None


def _succeeding(work: Work, old: Action) -> Action:
    """The action of `work`, with what the old one had and `work` does not say. A decorated task says more."""
    action, job = action_of(work), job_of(work)
    kept = {
        option.stored.removeprefix("action.") for option in OPTIONS.values() if "action." in option.stored
    }
    kept -= {name for name in ("lock", "priority") if getattr(action, name)}
    if isinstance(work, Task) or action.kind != old.kind:
        kept -= {*_LIMITS}
    if (action.check is None) != (old.check is None):  # a check has a shorter timeout than a prompt
        kept -= {"timeout_ms"}
    if isinstance(work, Task) or (job is not None and job.queue is not None):
        kept -= {"queue"}
    elif job is not None and job.machine is None and (old.kind == "job" or old.check is not None):
        kept |= {"machine"}
    if job is not None:
        kept |= {"approved"}  # no edit approves an agent's command
    return attrs.evolve(action, **{name: getattr(old, name) for name in kept})


def for_owner(plan: Plan, owner: str, known: str | None = None) -> Plan:
    """A copy that is this owner's, and so prompts only their sessions. `known` is that of its key's schedule."""
    owned = _copied(plan, plan.work, plan.alarm)
    owned.owner, owned.creator = owner, plan.creator and values.owned_session(plan.creator, owner)
    if prompts := _addressed(
        {"action": plan.terms.action, "on_failure": plan.terms.on_failure}, owner, known
    ):
        owned.terms = attrs.evolve(plan.terms, **prompts)
    return owned


def _addressed(fields: Mapping[str, Any], owner: str | None, *known: str | None) -> dict[str, Any]:
    """The prompts among these fields of `Terms`, each sent to the `known` session of its name, else the owner's."""
    stored = {values.session_name(session): session for session in known if session}
    return {
        name: attrs.evolve(action, target=stored.get(session) or values.owned_session(session, owner))
        for name in ("action", "on_failure")
        if (action := fields.get(name)) is not None and (session := action.session) is not None
        if session not in known
    }


def _copied(old: core.Plan, work: object, alarm: object) -> Plan:
    plan = Plan.__new__(Plan)
    for name in _PLAN_FIELDS:
        setattr(plan, name, getattr(old, name))
    plan.work, plan.alarm = work, alarm
    return plan
