"""The processes that each async attempt in a child has started.

Cancelling a coroutine does not stop them, and the child cannot be killed for them while it runs other attempts.
"""

import asyncio
import contextlib
import subprocess
from time import monotonic
from typing import Any
from weakref import WeakKeyDictionary

from duebook.process.start import KILL_AFTER_S
from duebook.work.attempt import Attempt, current_attempt

_LOOK_AGAIN_S = 0.02


class Offshoots:
    def __init__(self) -> None:
        self._started: WeakKeyDictionary[Attempt, list[subprocess.Popen[Any]]] = WeakKeyDictionary()
        self._ending: WeakKeyDictionary[Attempt, list[Any]] = WeakKeyDictionary()
        started, start = self._started, subprocess.Popen.__init__

        def start_and_note(process: subprocess.Popen[Any], *arguments: Any, **options: Any) -> None:
            start(process, *arguments, **options)
            if (attempt := current_attempt.get()) is not None:
                started[attempt] = [*(p for p in started.get(attempt, ()) if p.returncode is None), process]

        subprocess.Popen.__init__ = start_and_note  # type: ignore[method-assign, assignment]

    def terminate(self, attempt: Attempt) -> None:
        """Call it before the attempt is cancelled, while its processes still have their descendants."""
        for process in self._started.pop(attempt, ()):
            import psutil

            with contextlib.suppress(psutil.Error):
                if process.returncode is None:
                    family = [root := psutil.Process(process.pid), *root.children(recursive=True)]
                    self._ending.setdefault(attempt, []).extend(family)
                    _signal_each(family, "terminate")

    async def gone(self, attempt: Attempt) -> None:
        kill_at = monotonic() + KILL_AFTER_S / 2
        while True:
            self.terminate(attempt)
            alive = [process for process in self._ending.get(attempt, ()) if _is_alive(process)]
            if not alive and not attempt.threads:
                return
            if monotonic() >= kill_at:
                _signal_each(alive, "kill")
            await asyncio.sleep(_LOOK_AGAIN_S)


def _signal_each(processes: list[Any], how: str) -> None:
    for process in processes:
        import psutil

        with contextlib.suppress(psutil.Error):
            getattr(process, how)()


def _is_alive(process: Any) -> bool:
    import psutil

    try:
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    except psutil.Error:
        return False
