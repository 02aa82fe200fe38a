"""EXP-25: what was acknowledged is kept, whatever else the process does with a SQLite store's files.

Two processes add schedules, note each key once its add has returned, and are killed. One of them also opens and
closes the store's files. The control is 0.1.0, which must lose adds, damage the store or fail in each such case.
"""

import argparse
import os
import signal
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
import threading
import time
from contextlib import closing, suppress
from pathlib import Path

from released import versions


def read_with_sqlite3(store: Path) -> None:
    with closing(sqlite3.connect(store)) as connection:
        connection.execute("SELECT count(*) FROM schedules").fetchall()


def archive_the_folder(store: Path) -> None:
    with tarfile.open(os.devnull, "w") as archive:
        archive.add(store.parent)


def write_own_table(store: Path) -> None:
    with closing(sqlite3.connect(store, timeout=30)) as connection, connection:
        connection.execute("CREATE TABLE IF NOT EXISTS orders (body)")
        connection.execute("INSERT INTO orders VALUES (?)", ["x" * 500])


# What is done, whether again and again from another thread, and whether the system's better locks are withheld.
CASES = {
    "nothing": (None, False, False),
    "one read with sqlite3": (read_with_sqlite3, False, False),
    "the folder archived once": (archive_the_folder, False, False),
    "reads with sqlite3 on a thread": (read_with_sqlite3, True, False),
    "archiving on a thread": (archive_the_folder, True, False),
    "a table of its own on a thread": (write_own_table, True, False),
    "one read, with POSIX locks only": (read_with_sqlite3, False, True),
}


def add(store: Path, name: str, case: str, adds: int) -> None:
    import duebook

    intrude, repeatedly, unguarded = CASES[case]
    if unguarded:
        with suppress(ImportError):
            from duebook.store.sqlite import file

            file.can_guard = lambda path: False

    def again_and_again() -> None:
        while True:
            with suppress(sqlite3.Error, OSError):
                intrude(store)
            time.sleep(0.001)

    book = duebook.open(store)
    if name == "intruder":
        book.add("work", after="1h")
    if intrude and name == "intruder":
        intrude(store)
        if repeatedly:
            threading.Thread(target=again_and_again, daemon=True).start()
    if name == "intruder":  # a short command, which deletes the log as it ends if it seems to be the last
        subprocess.run([sys.executable, "-m", "duebook", "list", "--store", store], capture_output=True)
        print("ready", flush=True)
    for number in range(adds):
        try:
            book.add("work", after="1h", key=f"{name}{number}")
            print(f"{name}{number}", flush=True)
        except duebook.Error as problem:
            if problem.code != "store_shared":  # the refusal of a file with another's table
                raise
    os.kill(os.getpid(), signal.SIGKILL)


def trial(env: dict[str, str], store: Path, case: str, adds: int) -> tuple[int, int, str]:
    """Adds acknowledged, those of them that are gone, and any other harm."""

    def start(name: str) -> subprocess.Popen[str]:
        command = [sys.executable, __file__, "--adds", str(adds), "--child", store, name, case]
        return subprocess.Popen(
            command, env=env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
        )

    intruder = start("intruder")
    intruder.stdout.readline()
    other = start("other")
    acknowledged = {*intruder.stdout.read().split(), *other.stdout.read().split()}
    crashed = {intruder.wait(), other.wait()} != {-signal.SIGKILL}
    try:
        with closing(sqlite3.connect(store)) as connection:
            sound = connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            kept = {key for (key,) in connection.execute("SELECT key FROM schedules")}
    except sqlite3.Error:
        sound, kept = False, set()
    return (
        len(acknowledged),
        len(acknowledged - kept),
        "the file is damaged" if not sound else "adds fail" * crashed,
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--adds", type=int, default=1000, help="by each of the two processes")
    parser.add_argument("--child", nargs=3, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.child:
        add(Path(given.child[0]), *given.child[1:], given.adds)
    missed = False
    print("| The process also does | Version | Acknowledged | Lost | Other harm |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        envs = versions(Path(scratch))
        for number, case in enumerate(CASES):
            for version, env in envs.items():
                store = Path(scratch, f"{number}-{version}", "duebook.db")
                acknowledged, lost, harm = trial(env, store, case, given.adds)
                print(
                    f"| {case} | {version} | {acknowledged} | {lost} | {harm or 'none'} |",
                    flush=True,
                )
                missed |= bool(lost or harm) != (version == "0.1.0" and case != "nothing")
                if (
                    version == "now"
                ):  # every add is taken, except in a file with another's table, where none is
                    missed |= acknowledged != (0 if CASES[case][0] is write_own_table else 2 * given.adds)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
