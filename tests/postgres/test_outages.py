"""Lost connections, lost commits and restarts."""

import os
import signal
import time
from contextlib import closing

import pytest

import duebook
from duebook.core.records import Holder
from duebook.engine.presence import Prober
from duebook.store.doorbell import Doorbell
from duebook.store.postgres import connections, lone_add, wire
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


@pytest.fixture(params=["an ordinary write", "one round trip"])
def relayed(own_server, relay, request, monkeypatch):
    url = in_new_schema(own_server.url_at(relay.port))
    with closing(operations(url)) as book:
        book.stop_session("s")  # a write, which raises the mark
    if request.param == "an ordinary write":
        monkeypatch.setattr(postgres_store.PostgresStore, "_add_alone", lambda self, work: [])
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
    for margin in ("EARLY_MS", "LATE_MS"):  # so that the add is made even on a busy machine
        monkeypatch.setattr(lone_add, margin, 5000)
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
        stop = book._engine.store.listen(doorbell, None)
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


def test_writes_resume_after_a_read_only_spell(own_server):
    def read_only(state):
        own_server.sql(f"ALTER SYSTEM SET default_transaction_read_only = {state}")
        own_server.sql("SELECT pg_reload_conf()")
        eventually(lambda: own_server.sql("SHOW transaction_read_only") == [(state,)])

    with duebook.open(in_new_schema(own_server.url)) as book:
        try:
            read_only("on")
            own_server.drop_connections()
            assert book.schedules() == []
            with pytest.raises(duebook.StoreUnavailable, match="read-only"):
                book.add("work", after=60)
        finally:
            read_only("off")
        assert book.add("work", after=60)


def test_among_several_hosts_the_one_that_takes_writes_is_chosen(own_server, postgres_server):
    role = f"CREATE ROLE twice SUPERUSER LOGIN PASSWORD '{own_server.password}'"
    own_server.sql(role)
    postgres_server.sql(role)
    own_server.sql("ALTER ROLE twice SET default_transaction_read_only = on")
    hosts = f"127.0.0.1:{own_server.port},127.0.0.1:{postgres_server.port}"
    with duebook.open(in_new_schema(f"postgresql://twice:{own_server.password}@{hosts}/postgres")) as book:
        assert book.add("work", after=60).id == 1


@pytest.mark.skipif(os.name != "posix", reason="needs SIGSTOP")
@pytest.mark.parametrize("call", [lambda book: book.schedules(), lambda book: book.add("work", after=60)])
def test_a_stopped_backend_is_left_for_a_new_one(postgres_url, postgres_server, monkeypatch, call):
    monkeypatch.setattr(wire, "QUIET_S", 0.2)
    with duebook.open(postgres_url + "&application_name=stopped") as book:
        book.add("work", after=60)
        pids = postgres_server.sql("SELECT pid FROM pg_stat_activity WHERE application_name = 'stopped'")
        try:
            for (pid,) in pids:
                os.kill(pid, signal.SIGSTOP)
            began = time.monotonic()
            assert call(book)
            assert time.monotonic() - began < postgres_store.SILENCE_S
        finally:
            for (pid,) in pids:
                os.kill(pid, signal.SIGCONT)


def test_a_slow_statement_is_not_taken_for_silence(postgres_url, monkeypatch):
    monkeypatch.setattr(wire, "QUIET_S", 0.2)
    tries = []
    with closing(operations(postgres_url)) as book:
        book.store.read(
            lambda transaction: (tries.append(1), transaction.query("SELECT 1 FROM pg_sleep(0.7)"))
        )
    assert tries == [1]


def test_a_publication_of_all_tables_stops_no_write(own_server):
    own_server.sql("CREATE PUBLICATION everything FOR ALL TABLES")
    try:
        with duebook.open(in_new_schema(own_server.url)) as book:
            handle = book.defer(after_the_outage)
            book.keep_history(1000)
            book.run_due()
            assert handle.result(0) == "ran"
    finally:
        own_server.sql("DROP PUBLICATION everything")


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX")
def test_a_worker_needs_no_writable_home(postgres_url, tmp_path, monkeypatch):
    (tmp_path / "home").touch()  # not even root can make a folder in it
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.delenv("XDG_STATE_HOME", raising=False)
    with duebook.open(postgres_url) as book:
        handle = book.defer(after_the_outage)
        book.run_due()
        assert handle.result(0) == "ran"


def test_a_server_that_is_too_old_is_refused_by_name(postgres_url, monkeypatch):
    monkeypatch.setattr(connections, "OLDEST_SERVER", 99)
    with pytest.raises(duebook.StoreError, match=r"is PostgreSQL \d+\. Duebook needs 99 or newer"):
        duebook.open(postgres_url)


def test_an_add_after_the_server_has_stopped_is_known_not_to_have_been_made(own_server):
    with duebook.open(in_new_schema(own_server.url)) as book:
        book.add("work", after=60)
        own_server.stop()
        try:
            with pytest.raises(duebook.StoreUnavailable):
                book.add("work", after=60)
        finally:
            own_server.start()
