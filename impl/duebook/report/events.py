"""The events of the log as users see them. Their words hold users' text, so escape them where they are shown."""

from typing import Any

from duebook.core import records
from duebook.report.views import instant_json
from duebook.report.waits import queue_words
from duebook.time.instants import format_human, format_instant
from duebook.values import session_name

# By kind and reason; a reason of None stands for any other.
_WORDS: dict[tuple[str, str | None], str] = {
    ("created", None): "Created.",
    ("edited", None): "Edited.",
    ("replaced", None): "Its key passed to a new schedule.",
    ("paused", None): "Paused.",
    ("paused", "failures"): "Paused after too many failures in a row.",
    ("paused", "unreadable"): "Set aside, because its stored row is unreadable.",
    ("paused", "reports"): "Paused after too many failed reports in a row.",
    ("resumed", None): "Resumed.",
    ("reopened", None): "Brought back: for a retry or a backfill, or because a wrong clock had ended it.",
    ("sealed", None): "Deleted after it had ended, so nothing can bring it back.",
    ("moved", None): "Moved to session {subject}.",
    ("overdue", None): "It has had no success within its alert-after time.",
    ("ended", "done"): "Ended: it has no occurrence left.",
    ("ended", "expired"): "Expired: its window ended.",
    ("ended", "cancelled"): "Cancelled.",
    ("ended", None): "Ended as {reason}.",
    (
        "skipped",
        "missed",
    ): "Skipped {span}: it was later than its missed policy or max-late allows.",
    (
        "skipped",
        "window",
    ): "Skipped {span}: the window ended before it could run.",
    ("skipped", "overflow"): "Skipped {span}: after downtime, only the newest occurrences are made up.",
    ("skipped", "times"): "Skipped {span}: it had made all the fires that were asked for.",
    ("skipped", "repeated"): "Skipped {span}: it had fired already, before the clock was set back.",
    ("made", None): "Fire {fire} was made for {span}{merged}.",
    ("made", "triggered"): "Fire {fire} was triggered by hand.",
    ("made", "notice"): "Fire {fire} was made to tell the session that the window ended.",
    ("made", "alarm"): "Fire {fire} was made to run the on-failure action.",
    ("made", "rerun"): "Fire {fire} was made to run an earlier fire again.",
    ("made", "backfill"): "Fire {fire} was made by a backfill.",
    ("shifted", None): "Fire {fire} now stands for another of the occurrences that it had coalesced.",
    ("absorbed", None): "Coalesced {span} into fire {fire}, which had not started yet.",
    ("started", None): "Fire {fire} started{again}.",
    ("adopted", None): "Fire {fire} passed to its runner.",
    ("retry", None): "Fire {fire} failed in attempt {attempt}, and waits to try again{error}",
    ("postponed", None): "Fire {fire} asked in attempt {attempt} to be run again later.",
    ("stranded", None): "Fire {fire} could not resume its session, and waits for the session to open{error}",
    ("rearmed", None): "Fire {fire} gets one more try at resuming its session.",
    ("spared", None): "Fire {fire} was held for maintenance, so its max-late counts from now.",
    ("throttled", None): "Fire {fire} was put off: its session has been woken as often as the limit allows.",
    ("killed", None): "Fire {fire} was told to stop.",
    ("dismissed", None): "The failure of fire {fire} was dismissed.",
    ("returned", None): "Fire {fire} was given back untouched, and waits again.",
    ("checked", None): "Fire {fire}'s check woke the session.",
    ("lost", None): "Fire {fire} lost attempt {attempt}: its process died, stalled or was stopped.",
    ("reported", None): "The agent reported on fire {fire}.",
    ("completed", None): "Fire {fire} completed.",
    ("completed", "quiet"): "Fire {fire}'s check found no reason to wake the session.",
    ("delivered", None): "Fire {fire} was delivered to its session.",
    ("failed", None): "Fire {fire} failed.",
    ("failed", "losses"): "Fire {fire} failed: its holder died or stalled too many times.",
    ("failed", "fatal"): "Fire {fire} failed for good, with no retry.",
    ("failed", "postponements"): "Fire {fire} failed: it had put itself off too many times.",
    ("failed", "unreadable"): "Fire {fire} failed: its stored action is unreadable.",
    ("missed", "window"): "Fire {fire} was missed: the window ended while it waited.",
    ("missed", "late"): "Fire {fire} was missed: it waited for longer than its max-late.",
    ("missed", "unreachable"): "Fire {fire} was missed: its session was cold, and the missed policy is skip.",
    ("cancelled", None): "Fire {fire} was cancelled by hand.",
    ("cancelled", "killed"): "Fire {fire} was killed.",
    (
        "cancelled",
        "rescheduled",
    ): "Fire {fire} was withdrawn: the schedule was given another time or a later start.",
    ("cancelled", "deleted"): "Fire {fire} was cancelled with its schedule.",
    ("cancelled", "stopped"): "Fire {fire} was cancelled: its session was stopped.",
    ("cancelled", "satisfied"): "Fire {fire} was cancelled: the check had passed already.",
    ("cancelled", "correction"): "Fire {fire} was withdrawn: the clock had been ahead when it was made.",
    ("corrected", None): "The clock was set back from {first} to {last}.",
    ("rewound", None): "The clock was set back, and it goes on from the corrected time.",
    (
        "uncorrected",
        None,
    ): "The clock leapt from {first} back to {last}, so its step back had been the mistake.",
    ("forwarded", None): "The clock was right again, and it goes on from where it had been.",
    ("held", None): "Maintenance began for {queue}: fires are made, and held.",
    ("freed", None): "Maintenance ended for {queue}.",
    ("limited", None): "The limits of {queue} were changed.",
    ("restored", None): "The store was restored from a backup, and gives out none of its later ids again.",
    ("rezoned", None): "Its next time moved with newer zone data.",
    ("joined", None): "A {reason} joined as {subject}.",
    ("released", "left"): "Holder {subject} left.",
    ("released", "dead"): "Holder {subject} was found dead.",
    ("released", "lapsed"): "Holder {subject} let its lease lapse.",
    ("session", None): "Session {subject} was described.",
    ("stopped", None): "Session {subject} was stopped.",
}


