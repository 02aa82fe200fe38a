"""A command's processes are found and ended where nothing adopts orphans and environments cannot all be read.

That is so on macOS, where psutil's `environ` is empty for the system's own programs, and may raise `SystemError`.
"""

import json
import subprocess
import sys

import pytest

from support.jobs import is_running, until

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs sessions and signals")

SCRIPT = """
import json, os, queue, sys, types
import attrs, psutil
from duebook.process import descendants, kinship, trees_posix, watchdog
from duebook.process.start import Start

def environ(process, real=psutil.Process.environ):
    if sys.argv[1] == "raises":
        raise SystemError("<built-in function proc_environ> returned a result with an exception set")
    return real(process) if sys.argv[1] == "readable" else {}

psutil.Process.environ = environ
kinship._prctl, kinship.ADOPTS_ORPHANS = None, False
descendants.sys = watchdog.sys = types.SimpleNamespace(platform="darwin")

endings = queue.Queue()
listener = types.SimpleNamespace(began=lambda: None, wrote=lambda data: None, ended=endings.put)
start = Start(["/bin/sh", "-c", sys.argv[2]], os.getcwd(), dict(os.environ), timeout_ms=json.loads(sys.argv[3]))
trees_posix.Trees().start(1, start, os.getpid(), range(0), listener)
print(json.dumps(attrs.asdict(endings.get(timeout=60))))
"""


def run(folder, environ, line, timeout_ms=None):
    command = [sys.executable, "-c", SCRIPT, environ, line, json.dumps(timeout_ms)]
    ending = json.loads(subprocess.check_output(command, cwd=folder, timeout=90))
    until(lambda: not is_running(int((folder / "child").read_text())))
    return ending


@pytest.mark.parametrize("environ", ["raises", "empty"])
def test_a_good_command_succeeds_and_what_it_left_is_ended(tmp_path, environ):
    ending = run(tmp_path, environ, "sleep 100 & echo $! > child")
    assert (ending["exit_code"], ending["ended"], ending["lost"], ending["problem"]) == (0, 1, False, None)


def test_a_timeout_ends_a_child_whose_environment_cannot_be_read(tmp_path):
    assert run(tmp_path, "raises", "sleep 100 & echo $! > child; wait", timeout_ms=1000)["timed_out"]


def test_a_child_that_left_the_session_is_found_by_its_environment(tmp_path):
    leave = "import os, time; os.setsid(); print(os.getpid(), flush=True); time.sleep(100)"
    line = f"'{sys.executable}' -c '{leave}' > child & until [ -s child ]; do sleep 0.05; done"
    assert run(tmp_path, "readable", line)["ended"] == 1
