"""One inbox for a whole chat server, and the bounds on what a session costs."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import duebook
from support.jobs import PATIENCE_S

MONITOR = {"prompt": "look", "every_seconds": 600, "max_duration_seconds": 86_400}


def taken(inbox):
    with inbox.receive(0) as prompts:
        return [(each.owner, each.session) for each in prompts]


def test_one_inbox_serves_the_sessions_that_fit_and_no_others(location, clock):
    with duebook.open(location, clock=clock) as book, duebook.Inbox(book, sessions="chat:*") as inbox:
        threads = threading.active_count()
        for session in (*(f"chat:{n}" for n in range(30)), "chat", "chat_1", "mail:1"):
            reply = duebook.Tools(book, session).cron_create(**MONITOR)
            assert ("warnings" in reply) != session.startswith("chat:")
        clock.advance("10m")
        assert taken(inbox) == [(None, f"chat:{n}") for n in range(30)]
        assert threading.active_count() == threads


def test_an_owners_inbox_gets_that_owners_and_the_whole_books_gets_all(book):
    for owner in ("ann", "joann", None):
        book.add(duebook.Prompt("chat:1", "p"), after=0, owner=owner)
    with duebook.Inbox(book.for_owner("ann"), sessions="*") as hers:
        assert taken(hers) == [("ann", "chat:1")]
    with duebook.Inbox(book, "chat:1") as all_of_that_name:
        assert taken(all_of_that_name) == [("joann", "chat:1"), (None, "chat:1")]


def test_a_busy_sessions_prompts_coalesce_while_the_others_go_on(book, clock):
    with duebook.Inbox(book, sessions="chat:*") as inbox:
        for owner in ("ann", "bob"):
            duebook.Tools(book.for_owner(owner), "chat:1").cron_create(**MONITOR)
        with inbox.busy("chat:1", owner="ann"):
            for _ in range(3):
                clock.advance("10m")
                assert taken(inbox) == [("bob", "chat:1")]
        (prompt,) = inbox.take()
    assert (prompt.owner, prompt.fire.coalesced) == ("ann", 3)


def test_a_wait_ends_when_a_session_stops_being_busy(real_book, monkeypatch):
    real_book.add(duebook.Prompt("chat:1", "p"), after=0)
    with ThreadPoolExecutor() as pool, duebook.Inbox(real_book, sessions="chat:*") as inbox:
        with inbox.busy("chat:1"):
            waiting = pool.submit(inbox.wait)
            assert inbox.wait(0.1) == [] and not waiting.done()
        assert len(waiting.result(PATIENCE_S)) == 1


def test_a_stopped_session_does_not_end_the_others(real_book):
    async def main():
        async with duebook.AsyncInbox(real_book, sessions="chat:*") as inbox:
            real_book.hosting.stop("chat:1")
            real_book.add(duebook.Prompt("chat:2", "p"), after=0.05)
            return await inbox.wait(PATIENCE_S)

    assert [each.session for each in asyncio.run(main())] == ["chat:2"]


@pytest.mark.parametrize(
    "given", [{}, {"session": "a", "sessions": "a*"}, {"sessions": "a"}, {"sessions": "*a*"}]
)
def test_a_bad_pattern_is_refused_with_a_good_one(book, given):
    with pytest.raises(duebook.Refused, match=r"chat:\*"):
        duebook.Inbox(book, **given)


def test_a_reminder_that_remakes_itself_is_held_to_the_operators_limit(book, tools, inbox, clock, cli):
    assert cli("session", "limit", "--json") == {"wakes_per_hour": 120, "wakes_per_day": 0}
    assert book.hosting.limit_wakes(per_hour=5) == (5, 0)
    turns = 0
    tools.schedule_create(prompt="again", after_seconds=1)
    for _ in range(20):
        clock.advance(1)
        if taken(inbox):
            turns += tools.schedule_create(prompt="again", after_seconds=1)["ok"]
    assert turns == 5
    clock.advance("1h")
    assert len(taken(inbox)) == 1


def test_ten_failed_reports_pause_a_task(book, tools, inbox, clock):
    tools.cron_create(**MONITOR)
    for fire_id in range(1, 11):
        assert book.schedule(1).state == "active"
        clock.advance("10m")
        taken(inbox)
        reply = tools.cron_report(task_id=1, fire_id=fire_id, status="failed")
    assert book.schedule(1).state == "paused" and "paused" in reply["note"]


def test_deleting_a_dedicated_sessions_task_removes_what_it_scheduled(book, tools):
    session = tools.cron_create(**MONITOR, attach="new")["session"]
    assert duebook.Tools(book, session).schedule_create(prompt="mine", every_seconds=600)["ok"]
    tools.cron_delete(id=1)
    assert book.schedules() == []
