"""EXP-30: one inbox serves 10,000 sessions with a handful of threads and connections, and idles at under 1% of a core.

Each session has a daily reminder and one that is due. The control is an inbox for each of 50 sessions.
"""

import argparse
import contextlib
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

import duebook

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.postgres import Server

MOST_THREADS = MOST_CONNECTIONS = 6
MOST_IDLE_PERCENT = 1.0
CONTROL_SESSIONS = 50


def costs(idle_s):
    """This process's threads and its connections to a server, and its use of a core while nothing happens."""
    me, began, used = psutil.Process(), time.monotonic(), time.process_time()
    time.sleep(idle_s)
    percent = 100 * (time.process_time() - used) / (time.monotonic() - began)
    return me.num_threads(), len(me.net_connections("tcp")), percent


def one_inbox(book, sessions, idle_s):
    names = [f"chat:{n}" for n in range(sessions)]
    got = Counter()
    with duebook.Inbox(book, sessions="chat:*") as inbox, ThreadPoolExecutor(1) as pool:
        book.add_many(duebook.Plan(duebook.Prompt(name, "daily"), every="24h") for name in names)
        book.add_many(duebook.Plan(duebook.Prompt(name, f"for {name}."), after=0) for name in names)
        began = time.monotonic()
        while got.total() < sessions and (prompts := inbox.wait(30)):
            got.update(each.session if f"for {each.session}." in each.text else "wrong" for each in prompts)
            inbox.acknowledge(prompts)
        took_s = time.monotonic() - began
        waiting = pool.submit(inbox.wait)  # as a server always is
        time.sleep(1)
        idle = costs(idle_s)
        began = time.monotonic()
        duebook.Tools(book, names[-1]).schedule_create(prompt="one more", after_seconds=0.001)
        is_right = got == Counter(names) and [each.session for each in waiting.result(30)] == names[-1:]
        return is_right, took_s, time.monotonic() - began, idle


def an_inbox_each(book, idle_s):
    with contextlib.ExitStack() as stack:
        for n in range(CONTROL_SESSIONS):
            stack.enter_context(duebook.Inbox(book, f"own:{n}"))
        return costs(idle_s)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    sessions, idle_s = (1000, 3) if parser.parse_args().quick else (10_000, 15)
    is_met = True
    print(
        "| Store | Sessions | Each got its own | All delivered in | One more | Threads | Connections | Idle |"
    )
    print("|---|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder, Server() as server:
        for store, location in (("SQLite", f"{folder}/book.db"), ("PostgreSQL", server.url)):
            with duebook.open(location) as book:
                is_right, took_s, one_s, (threads, connections, idle) = one_inbox(book, sessions, idle_s)
                shown = f"{'yes' if is_right else 'NO'} | {took_s:.1f} s | {one_s * 1000:.0f} ms"
                print(f"| {store} | {sessions:,} | {shown} | {threads} | {connections} | {idle:.2f}% |")
                is_met &= is_right and threads <= MOST_THREADS and connections <= MOST_CONNECTIONS
                is_met &= idle < MOST_IDLE_PERCENT
                threads, connections, idle = an_inbox_each(book, idle_s / 3)
                print(
                    f"| {store}, an inbox each | {CONTROL_SESSIONS} | | | | {threads} | {connections} | {idle:.2f}% |"
                )
                is_met &= threads > MOST_THREADS
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
