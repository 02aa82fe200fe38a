"""`duebook serve`: whatever a task does in its child process, the worker and the other tasks go on."""

import contextlib
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest

import duebook
from duebook.report.problems import problems_of
from support import postgres
from support.cli import DUEBOOK
from support.jobs import PATIENCE_S, is_running, until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the tasks use Linux's ways to misbehave")


class Served:
    def __init__(self, location, folder, *options):
        self.folder = folder
        self.book = duebook.open(location)
        env = {**os.environ, "DUEBOOK_STORE": location, "NOTES": str(folder), "PYTHONDONTWRITEBYTECODE": "1"}
        with open(folder / "log", "w") as log:
            command = [*DUEBOOK, "serve", "--import", "unruly", *options]
            self.process = subprocess.Popen(
                command, cwd=Path(__file__).parent, env=env, stdout=log, stderr=log
            )
        until(lambda: "Serving" in self.log() or self.process.poll())

    def close(self):
        self.process.kill()
        self.process.wait()
        self.book.close()

    def log(self):
        return (self.folder / "log").read_text()

    def defer(self, task, arguments=None, **options):
        return self.book.defer(task, arguments=arguments, **{"max_retries": 0, **options})

    def fire(self, handle):
        return until(lambda: self.book.fires(handle))[0]

    def ended(self, handle):
        until(lambda: self.fire(handle).ended_at)
        return self.fire(handle)

    def notes(self, handle):
        path = self.folder / str(self.fire(handle).id)
        return path.read_text().split() if path.exists() else []

    def family(self):
        return [each.pid for each in psutil.Process(self.process.pid).children(recursive=True)]


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def served(request, tmp_path_factory):
    """One worker for many tests: that it outlives them all is part of the claim."""
    folder = tmp_path_factory.mktemp("served")
    on_sqlite = request.param == "sqlite"
    location = (
        str(folder / "s.db")
        if on_sqlite
        else postgres.in_new_schema(request.getfixturevalue("postgres_server").url)
    )
    with contextlib.closing(Served(location, folder, "--queue", "default,other,single=1")) as served:
        yield served
        assert served.process.poll() is None, served.log()


@pytest.fixture
def serve(tmp_path):
    with contextlib.ExitStack() as stack:
        yield lambda *options: stack.enter_context(
            contextlib.closing(Served(str(tmp_path / "s.db"), tmp_path, *options))
        )


def test_a_crash_among_quick_tasks_fails_one_and_runs_no_other_twice(served):
    plans = [duebook.Plan("quick", after=0, arguments={"crash": n == 300}, max_retries=0) for n in range(400)]
    fires = [served.ended(each) for each in served.book.add_many(plans)]
    assert [fire.error for fire in fires if fire.state != "completed"] == [
        "The task's process was ended by SIGSEGV."
    ]
    assert {(served.folder / str(fire.id)).read_text() for fire in fires} == {"ran\n"}
    until(lambda: f"ERROR Task quick failed for good: fire {fires[300].id}," in served.log())


def test_an_exit_names_its_code(served):
    assert served.ended(served.defer("exits")).error == "The task's process exited with code 3."


def test_a_timeout_cuts_no_finally_short_and_shows_where_the_task_was(served):
    handle = served.defer("tidy", timeout=0.3)
    error = served.ended(handle).error
    assert served.notes(handle) == ["first", "second"]
    assert "time.sleep(600)" in error and error.endswith("Timed out after 300ms.")


def test_timeouts_in_tasks_that_log_hold_up_nothing(served):
    handles = [served.defer("chatty", timeout=0.2) for _ in range(3)]
    assert all("Timed out" in served.ended(handle).error for handle in handles)
    assert served.defer("pid").result(PATIENCE_S) != served.process.pid


def test_a_retry_begins_only_when_all_that_the_attempt_started_is_gone(served):
    handle = served.defer("starts_processes", timeout=0.3, max_retries=1, backoff=0)
    assert served.ended(handle).attempt == 2
    assert len(served.notes(handle)) == 6
    assert not any(is_running(int(each)) for each in served.notes(handle))


def test_a_task_that_will_not_stop_is_killed_and_holds_up_no_other(served):
    handle = served.defer("starts_processes", {"stubborn": True}, timeout=0.3)
    until(lambda: served.notes(handle))
    assert served.defer("pid").result(PATIENCE_S) and handle.status() == "running"
    assert "did not stop when asked, so its process was killed" in served.ended(handle).error
    assert not any(is_running(int(each)) for each in served.notes(handle))


