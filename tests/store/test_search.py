"""A search among fires finds what a plain reading of them all would, though its index is inexact."""

import itertools
import random

from duebook.core.plan import Action, search_key
from duebook.core.records import Holder, Offer, Outcome
from duebook.store import lookups
from support.stores import LEASE_MS, once

NAMES = "plumless", "buckeroo"


def test_every_page_of_every_search_is_right(book, clock, monkeypatch):
    assert len(set(map(search_key, NAMES))) == 1
    monkeypatch.setattr(lookups, "_MANY_WAIT", "SELECT 1")
    draw, running = random.Random(1), []
    book.add([once(Action("task", draw.choice(NAMES), draw.choice([*NAMES, "default"]))) for _ in range(900)])
    for _ in range(8):
        clock.advance(0.1)
        draw.shuffle(running)
        outcomes = [Outcome(running.pop(), 1, draw.choice(["ok", "ok", "failed"])) for _ in running[::2]]
        offer = Offer(dict.fromkeys(NAMES, 1), None, 1, {}, 30)
        stepped = book.step(Holder("w"), LEASE_MS, probe=str, outcomes=outcomes, sweep=900, offer=offer)
        running += [fire.id for fire in stepped.started]
    every = book.fires()
    assert {fire.state for fire in every} == {"waiting", "running", "completed", "failed"}
    states, since = [None, "waiting", "running", "completed", "failed"], clock.wall_ms - 299
    for state, task, queue, after in itertools.product(
        states, [None, NAMES[0]], [None, "default", NAMES[1]], [None, since]
    ):
        expected = [
            fire.id
            for fire in every
            if state in (None, fire.state)
            and task in (None, fire.action.target)
            and queue in (None, fire.action.queue)
            and (after is None or (fire.ended or after) >= after)
        ]
        filters = {"state": state, "task": task, "queue": queue, "since": after}
        assert book.fire_ids(**filters) == expected
        for before in (None, draw.randrange(900)):
            older = [id for id in expected if before is None or id < before]
            assert book.fire_ids(**filters, before=before, limit=7) == older[:7]
