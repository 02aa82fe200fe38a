"""Runners on a PostgreSQL store: its password, and a restart of its server."""

import contextlib
import sys

import pytest

from duebook.process.sandbox import sandbox_problem
from support import postgres
from support.jobs import SteppedWorker, until

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs sh")

AWAIT_GO = "until [ -e go ]; do sleep 0.02; done"


@pytest.mark.parametrize("given_in", ["url", "PGPASSWORD"])
def test_no_process_of_a_job_shows_the_password(
    postgres_server, postgres_url, tmp_path, monkeypatch, given_in
):
    password = postgres_server.password
    bare = postgres_url.replace(":" + password, "")
    url = postgres_url if given_in == "url" else bare
    monkeypatch.setenv("DUEBOOK_STORE", url)
    monkeypatch.setenv("PGPASSWORD", password)
    monkeypatch.setenv("DATABASE_URL", postgres_url)
    with contextlib.closing(SteppedWorker(url, tmp_path)) as worker:
        worker.add_job(f'echo "$DUEBOOK_STORE"; {AWAIT_GO}')
        fire_id = worker.launch()
        assert until(lambda: worker.output(fire_id)).decode() == bare + "\n"
        runner = worker.runner(fire_id)
        watchdog = runner.children()[0]
        for process in (runner, watchdog, watchdog.children()[0]):
            assert password not in repr([process.cmdline(), process.environ()])
        (tmp_path / "go").touch()
        assert worker.finish().state == "completed"


def test_a_sandboxed_job_cannot_read_the_password_file(postgres_url, tmp_path, monkeypatch):
    postgres.require(sandbox_problem() is None, "the sandbox")
    (tmp_path / "pgpass").write_text("secret")
    (tmp_path / "pgpass").chmod(0o600)
    monkeypatch.setenv("PGPASSFILE", str(tmp_path / "pgpass"))
    with contextlib.closing(SteppedWorker(postgres_url, tmp_path)) as worker:
        assert [worker.run("cat pgpass", sandbox=each).exit_code for each in (False, True)] == [0, 1]


def test_a_job_runs_once_through_a_restart_of_the_server(tmp_path, monkeypatch):
    postgres.require_postgres()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    with (
        postgres.Server(**postgres.QUICK) as server,
        contextlib.closing(SteppedWorker(server.url, tmp_path, lease_ms=300)) as worker,
    ):
        worker.add_job(f"echo ran >> runs; echo before; {AWAIT_GO}; echo during; sleep 1; exit 6")
        fire_id = worker.launch()
        until(lambda: worker.output(fire_id))
        runner = worker.runner(fire_id)
        server.stop()
        (tmp_path / "go").touch()
        until(lambda: not runner.children()[0].children())
        server.start()
        assert worker.step() == []
        fire = worker.finish()
        assert (fire.exit_code, fire.attempt, worker.output(fire_id)) == (6, 1, b"before\nduring\n")
        assert worker.lines("runs") == ["ran"]
