"""What the other tests show with `sh`, signals and forks, shown with Windows's own means."""

import json
import subprocess
import sys

import psutil
import pytest

import duebook
from support.cli import Cli
from support.receivers import Webhook
from support.watching import request, until

pytestmark = pytest.mark.skipif(sys.platform != "win32", reason="is about Windows")

SLEEPER = "import os, pathlib, time; pathlib.Path('sleeper').write_text(str(os.getpid())); time.sleep(600)"
TASKS = f"""
import asyncio, os, subprocess, sys, time
import duebook

@duebook.task
def greet(name):
    print("printed", name)
    return [name, os.getpid()]

@duebook.task
async def greet_later(name):
    await asyncio.sleep(0)
    return name

@duebook.task(max_retries=0)
def crash():
    os._exit(7)

@duebook.task(max_retries=0)
def hang():
    subprocess.Popen([sys.executable, "-c", {SLEEPER!r}])
    time.sleep(600)
"""


@pytest.fixture
def cli(tmp_path):
    (tmp_path / "tasks").mkdir()
    (tmp_path / "tasks/work.py").write_text(TASKS)
    with Cli(tmp_path / "duebook.db", tmp_path) as cli:
        yield cli


@pytest.fixture
def book(cli):
    with duebook.open(cli.store) as book:
        yield book


@pytest.fixture
def worker(cli, book):
    worker = cli.start("serve", ".", stderr=subprocess.DEVNULL)
    until(lambda: book.reader.status().workers)
    return worker


def ended(book, schedule):
    return until(lambda: next((fire for fire in book.fires(schedule) if fire.ended_at), None))


def sleeper(folder):
    return int(until(lambda: (folder / "sleeper").exists() and (folder / "sleeper").read_text()))


def test_tasks_run_in_children_and_a_crash_costs_only_its_own(book, worker):
    assert ended(book, book.defer("crash", max_retries=0)).state == "failed"
    call = book.defer("greet", arguments={"name": "世界"})
    name, pid = call.result("1m")
    assert (name, pid != worker.pid, worker.poll()) == ("世界", True, None)
    assert until(lambda: book.output(book.fires(call)[0])).decode().split() == ["printed", "世界"]
    assert book.defer("greet_later", arguments={"name": "x"}).result("1m") == "x"


@pytest.mark.parametrize("work", ["task", "job"])
def test_a_timeout_ends_all_that_an_attempt_started(book, worker, tmp_path, work):
    starter = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {SLEEPER!r}])"
    action = "hang" if work == "task" else duebook.Job([sys.executable, "-c", starter], cwd=tmp_path)
    call = book.defer(action, timeout=8, max_retries=0)
    pid = sleeper(tmp_path)
    assert "timed out" in ended(book, call).error.lower()
    until(lambda: not psutil.pid_exists(pid))


def test_what_a_task_started_dies_with_the_supervisor(book, worker, tmp_path):
    book.defer("hang")
    pid = sleeper(tmp_path)
    worker.kill()
    until(lambda: not psutil.pid_exists(pid))
    assert book.reader.status().workers == []


@pytest.mark.parametrize(
    ("line", "written", "code"),
    [
        ('echo "a b"', '"a b"', 0),
        (f'"{sys.executable}" -c "print(\'a  b\')"', "a  b", 0),
        ("echo one&& exit 3", "one", 3),
    ],
    ids=["quotes", "quoted program", "exit code"],
)
def test_a_shell_line_reaches_cmd_as_it_was_written(book, worker, line, written, code):
    fire = ended(book, book.defer(duebook.Job(line)))
    assert (book.output(fire).decode().strip(), fire.exit_code) == (written, code)


def test_a_failure_is_told_and_shown(cli, book, worker):
    with Webhook() as hook:
        cli.ok("notify", "add", hook.url)
        book.defer(duebook.Job("exit 3"))
        assert until(lambda: hook.messages)[0]["title"] == "Duebook: 1 fire failed"
    link = json.loads(cli.start("ui", "--port", "0", "--json").stdout.readline())
    port = int(link["url"].split(":")[2].split("/")[0])
    assert "exit code 3" in request(port, f"/fires/1?token={link['token']}").text