def test_async_tasks_share_a_loop(served):
    handles = [served.defer("async_pid", {"seconds": 0.3}, queue="other") for _ in range(5)]
    assert len({handle.result(PATIENCE_S) for handle in handles}) == 1


def test_an_async_timeout_waits_for_the_tasks_threads_and_ends_its_processes(served):
    bystander = served.defer("async_pid", {"seconds": 1})
    process, thread = (
        served.defer(name, timeout=0.3) for name in ("async_starts_a_process", "async_in_a_thread")
    )
    assert "Timed out" in served.ended(process).error and not is_running(int(served.notes(process)[0]))
    assert "Timed out" in served.ended(thread).error and served.notes(thread) == ["thread", "ended"]
    assert bystander.result(PATIENCE_S) and served.notes(bystander) == ["ran"]


def test_no_retry_begins_beside_what_an_async_attempt_started(served):
    bystander = served.defer("async_pid", {"seconds": 2.5})
    ways = ("task", "fork", "shell", "thread pool", "process pool")
    handles = [
        served.defer("async_leaves", {"how": how}, timeout=0.7, max_retries=1, backoff=0) for how in ways
    ]
    assert [served.ended(handle).state for handle in handles] == ["completed"] * 5
    assert bystander.result(PATIENCE_S) and served.notes(bystander) == ["ran"]
    stopped, waited_for = ["began", "began"], ["began", "worked", "began"]
    assert [served.notes(handle) for handle in handles] == [stopped] * 3 + [waited_for] * 2


def test_an_async_task_that_returns_because_its_process_was_ended_has_timed_out(served):
    assert "Timed out" in served.ended(served.defer("async_outlives_its_process", timeout=0.3)).error


def test_a_wait_in_a_tasks_thread_lends_its_slot_too(served):
    assert served.defer("waits_in_a_thread", queue="single").result(PATIENCE_S) == "a"


def test_a_wait_that_blocks_the_loop_it_needs_fails_with_the_cause(served):
    assert "Await result_async()" in served.ended(served.defer("waits_on_its_loop")).error


def test_a_task_that_resets_stdout_costs_the_next_no_output(served):
    plans = [duebook.Plan("resets_its_streams", after=0, queue="single")] * 3
    fires = [served.ended(each) for each in served.book.add_many(plans)]
    assert len({fire.result for fire in fires}) < 3
    assert [served.book.output(fire) for fire in fires] == [b"heard\n"] * 3


def test_what_converts_arguments_is_imported_before_any_timeout_runs(served):
    assert served.defer("has_pydantic").result(PATIENCE_S) is True


def test_a_blocked_loop_holds_up_no_task_that_had_not_begun(served):
    blocker = served.defer("blocks_its_loop", timeout=2.5)
    until(lambda: served.notes(blocker))
    later = served.ended(served.defer("async_pid", timeout=0.4))
    assert (later.state, later.attempt) == ("completed", 1)
    assert "time.sleep(600)" in served.ended(blocker).error


def test_what_a_task_prints_and_logs_is_its_output_while_it_runs(served, tmp_path):
    handle = served.defer("talks", {"until": str(tmp_path / "go")})
    fire = served.fire(handle)
    until(lambda: served.book.output(fire) == b"printed\nWARNING unruly: logged 7\n")
    (tmp_path / "go").touch()
    handle.result(PATIENCE_S)
    output = served.book.output(fire)
    assert len(output) < 1_100_000 and b"bytes dropped]" in output and output.endswith(b"x\nlast words\n")
    assert "printed\n" in served.log() and "WARNING logged 7" in served.log()


def test_a_task_that_waits_for_another_lends_it_its_slot(served):
    assert served.defer("waits_for_another", {"depth": 2}, queue="single").result(PATIENCE_S) == 2


def test_large_arguments_and_results_pass_whole(served):
    text = "中" * 340_000
    assert served.defer("echo", {"text": text}).result(PATIENCE_S) == text


def test_a_wait_that_no_process_is_left_for_fails_with_the_cause(serve):
    served = serve("--processes", "1")
    assert "none is left for it" in served.ended(served.defer("waits_for_another", {"depth": 1})).error


