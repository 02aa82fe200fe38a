"""Workers as real processes that die."""

import signal
import subprocess
import sys
import time

import pytest

import duebook

WORKER = """
import os, signal, sys, time
import duebook

@duebook.task
def poison():
    time.sleep(0.2)
    os.kill(os.getpid(), signal.SIGKILL)

@duebook.task
def bystander():
    time.sleep(0.4)

@duebook.task
def slow():
    time.sleep(1.5)
    return duebook.current().attempt

duebook.open(sys.argv[1]).serve(lease=float(sys.argv[2]))
"""


@pytest.fixture
def start(location):
    started = []

    def start(lease_s=3600):
        started.append(subprocess.Popen([sys.executable, "-c", WORKER, location, str(lease_s)]))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


def until_running(handle):
    deadline = time.monotonic() + 30
    while handle.status() != "running":
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_task_that_kills_its_worker_fails_and_takes_no_other_with_it(location, start):
    with duebook.open(location) as book:
        poison, bystanders = book.defer("poison"), [book.defer("bystander") for _ in range(2)]
        deaths = 0
        worker, deadline = start(), time.monotonic() + 90
        while book.schedules():
            assert time.monotonic() < deadline
            if worker.poll() is not None:
                deaths += 1
                worker = start()
            time.sleep(0.02)
        assert (deaths, poison.status()) == (6, "failed")
        assert [handle.status() for handle in bystanders] == ["completed"] * 2


def test_sigterm_lets_the_running_task_finish(location, start):
    with duebook.open(location) as book:
        handle, worker = book.defer("slow"), start()
        until_running(handle)
        worker.terminate()
        assert worker.wait(30) == 0
        assert handle.result(timeout=0) == 1


def test_a_worker_stopped_past_its_lease_cannot_settle_and_goes_on_afterwards(location, start):
    with duebook.open(location) as book:
        handle, stalled = book.defer("slow"), start(lease_s=3)
        until_running(handle)
        time.sleep(0.1)  # past its commit: a process stopped inside one holds the write lock
        stalled.send_signal(signal.SIGSTOP)
        rescuer = start()
        assert handle.result(timeout=60) == 2
        rescuer.terminate()
        rescuer.wait(30)
        stalled.send_signal(signal.SIGCONT)
        book.defer("bystander").result(timeout=30)
        assert handle.result() == 2
