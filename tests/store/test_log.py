"""The event log reads the same however its events fall into packs."""

import random
from functools import partial

import pytest

from duebook.store import log
from support.stores import add, once, step


def insert(packs, transaction):
    transaction.insert("log", log.PACK, packs)


@pytest.fixture
def events(book):
    """Runs of every length, with gaps as writers side by side leave them. Each of five schedules has a trail."""
    draw, found, previous, id = random.Random(1), [], {}, 0
    for at in range(12):
        ids, logged = [], []
        for _ in range(draw.choice([1, 2, log.PACK_EVENTS - 1, log.PACK_EVENTS, log.PACK_EVENTS + 1, 100])):
            id += 1 + (draw.random() < 0.02)
            schedule = draw.randrange(1, 6)
            logged.append(
                (draw.choice(["made", "failed"]), schedule, id, previous.get(schedule), 1, None, None, None)
            )
            previous[schedule] = id
            ids.append(id)
        book.store.write(partial(insert, log.packed(ids, at, logged)))
        found += [(id, at, *event) for id, event in zip(ids, logged, strict=True)]
    return found


def test_any_stretch_is_read_whole(book, events, monkeypatch):
    monkeypatch.setattr(log, "_PAGE", 2)
    draw = random.Random(2)

    def compare(t):
        for _ in range(40):
            low, high = sorted(draw.randrange(events[-1][0] + 5) for _ in range(2))
            assert list(log.between(t, low, high)) == [e for e in events if low < e[0] <= high]
            assert log.newest(t, high, low) == [e for e in events[::-1] if e[0] < high][:low]
            start = draw.choice(events)
            trail = [e for e in events[::-1] if e[3] == start[3] and e[0] <= start[0]]
            assert log.trails(t, [start[0], 0], low + 1) == [trail[: low + 1], []]

    book.store.read(compare)


def test_pruning_ends_at_its_event_even_inside_a_pack(book, events):
    for through in range(0, events[-1][0] + 23, 23):
        gone, events = [e for e in events if e[0] <= through], [e for e in events if e[0] > through]
        ended, named = book.store.write(lambda t, through=through: log.drop(t, through))
        assert (sorted(ended), named) == ([e[4] for e in gone if e[2] == "failed"], {e[3] for e in gone})
        assert book.store.read(lambda t: list(log.between(t))) == events
    assert events == []


@pytest.mark.parametrize("damaged", ["{", "[1]", "[[]]", '[["failed","x",[],null,null,null,null,null]]'])
def test_a_damaged_pack_does_not_stop_pruning(book, damaged):
    book.configure(keep_events=2, prune_batch=1)
    add(book, once())
    book.store.write(lambda t: t.query("UPDATE log SET events = ?1", damaged))
    step(book, settle=step(book))
    assert [event.kind for event in book.events()] == ["ended", "completed"]
