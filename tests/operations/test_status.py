import json
import math
import shlex
import subprocess
import sys
from datetime import timedelta
from types import SimpleNamespace

import pytest

import duebook
from duebook.agents.hosts.health import Health
from duebook.agents.inbox import Inbox
from duebook.agents.tools import Caller, call
from duebook.core.records import Offer, Outcome
from duebook.report.problems import problems_of
from duebook.report.status import RECENT_EVENTS
from support.watching import broken, fine, idle_worker, until


def problems(book):
    return problems_of(book.reader.status())


def codes(book):
    return [(problem.code, problem.level) for problem in problems(book)]


def bury_the_log(book):
    book.add_many(duebook.Plan(fine, after=10**8) for _ in range(RECENT_EVENTS))


def test_a_store_with_a_worker_and_nothing_wrong_has_no_problem(book):
    book.add(fine, every=60)
    book.pause(book.add(fine, every=60))
    book.advance(120)
    with idle_worker(book):
        status = book.reader.status()
    assert problems_of(status) == []
    assert (len(status.workers), status.schedules, status.paused, status.overdue()) == (1, 2, 1, None)
    assert status.size_bytes > 0


def test_with_no_worker_it_names_the_oldest_overdue_work(book, clock):
    book.add(fine, after=600)
    oldest = book.add(fine, after=60)
    clock.advance(3660)
    (problem,) = problems(book)
    assert (problem.level, problem.message) == (
        "failure",
        "No worker is running. The oldest work was due 1 h ago.",
    )
    assert "duebook serve" in problem.remedy
    overdue = book.reader.status().to_json()["oldest_overdue"]
    assert (overdue["schedule_id"], overdue["seconds"]) == (oldest.id, 3600)


def test_sessions_that_serve_themselves_need_no_worker(book):
    book.add(duebook.Prompt("s1", "Look."), after=60)
    with Inbox(book, "s1"):
        assert codes(book) == [("no_worker", "warning")]
        assert book.reader.status().to_json()["sessions"][0]["state"] == "live"
        book.add(fine, after=60)
        assert codes(book) == [("no_worker", "failure")]


def test_a_cold_session_that_a_worker_would_resume_needs_one(book):
    book.add(duebook.Prompt("s1", "Look."), after=60)
    book._engine.describe_session("s1", '{"argv": ["true"]}', "", False)
    assert codes(book) == [("no_worker", "failure")]


def test_prompts_that_wait_for_a_cold_session_are_a_warning(book):
    book.add(duebook.Prompt("s1", "Look."), after=0)
    with idle_worker(book) as sweep:
        sweep()
        (problem,) = problems(book)
    assert (problem.code, problem.level) == ("session_cold", "warning")
    assert "s1 is cold, with 1 prompt" in problem.message


@pytest.mark.parametrize("owner", [None, "ann"])
@pytest.mark.parametrize("remedy", [0, 1], ids=["read", "stop"])
def test_each_remedy_for_a_cold_session_works(cli, owner, remedy):
    with duebook.open(cli.store) as book, idle_worker(book) as sweep:
        book.add(duebook.Prompt("s 1", "Look."), after=0, owner=owner)
        sweep()
        (problem,) = problems(book)
        cli.ok(*shlex.split(problem.remedies[remedy].typed)[1:])
        assert problems(book) == []


def test_fires_that_no_worker_can_take_are_named_by_task_and_queue(book):
    book.add("unknown_task", after=0)
    book.add(fine, after=0, queue="reports")
    book.add(fine, after=0)
    with idle_worker(book, queues=["default"]) as sweep:
        sweep()
        found = problems(book)
    assert {(p.code, p.level, p.message.rpartition("none ")[2]) for p in found} == {
        ("unserved", "failure", "has task unknown_task on queue default."),
        ("unserved", "failure", "has task watched_fine on queue reports."),
    }


