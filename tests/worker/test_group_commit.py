"""Threads that add at once."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import duebook


def test_each_thread_gets_its_own_reply_and_a_refusal_spoils_no_other(location):
    def add(n):
        until = datetime(2020 if n % 7 == 0 else 2999, 1, 1, tzinfo=UTC)
        try:
            return book.add("later", every=60, until=until, arguments={"n": n}).id
        except duebook.Refused as refusal:
            return refusal.code

    with duebook.open(location) as book, ThreadPoolExecutor(16) as threads:
        replies = list(threads.map(add, range(400)))
        stored = {schedule.id: schedule.to_json()["arguments"]["n"] for schedule in book.schedules()}
    assert [stored.get(reply, reply) for reply in replies] == [
        n if n % 7 else "not_future" for n in range(400)
    ]
    assert len(stored) == sum(n % 7 != 0 for n in range(400))
