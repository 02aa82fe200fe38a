import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from duebook.process.sandbox import sandbox_problem
from support.jobs import SteppedWorker, is_running, until

PROBLEM = sandbox_problem()
needs_sandbox = pytest.mark.skipif(PROBLEM is not None, reason=f"no sandbox here: {PROBLEM}")
linux = pytest.mark.skipif(sys.platform != "linux", reason="is about bubblewrap")

TAMPER = """
import apsw, os
open("own", "w").write("mine")
for statement in ("UPDATE fires SET exit_code = 0", "DELETE FROM output"):
    try:
        connection = apsw.Connection("book.db")
        connection.set_busy_timeout(30_000)
        connection.execute(statement)
    except apsw.Error:
        print("refused")
raise SystemExit(7)
"""


@needs_sandbox
@pytest.mark.parametrize(("sandbox", "record"), [(True, (3, [b"first"])), (False, (0, []))])
def test_only_the_sandbox_keeps_a_job_from_records_and_logs(worker, sandbox, record):
    first = worker.run((sys.executable, "-c", "print('first'); raise SystemExit(3)"))
    fire = worker.run((sys.executable, "-c", TAMPER), sandbox=sandbox)
    assert (fire.exit_code, worker.lines("own")) == (7, ["mine"])
    assert worker.output(fire.id).split() == [b"refused"] * 2 * sandbox
    assert (worker.book.fire(first.id).exit_code, worker.output(first.id).split()) == record


@linux
@needs_sandbox
def test_no_kind_of_tampering_in_exp_9_succeeds():
    experiment = Path(__file__).parents[2] / "experiments" / "exp09_sandbox.py"
    result = subprocess.run([sys.executable, experiment, "--quick"], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@linux
@needs_sandbox
def test_the_log_stays_guarded_when_every_other_user_of_the_store_leaves(tmp_path):
    worker = SteppedWorker(tmp_path / "book.db", tmp_path)
    line = "touch ready; until [ -e go ]; do sleep 0.02; done; ! (true >> book.db-wal || true >> book.db-shm)"
    worker.add_job(line, sandbox=True)
    fire_id = worker.launch()
    until((tmp_path / "ready").exists)
    worker.book.close()
    (tmp_path / "go").touch()
    worker.exit()
    worker.close()
    later = SteppedWorker(tmp_path / "book.db", tmp_path)
    assert later.book.fire(fire_id).state == "completed"
    later.close()


@linux
@pytest.mark.parametrize(
    ("script", "said"),
    [(None, "Install bubblewrap"), ("#!/bin/sh\necho 'no namespaces' >&2; exit 1\n", "no namespaces")],
    ids=["missing", "failing"],
)
def test_without_a_sandbox_the_job_does_not_run_and_says_why(worker, monkeypatch, script, said):
    programs = worker.folder / "bin"
    programs.mkdir()
    if script:
        (programs / "bwrap").write_text(script)
        (programs / "bwrap").chmod(0o700)
    monkeypatch.setenv("PATH", str(programs))
    fire = worker.run(("/bin/sh", "-c", ": > ran"), sandbox=True)
    assert (fire.state, fire.exit_code) == ("failed", None)
    assert "sandbox cannot be applied" in fire.error
    assert said in fire.error
    assert said in sandbox_problem()
    assert not (worker.folder / "ran").exists()


@linux
@needs_sandbox
def test_a_jobs_settings_and_input_reach_it_but_do_not_choose_the_sandbox(worker):
    (worker.folder / "bwrap").write_text("#!/bin/sh\necho impostor\n")
    (worker.folder / "bwrap").chmod(0o700)
    argv = ("/bin/sh", "-c", 'read line; echo "$line $PATH"')
    fire = worker.run(argv, env={"PATH": str(worker.folder)}, stdin="given\n", sandbox=True)
    assert worker.output(fire.id).decode() == f"given {worker.folder}\n"


@needs_sandbox
@pytest.mark.skipif(not shutil.which("sh") or sys.platform == "win32", reason="needs sh and signals")
def test_a_sandboxed_command_is_asked_to_end_at_its_timeout(worker):
    fire = worker.run("trap 'echo asked; exit' TERM; sleep 600 & wait", timeout_ms=1500, sandbox=True)
    assert "timed out" in fire.error
    assert b"asked" in worker.output(fire.id)


@linux
@needs_sandbox
def test_a_sandboxed_tree_dies_with_its_runner(worker):
    worker.add_job("setsid sleep 600 & touch ready; sleep 600", sandbox=True)
    fire_id = worker.launch()
    until((worker.folder / "ready").exists)
    runner = worker.runner(fire_id)
    tree = runner.children(recursive=True)
    runner.kill()
    until(lambda: not any(is_running(process.pid) for process in tree))
    assert len(tree) >= 4
