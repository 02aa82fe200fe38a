"""A schedule as a command's reply shows it."""

import shlex
from collections.abc import Sequence

from duebook.book import Book
from duebook.cli.options import wants_json
from duebook.cli.printing import local_zone, print_fields, print_json, say, warn, when
from duebook.core.occurrences import first_after
from duebook.report.views import Schedule, action_words, instant_json
from duebook.time.durations import format_duration
from duebook.time.instants import format_human

_TIMES_SHOWN = 4


def reply(book: Book, schedule: Schedule, heading: str, warnings: Sequence[str] = (), **more: object) -> None:
    """`more` is added to the JSON."""
    warnings = [*schedule.warnings, *warnings]
    if wants_json():
        coming = [instant_json(ms) for ms in coming_times(schedule)]
        print_json(schedule.to_json() | {"next_fires": coming, **more, "warnings": warnings})
    else:
        say(heading)
        now_ms = schedule.record.created if schedule.change == "created" else book.operations.now()
        print_fields(summary(schedule, now_ms))
    warn(warnings)


def coming_times(schedule: Schedule) -> list[int]:
    record, times = schedule.record, schedule.record.terms.times
    wanted = _TIMES_SHOWN if times is None else min(_TIMES_SHOWN, times - record.made)
    found: list[int] = []
    occurrence = record.next
    while occurrence is not None and len(found) < wanted:
        found.append(occurrence + record.offset_ms)
        occurrence = first_after(record, occurrence)
    return found


def summary(schedule: Schedule, now_ms: int) -> list[tuple[str, object]]:
    """The rule, the next times and the action. A cron rule is the one that can surprise, so it shows more times."""
    record, terms, shown = schedule.record, schedule.record.terms, schedule.to_json()
    times = [when(ms, now_ms, schedule.zone) for ms in coming_times(schedule)]
    check, zone_named = shown.get("check"), schedule.zone in schedule.rule
    elsewhere = local_zone() != schedule.zone
    return [
        ("State", None if schedule.state == "active" else schedule.state),
        ("Rule", schedule.rule if zone_named else f"{schedule.rule} ({schedule.zone})"),
        ("Next", times[0] if times else None),
        (
            "",
            f"here: {format_human(record.next_due, local_zone())}" if record.next_due and elsewhere else None,
        ),
        *zip(("Then", "", ""), times[1:] if terms.cron else (), strict=False),
        ("From", terms.start and when(terms.start, now_ms, schedule.zone)),
        ("Until", record.end and when(record.end, now_ms, schedule.zone)),
        ("Times", terms.times and f"{record.made} of {terms.times} made"),
        ("Action", schedule.action),
        ("Check", check and f"{shlex.join(check['command'])} (wakes on {check['wake']})"),
        ("Folder", shown.get("cwd") and f"{shown['cwd']}{' (sandbox)' if shown['sandbox'] else ''}"),
    ]


def policies(schedule: Schedule, now_ms: int) -> list[tuple[str, object]]:
    record, terms, action = schedule.record, schedule.record.terms, schedule.record.terms.action
    return [
        ("Cron", terms.cron),
        ("Label", terms.label),
        ("Key", record.key),
        ("Owner", record.owner),
        ("Delivery", action.delivery if action.session else None),
        ("Queue", action.queue),
        ("Machine", action.machine or None),
        ("Missed", terms.missed),
        ("Overlap", terms.overlap),
        ("Jitter", format_duration(terms.jitter_ms) if terms.jitter_ms else None),
        ("Retries", action.retries),
        ("Timeout", action.timeout_ms and format_duration(action.timeout_ms)),
        ("Pause after", terms.pause_after and f"{terms.pause_after} failures in a row"),
        ("On failure", terms.on_failure and action_words(terms.on_failure, terms.on_failure_payload)),
        ("Created", when(record.created, now_ms, schedule.zone)),
        ("Created by", record.creator and f"session {record.creator}"),
        ("Last fire", f"failed, {record.streak} in a row" if record.streak > 1 else record.outcome),
    ]
