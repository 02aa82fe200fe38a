"""One mutant against some seeds, in a process of its own, since it may hang or take all the memory."""

import multiprocessing
import signal
import sys
from multiprocessing.connection import Connection
from typing import NoReturn

from duebook_fuzz.campaign import fuzz
from duebook_fuzz.mutants.population import Mutant
from duebook_fuzz.mutants.survey import RUN_STEPS
from duebook_fuzz.run import Opener

MOST_BYTES = 2 << 30
TIMEOUT = "timeout"


class OutOfTime(BaseException):
    """Not an `Exception`, which a run would report as the subject's own error."""


def trial(mutant: Mutant, opener: Opener | None, seeds: list[int], cpu_seconds: float) -> str | None:
    """The oracle that kills it, or None. Time is counted on the processor, so that load kills no mutant."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(
        target=_judge, args=(mutant, opener, seeds, cpu_seconds, sender)
    )
    child.start()
    sender.close()
    child.join()
    with receiver:
        if child.exitcode == -signal.SIGXCPU:
            return TIMEOUT
        if child.exitcode:
            raise RuntimeError(f"The trial of `{mutant.name}` ended with code {child.exitcode}.")
        oracle: str | None = receiver.recv()
    return oracle


def _judge(
    mutant: Mutant, opener: Opener | None, seeds: list[int], cpu_seconds: float, sender: Connection
) -> None:
    import resource  # not on Windows

    def give_up(*_: object) -> NoReturn:
        raise OutOfTime

    signal.signal(signal.SIGPROF, give_up)
    signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
    # A loop inside SQLite never lets the handler run.
    resource.setrlimit(resource.RLIMIT_CPU, (int(cpu_seconds) + 2, int(cpu_seconds) + 4))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    with mutant.applied():
        try:
            finding = fuzz(opener, seeds, run_steps=RUN_STEPS).finding
            oracle = finding.failure.oracle if finding else None
        except OutOfTime:
            oracle = TIMEOUT
        except Exception:  # the generator met a state that the model should never give
            oracle = "error"
        signal.setitimer(signal.ITIMER_PROF, 0)
    sender.send(oracle)
