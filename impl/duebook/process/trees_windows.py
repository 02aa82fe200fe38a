"""Trees of processes on Windows: each is a job object, which the system ends when the runner's handle closes.

So no process of an earlier attempt outlives its runner. Windows has no signal that asks a process to end.
"""

import contextlib
import msvcrt
import os
import subprocess
import sys
import threading
import time
from typing import Any

import pywintypes
import win32event
import win32job
import win32process

from duebook.errors import quoted
from duebook.process import sandbox_windows
from duebook.process.start import LINGER_S, CannotStart, Ending, Listener, Start

assert sys.platform == "win32"

_LONGEST_WAIT_MS = 3_600_000

# The stubs of pywin32 leave most of these calls untyped.
_jobs: Any = win32job
_processes: Any = win32process


class Trees:
    is_broken = False

    def __init__(self) -> None:
        self._trees: dict[int, _Tree] = {}

    def start(self, number: int, start: Start, mark: int, earlier: range, listener: Listener) -> None:
        self._trees = {each: tree for each, tree in self._trees.items() if not tree.is_over}
        self._trees[number] = _Tree(listener)
        self._trees[number].start(start)

    def stop(self, number: int) -> None:
        if number in self._trees:
            self._trees[number].stop()


class _Tree:
    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self.is_over = False
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._held = contextlib.ExitStack()
        self.output, self._output_sink = os.pipe()
        self._job = _jobs.CreateJobObject(None, "")
        self._is_left = False
        self._limit(win32job.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE)

    def _limit(self, flags: int) -> None:
        limits = _jobs.QueryInformationJobObject(self._job, win32job.JobObjectExtendedLimitInformation)
        limits["BasicLimitInformation"]["LimitFlags"] = flags
        _jobs.SetInformationJobObject(self._job, win32job.JobObjectExtendedLimitInformation, limits)

    def start(self, start: Start) -> None:
        self._reader.start()
        problem = None
        try:
            process = self._spawn(start)
        except CannotStart as error:
            problem = error.message
        except (OSError, pywintypes.error) as error:
            problem = f"Cannot start {quoted(start.argv[0], 400)}: {error.strerror}"
        finally:
            os.close(self._output_sink)  # before the next command starts, which would inherit it
            os.chdir(os.sep)
        if problem is not None:
            self._end(Ending(problem=problem))
        else:
            self._listener.began()
            threading.Thread(target=self._watch, args=(process, start), daemon=True).start()

    def stop(self) -> None:
        if not self._is_left:
            _jobs.TerminateJobObject(self._job, 1)

    def _read(self) -> None:
        while data := os.read(self.output, 1 << 16):
            if not self.is_over:
                self._listener.wrote(data)
        if not self._is_left:
            os.close(self.output)

    def _spawn(self, start: Start) -> Any:
        program = os.path.abspath(start.locate())
        with start.input() as stdin:
            os.set_inheritable(stdin.fileno(), True)
            os.set_inheritable(self._output_sink, True)
            startup = _processes.STARTUPINFO()
            startup.dwFlags = win32process.STARTF_USESTDHANDLES
            startup.hStdInput = msvcrt.get_osfhandle(stdin.fileno())
            startup.hStdOutput = startup.hStdError = msvcrt.get_osfhandle(self._output_sink)
            line = subprocess.list2cmdline([program, *start.argv[1:]])
            if len(start.argv) == 3 and start.argv[:2] == ("cmd", "/c"):  # it does not read \" as a quote
                line = f'{subprocess.list2cmdline([program])} /d /s /c "{start.argv[2]}"'
            # Suspended, so that it starts no child before it is in the job.
            flags = win32process.CREATE_SUSPENDED | win32process.CREATE_UNICODE_ENVIRONMENT
            arguments = (None, line, None, None, True, flags, start.env, start.cwd, startup)
            if start.guarded is None:
                process, thread, _, _ = _processes.CreateProcess(*arguments)
            else:
                token = sandbox_windows.confine(start.guarded)
                sandbox_windows.guard_this_process()
                # A right on the folder lets a file be deleted whatever its own list says, unless it is open.
                for path in start.guarded.files:
                    self._held.callback(os.close, os.open(path, os.O_RDONLY))
                process, thread, _, _ = _processes.CreateProcessAsUser(token, *arguments)
        try:
            _jobs.AssignProcessToJobObject(self._job, process)
        except pywintypes.error:
            _processes.TerminateProcess(process, 1)
            raise
        _processes.ResumeThread(thread)
        return process

    def _watch(self, process: Any, start: Start) -> None:
        timeout_ms = start.timeout_ms
        deadline = time.monotonic() + (timeout_ms / 1000 if timeout_ms else float("inf"))
        exited = False
        while not exited and (left_ms := (deadline - time.monotonic()) * 1000) > 0:
            waited = win32event.WaitForSingleObject(process, int(min(left_ms, _LONGEST_WAIT_MS)) + 1)
            exited = waited == win32event.WAIT_OBJECT_0
        left = self._wait_until_empty(LINGER_S) if exited else 0
        if exited and start.leaves and start.guarded is None:
            self._is_left, left = bool(left), 0
            self._limit(0)
        else:
            self.stop()
            self._wait_until_empty(10.0)
        self._end(Ending(_processes.GetExitCodeProcess(process), timed_out=not exited, ended=left))

    def _wait_until_empty(self, limit_s: float) -> int:
        """Returns how many processes are left."""
        deadline = time.monotonic() + limit_s
        while True:
            counts = _jobs.QueryInformationJobObject(self._job, win32job.JobObjectBasicAccountingInformation)
            if not counts["ActiveProcesses"] or time.monotonic() >= deadline:
                return int(counts["ActiveProcesses"])
            time.sleep(0.02)

    def _end(self, ending: Ending) -> None:
        self._reader.join(0.1 if self._is_left else 2)
        if self._is_left:  # what was left running must have a reader also after this process has ended
            reader = [sys.executable, "-I", "-c", "import os\nwhile os.read(0, 65536): pass"]
            subprocess.Popen(reader, stdin=self.output, creationflags=subprocess.DETACHED_PROCESS)
        self._held.close()
        self.is_over = True
        self._listener.ended(ending)
