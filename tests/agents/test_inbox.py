import asyncio
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import duebook
from duebook.errors import StoreUnavailable
from support.jobs import PATIENCE_S, until

MONITOR = {"prompt": "look", "every_seconds": 600, "max_duration_seconds": 7200}


def remind(book, text="now", session="s1", **options):
    return book.add(duebook.Prompt(session, text, **options), after=0)


def test_a_reminder_left_over_a_restart_arrives_once(location, clock):
    with duebook.open(location, clock=clock) as book:
        duebook.Tools(book, "s1").schedule_create(prompt="water the fern", after_seconds=60)
    clock.advance("400d")
    with duebook.open(location, clock=clock) as book:
        book.run_due()
        assert duebook.Tools(book, "s1").schedule_list()["schedules"][0]["status"] == "overdue"
    texts = []
    for session in ("s2", "s1", "s1"):
        with (
            duebook.open(location, clock=clock) as book,
            duebook.Inbox(book, session) as inbox,
            inbox.receive(0) as deliveries,
        ):
            texts.append([each.text for each in deliveries])
    assert [len(each) for each in texts] == [0, 1, 0]
    assert 'occurrence_at: 2030-01-01T00:01:00Z\nprompt: "water the fern"' in texts[1][0]


def test_follow_ups_coalesce_while_the_session_is_busy(tools, inbox, clock):
    tools.cron_create(**MONITOR)
    for _ in range(3):
        clock.advance("10m")
        assert inbox.take("step") == []
    (delivery,) = inbox.take()
    assert "coalesced_count: 3" in delivery.text.splitlines()


def test_each_boundary_gets_its_own_deliveries(book, inbox):
    for delivery in ("followup", "steer", "interrupt"):
        remind(book, delivery=delivery)
    taken = [[each.schedule_id for each in inbox.take(boundary)] for boundary in ("tool", "step", "idle")]
    assert taken == [[3], [2], [1]]


def test_downtime_is_skipped_and_logged(book, tools, clock):
    tools.cron_create(**MONITOR)
    clock.advance("35m")
    with duebook.Inbox(book, "s1") as inbox:
        assert inbox.take() == []
    assert [event["count"] for event in book.events(1) if event["kind"] == "skipped"] == [3]


def test_a_prompt_comes_again_until_it_is_acknowledged(book):
    remind(book)
    with duebook.Inbox(book, "s1") as inbox:
        with pytest.raises(ZeroDivisionError), inbox.receive(0):
            raise ZeroDivisionError
        (left,) = inbox.take()
        assert inbox.take() == []
    with duebook.Inbox(book, "s1") as inbox:
        (again,) = inbox.take()
        assert (again.fire_id, again.attempt, again.text) == (left.fire_id, 3, left.text)
        assert (inbox.acknowledge(left), inbox.acknowledge(again)) == (False, True)
    assert (book.fire(1).state, book.fire(1).record.losses) == ("delivered", 0)


DOOMED_HOST = """
import duebook, sys
inbox = duebook.Inbox(duebook.open(sys.argv[1]), "s1", lease="1h").__enter__()
print(inbox.wait()[0].fire_id, flush=True)
sys.stdin.read()
"""


def test_a_killed_hosts_fire_comes_again_without_waiting_out_its_lease(location):
    with duebook.open(location) as book:
        remind(book)
        command = [sys.executable, "-c", DOOMED_HOST, location]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as host:
            fire_id = int(host.stdout.readline())
            with duebook.Inbox(book, "s1") as rival:
                assert rival.take() == []
            host.send_signal(getattr(signal, "SIGKILL", signal.SIGTERM))
        with duebook.Inbox(book, "s1") as inbox:
            (again,) = inbox.take()
    assert (again.fire_id, again.attempt) == (fire_id, 2)
    assert "cut short" in again.text


