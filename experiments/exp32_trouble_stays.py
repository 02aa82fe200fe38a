"""EXP-32: through each kind of trouble in one schedule or queue, a task in another queue starts within a second.

A real worker serves the store. Another process defers a task ten times a second, and each notes how long after
that call it began. The control is release 0.1.0, which must be seen to keep it waiting.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import duebook

LATE_S, MOST_MB, GIVE_UP_S = 1.0, 300, 8.0
WAITING = 50_000


def note(name: str, value: object = "") -> None:
    with open(name, "a") as file:
        print(value, file=file)


def notes(name: str) -> list[str]:
    return Path(name).read_text().splitlines() if Path(name).exists() else []


@duebook.task(name="pulse", queue="urgent")
def pulse(sent):
    note("pulses", f"{sent} {time.time() - sent}")


@duebook.task(name="bulk", queue="bulk")
def bulk(blob=""):
    pass


@duebook.task(name="slow", queue="bulk")
def slow():
    note("began")
    time.sleep(2)


class Scene:
    """One store, in the current folder unless it is a server's."""

    def __init__(self, location: str) -> None:
        self.location, self.book = location, duebook.open(location)
        self.sent: list[float] = []

    def earlier(self, seconds: float):
        clock = duebook.ManualClock(datetime.now(UTC) - timedelta(seconds=seconds))
        return duebook.open(self.location, clock=clock), clock

    def serve(self) -> None:
        Path("ready").unlink(missing_ok=True)
        self.worker = subprocess.Popen([sys.executable, __file__, "--serve", self.location])
        while not Path("ready").exists():
            time.sleep(0.01)

    def watch(self, trouble=lambda: None, seconds: float = 3) -> None:
        """Defer pulses for as long as the trouble lasts, and at least that long."""
        troubling = threading.Thread(target=trouble, daemon=True)
        threading.Thread(target=self._report_late, daemon=True).start()
        troubling.start()
        with duebook.open(self.location) as book:
            until = time.time() + seconds
            while troubling.is_alive() or time.time() < until:
                self.sent.append(time.time())
                book.defer(pulse, arguments={"sent": self.sent[-1]})
                time.sleep(0.1)
        while len(self._lateness()) < len(self.sent):
            time.sleep(0.05)
        self._report(max(self._lateness().values()))

    def _lateness(self) -> dict[float, float]:
        return {float(sent): float(late) for sent, late in map(str.split, notes("pulses"))}

    def _report_late(self) -> None:
        while all(time.time() < sent + GIVE_UP_S for sent in set(self.sent) - set(self._lateness())):
            time.sleep(0.5)
        self._report(GIVE_UP_S)

    def _report(self, late_s: float) -> None:
        status = Path(f"/proc/{self.worker.pid}/status").read_text()
        print(json.dumps([late_s, int(status.split("VmHWM:")[1].split()[0]) >> 10]), flush=True)


def crash(scene: Scene) -> None:
    """A worker is killed while it runs ten tasks"""
    for _ in range(10):
        scene.book.defer(slow)
    scene.serve()
    while len(notes("began")) < 10:
        time.sleep(0.05)
    scene.worker.kill()
    scene.worker.wait()
    scene.serve()
    scene.watch()


def backlog(scene: Scene) -> None:
    """200,000 tasks are due at once"""
    scene.book.add_many([duebook.Plan(bulk, after=0)] * 200_000)
    scene.serve()
    scene.watch()


def catch_up(scene: Scene) -> None:
    """500 schedules with missed=all were down for a day"""
    with scene.earlier(86_400)[0] as book:
        book.add_many([duebook.Plan(bulk, cron="* * * * *", missed="all")] * 500)
    scene.serve()
    scene.watch()


