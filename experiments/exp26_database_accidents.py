"""EXP-26: a worker outlives its database's accidents.

Each accident befalls a real worker on a real PostgreSQL server of its own. The worker passes if it then runs a new
task in time or, where the network stays silent, if SIGTERM ends it. The control is 0.1.0, which must fail each.
"""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from released import versions

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.postgres import QUICK, Server, programs, unprivileged
from support.relay import Relay

WORKER = """
import pathlib, sys, duebook

@duebook.task(name="touch")
def touch(path):
    pathlib.Path(path).touch()

duebook.open(sys.argv[1]).serve(grace=5)
"""
PRODUCER = "import sys, duebook; duebook.open(sys.argv[1]).defer('touch', arguments={'path': sys.argv[2]})"


class Scene:
    def __init__(self, stack: ExitStack, env: dict[str, str], limit_s: float) -> None:
        self.stack, self.limit_s = stack, limit_s
        self.server = stack.enter_context(Server(**QUICK))
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.env = {**env, "XDG_STATE_HOME": str(self.folder), "TMPDIR": str(self.folder)}

    def serve(self, url: str, **env: str) -> None:
        self.worker = subprocess.Popen(
            [sys.executable, "-c", WORKER, url], env=self.env | env, stderr=subprocess.DEVNULL
        )
        self.stack.callback(self.worker.wait)
        self.stack.callback(self.worker.kill)

    def serve_well(self, url: str) -> None:
        self.serve(url + "?application_name=worker")
        assert self.runs_a_task() is not None, "the worker failed before its accident"
        time.sleep(0.5)

    def runs_a_task(self) -> float | None:
        """The seconds that it took, if it did."""
        path = self.folder / str(time.monotonic_ns())
        command = [sys.executable, "-c", PRODUCER, self.server.url, path]
        if subprocess.run(command, env=self.env, stderr=subprocess.DEVNULL).returncode:
            return None
        began = time.monotonic()
        while not path.exists():
            if self.worker.poll() is not None or time.monotonic() > began + self.limit_s:
                return None
            time.sleep(0.05)
        return time.monotonic() - began


@contextmanager
def standby_of(primary: Server) -> Iterator[Server]:
    standby = Server(**QUICK)
    standby.password, standby.folder = primary.password, Path(tempfile.mkdtemp(prefix="duebook-standby-"))
    standby.url = standby.url_at(standby.port)
    try:
        if who := unprivileged():
            os.chown(standby.folder, who["user"], who["group"])
        command = [programs() / "pg_basebackup", "-d", primary.url, "-D", "data", "-R", "-N", "-c", "fast"]
        subprocess.run(command, cwd=standby.folder, check=True, **unprivileged())
        standby.start()
        yield standby
    finally:
        standby.stop("immediate")
        shutil.rmtree(standby.folder)


def a_standby_first_in_the_url(scene: Scene) -> float | None:
    standby = scene.stack.enter_context(standby_of(scene.server))
    scene.serve(scene.server.url.replace("@", f"@127.0.0.1:{standby.port},"))
    return scene.runs_a_task()


def a_read_only_spell(scene: Scene) -> float | None:
    scene.serve_well(scene.server.url)
    for state in ("on", "off"):
        scene.server.sql(f"ALTER DATABASE postgres SET default_transaction_read_only = {state}", writing=True)
        if state == "on":
            scene.server.sql(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'worker'"
            )
            time.sleep(3)
    return scene.runs_a_task()


def a_stopped_backend(scene: Scene) -> float | None:
    scene.serve_well(scene.server.url)
    for (pid,) in scene.server.sql("SELECT pid FROM pg_stat_activity WHERE application_name = 'worker'"):
        os.kill(pid, signal.SIGSTOP)
        scene.stack.callback(os.kill, pid, signal.SIGCONT)
    time.sleep(1.2)
    return scene.runs_a_task()


def a_network_that_drops_open_connections(scene: Scene) -> float | None:
    relay = scene.stack.enter_context(closing(Relay(scene.server.port)))
    scene.serve_well(scene.server.url_at(relay.port))
    relay.silence()
    time.sleep(1.2)
    return scene.runs_a_task()


def sigterm_on_a_silent_network(scene: Scene) -> float | None:
    relay = scene.stack.enter_context(closing(Relay(scene.server.port)))
    scene.serve_well(scene.server.url_at(relay.port))
    relay.silence(for_good=True)
    time.sleep(1.2)
    began = time.monotonic()
    scene.worker.terminate()
    with suppress(subprocess.TimeoutExpired):
        scene.worker.wait(scene.limit_s)
        return time.monotonic() - began
    return None


def a_publication_for_all_tables(scene: Scene) -> float | None:
    scene.serve_well(scene.server.url)
    scene.server.sql("CREATE PUBLICATION everything FOR ALL TABLES")
    return scene.runs_a_task()


def a_home_that_cannot_be_written(scene: Scene) -> float | None:
    (scene.folder / "home").touch()
    scene.serve(scene.server.url, HOME=str(scene.folder / "home"), XDG_STATE_HOME="")
    return scene.runs_a_task()


ACCIDENTS = (
    a_standby_first_in_the_url,
    a_read_only_spell,
    a_stopped_backend,
    a_network_that_drops_open_connections,
    sigterm_on_a_silent_network,
    a_publication_for_all_tables,
    a_home_that_cannot_be_written,
)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--limit", type=float, default=30, help="seconds that a worker has to recover or to end"
    )
    limit_s = parser.parse_args().limit

    def trial(accident, env: dict[str, str]) -> float | None:
        with ExitStack() as stack:
            return accident(Scene(stack, env, limit_s))

    missed = False
    print("| Accident | Now | 0.1.0 |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(6) as threads:
        envs = versions(Path(scratch)).values()
        trials = {accident: [threads.submit(trial, accident, env) for env in envs] for accident in ACCIDENTS}
        for accident, futures in trials.items():
            now, before = (future.result() for future in futures)
            cells = ["failed" if took_s is None else f"{took_s:.1f} s" for took_s in (now, before)]
            print(f"| {accident.__name__.replace('_', ' ')} | {' | '.join(cells)} |", flush=True)
            missed |= now is None or before is not None
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
