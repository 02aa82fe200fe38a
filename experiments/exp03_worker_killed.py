"""EXP-3: kill -9 of a worker loses neither a running job nor a running task.

Everything goes through real `duebook` processes. The control for the job also kills its runner, after which the
job must be seen to start twice. The control for the task stops the worker instead of killing it, so that nothing
proves it dead, and the task must then not be back in time.
"""

import argparse
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil

import duebook

RESTART_S = 2.0
JOB = "echo start >> starts; echo before; until test -e go; do sleep 0.05; done; echo after; exit 7"
TASK = """
import os, time, duebook

@duebook.task
def slow():
    with open("starts", "a") as file:
        print(time.time(), file=file)
    while not os.path.exists("go"):
        time.sleep(0.05)
    return "finished"
"""


class Trial:
    def __init__(self, folder: str) -> None:
        self.folder = Path(folder)
        self.workers: list[subprocess.Popen[bytes]] = []
        self._duebook = [sys.executable, "-m", "duebook", "--store", str(self.folder / "store.db")]

    def ask(self, *arguments: str) -> Any:
        command = [*self._duebook, "--json", *arguments]
        return json.loads(subprocess.run(command, cwd=self.folder, capture_output=True).stdout)

    def serve(self, *arguments: str) -> subprocess.Popen[bytes]:
        command = [*self._duebook, "serve", "--log-level", "error", *arguments]
        self.workers.append(subprocess.Popen(command, cwd=self.folder))
        return self.workers[-1]

    def starts(self) -> list[str]:
        path = self.folder / "starts"
        return path.read_text().split() if path.exists() else []

    def finish(self) -> dict[str, Any]:
        (self.folder / "go").touch()
        wait_for(lambda: self.ask("fires")[0]["ended_at"])
        return {**self.ask("logs", "1"), "sound": self.ask("check")["ok"], "fires": len(self.ask("fires"))}


@contextmanager
def new_trial() -> Iterator[Trial]:
    with tempfile.TemporaryDirectory() as folder:
        trial = Trial(folder)
        try:
            yield trial
        finally:
            for worker in trial.workers:
                worker.kill()
                worker.wait()


def wait_for(condition: Callable[[], object], patience_s: float = 30) -> bool:
    deadline = time.monotonic() + patience_s
    while not (met := bool(condition())) and time.monotonic() < deadline:
        time.sleep(0.02)
    return met


def job_runs_once(*, restart: bool, kill_runner: bool = False) -> tuple[bool, int]:
    with new_trial() as trial:
        worker = trial.serve()
        trial.ask("add", "--in", "2s", "--", "sh", "-c", JOB)
        wait_for(trial.starts)
        worker.kill()
        worker.wait()
        if kill_runner:
            psutil.Process(runner_pid(trial)).kill()
        if restart:
            trial.serve()
            wait_for(
                lambda: len(trial.starts()) > 1, 30 if kill_runner else 1
            )  # time for a wrong second start
        fire = trial.finish()
        found = (len(trial.starts()), fire["fires"], fire["output"], fire["exit_code"], fire["sound"])
        return found == (1, 1, "before\nafter\n", 7, True), len(trial.starts())


def runner_pid(trial: Trial) -> int:
    with duebook.open(trial.folder / "store.db") as book:
        (runner,) = (holder for holder in book._engine.holders() if holder.kind == "runner")
    return int(json.loads(runner.about)["pid"])


def task_is_back_after_s(ending: signal.Signals) -> float | None:
    """From launching the new worker's process to the task's first line. None if it is not back and sound."""
    with new_trial() as trial:
        (trial.folder / "tasks").mkdir()
        (trial.folder / "tasks" / "slow.py").write_text(TASK)
        trial.ask("add", "--in", "0", "--task", "slow")
        worker = trial.serve(".")
        wait_for(trial.starts)
        worker.send_signal(ending)
        os.waitid(os.P_PID, worker.pid, os.WEXITED | os.WSTOPPED | os.WNOWAIT)
        restarted = time.time()
        trial.serve(".")
        if not wait_for(lambda: len(trial.starts()) > 1, 2 * RESTART_S):
            return None
        fire = trial.finish()
        sound = (fire["result"], fire["attempt"], fire["fires"], fire["sound"]) == ("finished", 2, 1, True)
        return float(trial.starts()[1]) - restarted if sound else None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="two trials of each")
    quick = parser.parse_args().quick
    trials = 2 if quick else 10
    once = sum(job_runs_once(restart=bool(n % 2))[0] for n in range(trials))
    print(f"job: ran once, with its output and exit code kept, in {once} of {trials} trials")
    control_once, starts = job_runs_once(restart=True, kill_runner=True)
    print(f"control, runner killed too: started {starts} times")
    waits_s = [task_is_back_after_s(signal.SIGKILL) for _ in range(trials)]
    in_time = [wait_s for wait_s in waits_s if wait_s is not None and wait_s <= RESTART_S]
    spread = f" (median {statistics.median(in_time):.2f} s, worst {max(in_time):.2f} s)" if in_time else ""
    print(f"task: running again within {RESTART_S:g} s in {len(in_time)} of {trials} trials{spread}")
    control_s = task_is_back_after_s(signal.SIGSTOP)
    print(f"control, worker stopped: {'not back' if control_s is None else f'back after {control_s:.2f} s'}")
    return (
        0 if once == len(in_time) == trials and not control_once and starts == 2 and control_s is None else 1
    )


if __name__ == "__main__":
    sys.exit(main())
