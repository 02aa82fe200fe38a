"""The one table of a schedule's options.

Each row is a field of a `TypedDict`, so the table is also the signature of `add`, `defer`, `edit`, `Plan` and `Cron`.
The command line makes its flags from it, and the views show what it says. A row needs only a kind and a sentence:

    team: Annotated[str | None, Option(NAME, "The team that looks after it.")]
"""

import inspect
from collections.abc import Callable, Iterable, Sequence
from datetime import date, datetime, timedelta, tzinfo
from typing import Annotated, Any, NamedTuple, TypedDict, TypeVar

import attrs

from duebook import values
from duebook.core.plan import MISSED_POLICIES, OVERLAP_POLICIES
from duebook.core.planning import MAX_JITTER_MS
from duebook.core.records import Schedule
from duebook.core.words import Delivery, MissedPolicy, OverlapPolicy
from duebook.errors import Refused, quoted
from duebook.time.durations import format_duration, parse_duration
from duebook.time.instants import format_human, format_instant, from_datetime, parse_end, parse_instant
from duebook.time.zones import parse_zone
from duebook.work.kinds import Work
from duebook.work.prompt import DELIVERIES, MODES, Mode, prompt_text
from duebook.work.task import timeout_ms

F = TypeVar("F", bound=Callable[..., Any])

Duration = timedelta | float | str
Instant = datetime | date | str
Dates = str | date | Iterable[str | date | tuple[str | date, str | date]]


class Context(NamedTuple):
    """What a value's meaning may depend on.

    `typed_at_ms` is set when the values are text that a person typed just then. `"3"` is then a count, and `"17:30"`
    is the next 17:30, or as an end the first one after `start_ms`.
    """

    zone: str | None = None
    typed_at_ms: int | None = None
    start_ms: int = 0
    zone_is_given: bool = False


class Kind(NamedTuple):
    """A kind of value: how it is read, given the name by which its user knows the option, and how it is shown."""

    metavar: str
    read: Callable[[Any, str, Context], Any]
    to_json: Callable[[Any], object] = lambda value: value
    to_words: Callable[[Any, str], str] = lambda value, zone: str(value)
    json_suffix: str = ""


def _plain(read: Callable[[Any, str], object]) -> Callable[[Any, str, Context], object]:
    return lambda value, field, context: read(value, field)


def _instant(value: object, field: str, context: Context) -> int:
    if isinstance(value, datetime):
        return from_datetime(value, field)
    if isinstance(value, date):
        return parse_instant(value.isoformat(), context.zone or "UTC", field)
    return parse_instant(value, context.zone, field, context.typed_at_ms)


def _end(value: object, field: str, context: Context) -> int:
    return parse_end(value, context.zone, field, context.typed_at_ms, context.start_ms)


# The readers of recurring rules are imported on first use, since a program that only defers needs none.


def _every(value: object, field: str, context: Context) -> object:
    from duebook.time.written import parse_every

    return parse_every(value, field)


def _cron(value: object, field: str, context: Context) -> object:
    from duebook.time.written import parse_rule

    return parse_rule(value, field, context.zone if context.zone_is_given else None)


def _dates(value: object, field: str, context: Context) -> object:
    from duebook.time.dates import parse_exclusions

    return parse_exclusions(value, field)


def _dates_in_json(exclude: Any) -> list[str]:
    return [first if first == last else f"{first}..{last}" for first, last in exclude]


def _jitter(value: object, field: str) -> int:
    if (jitter_ms := parse_duration(value, field)) > MAX_JITTER_MS:
        raise Refused("invalid_policy", f"{field} {quoted(value)} is over 24h.")
    return jitter_ms


def _some_time(value: object, field: str) -> int:
    if not (length_ms := parse_duration(value, field)):
        raise Refused(
            "invalid_policy", f"{field} {quoted(value)} allows no time at all. Give one such as 2h."
        )
    return length_ms


def _dates_in_words(exclude: Any, zone: str) -> str:
    from duebook.time.describe import describe_exclusions

    return describe_exclusions(exclude) if exclude else ""


def _flag(value: object, field: str) -> bool:
    if not isinstance(value, bool):
        raise Refused("invalid_policy", f"{field} {quoted(value)} must be true or false.")
    return value


def _seconds(ms: int) -> float:
    return ms // 1000 if ms % 1000 == 0 else ms / 1000


def _length(read: Callable[[Any, str], object]) -> Kind:
    return Kind("D", _plain(read), _seconds, lambda ms, zone: format_duration(ms) if ms else "", "_seconds")


def count(least: int, most: int = values.MAX_COUNT, words: str = "{}") -> Kind:
    def read(value: object, field: str, context: Context) -> int:
        return values.count(
            value if context.typed_at_ms is None else values.typed_number(value), field, least, most
        )

    return Kind("N", read, to_words=lambda number, zone: words.format(number))


