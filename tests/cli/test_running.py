"""Commands against real workers."""

import json
import sys

import apsw

import duebook
from support.jobs import until

TASKS = {
    "double": "def double(n):\n    print('50%', end='')\n    return {'twice': 2 * n}",
    "broken": "def broken():\n    raise ValueError('no\\x1b[2J good')",
    "suicidal": "def suicidal():\n    import os\n    os.kill(os.getpid(), 9)",
}


def write_tasks(folder):
    (folder / "tasks").mkdir()
    for name, source in TASKS.items():
        (folder / "tasks" / f"{name}.py").write_text(
            f"import duebook\n@duebook.task(max_retries=0)\n{source}\n"
        )


def ended(cli, schedule_id):
    return until(lambda: [fire for fire in cli.json("fires", schedule_id) if fire["ended_at"]])[0]


def test_six_jobs_added_while_a_worker_with_room_for_three_sleeps_all_run(cli):
    worker = cli.serve("--concurrency", "3")
    for n in range(6):
        assert cli.json("add", "--at", "now", "--", "echo", n)["warnings"] == []
    fires = [ended(cli, n + 1) for n in range(6)]
    assert [cli.ok("logs", fire["id"]) for fire in fires] == [f"{n}\n" for n in range(6)]
    worker.terminate()
    assert worker.wait() == 0 and "Stopped" in worker.stderr.read()
    assert cli.json("list") == [] and {each["state"] for each in cli.json("list", "--all")} == {"done"}


def test_a_hung_job_times_out_and_a_long_one_outlasts_its_lease(cli):
    cli.ok("add", "--in", "0", "--timeout", "1s", "--", "sleep", "600")
    cli.ok("add", "--in", "0", "--", "echo start; sleep 4; echo end; exit 3")
    cli.serve("--lease", "2s")
    until(lambda: cli.json("fires", 2))
    followed = cli.run("logs", 2, "--follow")
    assert followed.out == "start\nend\n" and "failed" in followed.err
    assert (ended(cli, 2)["attempt"], cli.json("logs", 2)["exit_code"]) == (1, 3)
    assert ended(cli, 1)["state"] == "failed" and "time" in ended(cli, 1)["error"]


def test_logs_give_a_tasks_result_or_traceback_and_the_worker_logs_json(cli, tmp_path):
    write_tasks(tmp_path)
    cli.ok("add", "--in", "0", "--task", "double", "--arguments", '{"n": 21}', "--queue", "a")
    cli.ok("add", "--in", "0", "--task", "broken", "--retries", "0", "--queue", "b")
    cli.ok("add", "--in", "0", "--task", "broken", "--queue", "unserved")
    worker = cli.serve(".", "--queue", "a", "--queue", "b=2", "--log-json")
    assert cli.ok("logs", ended(cli, 1)["id"]).splitlines() == ["50%", "{", '  "twice": 42', "}"]
    traceback = cli.ok("logs", ended(cli, 2)["id"])
    assert "Traceback" in traceback and "ValueError: no\\x1b[2J good" in traceback
    assert "ValueError: no\\x1b" in cli.ok("fires") and cli.json("fires", 3)[0]["state"] == "waiting"
    record = json.loads(worker.stderr.readline())
    assert record["level"] == "error" and "ValueError" in record["message"]


def test_a_task_that_kills_its_process_ends_failed_and_the_worker_goes_on(cli, tmp_path):
    write_tasks(tmp_path)
    cli.ok("add", "--in", "0", "--task", "suicidal", "--retries", "0")
    worker = cli.serve(".")
    assert ("exited with code 9" if sys.platform == "win32" else "was ended by SIGKILL") in ended(cli, 1)[
        "error"
    ] and worker.poll() is None


def test_an_unreadable_row_is_reported_and_the_rest_fire(cli):
    for _ in range(2):
        cli.ok("add", "--in", "0", "--", "true")
    apsw.Connection(cli.store).execute("UPDATE schedules SET terms = '{oops' WHERE id = 1").connection.close()
    with duebook.open(cli.store) as book:
        book.run_due()
    assert ended(cli, 2)["state"] == "completed"
    assert "unreadable" in cli.ok("list") and "Set aside" in cli.ok("show", 1)
    assert "unreadable" in cli.refused("edit", 1, "--in", "1h")
    checked = cli.run("check")
    assert checked.code == 1 and "Schedule 1 is unreadable" in checked.out
    cli.ok("delete", 1)
    assert cli.json("check")["breaches"] == []