def test_the_remedy_for_a_modules_task_is_to_import_it(cli, tmp_path):
    (tmp_path / "billing.py").write_text("import duebook\n@duebook.task\ndef cleanup(): return 7")
    program = "import billing, duebook, sys; duebook.open(sys.argv[1]).defer(billing.cleanup)"
    subprocess.run([sys.executable, "-c", program, str(cli.store)], cwd=tmp_path, check=True)
    with duebook.open(cli.store) as book:
        with idle_worker(book):
            command, *arguments = problems(book)[0].remedies[0].command
        cli.serve(*arguments)
        assert (command, book.handle(1).result(timeout=60)) == ("serve", 7)


def test_trouble_is_seen_behind_any_number_of_sooner_schedules(book, clock, monkeypatch):
    book.add_many(
        duebook.Plan(fine, after=86_400, principal=f"user {n}", lock=f'"}},{n}') for n in range(1100)
    )
    stray = book.add_many(duebook.Plan("renamed", after="30d", lock=f"sync:{n}") for n in range(3))[0]
    elsewhere = book.add(fine, after="30d", queue="reports").id
    quiet = book.add(fine, every="30d", alert_after="1h").id
    assert not book.reader.uses_sandbox()
    book.add(duebook.Job(["true"], sandbox=True), after="30d")
    clock.advance("2h")
    with idle_worker(book, queues=["default"]) as sweep:
        sweep()
        found = problems(book)
        assert [(p.code, p.schedule_id) for p in found] == [
            ("unserved", stray),
            ("unserved", elsewhere),
            ("silent", quiet),
        ]
        assert "and 2 others" in found[0].message and book.reader.uses_sandbox()

        watching = book.reader  # as the page does
        assert len(watching.status().uncovered) == 2
        book.delete(elsewhere)
        book.add("another", after="30d")
        assert [each.schedule.id for each in watching.status().uncovered] == [stray]
        monkeypatch.setattr("duebook.report.census.time", SimpleNamespace(monotonic=lambda: math.inf))
        assert len(watching.status().uncovered) == 2


def test_status_says_when_it_has_not_judged_every_schedule(location, cli, monkeypatch):
    monkeypatch.setattr("duebook.report.census.BOUND", 3)

    def told(*flags):
        reply = json.loads(cli.run("status", "--json", "--store", location, *flags).out)
        return [each["code"] for each in reply["problems"] if each["code"] != "disk_low"]

    with duebook.open(location) as book, idle_worker(book):
        book.add_many(duebook.Plan(fine, after="1h") for _ in range(3))
        assert told() == []
        book.add("renamed", after="2h")
        assert (told(), told("--all")) == (["partial"], ["unserved"])
        assert "only the soonest 3 were judged" in cli.ok("status", "--store", location)


def test_a_schedule_that_no_worker_would_run_fails_before_it_is_due(book):
    for _ in range(3):
        book.add("renamed", every=3600)
    book.add(duebook.Prompt("s1", "Look."), every=3600, queue="agents")
    book._engine.describe_session("s1", '{"argv": ["true"]}', "", False)
    with idle_worker(book, queues=["default"]):
        task, prompt = problems(book)
        assert "none can resume session s1" in book.schedule(4).warnings[0]
    assert (
        task.message
        == "Schedule 1 and 2 others cannot run. No running worker has task renamed on queue default."
    )
    assert (task.level, "aliases=['renamed']" in task.remedy) == ("failure", True)
    assert (prompt.level, "duebook serve --queue agents" in prompt.remedy) == ("failure", True)


def test_a_known_task_on_a_queue_that_nobody_serves_is_not_taken_for_a_renamed_one(book):
    book.add(fine, every=3600, queue="reports")
    with idle_worker(book, queues=["default"]):
        (problem,) = problems(book)
    assert problem.remedy.startswith("Serve that queue with: duebook serve ")
    assert "--queue reports" in problem.remedy