def test_the_bound_on_processes_holds_and_both_kinds_of_task_get_their_turn(serve):
    served = serve("--processes", "1")
    handles = [served.defer(name, queue=f"q{n}") for n, name in enumerate(["pid", "async_pid"] * 3)]
    while any(handle.status() != "completed" for handle in handles):
        assert len(served.family()) <= 2  # with their parent
    assert [served.notes(handle) for handle in handles] == [["ran"]] * 6


def test_a_task_that_holds_the_interpreter_past_the_lease_runs_once(serve):
    served = serve("--lease", "1s")
    handle = served.defer("holds_the_interpreter", {"seconds": 2})
    with served.book.serving(queues=["elsewhere"]):  # it would release a worker that had lapsed
        handle.result(PATIENCE_S)
    assert served.notes(handle) == ["ran"]


def test_children_are_renewed_after_so_many_tasks_or_megabytes(serve):
    served = serve("--max-tasks-per-child", "3", "--max-memory-per-child", "150", "--concurrency", "1")
    pids = [served.defer("grows", {"megabytes": size}).result(PATIENCE_S) for size in (0, 0, 0, 0, 150, 0)]
    assert [pids.index(each) for each in pids] == [0, 0, 0, 3, 3, 5]


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_everything_dies_with_the_supervisor(serve, method):
    served = serve("--start-method", method)
    handle = served.defer("starts_processes", {"stubborn": True})
    until(lambda: served.notes(handle))
    family = served.family()
    served.process.kill()
    until(lambda: not any(map(is_running, family)))
    assert len(family) == 4


def test_at_the_end_of_the_grace_a_task_is_stopped_and_passes_on_with_no_failure(serve):
    served = serve("--grace", "0.2")
    handle = served.defer("starts_processes")
    until(lambda: served.notes(handle))
    for pid in (served.process.pid, *served.family()[:2]):  # as a service manager does
        psutil.Process(pid).terminate()
    assert served.process.wait(PATIENCE_S) == 0
    assert not any(is_running(int(each)) for each in served.notes(handle))
    fire = served.fire(handle).record
    assert (fire.state, fire.failures, fire.losses) == ("waiting", 0, 0)


def test_the_death_of_the_childrens_parent_is_outlived(serve):
    served = serve()
    handle = served.defer("starts_processes")
    first = [int(each) for each in until(lambda: served.notes(handle))]
    psutil.Process(first[0]).parent().kill()
    until(lambda: not any(map(is_running, first)))
    assert served.defer("pid").result(PATIENCE_S) != first[0]


@pytest.mark.parametrize(("name", "rest"), [("renamed", ""), ("greet", "import absent")])
def test_code_that_changes_under_spawned_children_is_loaded_again(tmp_path, name, rest):
    def deploy(name, rest=""):
        (tmp_path / "app.py").write_text(f"import duebook\n@duebook.task\ndef {name}(): return 1\n{rest}")

    deploy("greet")
    command = [*DUEBOOK, "serve", "--import", "app", "--start-method", "spawn", "--store", "s.db"]
    env = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}
    with open(tmp_path / "log", "w") as log, duebook.open(tmp_path / "s.db") as book:
        worker = subprocess.Popen(command, cwd=tmp_path, env=env, stderr=log)
        try:
            until(lambda: "Serving" in (tmp_path / "log").read_text())
            deploy(name, rest)
            handle = book.defer("greet")
            until(lambda: "unserved" in [each.code for each in problems_of(book.reader.status())])
            until(lambda: "the code must have changed" in (tmp_path / "log").read_text())
            deploy("greet") if rest else book.defer("renamed").result(PATIENCE_S)
            assert handle.result(PATIENCE_S) if rest else book.fires(handle)[0].attempt < 10
        finally:
            worker.kill()
            worker.wait()


def test_a_fork_beside_another_thread_is_warned_of(tmp_path, caplog):
    done = threading.Event()
    threading.Thread(target=done.wait, name="refresher").start()
    try:
        with duebook.open(tmp_path / "s.db") as book, book.serving(processes=1):
            assert "A lock that it holds now stays held" in caplog.text
    finally:
        done.set()


