import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from duebook.process.locks import HolderLock, forget, probe

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and file modes")


def holder(folder, then=""):
    """A process that holds the lock `h`. It, and any child that `then` makes, live until stdin closes."""
    code = f"""
import os, subprocess, sys
from duebook.process.locks import HolderLock
lock = HolderLock(sys.argv[1], "h")
{then}
print(flush=True)
sys.stdin.read()
"""
    process = subprocess.Popen([sys.executable, "-c", code, folder], stdin=-1, stdout=-1)
    process.stdout.readline()
    return process


def test_a_probe_from_the_holders_own_process_sees_the_lock_and_leaves_it(tmp_path):
    lock = HolderLock(str(tmp_path), "h")
    assert [probe(str(tmp_path), "h") for _ in range(2)] == ["alive", "alive"]
    lock.close()
    lock.close()
    assert probe(str(tmp_path), "h") == "unknown"
    assert os.listdir(tmp_path) == []


@posix
def test_a_killed_holder_is_dead_to_every_prober_until_forgotten(tmp_path):
    folder = str(tmp_path)
    with holder(folder) as process:
        assert probe(folder, "h") == "alive"
        process.kill()
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: probe(folder, "h"), range(1000))) == {"dead"}
    forget(folder, "h")
    forget(folder, "h")
    assert probe(folder, "h") == "unknown"


def test_a_holder_is_never_seen_dead_while_it_comes(tmp_path):
    folder = str(tmp_path)
    with ThreadPoolExecutor(1) as pool:
        for name in map(str, range(200)):
            coming, seen = pool.submit(HolderLock, folder, name), set()
            while not coming.done():
                seen.add(probe(folder, name))
            assert "dead" not in seen
            coming.result().close()


@posix
@pytest.mark.parametrize(
    "child",
    [
        "if os.fork() == 0: lock.close()\nelse: sys.stdin.read()",
        "subprocess.Popen(['sh', '-c', 'echo; cat'], close_fds=False); sys.stdin.read()",
    ],
    ids=["forked", "command"],
)
def test_a_child_neither_drops_its_parents_lock_nor_keeps_it(tmp_path, child):
    with holder(str(tmp_path), child) as process:
        assert probe(str(tmp_path), "h") == "alive"
        process.kill()
        process.wait()
        assert probe(str(tmp_path), "h") == "dead"


@posix
def test_any_id_makes_one_private_file_inside_the_folder(tmp_path):
    folder = tmp_path / "holders"
    locks = [HolderLock(str(folder), name) for name in ("../up", "a/b", "a%2f%b", "", "é\0")]
    assert os.listdir(tmp_path) == ["holders"]
    assert [path.stat().st_mode & 0o777 for path in [folder, *folder.iterdir()]] == [0o700] + [0o600] * 5
    for lock in locks:
        lock.close()
