"""The audit of the event log: each schedule's trail must lead, by legal moves, to its rows.

A trail is read backwards from the rows, because pruning takes its start and leaves its end. Each event must
leave the state that the later ones need, and says in turn what the earlier ones must have left.
"""

from collections.abc import Iterator
from typing import NamedTuple, get_args

import attrs

from duebook.core.occurrences import first_after
from duebook.core.records import NEVER, Event, Schedule
from duebook.core.words import ScheduleEnd
from duebook.report.audit.rows import ENDED_STATES, Finding, is_readable
from duebook.store import log, rows
from duebook.store.rows import Row
from duebook.store.transaction import Transaction
from duebook.time.instants import format_instant

SHORT_TRAIL = 16
"""A page of schedules is read to this depth at once. Longer trails go on singly."""
LONG_TRAIL = 2000

_FIRE_COUNTS = """SELECT schedule_id, count(*),
        count(CASE WHEN state NOT IN ('waiting', 'running') AND unlogged = 0 THEN 1 END)
    FROM fires WHERE schedule_id BETWEEN ?1 AND ?2 GROUP BY schedule_id"""

_REPLAYS = ("rerun", "backfill")
_WAITING, _RUNNING = frozenset(["waiting"]), frozenset(["running"])
_ACTIVE, _UNENDED = frozenset(["active"]), frozenset(["active", "paused"])
_ENDED = frozenset[str](get_args(ScheduleEnd))

# Each kind of event, with the states that it may start from and the state that it leaves.
_FIRE_MOVES: dict[str, tuple[frozenset[str], str]] = {
    "made": (frozenset(), "waiting"),
    **dict.fromkeys(("absorbed", "shifted", "rearmed", "spared", "throttled"), (_WAITING, "waiting")),
    "started": (_WAITING, "running"),
    **dict.fromkeys(("adopted", "killed"), (_RUNNING, "running")),
    **dict.fromkeys(("retry", "stranded", "postponed", "returned", "checked", "lost"), (_RUNNING, "waiting")),
    "completed": (_RUNNING, "completed"),
    "delivered": (_RUNNING, "delivered"),
    "failed": (_RUNNING | _WAITING, "failed"),
    "missed": (_WAITING, "missed"),
    "cancelled": (_RUNNING | _WAITING, "cancelled"),
}
_SCHEDULE_MOVES: dict[str, tuple[frozenset[str], str]] = {
    "created": (frozenset(), "active"),
    "paused": (_UNENDED, "paused"),
    "resumed": (frozenset(["paused"]), "active"),
}
_NEEDS_STATE = {
    "edited": _UNENDED,
    "moved": _UNENDED,
    "forwarded": _UNENDED,
    "overdue": _ACTIVE,
    "sealed": _ENDED,
}
_OTHER_KINDS = ("replaced", "skipped", "rewound", "rezoned", "reported", "dismissed")
_MOVE_THE_CURSOR = ("resumed", "edited", "rezoned", "forwarded", "rewound", "reopened", "created")


class _FireRow(NamedTuple):
    schedule: int
    state: str
    attempt: int
    kind: str
    occurrence: int | None
    occurrences: int
    due: int
    news: int
    freed: int | None


@attrs.define
class _Traced:
    """A fire as it must have been before the events read so far."""

    row: _FireRow
    states: frozenset[str]
    attempt: int
    occurrences: int
    shifted: bool = False  # which gave it another occurrence, and perhaps a lower count


class LogAudit:
    def __init__(self, transaction: Transaction) -> None:
        self._transaction = transaction
        kept = transaction.event_range()
        self._oldest = kept[0] if kept else transaction.last_ids()[2] + 1
        self._reached = 0

    def audit_page(self, page: list[Schedule]) -> Iterator[Finding]:
        query, bounds = self._transaction.query, (page[0].id, page[-1].id)
        counts = {schedule: (total, ended) for schedule, total, ended in query(_FIRE_COUNTS, *bounds)}
        trails, fires = self._read([schedule.last_event or 0 for schedule in page], SHORT_TRAIL)
        for schedule, events in zip(page, trails, strict=True):
            trail = _Trail(self._transaction, schedule)
            own_fires, previous = fires, schedule.last_event
            while events:
                self._reached += len(events)
                for row in events:
                    yield from trail.take(row, own_fires)
                event_id, previous = events[-1][0], events[-1][5]
                if previous is None or not self._oldest <= previous < event_id:
                    break
                (events,), own_fires = self._read([previous], LONG_TRAIL)
            if previous is not None and previous >= self._oldest:
                yield "I11", f"The trail of schedule {schedule.id} breaks off at event {previous}."
            else:
                yield from trail.finish(previous is None, *counts.get(schedule.id, (0, 0)))

    def _read(self, starts: list[int], depth: int) -> tuple[list[list[Row]], dict[int, _FireRow]]:
        transaction = self._transaction
        trails = log.trails(transaction, starts, depth)
        ids = {row[4] for trail in trails for row in trail} - {None}
        fires = transaction.query(transaction.sql.fires, transaction.id_list(ids)) if ids else []
        named = (dict(zip(rows.FIRE.names, row, strict=True)) for row in fires)
        columns = ("schedule_id", "state", "attempt", "kind", "occurrence", "count", "due", "news", "freed")
        return trails, {fire["id"]: _FireRow(*(fire[column] for column in columns)) for fire in named}

    def finish(self) -> Iterator[Finding]:
        transaction = self._transaction
        total = of_schedules = 0
        for row in log.between(transaction):
            total += 1
            of_schedules += row[3] is not None
            if row[2] == log.UNREADABLE:
                yield "unreadable", f"Event {row[0]} is unreadable."
        if of_schedules > self._reached:
            yield "I11", f"Events that are in no schedule's trail: {of_schedules - self._reached}."
        if (
            not total
            and transaction.limits.keep_events
            and transaction.query("SELECT 1 FROM schedules LIMIT 1")
        ):
            yield "I11", "There are schedules, but the event log is empty."


