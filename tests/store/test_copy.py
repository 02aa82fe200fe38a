import json
import os
import subprocess
import sys
import tracemalloc
from contextlib import closing

import pytest

from duebook.core.plan import Action, Plan, Terms
from duebook.core.records import Outcome
from duebook.errors import Refused
from duebook.store import copying, open_store
from duebook.store.copying import copy_store
from support.postgres import in_new_schema
from support.stores import LEASE_MS, add, contents, every, once, operations, step


@pytest.fixture
def elsewhere(location, postgres_server, tmp_path):
    """Places for more stores: of the other kind, and then of the same kind."""
    places = [in_new_schema(postgres_server.url), str(tmp_path / "other.db")]
    return places[:: -1 if "://" in location else 1]


def live_a_little(book, clock):
    book.configure(keep_events=5000)
    book.set_fact("boot", "7")
    book.store.write(lambda t: t.query("INSERT INTO targets VALUES (1, 'json://localhost', '{}')"))
    book.use_zone_data("2026a")
    book.describe_session("chat", '{"argv": ["resume"]}', "laptop", False)
    book.add([once(payload=f"\0é{n}" * n**2, key=f"key{n}", owner="me") for n in range(30)])
    book.add(
        [Plan(Terms("cron", Action("job"), cron="* * * * *", zone="Asia/Tokyo")), every(7000, jitter_ms=500)]
    )
    add(book, once(Action("prompt", "chat"), creator="chat"))
    book.set_queue("default", rate=100)
    clock.advance(600)
    started = step(book, room=25)
    for fire, attempt in started[:9]:
        book.append_output(fire, attempt, 0, bytes(range(256)))
        book.append_output(fire, attempt, 300, b"more")
    outcomes = [
        Outcome(*each, ("ok", "failed")[n % 2], "result", "error", n) for n, each in enumerate(started)
    ]
    book.settle("worker", LEASE_MS, outcomes[:20])
    book.pause(32)


def duebook(*arguments, **settings):
    command = [sys.executable, "-c", "from duebook.cli import main; main()", *arguments]
    return subprocess.run(command, **{"capture_output": True, "text": True, **settings})


def test_there_and_back_is_equal_to_the_original(book, clock, elsewhere, monkeypatch):
    monkeypatch.setattr(copying, "PAGE_ROWS", 7)
    live_a_little(book, clock)
    original, seen = contents(book.store), []
    assert all(original.values())
    with closing(open_store(elsewhere[0])) as there, closing(open_store(elsewhere[1])) as back:
        counts = copy_store(book.store, there, lambda *progress: seen.append(progress))
        copy_store(there, back)
        assert contents(back) == contents(there) == contents(book.store) == original
    assert counts.pop("events") == len(book.events())
    assert counts == {table: len(original[table]) for table in counts}
    assert seen == sorted(seen) and seen[-1] == (sum(counts.values()),) * 2


def test_a_copy_goes_on_as_the_original_would(book, clock, elsewhere):
    live_a_little(book, clock)
    with closing(operations(elsewhere[0], clock)) as copy:
        copy_store(book.store, copy.store)
        clock.advance(3600)
        for each in (book, copy):
            add(each, once())
            step(each, "heir", settle=step(each, "heir"))
        assert contents(copy.store) == contents(book.store)


def test_a_lease_does_not_hold_in_the_other_kind_of_store(location, elsewhere):
    with closing(operations(location)) as book, closing(operations(elsewhere[0])) as copy:
        add(book, once())
        step(book, lease_ms=10**9)
        copy_store(book.store, copy.store)
        assert step(copy, "heir") == [(1, 2)]


def test_what_is_written_during_a_copy_is_left_out_whole(book, elsewhere):
    add(book, once())
    with closing(operations(elsewhere[0])) as copy:
        copy_store(book.store, copy.store, lambda *progress: add(book, once()))
        assert (len(copy.schedules()), len(copy.events())) == (1, 1)


def test_a_target_that_is_in_use_is_refused_untouched(book, elsewhere):
    add(book, once())
    with closing(operations(elsewhere[0])) as target:
        target.describe_session("chat", None, "", False)
        before = contents(target.store)
        with pytest.raises(Refused, match="already has sessions"):
            copy_store(book.store, target.store)
        assert contents(target.store) == before


def test_an_interrupted_copy_can_be_run_again(book, clock, elsewhere):
    def interrupt(done, total):
        if done == total:
            raise KeyboardInterrupt

    live_a_little(book, clock)
    with closing(open_store(elsewhere[0])) as target:
        with pytest.raises(KeyboardInterrupt):
            copy_store(book.store, target, interrupt)
        copy_store(book.store, target)
        assert contents(target) == contents(book.store)


def test_large_rows_are_copied_in_bounded_memory(book, elsewhere, monkeypatch):
    monkeypatch.setattr(copying, "PAGE_BYTES", 200_000)
    book.add([once(payload=str(n) * 50_000) for n in range(100, 200)])
    with closing(open_store(elsewhere[0])) as target:
        tracemalloc.start()
        copy_store(book.store, target)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 3_000_000  # of 15,000,000


def test_the_command_waits_for_workers_to_stop_unless_told(location, elsewhere, postgres_server):
    with closing(operations(location)) as book:
        add(book, once())
        step(book, lease_ms=10**9)
    refused = duebook("copy", location, elsewhere[0])
    assert (refused.returncode, "--live" in refused.stderr) == (2, True)
    copied = duebook("copy", location, elsewhere[0], "--live", "--json")
    assert json.loads(copied.stdout)["fires"] == 1
    assert postgres_server.password not in refused.stderr + copied.stdout + copied.stderr


def test_the_command_does_not_invent_a_mistyped_source(location, tmp_path):
    refused = duebook("copy", location, str(tmp_path / "new.db"))
    assert (refused.returncode, os.listdir(tmp_path)) == (2, [])


@pytest.mark.skipif(os.name != "posix", reason="needs a terminal")
def test_the_command_shows_a_bar_in_a_terminal(tmp_path):
    with closing(operations(str(tmp_path / "old.db"))) as book:
        add(book, once())
    screen, terminal = os.openpty()
    settings = {"capture_output": False, "stdout": subprocess.PIPE, "stderr": terminal, "cwd": tmp_path}
    copied = duebook("copy", "old.db", "new.db", **settings)
    os.close(terminal)
    assert "100%" in os.read(screen, 1 << 16).decode()
    os.close(screen)
    assert copied.stdout.endswith("new.db (schedules: 1, fires: 0, events: 1).\n")
