"""An add takes one round trip and a step three, and each stores what the ordinary way would."""

import time
from contextlib import closing

import pytest

import duebook
from duebook.core.records import Holder, Offer, Outcome
from duebook.store.doorbell import Doorbell
from duebook.store.postgres import lone_add
from duebook.store.postgres import store as postgres_store
from duebook.store.postgres.wire import Wire


@pytest.fixture
def book(postgres_url, monkeypatch):
    # So that a busy machine cannot make an estimate of the server's clock miss.
    monkeypatch.setattr(lone_add, "EARLY_MS", 5000)
    monkeypatch.setattr(lone_add, "LATE_MS", 5000)
    monkeypatch.setattr(postgres_store, "AHEAD_MS", 5000)
    with duebook.open(postgres_url) as opened:
        opened.add("first", after=3600)
        yield opened


@pytest.fixture
def trips(monkeypatch):
    made, collect = [], Wire._collect
    monkeypatch.setattr(Wire, "_collect", lambda *a, **k: (made.append(1), collect(*a, **k))[1])

    def count(call):
        made.clear()
        result = call()
        return len(made), result

    return count


@pytest.mark.parametrize(
    "options",
    [
        {"after": 0},
        {"after": "1h", "arguments": {"text": "\0é" * 1000}, "lock": "a", "priority": 3, "owner": "ann"},
        {"cron": "0 9 * * *", "tz": "Asia/Tokyo", "label": "?1 'quoted'", "alert_after": "2d"},
    ],
)
def test_an_add_takes_one_and_returns_what_it_stored(book, trips, options):
    count, added = trips(lambda: book.add("work", **options))
    assert (count, added.id, added.change) == (1, 2, "created")
    assert (added.work, added.particulars()) == (book.schedule(2).work, book.schedule(2).particulars())
    assert (added.next_fire, added.record.last_event) == (book.schedule(2).next_fire, 2)
    assert [event["kind"] for event in book.events(added)] == ["created"]
    assert book.add_many([duebook.Plan("work", **options)]) == [3]
    assert book.check() == []


def test_it_wakes_the_workers(book):
    with closing(Doorbell()) as doorbell:
        stop = book._engine.store.listen(doorbell, None)
        assert doorbell.wait(60)
        book.defer("work")
        assert doorbell.wait(60)
        stop()


@pytest.mark.parametrize("error_ms", [-3_600_000, 3_600_000])
def test_a_wrong_estimate_of_the_servers_clock_is_never_stored(book, error_ms):
    book._engine.store._clock_offset_ms += error_ms
    added = book.add("work", after=0)
    assert added.id == 2 and abs(added.created_at.timestamp() - time.time()) < 60


def test_a_clock_that_has_gone_back_is_still_corrected(book):
    book._engine.store.write(lambda transaction: transaction.query("UPDATE marks SET mark = mark + 86400000"))
    book.add("work", after=0)
    assert "corrected" in [event["kind"] for event in book.events()]


def test_new_limits_cost_one_ordinary_add(book, trips):
    book.keep_history(5000)
    assert [trips(lambda: book.add("work", after=0))[0] for _ in range(2)] == [4, 1]


def test_jitter_which_depends_on_the_id_is_stored_right(book):
    book.add("work", every="1h", jitter="30m")
    assert book.check() == []


def test_a_look_takes_one_and_a_step_three(book, trips):
    engine, me = book._engine, Holder("worker")
    usual = {"probe": lambda holder: "alive", "offer": Offer({"work": 1}, None, 10, {}, 10)}

    def step(*started):
        outcomes = [Outcome(fire.id, fire.attempt, "ok") for fire in started]
        return trips(lambda: engine.step(me, 60_000, outcomes=outcomes, sweep=100, **usual))

    step()
    assert [trips(lambda: engine.peek(me, **usual))[0] for _ in range(2)] == [3, 1]
    started = []
    for _ in range(2):
        book.add("work", after=0, key=str(len(started)))
        book.add("work", after=4.5, key=f"later {len(started)}")  # read ahead, but not due
        count, stepped = step()
        assert (count, len(stepped.started)) == (3, 1)
        started += stepped.started
    count, stepped = step(*started)  # one is kept from the last step, and the other must be loaded
    assert (count, stepped.accepted) == (3, [True, True])
    assert book.check() == []


def test_a_read_that_asks_for_more_than_it_did_is_run_again_on_one_snapshot(book):
    def read(more):
        isolation = "SELECT current_setting('transaction_isolation')"
        return book._engine.store.read(lambda t: (t.first_wake(), more and t.query(isolation)))

    wake = book.schedule(1).next_ms
    assert [read(False), read(False), read(True)] == [(wake, False)] * 2 + [(wake, [("repeatable read",)])]