def test_a_failed_resume_is_a_failure_at_once(book):
    book.add(duebook.Prompt("s1", "Look."), every=60, max_retries=0)
    book._engine.describe_session("s1", '{"argv": ["false"]}', "", False)
    with idle_worker(book) as sweep:
        book._engine.store.clock.advance(60)
        (fire,) = sweep(offer=Offer({}, "*", 1, {}, 1)).started
        sweep(outcomes=[Outcome(fire.id, 1, "failed", error="No conversation found")])
        (problem,) = problems(book)
    assert (problem.code, problem.level) == ("undeliverable", "failure")
    assert problem.message.endswith("resuming session s1 failed: No conversation found")


def test_a_fire_that_holds_up_its_schedule_or_overruns_is_named(book, clock):
    book.add("watched_fine", every=60, timeout="10m")
    with idle_worker(book) as sweep:
        clock.advance(60)
        sweep(offer=Offer({"watched_fine": 1}, "*", 1, {}, 1))
        seen = []
        for seconds in (60, 60, 300, 300):
            clock.advance(seconds)
            sweep()
            seen += [codes(book)]
        assert "fire 1 " in problems(book)[0].message
    assert seen == [[], [("held_up", "warning")], [("held_up", "failure")], [("overrun", "failure")]]


def test_list_says_that_no_worker_runs_although_a_session_is_open(cli):
    cli.ok("add", "--in", "1h", "--", "true")
    with duebook.open(cli.store) as book, Inbox(book, "s1"):
        assert "No worker is running" in cli.run("list").err


def test_a_backlog_is_first_a_warning_and_then_a_failure(book, clock):
    book.add(fine, after=0)
    with idle_worker(book) as sweep:
        sweep()
        seen = []
        for seconds in (30, 1, 300):
            clock.advance(seconds)
            seen.append(codes(book))
    assert seen == [[], [("overdue", "warning")], [("overdue", "failure")]]


def test_old_failures_and_pauses_stay_in_sight_behind_other_work(book, clock):
    failing = book.add(broken, cron="5 0 1 1 *")
    paused = book.add(broken, every=60, pause_after=2)
    book.advance(600)
    clock.advance("100d")
    bury_the_log(book)
    with idle_worker(book):
        first, second = problems(book)
    assert (first.code, first.level, first.schedule_id) == ("auto_paused", "failure", paused.id)
    assert f"duebook resume {paused.id}" in first.remedy
    assert (second.code, second.level, second.schedule_id) == ("failing", "failure", failing.id)
    assert second.message.endswith("ValueError: no such account")


def test_a_success_clears_a_failure_and_a_pause_by_hand_softens_it(book):
    mended, left = book.add(broken, every=60), book.add(broken, every=60)
    book.advance(60)
    book.edit(mended, action=fine)
    book.pause(left)
    book.advance(60)
    with idle_worker(book):
        assert [(p.level, p.schedule_id) for p in problems(book)] == [("warning", left.id)]


@pytest.mark.parametrize("count", [1, 40])
@pytest.mark.parametrize("remedy", [1, 2], ids=["retry", "dismiss"])
def test_failed_one_shots_fail_until_a_remedy_is_followed(cli, location, count, remedy):
    with duebook.open(location) as book:
        recurring = book.add(broken, every=3600)
        book.trigger(recurring)
        book.add_many(duebook.Plan(broken, after=0, key=f"k{n}") for n in range(count))
        book.run_due()
        book.delete(recurring)
        with idle_worker(book):
            (problem,) = problems(book)
            assert (problem.code, problem.level, "no such account" in problem.message) == (
                "failed",
                "failure",
                True,
            )
            assert "duebook_healthy 0" in book.reader.meter().text()
            for each in (problem.remedies[0], problem.remedies[remedy]):
                cli.run(*each.command, "--store", location)
            assert problems(book) == []
        assert len(book.fires(state="waiting")) == (count if remedy == 1 else 0)