class _Trail:
    """One schedule's events, taken newest first."""

    def __init__(self, transaction: Transaction, schedule: Schedule) -> None:
        self._transaction, self._schedule = transaction, schedule
        self._states = frozenset[str]([schedule.state])
        self._fires: dict[int, _Traced] = {}
        self._fires_made = self._fires_ended = self._made = self._notices = 0
        # Only the present terms are kept, so they judge only what came after the last edit.
        self._same_terms = is_readable(schedule)
        self._same_times = True  # until a correction, which changes when fires are due
        self._spans: list[Event] = []  # those of one moment, which a command logs in no set order
        self._floor: int | None = schedule.cursor + 1  # later events account for the occurrences from here on
        self._seamless = True  # whether every occurrence just below the floor must be accounted for

    def take(self, row: Row, fires: dict[int, _FireRow]) -> Iterator[Finding]:
        if row[2] == log.UNREADABLE:  # which the reading of the whole log reports
            return
        try:
            event = rows.event_from(row)
        except (ValueError, TypeError, RecursionError):
            event = None
        if event is None or not all(
            isinstance(n, int | None) for n in (event.first, event.last, event.occurrences)
        ):
            yield "unreadable", f"Event {row[0]} is unreadable."
            return
        for rule, problem in self._judge(event, fires):
            yield rule, f"Schedule {self._schedule.id}, event {event.id} ({event.kind}): {problem}."

    def _judge(self, event: Event, fires: dict[int, _FireRow]) -> Iterator[Finding]:
        kind = event.kind
        if event.schedule != self._schedule.id:
            yield "I11", f"it belongs to schedule {event.schedule}"
            return
        if kind in _FIRE_MOVES:
            yield from self._move_fire(event, fires)
        elif kind in _SCHEDULE_MOVES:
            yield from self._move(*_SCHEDULE_MOVES[kind])
        elif kind == "ended":
            yield from self._move(_UNENDED, str(event.reason))
            if event.reason == "expired":
                yield from self._judge_notice()
        elif kind == "reopened":
            yield from self._require(_UNENDED)
            self._states = _ENDED
        elif kind in _NEEDS_STATE:
            yield from self._require(_NEEDS_STATE[kind])
        elif kind not in _OTHER_KINDS:
            yield "unreadable", "no event is of this kind"
        if event.last is not None:
            yield from self._take_span(event, event.last)
        elif kind in _MOVE_THE_CURSOR or event.reason == "rescheduled":
            yield from self._account()
            if kind == "created":
                yield from self._adjoin(-1 if self._schedule.terms.kind == "once" else self._schedule.created)
            self._seamless = False
            self._same_terms = self._same_terms and kind not in ("edited", "rezoned")
            if kind in ("rewound", "reopened", "cancelled"):  # the cursor may have gone back
                self._floor = None
            self._same_times = self._same_times and kind != "rewound"

    def _move(self, before: frozenset[str], after: str) -> Iterator[Finding]:
        if after not in self._states:
            yield "I1", f"it leaves the schedule {after}, which is next found {_either(self._states)}"
        self._states = before

    def _require(self, states: frozenset[str]) -> Iterator[Finding]:
        if not self._states & states:
            yield "I1", f"it cannot happen to a schedule that is {_either(self._states)}"
        self._states = self._states & states or states

    def _judge_notice(self) -> Iterator[Finding]:
        session = self._schedule.session and self._transaction.session(self._schedule.session)
        notices, self._notices = self._notices, 0
        if notices > 1 or (session and not session.stopped and not self._schedule.satisfied and not notices):
            yield "I7", f"the expiry left {notices} notices"

    def _move_fire(self, event: Event, fires: dict[int, _FireRow]) -> Iterator[Finding]:
        fire_id, attempt, (before, after) = event.fire or 0, event.attempt or 0, _FIRE_MOVES[event.kind]
        if fire_id not in self._fires:
            if (row := fires.get(fire_id)) is None or row.schedule != self._schedule.id:
                yield "I11", f"the schedule has no fire {event.fire}"
                return
            self._fires[fire_id] = _Traced(row, frozenset([row.state]), row.attempt, row.occurrences)
        fire = self._fires[fire_id]
        if after not in fire.states:
            yield "I1", f"it leaves fire {fire_id} {after}, which is next found {_either(fire.states)}"
        elif attempt != fire.attempt:
            yield (
                "I5",
                f"it is of attempt {attempt} of fire {fire_id}, whose current attempt was {fire.attempt}",
            )
        fire.states, fire.attempt = before, attempt - (event.kind == "started")
        fire.occurrences -= event.occurrences or 0
        self._fires_ended += after in ENDED_STATES
        fire.shifted |= event.kind == "shifted"
        if event.kind == "started":
            yield from self._judge_start(event, fire.row)
        elif event.kind == "made":
            del self._fires[fire_id]
            self._fires_made += 1
            self._made += fire.row.occurrence is not None
            self._notices += event.reason == "notice"
            as_made = not fire.shifted and fire.row.kind not in _REPLAYS
            if as_made and (fire.occurrences or fire.row.occurrence not in (None, event.last)):
                yield "I4", f"fire {fire_id} stands for other occurrences than the log gives it"

    def _judge_start(self, event: Event, fire: _FireRow) -> Iterator[Finding]:
        if fire.kind in _REPLAYS:
            yield from self._require(_ACTIVE | {"expired"})
            return
        # A correction lets any attempt but an occurrence's first go on from the corrected time.
        may_be_early = self._schedule.rewound >= 0 and (fire.kind, event.attempt) != ("occurrence", 1)
        if event.at < fire.due and not may_be_early:
            yield "I2", f"fire {event.fire} started {fire.due - event.at} ms before it was due"
        max_late_ms = self._schedule.terms.max_late_ms if self._same_terms and self._same_times else None
        late_ms = event.at - max(fire.due, fire.freed or 0)
        if fire.kind == "occurrence" and not fire.news and late_ms > (max_late_ms or NEVER):
            yield "I9", f"fire {event.fire} started {late_ms} ms late"
        if fire.kind in ("occurrence", "triggered") and not fire.news:
            yield from self._require(_ACTIVE)
            start, end = self._schedule.terms.start, self._schedule.end
            if self._same_terms and not (start or 0) <= event.at < (NEVER if end is None else end):
                yield "I7", f"fire {event.fire} started outside the window"

    def _take_span(self, event: Event, last: int) -> Iterator[Finding]:
        yield from self._require(_ACTIVE)
        if last > event.at:
            yield "I2", "it accounts for an occurrence that had not come"
        if event.reason == "missed" and self._same_terms:
            terms = self._schedule.terms
            timely = event.at - last <= (terms.max_late_ms or self._transaction.limits.grace_ms)
            if timely or (terms.missed != "skip" and terms.max_late_ms is None):
                yield "I9", "it skips what the missed policy owes a fire"
        if self._spans and self._spans[0].at != event.at:
            yield from self._account()
        self._spans.append(event)

    def _account(self) -> Iterator[Finding]:
        """I3 and I4: the spans must neither overlap nor leave an occurrence out."""
        spans, self._spans = self._spans, []
        spans.sort(key=lambda span: -(span.last or 0))
        for index, span in enumerate(spans):
            if index and _reaches_across(spans[index - 1], span):
                continue
            if self._floor is not None and (span.last or 0) >= self._floor:
                yield "I3", f"an occurrence of event {span.id} is accounted for again, or is still to come"
            yield from self._adjoin(span.last or 0)
            self._floor, self._seamless = span.first, True

    def _adjoin(self, last: int) -> Iterator[Finding]:
        if self._seamless and self._same_terms and self._floor is not None:
            following = first_after(self._schedule, last)
            if following is not None and following < self._floor:
                yield "I4", f"the occurrence at {format_instant(following)} is in no fire and no skip"

    def finish(self, whole: bool, fires: int, ended_fires: int) -> Iterator[Finding]:
        """`whole` says that none of the trail has been pruned."""
        name = f"Schedule {self._schedule.id}"
        for rule, problem in self._account():
            if whole or rule != "I4":  # pruning can take some of the oldest command's spans, leaving a gap
                yield rule, f"{name}: {problem}."
        if ended_fires != self._fires_ended:
            yield "I11", f"{name} has {ended_fires} ended fires, and the log ends {self._fires_ended}."
        if whole and self._states:
            yield "I11", f"{name} has a trail that does not start with its creation."
        elif whole and (fires, self._schedule.made) != (self._fires_made, self._made):
            yield "I11", f"{name} counts other fires than the log makes."


def _reaches_across(outer: Event, inner: Event) -> bool:
    """A6: a skip for `times` may have an overflow inside it."""
    return (outer.reason, inner.reason) == ("times", "overflow") and (outer.first or 0) < (inner.first or 0)


def _either(states: frozenset[str]) -> str:
    return " or ".join(sorted(states)) or "unmade"