def choice(choices: Sequence[str]) -> Kind:
    return Kind("P", lambda value, field, context: values.choice(value, field, choices))


NAME = Kind("NAME", _plain(values.optional_name))
DURATION = _length(parse_duration)
INSTANT = Kind("T", _instant, format_instant, format_human)
END = INSTANT._replace(read=_end)
AS_GIVEN = Kind("", lambda value, field, context: value)
"""For work and arguments, which `duebook.work` checks as it encodes them."""


@attrs.frozen
class Option:
    """One row of the table.

    `stored` is the field that holds it: `plan.FIELD`, `terms.FIELD` or `action.FIELD`. Without one it is a note,
    which is kept and shown and which no rule reads. `flag`, `json` and `heading` are what it is called on the
    command line, in JSON and in `duebook show`; each comes from its name unless it is given, and blank leaves it out.
    If it `clears`, an edit can put it back to its default, which is that of its field.
    """

    kind: Kind
    help: str
    stored: str = "notes.{name}"
    flag: str = "--{dashed}"
    json: str = "{name}{suffix}"
    heading: str = "{heading}"
    clears: bool = True

    def named(self, name: str) -> "Option":
        forms = {
            "name": name,
            "dashed": name.replace("_", "-"),
            "suffix": self.kind.json_suffix,
            "heading": name.replace("_", " ").capitalize(),
        }
        texts = {each: getattr(self, each).format(**forms) for each in ("stored", "flag", "json", "heading")}
        return attrs.evolve(self, **texts)

    def value_in(self, schedule: Schedule) -> Any:
        record, _, field = self.stored.partition(".")
        terms = schedule.terms
        if record == "notes":
            return terms.notes.get(field)
        return getattr({"plan": schedule, "terms": terms, "action": terms.action}[record], field)


def _rule(kind: Kind, help: str, stored: str, flag: str = "--{dashed}") -> Option:
    """A schedule has exactly one rule, which the views put in words as a whole."""
    return Option(kind, help, stored, flag, json="", heading="", clears=False)


def _of_work(kind: Kind, help: str, clears: bool = False) -> Option:
    """A part of the work, which has its own encoding, its own flags and its own view."""
    return Option(kind, help, stored="", flag="", json="", heading="", clears=clears)


# fmt: off
class Policies(TypedDict, total=False):
    """What every call takes."""

    tz: Annotated[str | tzinfo | None, Option(
        Kind("ZONE", _plain(parse_zone)), "The zone of the rule and of local times.",
        "terms.zone", json="zone", heading="", clears=False)]
    label: Annotated[str | None, Option(
        NAME, "A name for people.")]
    queue: Annotated[str | None, Option(
        Kind("Q", _plain(values.queue_name)), "The queue in which it runs.", "action.queue")]
    priority: Annotated[int | None, Option(
        count(-1000, 1000)._replace(to_words=lambda number, zone: str(number or "")),
        "Higher starts first within its queue. Default: 0.", "action.priority")]
    lock: Annotated[str | None, Option(
        NAME, "Fires that have one lock run one at a time, in order.", "action.lock")]
    missed: Annotated[MissedPolicy | None, Option(
        choice(MISSED_POLICIES), "After downtime: latest (one fire; the default), all or skip.", "terms.missed")]
    max_late: Annotated[Duration | None, Option(
        _length(_some_time), "Start no fire later than this after it was due.", "terms.max_late_ms")]
    overlap: Annotated[OverlapPolicy | None, Option(
        choice(OVERLAP_POLICIES), "While a fire is open: coalesce (one more waits; the default) or allow.",
        "terms.overlap")]
    jitter: Annotated[Duration | None, Option(
        _length(_jitter), "Put its fires off by a fixed amount, up to this.", "terms.jitter_ms")]
    max_retries: Annotated[int | None, Option(
        count(0), "Attempts after a failure. Default: 0 for a command.",
        "action.retries", flag="--retries", json="retries", heading="Retries")]
    backoff: Annotated[Duration | None, Option(
        DURATION, "The wait before the first retry. It doubles, up to an hour.", "action.backoff_ms")]
    timeout: Annotated[Duration | None, Option(
        _length(timeout_ms), "The longest that an attempt may run.", "action.timeout_ms")]
    pause_after: Annotated[int | None, Option(
        count(1, words="{} failures in a row"), "Pause after this many failed fires in a row.", "terms.pause_after")]
    alert_after: Annotated[Duration | None, Option(
        _length(_some_time), "Notify when it has had no success for this long.", "terms.alert_after_ms")]
    on_failure: Annotated[Work | None, _of_work(
        AS_GIVEN, "Work to do when a fire has failed.", clears=True)]
    principal: Annotated[str | None, Option(
        NAME, "Whom its task acts for.", "action.principal")]