@duebook.task(max_retries=0)
def fails_by_hand():
    if duebook.current().due_at.minute == 0:
        raise ValueError("too early")


def paused(book):
    schedule = book.add(fails_by_hand, after="10m")
    book.trigger(schedule)
    book.run_due()
    book.pause(schedule)


def succeeded_since(book):
    book.trigger(book.add(fails_by_hand, after="10m"))
    book.advance("10m")


def all_deleted(book):
    schedules = [book.add(fails_by_hand, after="10m") for _ in range(8)]
    for schedule in schedules:
        book.trigger(schedule)
    book.run_due()
    for schedule in schedules:
        book.delete(schedule)


@pytest.mark.parametrize(
    ("scene", "commands"),
    [
        (paused, ["logs", "resume", "retry", "dismiss"]),
        (succeeded_since, ["logs", "dismiss"]),
        (all_deleted, ["fires", "dismiss"]),
    ],
)
def test_a_retry_is_advised_only_if_it_is_owed_and_would_be_taken(book, clock, scene, commands):
    clock.set("2031-01-01T00:00:00Z")
    scene(book)
    with idle_worker(book, tasks=[fails_by_hand.action.address]):
        (problem,) = [each for each in problems(book) if each.code in ("failed", "failing")]
    assert [remedy.command[0] for remedy in problem.remedies] == commands


def test_an_ended_schedules_failure_is_news_until_it_is_dismissed(book):
    book.add(broken, every="1h", times=1)
    book.advance("1h")
    with idle_worker(book):
        assert codes(book) == [("ended_failing", "warning")]
        book.dismiss(1)
        assert codes(book) == []


def test_a_one_shot_that_was_too_late_can_be_run_by_the_remedy(cli, location):
    with duebook.open(location, clock=duebook.ManualClock("2020-01-01T00:00:00.250Z")) as book:
        book.add(fine, after="1m", max_late="1m")
    with duebook.open(location) as book:
        book.run_due()
        with idle_worker(book):
            (problem,) = problems(book)
        cli.ok(*map(str, problem.remedies[1].command), "--store", location)
        book.run_due()
        assert [fire.state for fire in book.fires()] == ["completed"]
        with idle_worker(book):
            assert problems(book) == []


@pytest.mark.parametrize("limit", [{"max_late": "1m"}, {"duration": "5m"}])
def test_missed_fires_are_a_warning_until_each_is_retried(book, clock, limit):
    busy = book.add(fine, after=0, lock="payroll")
    book.add_many(duebook.Plan(fine, after=0, lock="payroll", **limit) for _ in range(2))
    with idle_worker(book) as sweep:
        sweep(offer=Offer({"watched_fine": 1}, "*", 1, {}, 1))
        clock.advance("10m")
        sweep()
        for others in (" 1 other schedule missed work too.", "."):
            (problem,) = problems(book)
            assert problem.code == "missed" and problem.message.endswith(others)
            command, fire = problem.remedies[1].command
            assert (command, book.retry(fire)[0].schedule_id) == ("retry", problem.schedule_id)
        assert problems(book) == [] and book.fires(busy)[0].state == "running"


def test_a_window_that_has_had_a_success_may_cut_off_its_last_fire(book):
    book.add(fine, every="1m", duration="5m")
    book.advance("1m")
    book.pause_all()
    book.advance("10m")
    book.resume_all()
    with idle_worker(book):
        assert book.fires(state="missed") and problems(book) == []


def test_dismissing_its_failure_clears_a_schedule_until_it_fails_again(book):
    book.add_many(duebook.Plan(broken, every="1h") for _ in range(12))
    for _ in range(2):
        book.advance("1h")
        with idle_worker(book):
            assert codes(book) == [("failing", "failure")] * 11
            assert problems(book)[0].remedies[-1].command[0] == "dismiss"
            book.dismiss(state="failed")
            assert codes(book) == []