def _with_waiting_fires(scene: Scene):
    book, clock = scene.earlier(WAITING + 600)
    with book:
        schedule = book.add("nobody_has_this", every=1, missed="all")
        for _ in range(WAITING // 1000):
            clock.advance(1000)
            book.run_due()
    scene.serve()
    return schedule.id


def delete(scene: Scene) -> None:
    """A schedule with 50,000 waiting fires is deleted"""
    schedule = _with_waiting_fires(scene)
    scene.watch(lambda: scene.book.delete(schedule))


def expire(scene: Scene) -> None:
    """A schedule with 50,000 waiting fires expires"""
    schedule = _with_waiting_fires(scene)
    scene.watch(lambda: scene.book.edit(schedule, until=scene.book.now() + timedelta(seconds=2)), seconds=6)


def triggers(scene: Scene) -> None:
    """2,000 triggers of one schedule wait their turn"""
    schedule = scene.book.add(bulk, every="1000h")
    for _ in range(2000):
        scene.book.trigger(schedule)
    scene.serve()
    scene.watch()


def arguments(scene: Scene) -> None:
    """500 due tasks have 1 MB of arguments each"""
    for _ in range(25):
        scene.book.add_many([duebook.Plan(bulk, after=0, arguments={"blob": "x" * 1_000_000})] * 20)
    scene.serve()
    scene.watch()


def within(scene: Scene) -> None:
    """A transaction repeats a keyed defer, pauses a running schedule, and stays open (PostgreSQL)"""
    import psycopg

    scene.book.defer(slow, key="again")
    other = scene.book.add(slow, every="1000h")
    scene.book.trigger(other)
    scene.serve()
    while len(notes("began")) < 2:
        time.sleep(0.01)

    def stay_open() -> None:
        with psycopg.connect(scene.location.partition("?")[0]) as connection:
            scene.book.within(connection).defer(slow, key="again")
            scene.book.within(connection).pause(other.id)
            time.sleep(6)

    scene.watch(stay_open)


SCENES = {
    each.__name__: each for each in (crash, backlog, catch_up, delete, expire, triggers, arguments, within)
}
HARMLESS_BEFORE = {"triggers"}
"""Under 0.1.0 this costs time in proportion to the triggers, but at this size not a second."""


def measure(name: str, location: str, env: dict[str, str]) -> tuple[float, int]:
    """The worst lateness, and the worker's peak memory in MB."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, os.path.abspath(__file__), "--play", name, location]
        env = {**env, "XDG_STATE_HOME": folder}
        with subprocess.Popen(
            command, cwd=folder, env=env, stdout=subprocess.PIPE, process_group=0
        ) as player:
            try:
                late_s, peak_mb = json.loads(player.stdout.readline())
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(player.pid, signal.SIGKILL)
    return late_s, peak_mb


def main() -> int:
    from released import released

    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    from support.postgres import Server, in_new_schema

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a control for the crash alone")
    parser.add_argument("--postgres", action="store_true", help="every kind of trouble on PostgreSQL")
    parser.add_argument("--only", choices=SCENES, action="append")
    options, passed = parser.parse_args(), True
    with ExitStack() as stack:
        old = released(Path(stack.enter_context(tempfile.TemporaryDirectory())))
        server = stack.enter_context(Server())
        print("| Trouble | Worst start | Worker's peak | The same under 0.1.0 |\n|---|---|---|---|")
        for name in options.only or SCENES:
            on_server = options.postgres or name == "within"
            figures = []
            for env in (dict(os.environ), old)[: 1 if options.quick and name != "crash" else 2]:
                figures.append(measure(name, in_new_schema(server.url) if on_server else "store.db", env))
            kept = [late_s < LATE_S and peak_mb < MOST_MB for late_s, peak_mb in figures]
            passed &= kept[0] and (name in HARMLESS_BEFORE or not any(kept[1:]))
            shown = [(f"{'over ' * (s >= GIVE_UP_S)}{s:.2f} s", f"{mb} MB") for s, mb in figures]
            control = ", ".join(shown[1]) if shown[1:] else ""
            print(f"| {SCENES[name].__doc__} | {' | '.join(shown[0])} | {control} |", flush=True)
    return 0 if passed else 1


if __name__ == "__main__":
    if sys.argv[1:2] == ["--serve"]:
        served = duebook.open(sys.argv[2])
        note("ready")
        served.serve()
    elif sys.argv[1:2] == ["--play"]:
        SCENES[sys.argv[2]](Scene(sys.argv[3]))
    else:
        sys.exit(main())
