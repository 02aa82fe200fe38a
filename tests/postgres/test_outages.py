"""Lost connections, lost commits and restarts."""

import time
from contextlib import closing

import pytest

import duebook
from duebook.core.records import Holder
from duebook.engine.presence import Prober
from duebook.store.doorbell import Doorbell
from duebook.store.postgres import store as postgres_store
from support.postgres import in_new_schema
from support.relay import Relay
from support.stores import add, eventually, once, operations, step


@duebook.task
def after_the_outage():
    return "ran"


@pytest.fixture
def relay(own_server):
    with closing(Relay(own_server.port)) as opened:
        yield opened


@pytest.fixture
def relayed(own_server, relay):
    url = in_new_schema(own_server.url_at(relay.port))
    operations(url).close()
    with closing(operations(url)) as book:
        yield book


def test_a_dropped_connection_goes_unnoticed(own_server):
    with closing(operations(in_new_schema(own_server.url))) as book:
        assert own_server.drop_connections()
        add(book, once())
        assert own_server.drop_connections()
        assert len(book.schedules()) == 1


@pytest.mark.parametrize("fault", ["dropped", "stranded", "unanswered"])
def test_a_lost_commit_makes_exactly_one_schedule(relayed, relay, fault):
    relay.fault = fault
    made = add(relayed, once())
    assert relay.fault is None
    assert [schedule.id for schedule in relayed.schedules()] == [made.id]


@pytest.mark.parametrize("fault", ["dropped", "unanswered"])
def test_a_lost_commit_loses_no_fire(relayed, relay, own_server, fault):
    add(relayed, once())
    own_server.drop_connections()
    relay.fault = fault
    [(fire, attempt)] = step(relayed)
    assert relay.fault is None
    assert [(f.id, f.attempt) for f in relayed.fires()] == [(fire, attempt)]


@pytest.mark.parametrize("fault", ["stranded", "unanswered"])
def test_a_commit_lost_in_a_crash_makes_exactly_one_schedule(relayed, relay, own_server, fault):
    def crash():
        own_server.stop("immediate")
        own_server.start()
        for _ in range(5):  # these commit under the ids of any transactions that the crash wiped out
            own_server.sql("SELECT pg_current_xact_id()")

    relay.fault, relay.on_fault = fault, crash
    made = add(relayed, once())
    assert [schedule.id for schedule in relayed.schedules()] == [made.id]


def test_a_commit_that_cannot_be_traced_is_not_called_safe_to_repeat(relayed, relay, own_server, monkeypatch):
    monkeypatch.setattr(postgres_store, "PATIENCE_S", 0.2)
    relay.fault, relay.on_fault = "unanswered", own_server.stop
    with pytest.raises(duebook.StoreError) as failure:
        add(relayed, once())
    assert failure.value.code == "commit_unknown"
    assert not isinstance(failure.value, duebook.StoreUnavailable)
    with pytest.raises(duebook.StoreUnavailable):
        relayed.schedules()
    own_server.start()
    assert len(relayed.schedules()) == 1


def test_a_worker_and_its_hints_come_back_after_a_restart(own_server):
    with duebook.open(in_new_schema(own_server.url)) as book, book.serving(), closing(Doorbell()) as doorbell:
        stop = book.operations.store.listen(doorbell, None)
        assert doorbell.wait(60)
        own_server.stop()
        own_server.start()
        assert doorbell.wait(60)
        assert book.defer(after_the_outage).result(60) == "ran"
        assert doorbell.wait(60)
        stop()


@pytest.mark.parametrize("mode", ["fast", "immediate"])
def test_a_runner_elsewhere_has_one_lease_to_renew_after_a_restart(own_server, mode):
    def holders_after_a_step():
        book.step(Holder("worker"), 60_000, probe=Prober(book.store))
        return [holder.id for holder in book.dump().holders]

    with closing(operations(in_new_schema(own_server.url))) as book:
        add(book, once(duebook.Job("true").action))
        book.adopt(Holder("runner", "runner"), 60_000, *step(book)[0])
        age = "UPDATE holders SET granted = granted - 100000, until = until - 100000"
        book.store.write(lambda transaction: transaction.query(age))
        own_server.stop(mode)
        own_server.start()
        assert holders_after_a_step() == holders_after_a_step() == ["runner", "worker"]
        book.store.write(lambda t: t.query("UPDATE server_runs SET first_used = first_used - 60000"))
        assert holders_after_a_step() == ["worker"]


def test_a_job_that_runs_through_an_outage_longer_than_its_lease_runs_once(own_server, tmp_path):
    job = duebook.Job("echo run >> runs; until [ -e finish ]; do sleep 0.05; done; echo done", cwd=tmp_path)
    with duebook.open(in_new_schema(own_server.url)) as book, book.serving(lease=1):
        handle = book.defer(job)
        try:
            eventually((tmp_path / "runs").exists)
            own_server.stop("immediate")
            time.sleep(1.2)
            own_server.start()
            assert book.defer(after_the_outage).result(60) == "ran"
        finally:
            (tmp_path / "finish").touch()
        handle.result(60)
        [fire] = book.fires(handle.id)
        assert ((tmp_path / "runs").read_text(), book.output(fire)) == ("run\n", b"done\n")
