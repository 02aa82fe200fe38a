"""A worker inside a thread, an event loop, a script and a web server."""

import asyncio
import http.client
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import duebook

EXAMPLES = Path(__file__).parents[2] / "examples"


@duebook.task
async def which_loop():
    return id(asyncio.get_running_loop())


def test_serve_in_a_thread_ends_when_the_book_closes(location):
    with duebook.open(location) as book:
        thread = threading.Thread(target=book.serve)
        thread.start()
        assert book.defer(which_loop).result(30)
    thread.join(30)
    assert not thread.is_alive()


def test_serve_in_an_event_loop_runs_async_tasks_there_until_cancelled(live):
    async def main():
        serving = asyncio.create_task(live.serve())
        assert await live.defer(which_loop).result_async(30) == id(asyncio.get_running_loop())
        serving.cancel()
        await asyncio.gather(serving, return_exceptions=True)

    asyncio.run(main())
    assert live._engine.holders() == []


def test_leaving_the_block_lets_a_running_task_finish(live):
    async def main():
        started = asyncio.Event()

        @duebook.task
        async def linger():
            started.set()
            await asyncio.sleep(0.2)

        async with live.serving():
            handle = live.defer(linger)
            await started.wait()
        return handle.status()

    assert asyncio.run(main()) == "completed"


def test_a_task_that_outlasts_the_grace_passes_to_the_next_worker(live):
    started = threading.Event()

    @duebook.task(max_retries=0)
    async def slow_at_first():
        if not started.is_set():
            started.set()
            await asyncio.Event().wait()
        return "done"

    with live.serving(grace=0):
        handle = live.defer(slow_at_first)
        assert started.wait(30)
    with live.serving():
        assert handle.result(30) == "done"


@pytest.mark.parametrize("ending", ["book.stop()", "book.close()", "os.kill(os.getpid(), signal.SIGTERM)"])
def test_a_script_opens_a_relative_file_serves_and_ends(tmp_path, ending):
    script = f"""
import os, signal, duebook

@duebook.task
def greet(name):
    print("hello", name)
    {ending}

with duebook.open("app.db") as book:
    os.chdir(os.sep)
    book.add(greet, arguments={{"name": "you"}}, after=0.05)
    book.serve(grace=20)
"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, timeout=60
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "hello you\n", "")
    with duebook.open(tmp_path / "app.db") as book:
        assert [fire.state for fire in book.fires()] == ["completed"]


def test_a_forked_child_uses_and_closes_a_book_without_harming_the_parents_worker(location):
    script = """
import os, sys, duebook

@duebook.task
def pid():
    return os.getpid()

with duebook.open(sys.argv[1]) as book, book.serving():
    book.defer(pid).result(30)
    if os.fork() == 0:
        sys.exit(book.defer(pid).result(30) != os.getppid())
    assert os.wait()[1] == 0
    assert book.defer(pid).result(30) == os.getpid()
    assert [fire.attempt for fire in book.fires()] == [1, 1, 1]
"""
    done = subprocess.run(
        [sys.executable, "-c", script, location], capture_output=True, text=True, timeout=100
    )
    assert done.returncode == 0, done.stderr


SERVERS = {
    "uvicorn": "uvicorn web_lifespan:app --fd {fd}",
    "gunicorn": "gunicorn web_lifespan:app --bind fd://{fd} --preload -w 3 -k uvicorn.workers.UvicornWorker",
}


@pytest.mark.parametrize("server", SERVERS)
def test_the_web_example_greets_each_user_once(location, server, tmp_path):
    def sign_up(user):
        connection = http.client.HTTPConnection(*listener.getsockname(), timeout=60)
        connection.request("POST", f"/users/{user}")
        reply = json.load(connection.getresponse())
        connection.close()
        return reply["id"], reply["greeting"]

    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-B", "-m", *SERVERS[server].format(fd=listener.fileno()).split()]
        own = {"DUEBOOK_STORE": location, "PYTHONPATH": str(EXAMPLES), "HOME": str(tmp_path)}
        own["XDG_RUNTIME_DIR"] = str(tmp_path)  # for gunicorn's control socket
        process = subprocess.Popen(command, cwd=tmp_path, env=os.environ | own, pass_fds=[listener.fileno()])
        try:
            with ThreadPoolExecutor(6) as threads:
                replies = set(threads.map(sign_up, [f"u{n}" for n in range(10)] * 2))
        finally:
            process.send_signal(signal.SIGTERM)
            process.wait(60)
    assert sorted(greeting for _, greeting in replies) == [f"Welcome, u{n}!" for n in range(10)]
    with duebook.open(location) as book:
        assert [(fire.state, fire.attempt) for fire in book.fires()] == [("completed", 1)] * 10
        assert [schedule.key for schedule in book.schedules()] == ["tidy"]


def test_a_task_cut_off_by_the_end_of_its_loop_passes_on_with_no_failure_or_loss(tmp_path):
    began = asyncio.Event()

    @duebook.task(max_retries=0)
    async def cut_off():
        began.set()
        await asyncio.sleep(600)

    async def application():
        serving = asyncio.create_task(book.serve())
        await began.wait()
        return serving

    with duebook.open(tmp_path / "cut.db") as book:
        book.defer(cut_off)
        asyncio.run(application())
    with duebook.open(tmp_path / "cut.db") as book:
        [fire] = [each.to_json() for each in book.fires()]
    assert (fire["state"], fire["attempt"], fire["losses"], fire["error"]) == ("waiting", 1, 0, None)
