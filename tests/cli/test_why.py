"""`duebook show --at`, over histories made with a manual clock."""

import re

import pytest

import duebook
from duebook.core.records import Event
from duebook.report.events import explain_event
from duebook.time.instants import format_instant, parse_instant
from duebook.time.past import parse_past_instant
from support.docs import ROOT


@duebook.task
def tick_for_why():
    pass


@pytest.fixture
def clock():
    return duebook.ManualClock("2020-03-02T07:10Z")


@pytest.fixture
def book(cli, clock):
    with duebook.open(cli.store, clock=clock) as book:
        yield book


@pytest.fixture
def why(cli):
    def ask(time, day="2020-03-02"):
        answer = cli.json("show", 1, "--at", f"{day} {time}")["why"]
        return f"{answer['cause']}: {' '.join(answer['sentences'])}"

    return ask


def test_times_that_ran_or_were_never_due(book, why):
    book.add(tick_for_why, cron="0 * * * *", start="2020-03-02T08:30Z", until="2020-03-02T10:30Z")
    book.advance("5h")
    assert why("07:00").startswith("not_created:")
    assert why("08:00").startswith("before_window:")
    assert why("09:00").startswith("ran:") and "completed" in why("09:00")
    assert why("09:30").startswith("no_occurrence:") and "10:00" in why("09:30")
    assert why("11:00").startswith("window_ended:")


@pytest.mark.parametrize(
    ("missed", "cause", "words"),
    [("skip", "skipped", "no worker was running"), ("latest", "ran", "1m5s late")],
)
def test_a_short_outage_over_an_occurrence_is_never_silent(book, clock, why, missed, cause, words):
    book.add(tick_for_why, cron="30 8 * * *", missed=missed)
    book.advance("1h19m47s")
    clock.advance("1m18s")
    assert why("08:30").startswith("overdue:") and "No worker is running" in why("08:30")
    book.run_due()
    assert why("08:30").startswith(cause) and words in why("08:30")


def test_a_leap_of_years_is_one_coalesced_fire(book, clock, why, cli):
    book.add(tick_for_why, every=1)
    clock.advance("3650d")
    book.run_due()
    assert [fire["coalesced"] for fire in cli.json("fires")] == [3650 * 86400]
    assert why("09:00").startswith("coalesced:") and "315,360,000 coalesced" in cli.ok("fires")


def test_a_minute_stands_for_the_occurrence_within_it(book, clock, why):
    clock.advance(23.5)
    book.add(tick_for_why, every="1h")
    book.advance("2h")
    assert why("08:10").startswith("ran:") and why("08:11").startswith("no_occurrence:")


def test_a_pause_an_edit_and_a_deletion(book, why):
    book.add(tick_for_why, cron="0 * * * *")
    for step in (book.pause, book.resume, lambda id: book.edit(id, cron="30 * * * *"), book.delete):
        book.advance("1h")
        step(1)
    book.advance("2h")
    causes = [why(time).partition(":")[0] for time in ("08:00", "09:00", "09:30", "10:00", "10:30", "11:30")]
    assert causes == ["ran", "paused", "no_occurrence", "ran", "ran", "ended"]


@pytest.mark.parametrize("missed", ["skip", "latest"])
def test_a_cold_session(book, why, missed):
    book.add(duebook.Prompt("s", "hi"), cron="0 8 * * *", missed=missed)
    book.advance("2h")
    assert why("08:00").startswith("session_cold:")


def test_a_window_that_ended_in_downtime(book, clock, why):
    book.add(tick_for_why, cron="0 8 * * *", duration="2h")
    clock.advance("3h")
    book.run_due()
    assert "window ended" in why("08:00")


def test_pruned_history_is_not_guessed_at(book, why):
    book._engine.configure(keep_events=20, prune_batch=5)
    book.add(tick_for_why, every="1m")
    book.advance("1h")
    assert why("07:15").startswith("pruned:") and why("08:09").startswith("ran:")


