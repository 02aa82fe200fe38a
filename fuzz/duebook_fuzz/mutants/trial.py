"""One mutant against some recorded runs, in a process of its own, since it may hang or take all the memory.

The model and the product gave the same answers in those runs. So a mutant of either is compared with the other by
comparing it with the record, and the generator and the other side need not run again.
"""

import gc
import os
import signal
import sys
import traceback
from contextlib import closing
from random import Random

from duebook_fuzz.comparison import Comparison, Step
from duebook_fuzz.mutants.population import Mutant
from duebook_fuzz.mutants.survey import Chances, answer, derived, forget_answers, in_memory
from duebook_fuzz.oracles import invariants
from duebook_fuzz.trace import Failure, guarded
from duebook_model import to_json

MOST_BYTES = 2 << 30
TIMEOUT = "timeout"
AFTERMATH = 25
"""For how many steps a run goes on after a mutant's last chance, since a wrong column may show only later."""


def trial(mutant: Mutant, chances: list[Chances], steps: int) -> str | None:
    """The oracle that kills it in about so many steps, or None. Time is the processor's, so load kills no mutant."""
    receiver, sender = os.pipe()
    if not (child := os.fork()):
        try:
            os.write(sender, _judge(mutant, chances, steps).encode())
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    os.close(sender)
    with open(receiver, encoding="utf-8") as pipe:
        oracle, code = pipe.read(), os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if code == -signal.SIGPROF:
        return TIMEOUT
    if code:
        raise RuntimeError(f"The trial of `{mutant.name}` ended with code {code}.")
    return oracle or None


def _judge(mutant: Mutant, chances: list[Chances], steps: int) -> str:
    import resource  # not on Windows

    gc.disable()  # a collection would copy all the memory that this process shares with its parent
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    with mutant.applied():
        try:
            (_try_model if mutant.part == "model" else _try_product)(chances, steps)
        except Failure as failure:
            return failure.oracle
    return ""


def _allow_one_step(chances: Chances) -> None:
    """A step may take a second more than its whole run did. After that the signal ends the process."""
    signal.setitimer(signal.ITIMER_PROF, 1 + chances.run.cpu_seconds)


def _try_product(chances: list[Chances], steps: int) -> None:
    """Runs are played from their start, those with the most chances for their length first."""
    for each in sorted(chances, key=lambda each: -len(each.steps) / (each.steps[-1] + AFTERMATH)):
        run, played = each.run, each.run.steps[: each.steps[-1] + AFTERMATH]
        with closing(guarded("opening the store", in_memory, run.limits)) as product:
            comparison = Comparison(product)
            for step in played:
                _allow_one_step(each)
                comparison.check(step)
            guarded("the audit", product.audit, played[-1].after)
            if len(played) == len(run.steps):
                guarded("the subject", product.outlive, played[-1].after)
        if (steps := steps - len(played)) <= 0:
            return


def _try_model(chances: list[Chances], steps: int) -> None:
    """The model is a pure function, so it is given only the steps in which it can differ."""
    forget_answers()
    possible = [(each, index) for each in chances for index in each.steps]
    for each, index in Random(0).sample(possible, min(steps, len(possible))):
        _allow_one_step(each)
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
