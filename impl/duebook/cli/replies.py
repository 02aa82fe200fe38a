"""A schedule as a command's reply shows it."""

from collections.abc import Sequence

from duebook.book import Book
from duebook.cli.options import wants_json
from duebook.cli.printing import local_zone, print_fields, print_json, say, warn, when
from duebook.report.views import Schedule, instant_json
from duebook.time.instants import format_human, to_datetime
from duebook.time.zones import zone_info

_IN_SUMMARY = ("Check", "Folder", "Except")


def reply(book: Book, schedule: Schedule, heading: str, warnings: Sequence[str] = (), **more: object) -> None:
    """`more` is added to the JSON."""
    warnings = [*schedule.warnings, *warnings]
    if wants_json():
        coming = [instant_json(ms) for ms in schedule.coming_ms()]
        print_json(schedule.to_json() | {"next_fires": coming, **more, "warnings": warnings})
    else:
        say(heading)
        now_ms = schedule.record.created if schedule.change == "created" else book.now_ms()
        print_fields(summary(schedule, now_ms))
    warn(warnings)


def summary(schedule: Schedule, now_ms: int) -> list[tuple[str, object]]:
    """The rule, the next times and the action. A rule that follows the calendar can surprise, so it shows more."""
    record, terms = schedule.record, schedule.record.terms
    times = [when(ms, now_ms, schedule.zone) for ms in schedule.coming_ms()]
    zone_named = schedule.zone in schedule.rule
    surprising = terms.follows_zone
    here = schedule.next_ms and to_datetime(schedule.next_ms, local_zone())
    elsewhere = here and here.utcoffset() != here.astimezone(zone_info(schedule.zone)).utcoffset()
    return [
        ("State", None if schedule.state == "active" else schedule.state),
        ("Resumes", (until_ms := schedule.paused_until_ms) and when(until_ms, now_ms, schedule.zone)),
        ("Rule", schedule.rule if zone_named else f"{schedule.rule} ({schedule.zone})"),
        ("Next", times[0] if times else None),
        (
            "",
            f"here: {format_human(schedule.next_ms, local_zone())}"
            if schedule.next_ms and elsewhere
            else None,
        ),
        *zip(("Then", "", ""), times[1:] if surprising else (), strict=False),
        ("From", terms.start and when(terms.start, now_ms, schedule.zone)),
        ("Until", record.end and when(record.end, now_ms, schedule.zone)),
        ("Times", terms.times and f"{record.made} of {terms.times} made"),
        ("Action", schedule.action),
        *(each for each in schedule.particulars() if each[0] in _IN_SUMMARY),
    ]


def particulars(schedule: Schedule, now_ms: int) -> list[tuple[str, object]]:
    """What `show` adds to the summary."""
    record = schedule.record
    return [
        ("Cron", record.terms.cron),
        *(each for each in schedule.particulars() if each[0] not in _IN_SUMMARY),
        ("Created", when(record.created, now_ms, schedule.zone)),
        ("Last success", record.succeeded and when(record.succeeded, now_ms, schedule.zone)),
        ("Last fire", f"failed, {record.streak} in a row" if record.streak > 1 else record.outcome),
    ]
