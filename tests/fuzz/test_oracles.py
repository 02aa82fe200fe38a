"""Each oracle can fail: a fault is put in from outside, and the right one must speak."""

from random import Random

import pytest

from duebook.core.records import Holder
from duebook.engine.operations import Operations
from duebook.store.sqlite.store import SqliteStore
from duebook.store.sqlite.transaction import SqliteTransaction
from duebook_fuzz.campaign import fuzz
from duebook_fuzz.generate.world import World
from duebook_fuzz.oracles.true_time import LeaseWatch
from duebook_fuzz.run import Run
from duebook_fuzz.subject.product import Product
from duebook_fuzz.trace import Failure, Move
from duebook_model import (
    State,
    clocks,
    commands,
    leases,
    lifecycle,
    machine,
    queues,
    readiness,
    records,
    sessions,
    settling,
    users,
)


def failure_of(opener, seeds=30, **options):
    finding = fuzz(opener, range(seeds), run_steps=400, **options).finding
    return finding and finding.failure


def failures_of_the_model():
    """One mistake can break several invariants, and a run stops at the first."""
    findings = (fuzz(None, [seed], run_steps=300).finding for seed in range(300))
    return (finding.failure for finding in findings if finding)


def read_the_clock_before_the_lock(monkeypatch):
    write = SqliteStore.write

    def hasty_write(store, work, *options):
        readings = store.clock.read()

        def hasty_work(transaction):
            transaction.wall_ms, transaction.steady_ms = readings
            return work(transaction)

        return write(store, hasty_work, *options)

    monkeypatch.setattr(SqliteStore, "write", hasty_write)


def test_a_clock_read_before_the_lock_shows_only_under_clock_faults(monkeypatch):
    read_the_clock_before_the_lock(monkeypatch)
    assert failure_of(Product).oracle in ("reply", "state")
    assert failure_of(Product, seeds=2, clock_faults=False) is None


def test_a_lease_that_is_one_millisecond_too_long_shows(monkeypatch):
    monkeypatch.setattr(
        Holder, "holds", lambda holder, steady_ms: holder.granted <= steady_ms <= holder.until
    )
    assert failure_of(Product).oracle in ("reply", "state", "peek")


def test_a_command_split_over_two_transactions_shows(monkeypatch):
    insert = SqliteTransaction.insert

    def commit_first(transaction, table, columns, values):
        if table == "log":
            transaction.query("COMMIT; BEGIN IMMEDIATE")
        insert(transaction, table, columns, values)

    monkeypatch.setattr(SqliteTransaction, "insert", commit_first)
    assert failure_of(Product).oracle == "state"


def test_a_stale_derived_column_shows(monkeypatch):
    monkeypatch.setattr("duebook.core.sessions.restage_prompts", lambda change, schedules: None)
    assert failure_of(Product).oracle == "derived"


def test_a_peek_that_oversleeps_by_one_millisecond_shows(monkeypatch):
    peek = Operations.peek
    monkeypatch.setattr(Operations, "peek", lambda *given, **named: peek(*given, **named) + 1)
    assert failure_of(Product).oracle == "peek"


def test_the_products_own_audit_is_heard(monkeypatch):
    insert = SqliteTransaction.insert

    def break_the_trail(transaction, table, columns, values):
        insert(transaction, table, columns, values)
        # The event before, which the specification's events do not name.
        transaction.query("UPDATE log SET events = json_set(events, '$[0][3]', NULL)")

    monkeypatch.setattr(SqliteTransaction, "insert", break_the_trail)
    assert failure_of(Product).oracle == "audit"


def settle_any_attempt(d, holder, outcome, settle=settling.settle):
    fire = d.fires.get(outcome.fire)
    return settle(d, holder, type(outcome)(outcome.fire, fire.attempt if fire else 0, outcome.outcome))


def give_fires_but_the_first(d, id, owed, give=lifecycle._give_fires):
    give(d, id, owed[1:] or owed)


def report_in_silence(d, c, report=users.report):
    reply = report(d, c)
    d.events.pop()
    d.last_event -= 1
    return reply


def give_the_last_twice(d, id, owed, give=lifecycle._give_fires):
    give(d, id, owed + owed[-1:])


MISTAKES = {
    "I1": (readiness, "held", readiness.locked_out),
    "I2": (readiness, "ready", lambda d, fire: fire.state == "waiting" and not readiness.held(d, fire)),
    "I3": (lifecycle, "_give_fires", give_the_last_twice),
    "I4": (lifecycle, "_give_fires", give_fires_but_the_first),
    "I5": (settling, "settle", settle_any_attempt),
    "I6": (leases, "holds", lambda holder, steady_ms: steady_ms < holder.until),
    "I7": (lifecycle, "expire_if_over", lambda d, id: False),
    "I8": (
        sessions,
        "handed_over",
        lambda d, c, fire: sessions.serves(c, fire.action.session) and not fire.checking,
    ),
    "I9": (lifecycle, "stale_from", lambda d, fire: None),
    "I10": (clocks, "_lower", lambda d, fire: None),
}
BROKEN_LIMITS = {
    "has the same lock": (readiness, "locked_out", lambda d, fire: False),
    "held queue": (queues, "held", lambda d, queue: False),
    "run at once": (queues, "full", lambda d, name, chosen, full=queues.full: full(d, name, 0)),
    "may begin within": (
        queues,
        "recent",
        lambda d, readings, length_ms: [at for at in readings if abs(d.steady - at) < length_ms // 2],
    ),
    "woken": (sessions, "wake_up", lambda d, fire: True),
}


@pytest.mark.parametrize("invariant", MISTAKES)
def test_a_mistake_in_the_model_alone_breaks_its_invariant(monkeypatch, invariant):
    monkeypatch.setattr(*MISTAKES[invariant])
    assert any(failure.oracle == invariant for failure in failures_of_the_model())


@pytest.mark.parametrize("breach", BROKEN_LIMITS)
def test_a_limit_that_the_model_does_not_keep_breaks_i12(monkeypatch, breach):
    monkeypatch.setattr(*BROKEN_LIMITS[breach])
    assert any(each.oracle == "I12" and breach in each.detail for each in failures_of_the_model())


def test_a_change_without_its_event_breaks_i11(monkeypatch):
    monkeypatch.setitem(machine.RULES, commands.Report, report_in_silence)
    assert failure_of(None).oracle == "I11"


def test_a_fire_that_is_never_started_breaks_i10_in_the_calm(monkeypatch):
    monkeypatch.setattr(sessions, "handed_over", lambda d, c, fire: False)
    assert "never ends" in failure_of(None).detail


def test_a_lease_is_judged_on_true_time_whatever_the_steady_reading():
    watch, step = LeaseWatch(), {"command": "step", "lease_ms": 100}
    first, second = (State(holders=(records.Holder(id, "worker", None, 0, 100),)) for id in "ab")
    watch.check(State(), Move("a", step | {"holder": "a"}, 0, 0, now=0), {}, first)
    with pytest.raises(Failure, match="I6"):
        watch.check(first, Move("b", step | {"holder": "b"}, 0, steady=500, now=99), {}, second)


def test_without_clock_faults_the_wall_clock_keeps_true_time():
    world = World(Random(3), clock_faults=False)
    run = Run(world.config.limits)
    for _ in range(500):
        move = world.next_move()
        world.observe(move, *run.play(move))
    assert len({(move.wall - move.now, move.steady - move.now) for move in run.trace.moves}) == 1
