"""Runners under signals, kills and a store that fails."""

import os
import signal
import subprocess
import sys

import apsw
import psutil
import pytest

from duebook.work.launcher import Launcher
from support.jobs import is_running, until

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs sh and signals")

AWAIT_GO = "until [ -e go ]; do sleep 0.02; done"
# A grandchild that leaves its session and loses its parent. It holds the output pipe.
DAEMON = f"""'{sys.executable}' -Sc 'import os
if os.fork() == 0:
    os.setsid()
    print(os.getpid(), file=open("pids", "a"), flush=True)
    os.execlp("sleep", "sleep", "600")'
until [ -s pids ]; do sleep 0.02; done
echo $$ >> pids
"""


def tree(worker):
    until(lambda: len(worker.lines("pids")) >= 2)
    return [int(pid) for pid in worker.lines("pids")[:2]]


def test_a_signal_is_a_negative_exit_code(worker):
    fire = worker.run("kill -KILL 0")
    assert (fire.state, fire.exit_code, fire.error) == ("failed", -9, "The command was ended by SIGKILL.")


@pytest.mark.parametrize(
    ("text", "mode", "said"),
    [(b"#!/bin/sh\n", 0o600, "not an executable"), (b"#!/bin/sh\r\n", 0o700, "CRLF"), (b"ls\n", 0o700, "#!")],
)
def test_a_script_that_cannot_run_says_why(worker, text, mode, said):
    (worker.folder / "script").write_bytes(text)
    (worker.folder / "script").chmod(mode)
    assert said in worker.run(("./script",)).error


def test_background_children_may_finish_a_line_but_do_not_hold_the_job(worker):
    fire = worker.run(DAEMON + "(trap 'echo late; exit' TERM; touch go; sleep 600 & wait) &\n" + AWAIT_GO)
    assert fire.state == "completed"
    assert b"late\n" in worker.output(fire.id)
    assert not any(map(is_running, tree(worker)))


def test_a_timeout_asks_the_whole_tree_to_end_and_then_kills_it(worker):
    line = "trap 'echo asked' TERM; " + DAEMON + "while :; do sleep 0.1; done"
    fire = worker.run(line, timeout_ms=3000)
    assert (fire.state, fire.exit_code, fire.error) == ("failed", -9, "The command timed out after 3s.")
    assert b"asked" in worker.output(fire.id)
    assert not any(map(is_running, tree(worker)))


@pytest.mark.parametrize("killed", ["runner", "watchdog", "both"])
def test_a_killed_runners_tree_is_gone_before_the_fire_runs_again(worker, killed):
    survivors = "for pid in $(cat pids); do ps -o stat= -p $pid | grep -v Z; done; echo again"
    worker.add_job(f"if [ $DUEBOOK_ATTEMPT = 2 ]; then {survivors}; exit; fi\n{DAEMON}exec sleep 600")
    fire_id = worker.launch()
    pids = tree(worker)
    runner, watchdog = worker.runner(fire_id), psutil.Process(pids[1]).parent()
    victims = {"runner": [runner], "watchdog": [watchdog], "both": [runner, watchdog]}[killed]
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for victim in victims:
            victim.send_signal(number)
    assert worker.exit() == (fire_id, 1, None)
    if killed != "both":
        until(lambda: not any(map(is_running, pids)))
    worker.launch()
    fire = worker.finish()
    assert (fire.state, fire.attempt, fire.losses, fire.failures) == ("completed", 2, 1, 0)
    assert worker.output(fire_id) == b"again\n"


def test_a_superseded_runner_ends_its_command_before_the_next_copy_starts(worker):
    worker.add_job(
        'echo "start $DUEBOOK_ATTEMPT" >> log; [ $DUEBOOK_ATTEMPT = 2 ] && exit\n'
        "trap 'sleep 0.5; echo end 1 >> log; exit 0' TERM; touch ready; sleep 600 & wait"
    )
    fire_id = worker.launch()
    until((worker.folder / "ready").exists)
    worker.book.settle(worker.book.fire(fire_id).holder, 600, leave=True)
    worker.launch()
    worker.finish()
    fire = worker.finish()
    assert worker.lines("log") == ["start 1", "end 1", "start 2"]
    assert (fire.state, fire.attempt) == ("completed", 2)


