"""Why a schedule did or did not run at some time, from its trail of events.

The sentences hold users' text, so escape them where they are shown.
"""

from collections.abc import Iterator
from typing import NamedTuple

import attrs

from duebook.core.occurrences import first_after
from duebook.core.records import Event, Fire, Schedule
from duebook.report.events import explain_event, last_line
from duebook.report.waits import waits_for
from duebook.store import browsing, lookups
from duebook.store.transaction import Transaction
from duebook.time.describe import describe_exclusions
from duebook.time.durations import MINUTE_MS, SECOND_MS, format_duration
from duebook.time.instants import format_human, to_datetime

_PAGE = 500
_MOST_STEPS = 20
_DOWNTIME = "no worker was running, or the machine slept"
_HELD_UP = {"resumed": "the schedule was paused until", "created": "the schedule was not created until"}


class Answer(NamedTuple):
    """`cause` is a stable word for programs. The first sentence is the short answer."""

    cause: str
    sentences: list[str]
    fire_id: int | None = None


def why(transaction: Transaction, schedule: Schedule, at_ms: int, zone: str) -> Answer:
    """What became of one time. A whole minute or second stands for the first occurrence within it."""
    answer = (inquiry := _Inquiry(transaction, schedule, at_ms, zone)).answer()
    answer.sentences.extend(inquiry.replays())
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
            sentences = [f"It did not run for {self._asked}.", told]
            if event.reason == "missed":
                due = self._occurrence or event.last or event.at
                sentences.append(f"It was late because {self._delay(due, event, _DOWNTIME)}.")
                if (max_late_ms := self._schedule.terms.max_late_ms) is not None:
                    sentences.append(f"Its max-late is {format_duration(max_late_ms)}.")
            return Answer("skipped", sentences)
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
        starts = [step for step in steps if step.kind == "started"]
        grace_ms = self._transaction.limits.grace_ms
        if event.kind == "made" and (late_ms := event.at - fire.due) > grace_ms:
            sentences.append(
                f"It was made {_rough(late_ms)} late: {self._delay(fire.due, event, _DOWNTIME)}."
            )
        if starts and (waited_ms := starts[-1].at - (since := max(fire.due, event.at))) > grace_ms:
            awaited = "its session was cold or busy" if fire.action.session else "no worker had room for it"
            limits = "its lock or its queue" if fire.action.lock else "its queue"
            otherwise = f"{awaited}, an earlier fire had not ended, or {limits} held it back"
            sentences.append(f"It waited {_rough(waited_ms)}: {self._delay(since, starts[-1], otherwise)}.")
        sentences += [
            f"{self._time(s.at)}: {explain_event(s, self._zone)}" for s in steps[:_MOST_STEPS][::-1]
        ]
        if fire.error:
            sentences.append(f"Its error: {last_line(fire.error)}")
        if fire.state == "waiting":
            cause, waiting = self._waiting(fire)
            sentences.append(waiting)
        elif fire.state in ("missed", "cancelled"):
            causes = {"unreachable": "session_cold", "window": "window_ended", "late": "too_late"}
            cause = next((causes[s.reason] for s in steps if s.reason in causes), "cancelled")
        return Answer(cause, sentences, fire.id)

    def _delay(self, since_ms: int, until: Event, otherwise: str) -> str:
        """Why nothing happened from `since_ms` to an event: what the trail shows, or `otherwise`."""
        for event in self._trail():
            if event.at <= since_ms:
                break
            if event.id < until.id and event.kind in _HELD_UP:
                then = (
                    f"; after that, {otherwise}"
                    if until.at - event.at > self._transaction.limits.grace_ms
                    else ""
                )
                return f"{_HELD_UP[event.kind]} {self._time(event.at)}{then}"
        return otherwise

    def _waiting(self, fire: Fire) -> tuple[str, str]:
        cause, words = waits_for(self._transaction, fire.id, self._zone) or ("worker", "a worker")
        cold = cause == "session" and not any(
            h.serves(fire.action.session) for h in self._transaction.holders
        )
        return (
            "session_cold" if cold else "paused" if cause == "pause" else "waiting",
            f"It waits for {words}.",
        )

    def _excluded(self) -> tuple[str, str] | None:
        """The range of excluded dates that took an occurrence from the time asked about."""
        terms, day = self._schedule.terms, str(to_datetime(self._at_ms, self._schedule.terms.zone).date())
        found = next((dates for dates in terms.exclude if dates[0] <= day <= dates[1]), None)
        if found is None or (whole := attrs.evolve(terms, exclude=()).recurrence) is None:
            return None
        instant = whole.after(self._at_ms - self._schedule.offset_ms - 1, self._schedule.anchor)
        return found if instant is not None and instant <= self._through_ms else None

    def replays(self) -> list[str]:
        last = self._through_ms + self._schedule.offset_ms
        found = browsing.replays(self._transaction, self._schedule.id, self._at_ms, last, _MOST_STEPS)
        return [f"Fire {fire} is a {kind} of that time ({state})." for fire, kind, state in found[::-1]]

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
            if (max_late_ms := schedule.terms.max_late_ms) is not None:
                limit = (
                    f"{self._time(due_ms + max_late_ms)}, by its max-late of {format_duration(max_late_ms)}"
                )
                passed = due_ms + max_late_ms < now_ms
                then = (
                    f"It will be skipped: it had to start by {limit}."
                    if passed
                    else f"It may start until {limit}."
                )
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
        if occurrence is None and edited is None and (dates := self._excluded()):
            return no("excluded", f"it excludes {describe_exclusions((dates,))}")
        if occurrence is None and edited is None:
            following = self._following
            more = [] if following is None else [f"The first one after that is {self._time(following)}."]
            return no("no_occurrence", "its rule has no occurrence then", *more)
        if before is not None and before.kind == "paused":
            until = schedule.resume_at if (schedule.resume_at or 0) > before.at else None
            if until is not None and at_ms >= until and occurrence is not None and schedule.state == "paused":
                if at_ms > now_ms:
                    return Answer(
                        "not_yet", [f"It is not due until {self._time(occurrence + schedule.offset_ms)}."]
                    )
                return Answer("overdue", [f"It has not run for {self._asked}: no worker has come to it yet."])
            how = " after too many failures" if before.reason in ("failures", "reports") else ""
            ends = "" if until is None else f", until {self._time(until)}"
            return no("paused", f"it was paused{how} at {self._time(before.at)}{ends}")
        if before is None and at_ms > schedule.created:
            return Answer("pruned", [f"The history of {self._asked} has been pruned, so it cannot say."])
        if edited is not None:
            return no(
                "no_occurrence", f"it had no occurrence then, before it was edited at {self._time(edited.at)}"
            )
        return no("no_occurrence", "its occurrences had run out, or began only later")


def _rough(ms: int) -> str:
    return format_duration(round(ms, -3))
