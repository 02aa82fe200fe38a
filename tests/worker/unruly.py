"""Tasks that misbehave, for a real worker to run. Each notes what it has done in the folder NOTES."""

import asyncio
import ctypes
import logging
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

import duebook


def note(what):
    with open(Path(os.environ["NOTES"], str(duebook.current().fire_id)), "a") as file:
        file.write(f"{what}\n")


@duebook.task
def pid():
    note("ran")
    return os.getpid()


@duebook.task
async def async_pid(seconds=0):
    note("ran")
    await asyncio.sleep(seconds)
    return os.getpid()


@duebook.task
def quick(crash=False):
    note("ran")
    if crash:
        ctypes.string_at(0)


@duebook.task
def exits():
    os._exit(3)


@duebook.task
def tidy():
    try:
        time.sleep(0.1)
    finally:
        time.sleep(0.5)
        note("first")
    try:
        time.sleep(600)
    finally:
        note("second")


@duebook.task
def chatty():
    while True:
        logging.getLogger("unruly.quiet").debug("still here")
        logging.getLogger("unruly").info("still here")
        time.sleep(0.001)


@duebook.task
def starts_processes(stubborn=False):
    """It notes its own process and two others, and whether any of an earlier attempt's is left."""
    earlier = Path(os.environ["NOTES"], str(duebook.current().fire_id))
    if earlier.exists() and any(os.path.exists(f"/proc/{each}") for each in earlier.read_text().split()):
        note("overlap")
    line = "trap '' TERM; exec sleep 600" if stubborn else "exec sleep 600"
    started = [subprocess.Popen(["sh", "-c", line], start_new_session=apart) for apart in (False, True)]
    note(f"{os.getpid()} {started[0].pid} {started[1].pid}")
    if stubborn:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        ctypes.PyDLL(None).sleep(600)
    time.sleep(600)


@duebook.task
async def async_starts_a_process():
    process = await asyncio.create_subprocess_exec("sleep", "600")
    note(process.pid)
    await process.wait()


@duebook.task
async def async_in_a_thread():
    await asyncio.to_thread(lambda: (time.sleep(0.8), note("thread ended")))


@duebook.task
async def blocks_its_loop():
    note("ran")
    time.sleep(600)


@duebook.task
async def async_crash():
    ctypes.string_at(0)


@duebook.task
def holds_the_interpreter(seconds):
    note("ran")
    ctypes.PyDLL(None).sleep(seconds)


@duebook.task
def talks(until):
    print("printed")
    logging.getLogger("unruly").warning("logged %d", 7)
    while not os.path.exists(until):
        time.sleep(0.01)
    for _ in range(30):
        print("x" * 100_000)
    print("last words")


@duebook.task
def waits_for_another(depth):
    if not depth:
        return 0
    with duebook.open() as book:
        here = duebook.current().queue
        return (
            1
            + book.defer(
                waits_for_another, arguments={"depth": depth - 1}, queue=here, max_retries=0
            ).result()
        )


@duebook.task
def grows(megabytes):
    globals().setdefault("kept", []).append(b"x" * (megabytes << 20))
    return os.getpid()


@duebook.task
def litters():
    with sys.stdout as out:
        print("said", file=out)
    found = os.getpid(), os.getcwd(), signal.alarm(600)
    os.chdir(os.sep)
    return found


@duebook.task
def echo(text):
    return text


def _work(path, seconds):
    time.sleep(seconds)
    with open(path, "a") as file:
        file.write("worked\n")


@duebook.task
async def async_leaves(how):
    """Its first attempt starts work that outlasts the timeout. Its second does nothing."""
    path, loop = Path(os.environ["NOTES"], str(duebook.current().fire_id)), asyncio.get_running_loop()
    note("began")
    if duebook.current().attempt > 1:
        return
    if how == "task":
        await asyncio.wait([asyncio.create_task(_work_later(path))])
    elif how == "thread pool":
        await asyncio.wrap_future(ThreadPoolExecutor(1).submit(_work, path, 1.5))
    elif how == "process pool":
        await loop.run_in_executor(ProcessPoolExecutor(1), _work, path, 1.5)
    elif how == "fork":
        multiprocessing.Process(target=_work, args=(path, 1.5)).start()
    else:
        await (await asyncio.create_subprocess_shell(f"(sleep 1.5; echo worked >> {path}) &")).wait()
    await asyncio.sleep(600)


async def _work_later(path):
    await asyncio.sleep(1.5)
    _work(path, 0)


@duebook.task
async def async_outlives_its_process():
    process = subprocess.Popen(["sleep", "600"])
    for _ in range(8):  # ending these takes the child long enough for the task to return meanwhile
        subprocess.Popen(["sleep", "600"])
    process.wait()


@duebook.task
def waits_in_a_thread():
    with duebook.open() as book, ThreadPoolExecutor() as pool:
        return pool.submit(book.defer(echo, arguments={"text": "a"}, queue="single").result).result()


@duebook.task
async def waits_on_its_loop():
    with duebook.open() as book:
        return book.defer(async_pid).result()


@duebook.task
def resets_its_streams():
    print("heard")
    sys.stdout = sys.__stdout__
    return os.getpid()


@duebook.task
def has_pydantic(amount: Decimal = Decimal(1)):
    return "pydantic" in sys.modules


@duebook.task
def refuses(text):
    raise ValueError("not now")