@pytest.mark.parametrize("number", ["SIGKILL", "SIGINT", "SIGHUP"])
def test_a_job_outlives_its_workers_process_group_and_holds_none_of_its_streams(worker, number):
    worker.add_job(f"echo ran >> runs; {AWAIT_GO}; echo done; exit 4")
    ((fire_id, attempt),) = worker.step()
    code = f"""
import signal, time
from duebook.work.launcher import Launcher
for number in (signal.SIGINT, signal.SIGHUP):  # tests that run in the background, or under nohup, ignore them
    signal.signal(number, signal.SIG_DFL)
Launcher("book.db", 60_000, print).launch({fire_id}, {attempt})
time.sleep(600)"""
    with subprocess.Popen(
        [sys.executable, "-c", code], cwd=worker.folder, stdout=-1, stderr=-1, start_new_session=True
    ) as process:
        until(lambda: worker.lines("runs"))
        helpers = psutil.Process(process.pid).children()
        os.killpg(process.pid, getattr(signal, number))
        process.communicate(timeout=60)
    (worker.folder / "go").touch()
    until(lambda: worker.book.fire(fire_id).state == "failed")
    assert (worker.book.fire(fire_id).exit_code, worker.output(fire_id)) == (4, b"done\n")
    assert worker.lines("runs") == ["ran"]
    until(lambda: not any(is_running(helper.pid) for helper in helpers))


def test_a_signal_that_the_worker_ignores_still_reaches_a_command(worker):
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        assert worker.run("kill -HUP $$").exit_code == -signal.SIGHUP
    finally:
        signal.signal(signal.SIGHUP, before)


def test_commands_share_a_runner_and_the_end_of_one_spares_the_others_processes(worker):
    hidden = "env -i setsid sh -c 'sleep 600 & echo $! >> pids'"  # no setting, session or parent ties it to its job
    worker.add_job(f"{hidden}; {AWAIT_GO}")
    first = worker.launch()
    until(lambda: worker.lines("pids"))
    runner = worker.runner(first)
    assert worker.run(f"{hidden}; echo $PPID").state == "completed"
    assert [is_running(pid) for pid in tree(worker)] == [True, False]
    assert int(worker.output(first + 1)) == runner.children()[0].pid
    (worker.folder / "go").touch()
    assert worker.finish().state == "completed"
    assert not any(map(is_running, tree(worker)))


def test_a_job_launched_from_inside_a_job_outlives_it(worker):
    worker.add_job(f"touch ready; {AWAIT_GO}")
    ((inner, attempt),) = worker.step()
    code = f"""
import os, time
from duebook.work.launcher import Launcher
Launcher("book.db", 60_000, print).launch({inner}, {attempt})
while not os.path.exists("ready"): time.sleep(0.02)"""
    assert worker.run((sys.executable, "-c", code)).state == "completed"
    (worker.folder / "go").touch()
    until(lambda: worker.book.fire(inner).state == "completed")
    assert worker.book.fire(inner).attempt == 1


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_a_runner_that_cannot_write_keeps_its_command_and_settles_later(worker):
    import resource

    worker.add_job(f"echo before; {AWAIT_GO}; echo during; sleep 0.5; touch over; exit 5")
    fire_id = worker.launch()
    until(lambda: worker.output(fire_id))
    runner = worker.runner(fire_id)
    limits = runner.rlimit(resource.RLIMIT_FSIZE)
    runner.rlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    (worker.folder / "go").touch()
    until(lambda: (worker.folder / "over").exists() and not runner.children()[0].children())
    assert worker.step() == []
    assert (worker.book.fire(fire_id).state, worker.output(fire_id)) == ("running", b"before\n")
    runner.rlimit(resource.RLIMIT_FSIZE, limits)
    fire = worker.finish()
    assert (fire.exit_code, fire.attempt, worker.output(fire_id)) == (5, 1, b"before\nduring\n")


def test_a_timeout_is_enforced_while_the_store_is_locked(worker):
    worker.add_job("echo $$ > pid; while :; do echo busy; sleep 0.05; done", timeout_ms=1500)
    worker.launch()
    (pid,) = until(lambda: worker.lines("pid"))
    blocker = apsw.Connection(worker.book.store.location)
    blocker.set_busy_timeout(60_000)
    blocker.execute("BEGIN IMMEDIATE")
    until(lambda: not is_running(int(pid)))
    blocker.close()
    assert "timed out" in worker.finish().error


def test_a_runner_that_cannot_open_the_store_says_why(tmp_path):
    (tmp_path / "notes.txt").write_text("These are notes, not a database.")
    exits = []
    launcher = Launcher(str(tmp_path / "notes.txt"), 60_000, lambda *gone: exits.append(gone))
    launcher.launch(1, 1)
    assert "not a Duebook store" in until(lambda: exits)[0][2]
    launcher.close()