def test_a_time_still_to_come(book, why):
    book.add(tick_for_why, cron="0 9 * * *")
    assert why("09:00", day="2090-01-01").startswith("not_yet:")


@pytest.mark.parametrize(
    ("text", "instant"),
    [
        ("09:00", "2020-03-02T09:00:00Z"),
        ("13:00", "2020-03-01T13:00:00Z"),
        ("friday 9am", "2020-02-28T09:00:00Z"),
        ("tomorrow 9am", "2020-03-03T09:00:00Z"),
    ],
)
def test_a_time_without_a_date_is_the_latest_that_has_passed(text, instant):
    now_ms = parse_instant("2020-03-02T12:00Z", None, "now")
    assert format_instant(parse_past_instant(text, "UTC", "--at", now_ms)) == instant


def test_a_jittered_or_triggered_fire_is_found_at_the_time_that_it_ran(book, why):
    due = book.add(tick_for_why, cron="0 8 * * *", jitter="50m").next_fire
    book.advance("3h")
    book.trigger(1)
    book.run_due()
    assert due.minute > 0 and why(f"{due:%H:%M}").startswith("ran:")
    assert why("10:10").startswith("ran:") and "triggered by hand" in why("10:10")


def test_an_edit_invents_no_occurrence_inside_a_coalesced_span(book, clock, why):
    book.add(tick_for_why, cron="0 9 * * *")
    clock.advance("3d")
    book.run_due()
    book.edit(1, label="renamed")
    assert "Any occurrence" in why("15:37") and "Any occurrence" not in why("09:00")


def test_yesterday_can_be_asked_about():
    now_ms = parse_instant("2020-03-02T07:10Z", None, "now")
    assert (
        format_instant(parse_past_instant("Yesterday 9am", "UTC", "--at", now_ms)) == "2020-03-01T09:00:00Z"
    )


def test_an_excluded_day_and_a_pause_with_an_end(book, why, cli):
    book.add(tick_for_why, every="1d", start="2020-03-02T09:00Z", exclude=["2020-03-03..2020-03-04"])
    book.advance("3d3h")
    book.pause(1, until="2020-03-06")
    assert "Resumes" in cli.ok("show", 1) and "every day at 09:00" in cli.ok("show", 1)
    book.advance("3d")
    assert why("09:00", "2020-03-04").startswith("excluded:") and "2020-03-03 to" in why(
        "09:00", "2020-03-04"
    )
    assert why("10:00", "2020-03-04").startswith("no_occurrence:")
    assert why("09:00", "2020-03-06").startswith("paused:") and "until Sat" in why("09:00", "2020-03-06")
    assert why("09:00", "2020-03-07").startswith("ran:")


def test_an_occurrence_past_its_max_late_and_its_backfill(book, clock, why):
    book.add(tick_for_why, cron="0 8 * * *", max_late="2h")
    clock.advance("3h")
    assert "it had to start by Mon 2020-03-02 10:00:00 UTC" in why("08:00")
    book.run_due()
    assert why("08:00").startswith("skipped:") and "max-late is 2h" in why("08:00")
    book.backfill(1, start="2020-03-02T00:00Z", until="2020-03-02T09:00Z")
    book.run_due()
    assert why("08:00").endswith("Fire 1 is a backfill of that time (completed).")


def test_every_event_of_the_specification_has_words():
    table = (
        (ROOT / "model/SPEC.md")
        .read_text(encoding="utf-8")
        .partition("| Event | Logged by")[2]
        .partition("<!--")[0]
    )
    rows = re.findall(r"^\| `(\w+)` \|(.*)", table, re.MULTILINE)
    logged = [(kind, reason) for kind, rest in rows for reason in re.findall(r"`(\w+)`", rest) or [None]]
    events = [Event(1, 0, kind, 1, 1, 1, 0, 0, 1, reason, "x") for kind, reason in logged]
    assert len(events) > 60 and [e for e in events if explain_event(e).startswith(f"{e.kind} (")] == []
