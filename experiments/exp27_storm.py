"""EXP-27: a storm of tasks that hang, spin, block, leak, segfault and exit, among good ones.

The tasks keep their own record. The control is the same storm in an embedded worker, restarted whenever it dies.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

import duebook

TASKS = """
import asyncio, ctypes, logging, os, re, signal, subprocess, time
import duebook

def record():
    with open("ran", "a") as file:
        file.write(f"{duebook.current().schedule_id}\\n")

@duebook.task
def good(seconds):
    time.sleep(seconds)
    record()

@duebook.task
async def good_async(seconds):
    await asyncio.sleep(seconds)
    record()

@duebook.task
def hangs():
    time.sleep(600)

@duebook.task
def spins():
    while True:
        logging.getLogger("storm").debug("still spinning")

@duebook.task
def blocks_in_c():
    ctypes.PyDLL(None).sleep(600)

@duebook.task
def ignores_the_stop():
    while True:
        try:
            time.sleep(600)
        except BaseException:
            pass

@duebook.task
def leaks():
    globals().setdefault("kept", []).append(b"x" * 60_000_000)
    subprocess.Popen("trap '' TERM; sleep 600 &", shell=True, start_new_session=True)

@duebook.task
def segfaults():
    ctypes.string_at(0)

@duebook.task
def exits():
    os._exit(3)

@duebook.task
async def hangs_async():
    await asyncio.sleep(600)

@duebook.task(queue="blocking")
async def blocks_its_loop():
    time.sleep(600)

@duebook.task(queue="blocking")
async def segfaults_async():
    ctypes.string_at(0)
"""
FAILING = ("hangs", "spins", "blocks_in_c", "ignores_the_stop", "segfaults", "exits", "hangs_async")
FAILING_A_LOOP = ("blocks_its_loop", "segfaults_async")
WAYS = {
    "duebook serve": ["-m", "duebook", "serve", "--import", "storm", "--max-memory-per-child", "100"],
    "Embedded (control)": ["-c", "import duebook, storm; duebook.open().serve(grace=1)"],
}


def plans(good, bad):
    draw = random.Random(27)
    pauses = [0] * 8 + [0.001, 0.05]
    found = [(draw.choice(["good", "good_async"]), {"seconds": draw.choice(pauses)}) for _ in range(good)]
    found += [(name, None) for name in (*FAILING, *FAILING_A_LOOP, "leaks") for _ in range(bad)]
    draw.shuffle(found)
    return [
        duebook.Plan(
            name,
            after=0,
            arguments=arguments,
            max_retries=0,
            timeout=60 if arguments or name == "leaks" else 1,
            queue="blocking" if name in FAILING_A_LOOP else "default",
            label=name,
        )
        for name, arguments in found
    ]


def marked(folder):
    found = []
    for process in psutil.process_iter():
        try:
            if process.environ().get("STORM") == folder and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
        except psutil.Error:
            pass
    return found


def storm(way, good, bad, patience_s):
    with tempfile.TemporaryDirectory() as folder, duebook.open(f"{folder}/s.db") as book:
        Path(folder, "storm.py").write_text(TASKS)
        Path(folder, "ran").touch()
        ids = book.add_many(plans(good, bad))
        env = {**os.environ, "DUEBOOK_STORE": f"{folder}/s.db", "STORM": folder}

        def start():
            return subprocess.Popen(
                [sys.executable, *WAYS[way]], cwd=folder, env=env, stderr=subprocess.DEVNULL
            )

        worker, deaths, began = start(), 0, time.monotonic()
        while book.schedules(limit=1) and time.monotonic() < began + patience_s:
            if worker.poll() is not None:
                worker, deaths = start(), deaths + 1
            time.sleep(0.1)
        took_s = time.monotonic() - began
        worker.terminate()
        try:
            worker.wait(20 if way == "duebook serve" else 3)
        except subprocess.TimeoutExpired:
            worker.kill()
            worker.wait()
        left = marked(folder)
        for process in left:
            process.kill()
        runs = Counter(map(int, Path(folder, "ran").read_text().split()))
        ends = Counter((book.schedule(each).label, book.handle(each).status()) for each in ids)
    return {
        "Worker's deaths": deaths,
        "Good tasks not completed": good - ends["good", "completed"] - ends["good_async", "completed"],
        "Good tasks run twice": sum(count > 1 for count in runs.values()),
        "Bad tasks not failed": sum(bad - ends[name, "failed"] for name in (*FAILING, *FAILING_A_LOOP)),
        "Processes left": len(left),
    }, took_s


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--good", type=int, default=5000)
    parser.add_argument("--bad", type=int, default=5, help="of each of the ten kinds")
    given = parser.parse_args()
    harm = {}
    for way, patience_s in zip(WAYS, (120, 25), strict=True):
        counts, took_s = storm(way, given.good, given.bad, patience_s)
        if not harm:
            print(f"| Worker | {' | '.join(counts)} | Seconds |\n|{'---|' * (len(counts) + 2)}")
        print(f"| {way} | {' | '.join(map(str, counts.values()))} | {took_s:.0f} |", flush=True)
        harm[way] = any(counts.values())
    return list(harm.values()) != [False, True]


if __name__ == "__main__":
    sys.exit(main())