def test_reading_changes_nothing_while_something_is_overdue(cli):
    with duebook.open(cli.store, clock=duebook.ManualClock("2020-01-01T00:00Z")) as book:
        book.add("report", every=60)
        before = book._engine.dump()
        for line in ("list", "show 1", "show 1 --at 09:00", "fires", "events", "check", "history"):
            cli.ok(*line.split())
        assert repr(book._engine.dump()) == repr(before)
    assert "no worker has come to it" in cli.ok("show", 1)


def test_a_triggered_one_shot_stays_armed_and_the_reply_says_so(cli):
    added = cli.json("add", "--in", "1h", "--", "true")
    assert "one-shot stays armed" in cli.ok("trigger", 1)
    fire = cli.json("trigger", 1)
    assert (fire["kind"], fire["next_fire"]) == ("triggered", added["next_fire"]) and "armed" in fire[
        "message"
    ]
    assert cli.json("cancel", fire["id"])["state"] == "cancelled"
    assert "Only a waiting fire" in cli.refused("cancel", fire["id"])


def test_pause_resume_and_delete_are_in_the_log(cli):
    cli.ok("add", "--every", "1h", "--", "true")
    states = [cli.json(command, 1)["state"] for command in ("pause", "resume", "delete")]
    assert states == ["paused", "active", "cancelled"]
    assert cli.json("delete", 1)["deleted"] is False and "has ended" in cli.refused("pause", 1)
    assert [event["kind"] for event in cli.json("events", 1)] == ["ended", "resumed", "paused", "created"]


def test_history_is_set_for_the_store(cli):
    cli.ok("history", "--keep", "5,000")
    assert cli.json("history")["keep_events"] == 5000


def test_next_needs_no_store(cli, tmp_path):
    rule = ("--cron", "30 2 * * *", "--tz", "America/New_York", "--after", "2090-03-11T12:00")
    assert cli.json("next", *rule, "-n", "2") == ["2090-03-12T07:00:00Z", "2090-03-13T06:30:00Z"]
    assert cli.json("next", "--at", "2020-06-01 12:00", "--tz", "Europe/London") == ["2020-06-01T11:00:00Z"]
    assert list(tmp_path.iterdir()) == []


ODD_TASKS = """
import logging, multiprocessing, time, warnings, duebook

@duebook.task
def forks():
    child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(20,))
    child.start()
    time.sleep(0.5)
    child.terminate()
    child.join()
    return child.exitcode

@duebook.task
def logs():
    logging.getLogger("app").warning("odd", extra={"nan": float("nan"), "keys": {(1, 2): 3}})
    warnings.warn("old")

@duebook.task
async def exits():
    raise GeneratorExit
"""


def serve_odd_task(cli, tmp_path, name):
    (tmp_path / "tasks").mkdir()
    (tmp_path / "tasks/odd.py").write_text(ODD_TASKS)
    cli.ok("add", "--in", "0", "--task", name, "--retries", "0")
    return cli.serve(".", "--log-json")


def test_a_process_that_a_task_forks_can_be_terminated(cli, tmp_path):
    serve_odd_task(cli, tmp_path, "forks")
    assert ended(cli, 1)["result"] == -15


def test_an_async_task_that_raises_generator_exit_fails_at_once(cli, tmp_path):
    serve_odd_task(cli, tmp_path, "exits")
    assert "GeneratorExit" in ended(cli, 1)["error"]


def test_odd_extras_and_warnings_are_logged_as_json(cli, tmp_path):
    worker = serve_odd_task(cli, tmp_path, "logs")
    odd, old = (json.loads(worker.stderr.readline()) for _ in range(2))
    assert (odd["nan"], odd["keys"], old["logger"]) == ("nan", "{(1, 2): 3}", "py.warnings")


def test_a_failed_job_is_in_its_workers_log(cli):
    worker = cli.serve()
    cli.ok("add", "--in", "0", "--", "exit 7")
    assert "Fire 1 failed on attempt 1: The command exited with code 7" in worker.stderr.readline()