@pytest.mark.parametrize("operation", ["step", "settle"])
def test_a_commit_whose_reply_is_lost_strands_no_prompt(book, inbox, monkeypatch, operation):
    real, caller = getattr(book._engine, operation), threading.current_thread()

    def unanswered(*arguments, **options):
        if threading.current_thread() is not caller:
            return real(*arguments, **options)
        if operation == "step":
            real(*arguments, **options)
        raise StoreUnavailable("store_unavailable", "The line dropped.")

    remind(book)
    with monkeypatch.context() as patch, pytest.raises(StoreUnavailable):
        patch.setattr(book._engine, operation, unanswered)
        inbox.acknowledge(inbox.take())
    inbox.acknowledge(inbox.take())
    assert book.fire(1).state == "delivered"


def test_two_hosts_of_one_session_share_no_prompt(location):
    def drain(inbox):
        taken = []
        while book.schedules() or not added.is_set():
            with inbox.receive(0.05) as deliveries:
                taken += [each.schedule_id for each in deliveries]
        return taken

    added = threading.Event()
    with (
        duebook.open(location) as book,
        duebook.Inbox(book, "s1") as one,
        duebook.Inbox(book, "s1") as other,
        ThreadPoolExecutor() as pool,
    ):
        futures = [pool.submit(drain, inbox) for inbox in (one, one, other)]
        ids = [remind(book).id for _ in range(30)]
        added.set()
        assert sorted(each for future in futures for each in future.result()) == ids


def test_a_wait_is_woken_by_a_commit_and_not_by_polling(location, monkeypatch):
    monkeypatch.setattr("duebook.worker.loop.POLL_S", 3600)
    with (
        duebook.open(location) as book,
        duebook.open(location) as other,
        ThreadPoolExecutor() as pool,
        duebook.Inbox(book, "s1", lease="3h") as inbox,
    ):
        waiting = pool.submit(inbox.wait)
        assert inbox.wait(0.1) == []
        remind(other)
        assert len(waiting.result(PATIENCE_S)) == 1


def test_asking_when_nothing_is_due_writes_nothing(book, tools, inbox, monkeypatch):
    tools.cron_create(**MONITOR)
    writes = []
    monkeypatch.setattr(book._engine.store, "write", writes.append)
    assert inbox.take() == inbox.wait(0.05) == writes == []
    monkeypatch.undo()


def test_a_stop_cancels_prompts_and_ends_a_wait(book, tools, inbox):
    tools.cron_create(**MONITOR)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(inbox.wait, PATIENCE_S)
        book._engine.stop_session("s1")
        assert waiting.exception().code == "session_stopped"
    assert book.schedule(1).state == "cancelled"
    assert tools.cron_create(**MONITOR)["code"] == "session_stopped"


def test_closing_ends_a_wait_and_leaves_the_session_cold(book, inbox):
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(inbox.wait)
        until(lambda: inbox._listeners)
        inbox.close()
        assert waiting.result(PATIENCE_S) == []
    with pytest.raises(duebook.Error, match="not open"):
        inbox.take()
    assert book._engine.holders() == []


def test_an_async_wait_gets_what_is_added_meanwhile(real_book):
    async def main():
        async with duebook.AsyncInbox(real_book, "s1") as inbox:
            asyncio.get_running_loop().call_later(0.05, remind, real_book)
            async with inbox.receive(PATIENCE_S) as deliveries:
                return deliveries

    assert [each.fire_id for each in asyncio.run(main())] == [1]
    assert real_book.fire(1).state == "delivered"


def test_a_cancelled_async_wait_loses_no_prompt(book):
    async def main():
        async with duebook.AsyncInbox(book, "s1") as inbox:
            waiting = asyncio.ensure_future(inbox.wait())
            await asyncio.sleep(0)
            until(book.fires)  # blocks the loop, so the take ends before its caller can hear of it
            until(lambda: book.fire(1).state == "running")
            waiting.cancel()
            await asyncio.wait([waiting])
            assert waiting.cancelled()
            return await inbox.take()

    remind(book)
    assert [(each.fire_id, each.attempt) for each in asyncio.run(main())] == [(1, 2)]
