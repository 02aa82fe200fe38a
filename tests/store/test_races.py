"""Connections that race get a result that one after the other could have had."""

from collections import Counter
from contextlib import ExitStack, closing, suppress

import pytest

from duebook.core.plan import Action
from duebook.core.records import Holder
from duebook.errors import Refused
from support.stores import LEASE_MS, add, every, once, operations, step, together

RIVALS = 4


@pytest.fixture
def rivals(location, clock):
    with ExitStack() as stack:
        yield [stack.enter_context(closing(operations(location, clock))) for _ in range(RIVALS)]


def drain(book, holder, room=7):
    done, started = [], step(book, holder, room=room)
    while started:
        done += started
        started = step(book, holder, settle=started, room=room)
    return done


def kinds(book):
    return Counter(event.kind for event in book.events())


def test_each_fire_is_made_once_and_started_once(book, rivals):
    book.add([once()] * 600)
    done = together(RIVALS, lambda n: drain(rivals[n], f"worker{n}"))
    assert sorted(each for some in done for each in some) == [(fire, 1) for fire in range(1, 601)]
    assert Counter(schedule.state for schedule in book.schedules(ended=True)) == {"done": 600}


def test_fires_that_coalesce_never_overlap(book, rivals):
    schedule = add(book, every(10**9))
    for _ in range(40):
        book.trigger(schedule.id)
    together(RIVALS, lambda n: [drain(rivals[n], f"worker{n}") for _ in range(10)])
    trail = [event.kind for event in book.events(schedule.id) if event.kind in ("started", "completed")]
    assert trail == ["completed", "started"] * 40


def test_one_key_makes_one_schedule(book, rivals):
    for key in map(str, range(15)):
        replies = together(RIVALS, lambda n, key=key: rivals[n].add([once(after_ms=1000, key=key)])[0])
        assert sorted(change for _, change in replies) == ["created", *["unchanged"] * (RIVALS - 1)]
        assert len({schedule.id for schedule, _ in replies}) == 1
    assert len(book.schedules()) == 15


def test_a_new_session_never_passes_its_cap(book, rivals):
    book.configure(session_cap=2)

    def try_to_add(number, session):
        with suppress(Refused):
            return add(rivals[number], once(Action("prompt", session)))

    for session in map(str, range(10)):
        together(RIVALS, lambda n, session=session: try_to_add(n, session))
        assert len(book.schedules(session=session)) == 2


def test_every_host_of_a_new_session_is_counted(book, rivals):
    for session in map(str, range(10)):
        together(RIVALS, lambda n, s=session: step(rivals[n], f"host{s}/{n // 2}", session=s))
        assert book.session(session).hosts == RIVALS // 2


def test_a_lapsed_holder_is_released_once(book, rivals, clock):
    book.add([once()] * 20)
    step(book, "lapsing")
    clock.advance_ms(LEASE_MS)
    together(RIVALS, lambda n: step(rivals[n], f"worker{n}"))
    assert (kinds(book)["released"], kinds(book)["lost"]) == (1, 20)


def test_an_adoption_and_a_release_do_not_both_win(book, rivals, clock):
    def adopt(runner, fire):
        with suppress(Refused):
            return rivals[0].adopt(Holder(runner, "runner"), 10**9, *fire)

    for turn in range(20):
        schedule = add(book, once(Action("job")))
        [fire] = step(book, f"lapsing{turn}")
        clock.advance_ms(LEASE_MS)
        moves = [lambda: adopt(f"runner{turn}", fire), lambda: step(rivals[1], "heir", lease_ms=10**9)]  # noqa: B023
        adopted, inherited = together(2, lambda n, moves=moves: moves[n]())
        assert bool(adopted) != bool(inherited)
        assert book.fires(schedule.id)[0].holder == (f"runner{turn}" if adopted else "heir")


def test_a_correction_happens_once(book, rivals, clock):
    book.add([every(1000)] * 30)
    clock.set("2020-01-01T00:00:00Z")
    together(RIVALS, lambda n: step(rivals[n], f"worker{n}"))
    assert (kinds(book)["corrected"], kinds(book)["rewound"]) == (1, 30)
    assert book.dump().mark == clock.wall_ms


def test_workers_that_all_prune_leave_no_orphan(book, rivals):
    book.configure(keep_events=50, prune_batch=20)
    book.add([once()] * 400)
    done = together(RIVALS, lambda n: drain(rivals[n], f"worker{n}"))
    assert sum(map(len, done)) == 400
    for _ in range(20):
        step(book)
    state = book.dump()
    assert len(state.events) < 70
    assert {schedule.id for schedule in state.schedules} == {event.schedule for event in state.events} - {
        None
    }


def work_until_done(book, holder, room=3):
    started = []
    while (started := step(book, holder, settle=started, room=room)) or book.schedules(limit=1):
        pass


def most_at_once(book, group_of):
    """By the log. An end gets its id before it commits, and the start that it allows only afterwards."""
    groups, running, most = {fire.id: group_of(fire) for fire in book.fires()}, Counter(), 0
    for event in reversed(book.events()):
        running[groups.get(event.fire)] += {"started": 1, "completed": -1}.get(event.kind, 0)
        most = max(most, *running.values())
    return most


def test_fires_with_one_lock_run_one_at_a_time_and_in_order(book, rivals):
    book.add([once(Action("task", "work", lock=f"sync:{n % 3}")) for n in range(45)])
    book.configure(batch=4)  # so that the rivals share the making of the fires too
    together(RIVALS, lambda n: work_until_done(rivals[n], f"worker{n}"))
    assert most_at_once(book, lambda fire: fire.action.lock) == 1
    order = [event.schedule for event in reversed(book.events()) if event.kind == "started"]
    assert sorted(order, key=lambda id: id % 3) == sorted(range(1, 46), key=lambda id: id % 3)


def test_a_queues_concurrency_holds_across_workers(book, rivals):
    book.set_queue("default", concurrency=2)
    book.add([once()] * 40)
    together(RIVALS, lambda n: work_until_done(rivals[n], f"worker{n}"))
    assert most_at_once(book, lambda fire: fire.action.queue) == 2


def test_a_queues_rate_holds_across_workers(book, rivals, clock):
    book.set_queue("default", rate=5)
    book.add([once()] * 30)
    for second in range(1, 4):
        together(RIVALS, lambda n: [drain(rivals[n], f"worker{n}", room=2) for _ in range(3)])
        drain(book, "last")
        assert kinds(book)["started"] == 5 * second
        clock.advance(1)


def test_a_prompt_that_comes_due_as_its_host_of_many_joins_waits_for_that_host(book, rivals):
    for number in range(10):
        session = f"chat{number}:1"
        book.describe_session(session, "resume", "", False)
        add(book, once(Action("prompt", session)))
        host = Holder(session, "host", patterns=((f"chat{number}:", ""),))
        moves = (
            lambda host=host: rivals[0].step(host, LEASE_MS, probe=lambda other: "unknown"),
            lambda: step(rivals[1], room=0),
        )
        together(2, lambda n, moves=moves: moves[n]())
        step(book, room=0)
    assert [fire.lane for fire in book.fires()] == ["inbox"] * 10
