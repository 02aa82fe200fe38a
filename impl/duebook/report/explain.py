"""The event log in words: what an event means, and why a schedule did or did not run at some time.

The sentences hold users' text, so escape them where they are shown.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from duebook.core.occurrences import first_after
from duebook.core.records import HELD, INBOX, Event, Fire, Schedule
from duebook.store import lookups
from duebook.store.transaction import Transaction
from duebook.time.durations import DAY_MS, MINUTE_MS, SECOND_MS, format_duration
from duebook.time.instants import format_human, parse_instant
from duebook.time.spelling import take_apart

if TYPE_CHECKING:
    from duebook.book import Book

_PAGE = 500
_MOST_STEPS = 20

# By kind and reason; a reason of None stands for any other.
_WORDS: dict[tuple[str, str | None], str] = {
    ("created", None): "Created.",
    ("edited", None): "Edited.",
    ("replaced", None): "Its key passed to a new schedule.",
    ("paused", None): "Paused.",
    ("paused", "failures"): "Paused after too many failures in a row.",
    ("paused", "unreadable"): "Set aside, because its stored row is unreadable.",
    ("resumed", None): "Resumed.",
    ("ended", "done"): "Ended: it has no occurrence left.",
    ("ended", "expired"): "Expired: its window ended.",
    ("ended", "cancelled"): "Cancelled.",
    ("ended", None): "Ended as {reason}.",
    (
        "skipped",
        "missed",
    ): "Skipped {span}: it was downtime, with no worker running, and the missed policy is skip.",
    (
        "skipped",
        "window",
    ): "Skipped {span}: the window ended first, while no worker was running or jitter put it off.",
    ("skipped", "overflow"): "Skipped {span}: after downtime, only the newest occurrences are made up.",
    ("skipped", "times"): "Skipped {span}: it had made all the fires that were asked for.",
    ("skipped", "repeated"): "Skipped {span}: it had fired already, before the clock was set back.",
    ("made", None): "Fire {fire} was made for {span}{merged}.",
    ("made", "triggered"): "Fire {fire} was triggered by hand.",
    ("made", "notice"): "Fire {fire} was made to tell the session that the window ended.",
    ("made", "alarm"): "Fire {fire} was made to run the on-failure action.",
    ("absorbed", None): "Coalesced {span} into fire {fire}, which had not started yet.",
    ("started", None): "Fire {fire} started{again}.",
    ("adopted", None): "Fire {fire} passed to its runner.",
    ("retry", None): "Fire {fire} failed in attempt {attempt}, and waits to try again{error}",
    ("returned", None): "Fire {fire} was given back untouched, and waits again.",
    ("checked", None): "Fire {fire}'s check woke the session.",
    ("lost", None): "Fire {fire} lost attempt {attempt}: its holder died, stalled or stopped.",
    ("reported", None): "The agent reported on fire {fire}.",
    ("completed", None): "Fire {fire} completed.",
    ("completed", "quiet"): "Fire {fire}'s check found no reason to wake the session.",
    ("delivered", None): "Fire {fire} was delivered to its session.",
    ("failed", None): "Fire {fire} failed.",
    ("failed", "losses"): "Fire {fire} failed: its holder died or stalled too many times.",
    ("failed", "unreadable"): "Fire {fire} failed: its stored action is unreadable.",
    ("missed", "window"): "Fire {fire} was missed: the window ended while it waited.",
    ("missed", "unreachable"): "Fire {fire} was missed: its session was cold, and the missed policy is skip.",
    ("cancelled", None): "Fire {fire} was cancelled by hand.",
    ("cancelled", "deleted"): "Fire {fire} was cancelled with its schedule.",
    ("cancelled", "stopped"): "Fire {fire} was cancelled: its session was stopped.",
    ("cancelled", "satisfied"): "Fire {fire} was cancelled: the check had passed already.",
    ("cancelled", "correction"): "Fire {fire} was withdrawn: the clock had been ahead when it was made.",
    ("corrected", None): "The clock was set back from {first} to {last}.",
    ("rewound", None): "The clock was set back, and it goes on from the corrected time.",
    ("rezoned", None): "Its next time moved with newer zone data.",
    ("joined", None): "A {reason} joined as {subject}.",
    ("released", "left"): "Holder {subject} left.",
    ("released", "dead"): "Holder {subject} was found dead.",
    ("released", "lapsed"): "Holder {subject} let its lease lapse.",
    ("session", None): "Session {subject} was described.",
    ("stopped", None): "Session {subject} was stopped.",
}


class Answer(NamedTuple):
    """`cause` is a stable word for programs. The first sentence is the short answer."""

    cause: str
    sentences: list[str]
    fire_id: int | None = None


def last_line(error: str | None) -> str:
    """The line of a traceback that says what went wrong."""
    return (error or "").strip().rpartition("\n")[2]


def explain_event(event: Event, zone: str = "UTC") -> str:
    """One sentence, with its times in `zone`."""
    words = _WORDS.get((event.kind, event.reason)) or _WORDS.get((event.kind, None), "{kind} ({reason}).")
    first, last = ("" if ms is None else format_human(ms, zone) for ms in (event.first, event.last))
    several = (event.occurrences or 1) > 1
    return words.format_map(
        event._asdict()
        | {
            "first": first,
            "last": last,
            "span": f"{event.occurrences:,} occurrences from {first} to {last}" if several else last,
            "merged": ", coalesced after downtime" if several else "",
            "again": f" attempt {event.attempt}" if (event.attempt or 0) > 1 else "",
            "error": f": {last_line(event.error)}" if event.error else ".",
        }
    )


def parse_past_instant(text: str, zone: str, field: str, now_ms: int) -> int:
    """As `parse_instant`, but a time without a full date is the latest such time that has passed."""
    found = parse_instant(text, zone, field, now_ms)
    if found <= now_ms or (parts := take_apart(text)).year is not None or parts.days_ahead is not None:
        return found
    days = 9 * 366 if parts.month is not None else 8 if parts.weekday is not None else 2
    found = now_ms - days * DAY_MS
    while (later := parse_instant(text, zone, field, found)) <= now_ms:
        found = later
    return found


def why(book: Book, schedule_id: int | str, at_ms: int, zone: str | None = None) -> Answer:
    """What became of one time. A whole minute or second stands for the first occurrence within it."""
    view = book.schedule(schedule_id)

    def work(transaction: Transaction) -> Answer:
        (schedule,) = transaction.schedules([view.id]) or [view.record]
        return _Inquiry(transaction, schedule, at_ms, zone or view.zone).answer()

    answer = book.operations.store.read(work)
    if answer.cause in ("overdue", "waiting", "session_cold"):
        answer.sentences.extend(view.warnings)
    return answer


class _Inquiry:
    def __init__(self, transaction: Transaction, schedule: Schedule, at_ms: int, zone: str) -> None:
        self._transaction, self._schedule, self._zone = transaction, schedule, zone
        self._at_ms = at_ms
        self._through_ms = at_ms + next((unit - 1 for unit in (MINUTE_MS, SECOND_MS) if at_ms % unit == 0), 0)
        self._asked = format_human(at_ms, zone)
        self._following = following = first_after(schedule, at_ms - 1)
        self._occurrence = following if following is not None and following <= self._through_ms else None
        if self._occurrence is None and (offset_ms := schedule.offset_ms):  # the time that its fire shows
            following = first_after(schedule, at_ms - offset_ms - 1)
            if following is not None and following + offset_ms <= self._through_ms:
                self._occurrence = following

    def _trail(self) -> Iterator[Event]:
        """Newest first."""
        page = lookups.trail(self._transaction, self._schedule.last_event, _PAGE)
        while page:
            yield from page
            page = lookups.trail(self._transaction, page[-1].id, _PAGE)[1:]

    def _time(self, ms: int) -> str:
        return format_human(ms, self._zone)

    def answer(self) -> Answer:
        """Reads back to the event that accounts for the time, or to the one that shows the state at the time."""
        edited = ended = before = None
        for event in self._trail():
            if (
                event.first is not None
                and event.last is not None
                and self._covers(event.first, event.last, edited)
            ):
                return self._accounted(event)
            by_hand = (event.kind, event.reason) == ("made", "triggered")
            if by_hand and self._occurrence is None and self._at_ms <= event.at <= self._through_ms:
                return self._accounted(event)
            if event.kind == "edited" and event.at >= self._at_ms:
                edited = event
            elif event.kind == "ended":
                ended = event
            elif event.at <= self._at_ms and (event.last or event.kind in ("created", "paused", "resumed")):
                before = event
                break
        return self._unaccounted(edited, ended, before)

    def _covers(self, first: int, last: int, edited: Event | None) -> bool:
        if edited is not None:  # the rule of that time is not kept
            return first <= self._through_ms and last >= self._at_ms
        return self._occurrence is not None and first <= self._occurrence <= last

    def _accounted(self, event: Event) -> Answer:
        told = explain_event(event, self._zone)
        found = self._transaction.fires([event.fire], {}) if event.fire else []
        if not found:
            return Answer("skipped", [f"It did not run for {self._asked}.", told])
        fire, steps = found[0], []
        for step in self._trail():
            if step.id == event.id:
                break
            if step.fire == fire.id and step.kind not in ("absorbed", "adopted"):
                steps.append(step)
        shared = fire.count > 1
        cause = "coalesced" if shared and self._occurrence != fire.occurrence else "ran"
        how = f"was coalesced with other occurrences into fire {fire.id}" if shared else f"got fire {fire.id}"
        ends = (event.first, event.last)
        sure = self._occurrence is not None or any(
            self._at_ms <= (ms or 0) <= self._through_ms for ms in ends
        )
        asked = self._asked if sure or not shared else f"Any occurrence that it had at {self._asked}"
        sentences = [f"{asked} {how}, which {'is' if fire.lane else 'ended as'} {fire.state}.", told]
        starts = [step.at for step in steps if step.kind == "started"]
        grace_ms = self._transaction.limits.grace_ms
        if event.kind == "made" and (late_ms := event.at - fire.due) > grace_ms:
            sentences.append(
                f"It was made {_rough(late_ms)} late: no worker was running, or the machine slept."
            )
        if starts and (waited_ms := starts[-1] - max(fire.due, event.at)) > grace_ms:
            awaited = "its session, which was cold or busy" if fire.action.session else "a worker with room"
            sentences.append(
                f"It waited {_rough(waited_ms)}: for {awaited}, for an earlier fire, or in a pause."
            )
        sentences += [
            f"{self._time(s.at)}: {explain_event(s, self._zone)}" for s in steps[:_MOST_STEPS][::-1]
        ]
        if fire.error:
            sentences.append(f"Its error: {last_line(fire.error)}")
        if fire.state == "waiting":
            cause, waiting = self._waiting(fire)
            sentences.append(waiting)
        elif fire.state in ("missed", "cancelled"):
            causes = {"unreachable": "session_cold", "window": "window_ended"}
            cause = next((causes[s.reason] for s in steps if s.reason in causes), "cancelled")
        return Answer(cause, sentences, fire.id)

    def _waiting(self, fire: Fire) -> tuple[str, str]:
        if fire.lane == HELD:
            if self._schedule.state == "paused":
                return "paused", "It is held while the schedule is paused."
            return "waiting", "It waits for an earlier fire of the schedule to end."
        if fire.ready > self._transaction.wall_ms:
            return "waiting", f"Its next attempt is at {self._time(fire.ready)}."
        if fire.lane == INBOX:
            session = self._transaction.session(fire.action.target)
            if session is not None and session.hosts:
                return "waiting", "It waits for its session to finish its turn."
            return "session_cold", "It waits because its session is cold."
        return "waiting", "It waits for a worker that serves it and has room."

    def _unaccounted(self, edited: Event | None, ended: Event | None, before: Event | None) -> Answer:
        schedule, at_ms, occurrence = self._schedule, self._at_ms, self._occurrence
        start, now_ms = schedule.terms.start, self._transaction.wall_ms
        owed = occurrence is not None and schedule.next is not None and occurrence >= schedule.next

        def no(cause: str, reason: str, *more: str) -> Answer:
            return Answer(
                cause,
                [f"It {'will' if at_ms > now_ms else 'did'} not run at {self._asked}: {reason}.", *more],
            )

        if owed and occurrence is not None:
            if (due_ms := occurrence + schedule.offset_ms) > now_ms:
                return Answer("not_yet", [f"It is not due until {self._time(due_ms)}."])
            fate = {"skip": "is skipped", "latest": "runs, coalesced with any others missed", "all": "runs"}
            then = f"By the missed policy, it {fate[schedule.terms.missed]} when a worker comes to it."
            if schedule.end is not None and schedule.end <= now_ms:
                then = "Its window has ended since, so it will be skipped."
            return Answer(
                "overdue", [f"It has not run for {self._asked}: no worker has come to it yet.", then]
            )
        if at_ms < schedule.created and (occurrence or at_ms) <= schedule.created:
            return no("not_created", f"it was not created until {self._time(schedule.created)}")
        if start is not None and self._through_ms < start:
            return no("before_window", f"its window starts at {self._time(start)}")
        if schedule.end is not None and at_ms >= schedule.end and edited is None:
            return no(
                "window_ended",
                f"its window {'ends' if schedule.end > now_ms else 'ended'} at {self._time(schedule.end)}",
            )
        if ended is not None and ended.at <= (occurrence or at_ms):
            return no("ended", f"it had ended as {ended.reason} at {self._time(ended.at)}")
        if occurrence is None and edited is None:
            following = self._following
            more = [] if following is None else [f"The first one after that is {self._time(following)}."]
            return no("no_occurrence", "its rule has no occurrence then", *more)
        if before is not None and before.kind == "paused":
            how = " after too many failures" if before.reason == "failures" else ""
            return no("paused", f"it was paused{how} at {self._time(before.at)}")
        if before is None and at_ms > schedule.created:
            return Answer("pruned", [f"The history of {self._asked} has been pruned, so it cannot say."])
        if edited is not None:
            return no(
                "no_occurrence", f"it had no occurrence then, before it was edited at {self._time(edited.at)}"
            )
        return no("no_occurrence", "its occurrences had run out, or began only later")


def _rough(ms: int) -> str:
    return format_duration(round(ms, -3))