def test_a_backfill_that_fails_before_the_start_is_to_be_retried(book):
    schedule = book.add(broken, cron="0 9 * * *", tz="UTC", start="2100-01-01")
    (fire,) = book.backfill(schedule, start="23h59m59s")
    book.run_due()
    with idle_worker(book):
        assert problems(book)[0].remedies[1].command == ("retry", fire.id)


def test_work_that_waits_on_purpose_is_no_failure(book, clock):
    book.set_queue("api", rate="1/h")
    for queue in ("api", "api", "default"):
        book.add("watched_fine", after=0, queue=queue)
    book.pause_all("default")
    with idle_worker(book) as sweep:
        sweep(offer=Offer({"watched_fine": 1}, "*", 1, {}, 9))
        clock.advance("10m")
        assert codes(book) == [("maintenance", "warning"), ("limited", "warning")]
        assert problems(book)[0].remedy == "End it with: duebook resume --queue default"
    assert {fire.waits_for for fire in book.fires(state="waiting")} == {
        "the rate of queue api, 1 in 1h",
        "the maintenance of queue default to end: duebook resume --queue default",
    }


def test_a_fire_that_keeps_a_lock_from_another_is_named(book, clock):
    book.add_many(duebook.Plan("watched_fine", after=0, lock="sync:42") for _ in range(2))
    with idle_worker(book) as sweep:
        sweep(offer=Offer({"watched_fine": 1}, "*", 1, {}, 9))
        clock.advance("10m")
        (problem,) = problems(book)
    assert (problem.code, problem.remedies[-1].command) == ("held_up", ("kill", 1))
    assert book.fire(2).waits_for == "the lock sync:42, behind fire 1"


def test_a_schedule_with_no_success_in_time_fails_until_it_has_one(book):
    schedule = book.add(fine, cron="0 0 1 1 *", alert_after="26h", key="yearly")
    assert book.reader.status().next_fire == (schedule.next_ms, schedule.id)
    seen = []
    for step in (lambda: book.advance("25h"), lambda: book.advance("2h"), lambda: book.trigger(schedule)):
        step()
        book.run_due()
        with idle_worker(book):
            seen.append(codes(book))
    assert seen == [[], [("silent", "failure")], []]


def test_failing_schedules_beyond_those_named_are_counted(book):
    book.add_many(duebook.Plan(broken, every=60) for _ in range(25))
    book.advance(60)
    with idle_worker(book):
        assert problems(book)[-1].message == "15 more schedules are failing."


def test_an_unreadable_schedule_stays_in_sight(book, clock):
    damaged = book.add(fine, every=60)
    book._engine.store.write(lambda t: t.query("UPDATE schedules SET terms = '{'"))
    book.pause(book.add(fine, every=60))
    book.advance(60)
    bury_the_log(book)
    with idle_worker(book):
        assert [(p.code, p.level, p.schedule_id) for p in problems(book)] == [
            ("unreadable", "failure", damaged.id)
        ]


@pytest.mark.parametrize(
    ("step", "said"),
    [
        (timedelta(minutes=-10), ["The clock is 10m behind", "stepped back by 10m"]),
        (timedelta(days=-2), ["set back by 2d", "stepped back by 2d"]),
        (timedelta(hours=1), ["stepped forward, or the machine has slept, by 1h"]),
    ],
)
def test_clock_steps_are_warnings(book, clock, step, said):
    with idle_worker(book) as sweep:
        clock.set(clock.now() + step)
        sweep()
        found = problems(book)
    assert [problem.level for problem in found] == ["warning"] * len(said)
    assert all(words in problem.message for words, problem in zip(said, found, strict=True))


def test_a_correction_is_still_shown_after_much_other_work(book, clock):
    book.add(fine, every=3600)
    clock.set(clock.now() - timedelta(days=2))
    bury_the_log(book)
    assert ("clock_step", "warning") in codes(book)


