"""Trouble in one schedule or queue stays there. Costs are counted in rows read, which no machine's load changes."""

import tracemalloc
from collections import Counter
from contextlib import contextmanager

import pytest

from duebook.core import change
from duebook.core.plan import Action, Plan, Terms
from duebook.core.records import Holder, Offer, Outcome
from duebook.report.audit.whole import audit
from duebook.store import rows
from support.stores import LEASE_MS, TASK, add, contents, every, once, step

LONG = "x" * 100_000


@contextmanager
def counting():
    """The schedules and fires that are read from the store."""
    read = Counter()

    def counted(name):
        decode = getattr(rows, f"{name}_from")
        return lambda found, *more: read.update({name: len(found)}) or decode(found, *more)

    with pytest.MonkeyPatch.context() as patch:
        for name in ("schedules", "fires"):
            patch.setattr(rows, f"{name}_from", counted(name))
        yield read


def started_by(book, holder="worker", room=100, tasks=("work",), probe=lambda other: "unknown", **options):
    offer = Offer(dict.fromkeys(tasks, 1), "*", 1, {}, room)
    return book.step(Holder(holder), LEASE_MS, probe=probe, offer=offer, **{"sweep": 100} | options)


def with_waiting_fires(book, clock, count, **terms):
    book.configure(catch_up=count)
    schedule = add(book, every(1000, missed="all", **terms))
    clock.advance(count)
    step(book, room=0)
    return schedule.id


def test_a_long_payload_is_stored_once_and_reaches_every_fire(book, clock):
    schedule = add(book, Plan(Terms("every", TASK, every_ms=1000, missed="all"), LONG))
    clock.advance(20)
    assert {fire.payload for fire in started_by(book).started} == {LONG}
    assert [fire.payload for fire in book.fires()] == [LONG] * 20
    assert book.schedule(schedule.id).payload == book.pause(schedule.id).payload == LONG
    assert len(repr(contents(book.store))) < 1.3 * len(LONG)


def test_an_old_payload_stays_only_while_a_fire_has_it(book):
    schedule = add(book, Plan(Terms("every", TASK, every_ms=10**9), LONG + "ran"))
    book.trigger(schedule.id)
    step(book, settle=step(book))
    for ending in ("never ran", "present"):
        book.edit(schedule.id, {"payload": LONG + ending})
    assert sorted(body[len(LONG) :] for _, _, body in contents(book.store)["payloads"]) == ["present", "ran"]
    assert book.fire(1).payload == LONG + "ran"


def test_a_step_loads_the_payloads_of_only_what_it_starts_and_they_use_up_its_room(book):
    book.add([once(payload=f"{number}{LONG}") for number in range(100)])
    tracemalloc.start()
    started = started_by(book, room=100).started
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [fire.payload for fire in started] == [f"{number}{LONG}" for number in range(3)]
    assert peak < 20 * len(LONG)


def test_a_backlog_of_due_schedules_delays_no_other_queue(book, clock):
    book.add([once(Action("task", "work", "bulk"))] * 1000)
    for _ in range(3):
        clock.advance(1)
        urgent = add(book, once(Action("task", "work", "urgent")))
        with counting() as read:
            assert urgent.id in [fire.schedule.id for fire in started_by(book).started]
        assert read["schedules"] < 400


def test_catching_up_is_done_a_batch_at_a_time_and_misses_nothing(book, clock):
    book.configure(batch=100)
    book.add([every(1000, missed="all")] * 6)
    clock.advance(60)
    made = []
    while started_by(book, room=0).more:
        made.append(len(book.fires()))
    assert (made, len(book.fires())) == ([120, 240], 360)


def test_after_a_crash_the_lost_tasks_run_together_and_beside_others(book):
    book.add([once(Action("task", "work", "reports"))] * 10)
    assert len(step(book, "crashed")) == 10
    add(book, once(Action("task", "work", "urgent")))
    started = started_by(book, "heir", probe=lambda other: "dead").started
    assert Counter(fire.action.queue for fire in started) == {"reports": 10, "urgent": 1}


@pytest.mark.parametrize("how", ["delete", "expire"])
def test_waiting_fires_end_a_batch_at_a_time_at_a_fixed_cost_each(book, clock, how):
    schedule = with_waiting_fires(book, clock, 1000, for_ms=2_000_000)
    book.configure(batch=100)
    with counting() as read:
        if how == "delete":
            book.delete(schedule, whole=False)
        else:
            clock.advance(1000)
            step(book, room=0)
        assert len(book.fire_ids(state="waiting")) == 900
    assert read["fires"] < 600
    assert step(book) == []
    book.delete(schedule)
    assert Counter(fire.state for fire in book.fires()) == {
        "cancelled" if how == "delete" else "missed": 1000
    }
    assert audit(book) == []


def test_a_pause_of_many_fires_holds_only_a_page_in_memory(book, clock, monkeypatch):
    schedule, held, save = with_waiting_fires(book, clock, 500), [], change.Change._save
    monkeypatch.setattr(change, "PAGE", 20)
    monkeypatch.setattr(change.Change, "_save", lambda self: held.append(len(self.fires)) or save(self))
    book.pause(schedule)
    assert max(held) < 50
    assert {fire.lane for fire in book.fires()} == {"held"}


def test_fires_that_wait_their_turn_cost_a_step_nothing(book):
    schedule = add(book, every(10**9))
    for _ in range(150):
        book.trigger(schedule.id)
    started = step(book)
    with counting() as read:
        book.trigger(schedule.id)
        assert step(book, settle=started) == [(2, 1)]
    assert read["fires"] < 15


def test_only_the_lanes_whose_turn_has_come_are_read(book, monkeypatch):
    names = [f"task{number}" for number in range(100)]
    book.add([once(Action("task", name)) for name in names])
    step(book, room=0)
    opened, kind = [], book.store.write(type)
    ready = kind.ready
    monkeypatch.setattr(kind, "ready", lambda self, lane, n: opened.append(lane) or ready(self, lane, n))
    assert [fire.action.target for fire in started_by(book, room=3, tasks=names).started] == names[:3]
    assert len(opened) <= 4


def test_a_busy_neighbour_erases_no_key_result_failure_or_recent_history(book):
    book.configure(keep_events=20, prune_batch=5)
    keyed, answered, failing, monthly = (add(book, p) for p in (once(key="k"), once(), once(), every(10**9)))
    book.trigger(monthly.id)
    fires = {fire.schedule.id: fire.id for fire in started_by(book).started}
    words = {answered.id: ("ok", '"receipt"'), failing.id: ("failed", None)}
    started_by(book, outcomes=[Outcome(fire, 1, *words.get(id, ("ok",))) for id, fire in fires.items()])
    for _ in range(10):
        book.add([once()] * 5)
        step(book, settle=step(book))
    assert book.events()[-1].id > 200
    assert [book.fire(fire).schedule.id for fire in fires.values()] == list(fires)
    assert book.add([once(key="k")])[0][0].id == keyed.id
    assert len(book.schedules(ended=True)) < 20


def test_a_long_description_of_a_worker_is_read_only_by_those_who_ask_for_it(book):
    for about in (LONG, LONG + "more", "{}", LONG):
        book.step(Holder("worker", about=about), LEASE_MS, probe=lambda other: "unknown")
        book.settle("worker", LEASE_MS)
        assert [holder.about for holder in book.holders()] == [about]
        assert len(repr(contents(book.store)["holders"])) < 200
    book.settle("worker", LEASE_MS, leave=True)
    assert book.facts("") == {}
