import re
from datetime import timedelta

import pytest
from prometheus_client.parser import text_string_to_metric_families

import duebook
from duebook.core.records import Offer
from duebook.store.log import PACK, packed
from support.watching import broken, fine, idle_worker, request


def parsed(text):
    """Each sample's value by its name and its labels' values, as Prometheus's own parser reads them."""
    families = list(text_string_to_metric_families(text))
    assert all(family.type != "unknown" and family.documentation for family in families)
    return {
        " ".join([sample.name.removeprefix("duebook_"), *sample.labels.values()]): sample.value
        for family in families
        for sample in family.samples
    }


def test_outcomes_and_lateness_are_counted(book, clock):
    meter = book.reader.meter()
    book.add(fine, after=10)
    book.add(broken, after=0, max_retries=1)
    book.add(fine, every=100, missed="skip")
    clock.advance(12)
    book.advance(5)
    clock.advance(333)
    book.run_due()
    found = parsed(meter.text())
    expected = {
        "fires_made_total": 2,
        "fires_ended_total completed": 1,
        "fires_ended_total failed": 1,
        "attempts_started_total": 3,
        "attempts_retried_total": 1,
        "occurrences_skipped_total missed": 3,
        "lateness_seconds_bucket task 1.0": 0,
        "lateness_seconds_bucket task 5.0": 1,
        "lateness_seconds_bucket task 30.0": 2,
        "lateness_seconds_bucket task +Inf": 2,
        "lateness_seconds_count task": 2,
        "lateness_seconds_sum task": 2 + 12,
    }
    assert {name: found[name] for name in expected} == expected
    assert parsed(meter.text())["fires_made_total"] == 2


def test_backlog_lost_attempts_and_clock_steps_are_shown(book, clock):
    meter = book.reader.meter()
    book.add_many(duebook.Plan(fine, after=0, queue="reports") for _ in range(3))
    book.add("unknown_task", after=0)
    with idle_worker(book) as sweep:
        sweep(offer=Offer({fine.name: 1}, None, 1, {}, 1))
        clock.advance(7)
        found = parsed(meter.text())
    names = (
        "backlog_fires reports",
        "fires_running",
        "fires_unserved",
        "overdue_seconds",
        "workers",
        "healthy",
    )
    assert [found[name] for name in names] == [2, 1, 1, 7, 1, 0]
    clock.set(clock.now() - timedelta(days=1))
    book.run_due()
    found = parsed(meter.text())
    assert (found["attempts_lost_total"], found["clock_corrections_total"], found["workers"]) == (1, 1, 0)


def test_counters_rise_across_runs_while_history_is_pruned(book, tmp_path):
    book._engine.configure(keep_events=200, prune_batch=10, keep_results_ms=0)
    for done in (20, 40, 60, 80):
        book.add_many(duebook.Plan(fine, after=0) for _ in range(20))
        book.run_due()
        found = parsed(book.reader.meter(tmp_path / "tally.json").text())
        assert (found["fires_ended_total completed"], found["events_unseen_total"]) == (done, 0)
    assert len(book.fires()) < 60
    book.add_many(duebook.Plan(fine, after=0) for _ in range(100))
    book.run_due()
    assert parsed(book.reader.meter(tmp_path / "tally.json").text())["events_unseen_total"] > 0


def test_each_keyed_schedule_has_its_last_success_however_late_it_is_added(book, clock):
    meter, name = book.reader.meter(), "duebook_last_success_timestamp_seconds"
    old = book.add(fine, every=60, key="old")
    book.defer(fine, key="once")
    assert [line for line in meter.text().splitlines() if line.startswith(name)] == [
        f'{name}{{key="old",owner=""}} 0.0'
    ]
    book.add(fine, every=60, key='n"ew', owner="ann")
    book.advance(60)
    book.delete(old)
    found = [line for line in meter.text().splitlines() if line.startswith(name)]
    assert found == [f'{name}{{key="n\\"ew",owner="ann"}} {clock.wall_ms / 1000}']


def test_past_the_cap_a_deleted_schedule_gives_its_place_to_the_next(book, monkeypatch):
    monkeypatch.setattr("duebook.report.metrics.GAUGE_CAP", 2)
    meter, added = book.reader.meter(), [book.add(fine, every=60, key=key) for key in "abcdef"]
    for gone, shown in (([], "ab"), ([0], "bc"), ([1, 3], "ce"), ([2, 4], "f")):
        for index in gone:
            book.delete(added[index])
        assert re.findall(r'key="(.)"', meter.text()) == list(shown)


def test_a_tally_of_another_log_is_not_continued(tmp_path, clock):
    for name, fires in (("old.db", 5), ("new.db", 7), ("newer.db", 2)):
        clock.advance(60)
        with duebook.open(tmp_path / name, clock=clock) as book:
            book.add_many(duebook.Plan(fine, after=0) for _ in range(fires))
            book.run_due()
            assert parsed(book.reader.meter(tmp_path / "tally.json").text())["fires_made_total"] == fires


def test_an_event_that_commits_after_a_later_one_is_counted(postgres_url, clock):
    with duebook.open(postgres_url, clock=clock) as book:
        meter = book.reader.meter()

        def log(event):
            packs = packed([event], clock.wall_ms, [("lost", *[None] * 7)])
            book._engine.store.write(lambda t: t.insert("log", PACK, packs))
            return parsed(meter.text())["attempts_lost_total"]

        assert [log(1), log(3), log(2), log(5)] == [1, 1, 3, 3]
        clock.advance(61)  # by now, event 4 was rolled back
        assert parsed(meter.text())["attempts_lost_total"] == 4


def test_the_command_prints_once_or_listens_on_loopback(cli):
    with duebook.open(cli.store) as book:
        book.add(fine, after=0)
        book.run_due()
    assert parsed(cli.ok("metrics"))["fires_ended_total completed"] == 1
    port = int(re.search(r"127\.0\.0\.1:(\d+)", cli.start("metrics", "--listen", "0").stderr.readline())[1])
    reply = request(port, "/metrics")
    assert reply.headers["Content-Type"].startswith("text/plain; version=0.0.4")
    assert parsed(reply.text)["fires_ended_total completed"] == 1
    assert (request(port, "/metrics", Host="rebound.test").code, request(port, "/").code) == (403, 404)
    assert "cannot be used" in cli.refused("metrics", "--listen", f"localhost:{port}")


@pytest.mark.parametrize("given", ["0.0.0.0:9100", "70000", "http", "-1"])
def test_only_a_loopback_port_is_accepted(cli, given):
    assert "is not a port on 127.0.0.1" in cli.refused("metrics", f"--listen={given}")