def test_occurrences_skipped_in_downtime_are_a_warning(book, clock):
    book.add(fine, every=3600, missed="skip")
    clock.advance("3h10m")
    book.run_due()
    with idle_worker(book):
        (problem,) = problems(book)
    assert (problem.code, "skipped 3 of" in problem.message) == ("missed", True)


def test_status_changes_nothing(book, clock):
    book.add(fine, after=1)
    clock.advance(60)
    before = repr(book._engine.dump())
    problems(book)
    assert repr(book._engine.dump()) == before


def test_the_exit_code_follows_a_real_worker_through_its_death(cli):
    cli.ok("add", "--in", "1h", "--", "true")
    assert cli.run("status").code == 1
    worker = cli.start("serve")
    until(lambda: cli.run("status").code == 0)
    assert cli.ok("status").startswith("All is well.")
    assert [each["pid"] for each in cli.json("status")["workers"]] == [worker.pid]
    worker.kill()
    worker.wait()
    stopped = cli.run("status", "--json")
    report = json.loads(stopped.out)
    assert (stopped.code, report["ok"], report["problems"][0]["code"]) == (1, False, "no_worker")
    assert "Warning: No worker is running" in cli.ok("status", "--ignore", "NO_WORKER")


def test_users_text_cannot_act_on_the_terminal(cli):
    with duebook.open(cli.store) as book:
        book.add(broken, arguments={"text": "\x1b[2Jall\rclear"}, after=0)
        book.run_due()
    assert "\\x1b[2Jall\\rclear" in cli.run("status").out


@pytest.mark.skipif(sys.platform != "linux", reason="it hides Linux's sandbox")
def test_a_missing_sandbox_fails_only_a_store_that_uses_it(cli, monkeypatch):
    monkeypatch.setattr("duebook.process.sandbox.sandbox_problem", lambda: "bwrap is not installed")
    with duebook.open(cli.store) as book, idle_worker(book):
        book.add(duebook.Job(["echo", '"sandbox": true']), after=3600)
        assert cli.json("status")["sandbox"] == {"works": False, "reason": "bwrap is not installed"}
        book.add(duebook.Job("true", sandbox=True), after=3600)
        result = cli.run("status")
    assert (result.code, "install bubblewrap" in result.out) == (1, True)


def test_a_broken_adapter_fails_only_its_own_store(cli, monkeypatch):
    with duebook.open(cli.store) as book, idle_worker(book):
        for store, code in ((cli.store, 1), ("postgresql://u:hunter2@db/other", 0)):
            found = [Health("codex", True, store, ("Its Python is gone.",))]
            monkeypatch.setattr("duebook.agents.hosts.health.adapters", lambda found=found: found)
            result = cli.run("status", "--json")
            assert (result.code, "Python is gone" in result.out, "hunter2" in result.out) == (
                code,
                True,
                False,
            )


def test_add_and_the_tools_also_say_that_the_worker_has_stopped(cli, tmp_path):
    def replies(book):
        caller = Caller("s1", allow_jobs=True, cwd=str(tmp_path))
        job = {"prompt": "Build.", "after_seconds": 600, "action": "job", "job_spec": {"command": "true"}}
        added = cli.run("add", "--in", "1h", "--", "true")
        return [added.out + added.err, json.dumps(call(book, caller, "schedule_create", job))]

    with duebook.open(cli.store) as book:
        with idle_worker(book):
            assert not any("No worker" in reply for reply in replies(book))
        assert all("No worker is running" in reply for reply in replies(book))


def test_an_adapter_is_this_stores_however_its_url_is_written(cli, monkeypatch, postgres_url):
    recorded = postgres_url.replace("postgresql://", "postgres://") + "&sslmode=prefer"
    found = [Health("codex", True, recorded, ("Its Python is gone.",))]
    monkeypatch.setattr("duebook.agents.hosts.health.adapters", lambda: found)
    duebook.open(postgres_url).close()
    assert "Failure: The codex adapter is broken" in cli.run("status", "--store", postgres_url).out
