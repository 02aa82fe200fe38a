"""A port's process: one line in and one line out, whatever it does instead."""

import json
import subprocess
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import IO, NoReturn

import psutil

from duebook_fuzz.trace import Failure, Json, shown

LONGEST_LINE = 16 * 2**20
EXIT_SECONDS = 5
BOOLEANS = {
    *("joined", "more", "held", "deleted", "faults", "approved", "until_success", "satisfied"),
    *("checking", "news", "metered", "unlogged", "child", "stopped"),
}


class Program:
    """After a `crash`, `hang` or `junk` failure the process is gone, and the next request starts another."""

    def __init__(self, arguments: Sequence[str], timeout_s: float) -> None:
        self._arguments, self.timeout_s = arguments, timeout_s
        self._process: _Process | None = None

    def start(self) -> "_Process":
        """Raises `OSError` if the program cannot be run."""
        self._process = self._process or _Process(self._arguments)
        return self._process

    def ask(self, request: Json, needed: Sequence[str]) -> Json:
        """The answer, which is an object with the needed fields."""
        process = self.start()
        process.requests.put(json.dumps(request, ensure_ascii=False).encode() + b"\n")
        try:
            line = process.answers.get(timeout=self.timeout_s)
        except Empty:
            what = f"gave no answer within {self.timeout_s:g} s. Does it flush each line?"
            raise self._failure(process, "hang", what) from None
        if not line:
            code = process.wait()
            raise self._failure(
                process, "crash", "closed its output." if code is None else f"exited with code {code}."
            )
        try:
            if len(line) >= LONGEST_LINE:
                raise ValueError(f"a line must be shorter than {LONGEST_LINE:,} bytes")
            answer = json.loads(line, object_hook=_with_true_booleans, parse_float=_no_fraction)
            if not isinstance(answer, dict) or not answer.keys() >= set(needed):
                raise ValueError(f"the answer must be an object with {' and '.join(needed)}")
        except (ValueError, RecursionError) as problem:
            start = shown(line[:200].decode(errors="replace"))
            what = f"printed {start}: {problem}. Anything but answers belongs on stderr."
            raise self._failure(process, "junk", what) from None
        return answer

    def _failure(self, process: "_Process", oracle: str, what: str) -> Failure:
        self.close(patient=oracle == "junk")
        said = b"".join(process.stderr.copy()).decode(errors="replace").rstrip()
        return Failure(oracle, f"the port {what}" + (f"\nThe end of its stderr:\n{said}" if said else ""))

    def close(self, patient: bool = True) -> None:
        if self._process:
            self._process.end(patient)
            self._process = None


def _no_fraction(text: str) -> NoReturn:
    raise ValueError(f"{text} must be written as an integer")


def _with_true_booleans(data: Json) -> Json:
    """Python takes 1 and true for each other, and other readers of a port's JSON will not."""
    for name, value in data.items():
        if name in BOOLEANS or (name == "killed" and "attempt" in data):  # in a reply it is a list
            if type(value) is not bool:
                raise ValueError(f"{name} must be true or false")
        elif name == "accepted" and isinstance(value, list):
            if any(type(each) is not bool for each in value):
                raise ValueError("accepted must hold true or false")
        elif type(value) is bool or (type(value) is list and bool in map(type, value)):
            raise ValueError(f"{name} must not be true or false")
    return data


class _Process:
    """Threads work the pipes, so that a port which neither reads nor writes cannot block its caller."""

    def __init__(self, arguments: Sequence[str]) -> None:
        pipe = subprocess.PIPE
        self._popen = popen = psutil.Popen(list(arguments), stdin=pipe, stdout=pipe, stderr=pipe)
        self.requests: SimpleQueue[bytes] = SimpleQueue()
        self.answers: SimpleQueue[bytes] = SimpleQueue()
        self.stderr: deque[bytes] = deque(maxlen=20)
        self._listener = threading.Thread(target=self._listen, args=(popen.stderr,), daemon=True)
        self._listener.start()
        threading.Thread(target=self._converse, args=(popen.stdin, popen.stdout), daemon=True).start()

    def _converse(self, stdin: IO[bytes], stdout: IO[bytes]) -> None:
        with suppress(OSError), stdout, stdin:
            while request := self.requests.get():
                with suppress(OSError):  # it has gone, and what it printed first may say why
                    stdin.write(request)
                    stdin.flush()
                self.answers.put(stdout.readline(LONGEST_LINE))

    def _listen(self, stderr: IO[bytes]) -> None:
        with stderr:
            while line := stderr.readline(500):
                self.stderr.append(line)

    def wait(self) -> int | None:
        """The exit code, or None if it goes on running."""
        with suppress(psutil.TimeoutExpired):
            return int(self._popen.wait(EXIT_SECONDS) or 0)
        return None

    def end(self, patient: bool) -> None:
        """The command may be a wrapper, such as `cargo run`, so what it has started ends too."""
        family: list[psutil.Process] = [self._popen]
        with suppress(psutil.Error):
            family += self._popen.children(recursive=True)
        self.requests.put(b"")
        if patient:
            self.wait()
        for member in family:
            with suppress(psutil.Error):
                member.kill()
        self.wait()
        self._listener.join(1)