def last_line(error: str | None) -> str:
    """The line of a traceback that says what went wrong."""
    return (error or "").strip().rpartition("\n")[2]


def explain_event(event: records.Event, zone: str = "UTC") -> str:
    """One sentence, with its times in `zone`."""
    words = _WORDS.get((event.kind, event.reason)) or _WORDS.get((event.kind, None), "{kind} ({reason}).")
    first, last = ("" if ms is None else format_human(ms, zone) for ms in (event.first, event.last))
    several = (event.occurrences or 1) > 1
    return words.format_map(
        event._asdict()
        | {
            "subject": session_name(event.subject or ""),
            "queue": queue_words(event.subject or ""),
            "first": first,
            "last": last,
            "span": f"{event.occurrences:,} occurrences from {first} to {last}" if several else last,
            "merged": ", coalesced after downtime" if several else "",
            "again": f" attempt {event.attempt}" if (event.attempt or 0) > 1 else "",
            "error": f": {last_line(event.error)}" if event.error else ".",
        }
    )


def event_json(event: records.Event) -> dict[str, Any]:
    return {
        "id": event.id,
        "at": format_instant(event.at),
        "kind": event.kind,
        "schedule_id": event.schedule,
        "fire_id": event.fire,
        "attempt": event.attempt,
        "first": instant_json(event.first),
        "last": instant_json(event.last),
        "count": event.occurrences,
        "reason": event.reason,
        "subject": event.subject,
        "error": event.error,
    }


class Event:
    """One entry of the log."""

    __slots__ = ("record",)

    def __init__(self, record: records.Event) -> None:
        self.record = record

    @property
    def id(self) -> int:
        return self.record.id

    @property
    def kind(self) -> str:
        return self.record.kind

    @property
    def at_ms(self) -> int:
        return self.record.at

    @property
    def schedule_id(self) -> int | None:
        return self.record.schedule

    def words(self, zone: str = "UTC") -> str:
        return explain_event(self.record, zone)

    def to_json(self) -> dict[str, Any]:
        return event_json(self.record)
