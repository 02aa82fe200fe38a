"""Mutants against some recorded runs, in a process of their own, since they may hang or take all the memory.

The model and the product gave the same answers in those runs. So a mutant of either is compared with the other by
comparing it with the record, and the generator and the other side need not run again.
"""

import gc
import mmap
import os
import signal
import struct
import sys
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager, closing
from functools import partial
from random import Random
from typing import NamedTuple

from duebook_fuzz.comparison import Comparison, Step
from duebook_fuzz.mutants.population import Mutant, changes
from duebook_fuzz.mutants.survey import Chances, Recording, answer, derived, forget_answers, in_memory
from duebook_fuzz.oracles import invariants
from duebook_fuzz.trace import Failure, guarded
from duebook_model import to_json

MOST_BYTES = 2 << 30
TIMEOUT = "timeout"
_PLACE = struct.Struct("qq")
AFTERMATH = 25
"""For how many steps a run goes on after a mutant's last chance, since a wrong column may show only later."""


class Failed(NamedTuple):
    oracle: str
    run: int  # its place in the list
    steps: int  # how many of its steps were begun


class _Progress:
    """How far a trial has come, in memory that its parent can read even after a timeout has ended it."""

    def __init__(self) -> None:
        self.memory = mmap.mmap(-1, _PLACE.size)

    def begin_step(self, run: Recording, number: int = 0, steps: int = 0) -> None:
        """A step may take a second more than its whole run did. After that the signal ends the process."""
        signal.setitimer(signal.ITIMER_PROF, 1 + run.cpu_seconds)
        _PLACE.pack_into(self.memory, 0, number, steps)


def trial(mutant: Mutant, chances: list[Chances], steps: int) -> str | None:
    """The oracle that kills it in about so many steps, or None."""
    failed = _apart([mutant], partial(_try_model if mutant.part == "model" else _try_product, chances, steps))
    return failed.oracle if failed else None


def first_failure(mutants: list[Mutant], runs: list[Recording], steps: int = sys.maxsize) -> Failed | None:
    """With all these mutants of the product applied, in so many steps of each run."""

    def play(progress: _Progress) -> None:
        for number, run in enumerate(runs):
            _play(run, steps, partial(progress.begin_step, run, number))

    return _apart(mutants, play)


def _apart(mutants: list[Mutant], attempt: Callable[[_Progress], None]) -> Failed | None:
    """Time is the processor's, so that load kills no mutant."""
    progress, applied, (receiver, sender) = _Progress(), changes(mutants), os.pipe()
    if not (child := os.fork()):
        try:
            os.write(sender, _judge(applied, partial(attempt, progress)).encode())
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    os.close(sender)
    with open(receiver, encoding="utf-8") as pipe:
        oracle, code = pipe.read(), os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if code == -signal.SIGPROF:
        oracle = TIMEOUT
    elif code:
        raise RuntimeError(f"The trial of {[each.name for each in mutants]} ended with code {code}.")
    return Failed(oracle, *_PLACE.unpack(progress.memory)) if oracle else None


def _judge(applied: list[AbstractContextManager[None]], attempt: Callable[[], None]) -> str:
    import resource  # not on Windows

    gc.freeze()  # a collection would copy all the memory that this process shares with its parent
    gc.disable()
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    for change in applied:
        change.__enter__()  # for the rest of this process's life
    try:
        attempt()
    except Failure as failure:
        return failure.oracle
    return ""


def _play(run: Recording, steps: int, begin_step: Callable[[int], None]) -> None:
    played = run.steps[:steps]
    gc.collect(0)
    begin_step(1)
    with closing(guarded("opening the store", in_memory, run.limits)) as product:
        comparison = Comparison(product)
        for count, step in enumerate(played, 1):
            begin_step(count)
            comparison.check(step)
        guarded("the audit", product.audit, played[-1].after)
        if len(played) == len(run.steps):
            guarded("the subject", product.outlive, played[-1].after)


def _try_product(chances: list[Chances], steps: int, progress: _Progress) -> None:
    """Runs are played from their start, those with the most chances for their length first."""
    for each in sorted(chances, key=lambda each: -len(each.steps) / (each.steps[-1] + AFTERMATH)):
        length = min(each.steps[-1] + AFTERMATH, len(each.run.steps))
        _play(each.run, length, partial(progress.begin_step, each.run, 0))
        if (steps := steps - length) <= 0:
            return


def _try_model(chances: list[Chances], steps: int, progress: _Progress) -> None:
    """The model is a pure function, so it is given only the steps in which it can differ."""
    forget_answers()
    possible = [(each, index) for each in chances for index in each.steps]
    for each, index in Random(0).sample(possible, min(steps, len(possible))):
        progress.begin_step(each.run)
        recorded = each.run.steps[index]
        given: Step = guarded("the model", answer, recorded)
        if given != recorded and guarded("the model", _as_json, given) != _as_json(recorded):
            guarded("an invariant", invariants.check, *given)
            raise Failure(
                "state" if given.reply == recorded.reply else "reply", "it differs from the product"
            )
        if guarded("the model", derived, recorded) != each.run.derived[index]:
            raise Failure("derived", "it differs from the product")


def _as_json(step: Step) -> object:
    return step.reply, to_json(step.after)
