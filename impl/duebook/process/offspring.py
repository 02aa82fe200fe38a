"""Start a Python process that calls one function: by fork, or as a new interpreter, which is called *spawn*.

The process leads a group of its own, so that a terminal's signals reach only its starter.
"""

import atexit
import contextlib
import os
import signal
import socket
import sys
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

Main = Callable[..., object]
"""It is called with the sockets. For a spawn it must be picklable."""

is_importing_main = False
"""Whether this process was spawned and is running its starter's script again, to find what that defines."""


def start_process(
    main: Main,
    sockets: Sequence[socket.socket],
    *,
    fork: bool,
    keep: Sequence[int] = (),
    session: bool = False,
) -> int:
    """Returns its id. It also inherits the descriptors in `keep`. With `session` it leads one of those too."""
    _flush()
    if not fork or sys.platform == "win32":
        return _spawn(main, sockets, keep, session)
    with warnings.catch_warnings():  # about threads, which the caller has weighed
        warnings.simplefilter("ignore", DeprecationWarning)
        if pid := os.fork():
            return pid
    try:
        os.setsid() if session else os.setpgid(0, 0)
        signal.set_wakeup_fd(-1)
        atexit._clear()  # they are the starter's, and may remove what it is still using
    finally:
        _run(lambda: main(*sockets))


def _run(main: Callable[[], object]) -> NoReturn:
    """It never returns into the code that forked."""
    code = 1
    try:
        main()
        code = 0
        threading._shutdown()  # type: ignore[attr-defined]
        atexit._run_exitfuncs()
    except BaseException:
        import traceback

        traceback.print_exc()
    finally:
        _flush()
        os._exit(code)


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):  # it may be closed, or None
            stream.flush()


_spawned: dict[int, Any] = {}


def _spawn(main: Main, sockets: Sequence[socket.socket], keep: Sequence[int], session: bool) -> int:
    import pickle
    import subprocess

    script = sys.modules["__main__"]
    setting: dict[str, Any] = {"sys_path": sys.path, "sys_argv": sys.argv}
    if (spec := getattr(script, "__spec__", None)) is not None:
        setting["init_main_from_name"] = spec.name
    elif os.path.isfile(file := getattr(script, "__file__", None) or ""):
        setting["init_main_from_path"] = os.path.abspath(file)
    pickled = pickle.dumps(main)
    command = [sys.executable, "-P", "-c", f"import {__name__} as it; it.resume()"]
    if sys.platform == "win32":
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, creationflags=subprocess.CREATE_NEW_PROCESS_GROUP
        )
        passed = [each.share(process.pid) for each in sockets]
    else:
        passed = [each.fileno() for each in sockets]
        process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            pass_fds=[*passed, *keep],
            start_new_session=session,
            process_group=None if session else 0,
        )
    assert process.stdin is not None
    _spawned[process.pid] = process
    with contextlib.suppress(BrokenPipeError), process.stdin:
        pickle.dump((setting, pickled, passed, list(keep)), process.stdin)
    return process.pid


def resume() -> NoReturn:
    """A spawned process starts here."""
    import pickle
    from multiprocessing.spawn import prepare

    def main() -> None:
        global is_importing_main
        setting, pickled, passed, kept = pickle.load(sys.stdin.buffer)
        if sys.platform == "win32":
            sockets = [socket.fromshare(each) for each in passed]
        else:
            for descriptor in (*passed, *kept):
                os.set_inheritable(descriptor, False)
            sockets = [socket.socket(fileno=each) for each in passed]
        is_importing_main = True
        prepare(setting)
        is_importing_main = False
        pickle.loads(pickled)(*sockets)

    _run(main)


def exit_code(pid: int) -> int | None:
    """None while a process that this one started is running. A negative code is a signal."""
    if pid in _spawned:
        code: int | None = _spawned[pid].poll()
        if code is not None:
            del _spawned[pid]
        return code
    if sys.platform == "win32":
        return 0
    try:
        ended, status = os.waitpid(pid, os.WNOHANG)
    except ChildProcessError:  # the application has reaped it
        return 0
    return os.waitstatus_to_exitcode(status) if ended else None


def how_it_ended(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    name = next((each.name for each in signal.Signals if each == -code), f"signal {-code}")
    return f"was ended by {name}" + (", perhaps for lack of memory" if name == "SIGKILL" else "")