def test_the_supervisor_does_not_hoard_the_arguments_of_fires_that_wait_again(serve):
    served = serve()
    supervisor = psutil.Process(served.process.pid)
    served.defer("pid").result(PATIENCE_S)
    before = supervisor.memory_info().rss
    for _ in range(80):
        plan = duebook.Plan("refuses", after=0, arguments={"text": "x" * 25_000}, backoff="1h")
        last = served.book.add_many([plan] * 50)[-1]
        until(lambda last=last: served.fire(last).error)
    assert supervisor.memory_info().rss - before < 70_000_000  # of 100 MB


def test_idle_children_leave(tmp_path, monkeypatch):
    monkeypatch.setattr("duebook.worker.roster.IDLE_S", 0.1)
    with duebook.open(tmp_path / "s.db") as book, book.serving(processes=2):
        child = book.defer(duebook.task(name="own_pid")(lambda: os.getpid())).result(PATIENCE_S)
        assert child != os.getpid()
        until(lambda: not is_running(child))


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_script_serves_its_own_tasks_in_processes(tmp_path, method):
    (tmp_path / "app.py").write_text(f"""
import multiprocessing, os, duebook

@duebook.task
def where():
    return os.getpid(), __name__

if __name__ == "__main__":
    multiprocessing.set_start_method({method!r})
    duebook.task(name="hidden")(lambda: None)
    with duebook.open("s.db") as book, book.serving(processes=2):
        pid, module = book.defer(where).result(60)
        print(pid != os.getpid(), module)
""")
    done = subprocess.run(
        [sys.executable, "app.py"], cwd=tmp_path, capture_output=True, text=True, timeout=90
    )
    assert done.stdout == f"True {'__main__' if method == 'fork' else '__mp_main__'}\n"
    assert "are not served: hidden." in done.stderr if method == "spawn" else not done.stderr


def test_an_embedded_worker_held_up_by_the_interpreters_lock_is_not_run_again(tmp_path):
    script = "import duebook, unruly; duebook.open().serve(lease=1)"
    env = {**os.environ, "DUEBOOK_STORE": str(tmp_path / "s.db"), "NOTES": str(tmp_path)}
    with duebook.open(tmp_path / "s.db") as book, book.serving(queues=["elsewhere"]):
        worker = subprocess.Popen([sys.executable, "-B", "-c", script], cwd=Path(__file__).parent, env=env)
        try:
            book.defer("pid").result(PATIENCE_S)
            time.sleep(0.1)
            handle = book.defer("holds_the_interpreter", arguments={"seconds": 3})
            handle.result(PATIENCE_S)
        finally:
            worker.kill()
            worker.wait()
        assert book.fires(handle)[0].attempt == 1


@pytest.mark.parametrize(
    ("source", "said"),
    [
        (None, "names no module"),
        ("", "defines no task"),
        ("1 / 0", "ZeroDivisionError"),
        ("import os; os._exit(5)", "code 5"),
    ],
)
def test_code_that_cannot_be_loaded_is_refused_at_the_start(tmp_path, source, said):
    if source is not None:
        (tmp_path / "shop.py").write_text(source)
    command = [*DUEBOOK, "serve", "--store", "s.db", "--import", "shop"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=PATIENCE_S)
    assert done.returncode and said in done.stderr


def test_a_crash_on_a_shared_loop_fails_only_its_own_task(served):
    bystander = served.defer("async_pid", {"seconds": 0.5})
    until(lambda: served.notes(bystander))
    crashing = served.ended(served.defer("async_crash"))
    assert (crashing.state, crashing.attempt, crashing.error) == (
        "failed",
        2,
        "The task's process was ended by SIGSEGV.",
    )
    assert bystander.result(PATIENCE_S) and served.notes(bystander) == ["ran", "ran"]


def test_a_child_is_ready_before_a_task_falls_due(serve):
    served = serve()
    schedule = served.book.add("pid", after=1.5)
    child = psutil.Process(served.book.handle(schedule).result(PATIENCE_S))
    with open(f"/proc/{child.pid}/stat") as stat:  # psutil's time of birth can be a second out
        age_s = time.clock_gettime(time.CLOCK_BOOTTIME) - int(stat.read().split()[21]) / os.sysconf(
            "SC_CLK_TCK"
        )
    assert time.time() - age_s < schedule.next_fire.timestamp() - 0.02


def test_a_task_leaves_no_folder_alarm_or_closed_stream_to_the_next_in_its_child(served):
    first, second = (served.defer("litters").result(PATIENCE_S) for _ in range(2))
    assert second == [first[0], str(Path(__file__).parent), 0]