class CronOptions(Policies, total=False):
    exclude: Annotated[Dates | None, Option(
        Kind("DATES", _dates, _dates_in_json, _dates_in_words),
        "Leave out these local dates, such as 2030-12-25 or 2030-12-24..2030-12-26. May be repeated.",
        "terms.exclude", heading="Except")]


class _OnceOptions(Policies, total=False):
    arguments: Annotated[dict[str, Any] | None, _of_work(
        AS_GIVEN, "A task's arguments.", clears=True)]
    at: Annotated[Instant | None, _rule(
        INSTANT, "Once, at a time such as 17:30, 'tomorrow 9am' or 2030-03-01T09:00.", "plan.at")]
    after: Annotated[Duration | None, _rule(
        DURATION, "Once, after a duration such as 90s, 10m, 1h30m or 7d.", "terms.after_ms", flag="--in")]
    start: Annotated[Instant | None, Option(
        INSTANT, "Not before this time.", "terms.start", flag="--from", heading="")]
    until: Annotated[Instant | None, Option(
        END, "End at this time. A date alone includes that day.", "plan.end", heading="")]
    duration: Annotated[Duration | None, Option(
        DURATION, "End after this long.", "terms.for_ms", flag="--for", json="", heading="")]
    times: Annotated[int | None, Option(
        count(1), "End after this many fires.", "terms.times", heading="")]


class _RecurringOptions(CronOptions, total=False):
    every: Annotated[Duration | None, _rule(
        Kind("D", _every), "At this interval. Days, weeks and months keep local time.", "")]
    cron: Annotated[str | None, _rule(
        Kind("EXPR", _cron), "By a cron rule such as '0 9 * * 1-5'.", "")]


class DeferOptions(_OnceOptions, total=False):
    """The rows here say which schedule it is, so no edit changes them."""

    key: Annotated[str | None, Option(
        NAME, "A unique name. Adding it again changes that schedule and makes no second.", "plan.key")]
    owner: Annotated[str | None, Option(
        Kind("NAME", _plain(values.name)), "Whose schedule it is. Each owner has their own keys.", "plan.owner")]


class AddOptions(DeferOptions, _RecurringOptions, total=False):
    pass


class EditOptions(_OnceOptions, _RecurringOptions, total=False):
    action: Annotated[Work | None, _of_work(AS_GIVEN, "Other work.")]
    prompt: Annotated[str | None, _of_work(Kind("", _plain(prompt_text)), "A prompt's text.")]
    delivery: Annotated[Delivery | None, _of_work(choice(DELIVERIES), "When a prompt reaches a busy session.")]
    mode: Annotated[Mode | None, _of_work(choice(MODES), "Who a prompt asks to do the work.")]
    notify: Annotated[bool | None, _of_work(Kind("", _plain(_flag)), "Tell of what a prompt's run found.")]
# fmt: on


RULES = ("at", "after", "every", "cron")
ADD_OPTIONS = tuple(AddOptions.__annotations__)
EDIT_OPTIONS = tuple(EditOptions.__annotations__)
CRON_OPTIONS = tuple(CronOptions.__annotations__)
OPTIONS: dict[str, Option] = {
    name: row.__metadata__[0].named(name)
    for name, row in (AddOptions.__annotations__ | EditOptions.__annotations__).items()
}


def to_json(schedule: Schedule) -> dict[str, Any]:
    return {
        option.json: None if (value := option.value_in(schedule)) is None else option.kind.to_json(value)
        for option in OPTIONS.values()
        if option.json
    }


def in_words(schedule: Schedule) -> list[tuple[str, str]]:
    """A heading and a value for each policy that is set."""
    found = [(option, option.value_in(schedule)) for option in OPTIONS.values() if option.heading]
    zone = schedule.terms.zone
    worded = [(option.heading, option.kind.to_words(v, zone)) for option, v in found if v is not None]
    return [(heading, words) for heading, words in worded if words]


def takes(table: Any) -> Callable[[F], F]:
    """Spell out a function's `**options` for `help` and for shells that complete, which do not read `Unpack`."""

    def spell_out(function: F) -> F:
        signature = inspect.signature(function)
        named = {name: p for name, p in signature.parameters.items() if p.kind is not p.VAR_KEYWORD}
        options = [
            inspect.Parameter(
                name,
                inspect.Parameter.KEYWORD_ONLY,
                default=None,
                annotation=row.__origin__ if hasattr(row, "__metadata__") else row,
            )
            for name, row in table.__annotations__.items()
            if name not in named
        ]
        function.__dict__["__signature__"] = signature.replace(parameters=[*named.values(), *options])
        return function

    return spell_out
