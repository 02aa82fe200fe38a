"""One run: each move goes to the model and to a subject, and every oracle looks at the result."""

from collections.abc import Callable
from types import TracebackType
from typing import Self

from duebook_fuzz.comparison import OTHER_FIELDS as OTHER_FIELDS
from duebook_fuzz.comparison import Comparison, Step
from duebook_fuzz.comparison import Subject as Subject
from duebook_fuzz.comparison import difference as difference
from duebook_fuzz.marks import Marks
from duebook_fuzz.marks import step as counted_step
from duebook_fuzz.oracles import invariants
from duebook_fuzz.oracles.liveness import run_without_faults
from duebook_fuzz.oracles.true_time import watches
from duebook_fuzz.trace import Failure, Json, Move, Trace, guarded
from duebook_model import Clocks, Limits, State, command_from_json

Opener = Callable[[dict[str, int]], Subject]
"""Makes a subject with an empty state and these limits."""


class Run:
    """With no opener, the invariants judge the model alone.

    The subject may `lag` behind the model by so many moves, and catches up at `finish`. That is quicker than taking
    turns, since each side stays in the processor's caches, and it finds the same first failure.
    """

    def __init__(
        self, limits: dict[str, int], opener: Opener | None = None, marks: Marks | None = None, lag: int = 0
    ) -> None:
        self.trace = Trace(limits)
        self.state = State(Limits(**limits))
        self.marks = marks
        self.steps: list[Step] = []
        self._watches = watches()
        self._comparison = Comparison(opener(limits)) if opener else None
        self._lag, self._compared = lag, 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        self.close()

    def close(self) -> None:
        if self._comparison:
            self._comparison.subject.close()
            if self.marks is not None:
                self.marks.update({**self._comparison.peeks, **self._comparison.subject.counts})

    def play(self, move: Move) -> tuple[State, Json | None]:
        """The new state, and the reply unless the process died. Raises `Failure`."""
        self.trace.moves.append(move)
        try:
            _, _, reply, self.state = self._ask_model(move)
        except Failure:
            self._catch_up()  # a difference from the subject says more, and may have come first
            raise
        if len(self.steps) - self._compared > self._lag:
            self._catch_up()
        return self.state, None if move.crash_at_commit else reply

    def _ask_model(self, move: Move) -> Step:
        before, command = self.state, command_from_json(move.command)
        clocks, marks = Clocks(move.wall, move.steady), None if move.crash_at_commit == 1 else self.marks
        after, reply = guarded("the model", counted_step, before, command, clocks, marks)
        self.steps.append(step := Step(before, move, reply, before if move.crash_at_commit == 1 else after))
        if move.crash_at_commit != 1:
            guarded("an invariant", self._judge, *step)
        return step

    def _judge(self, before: State, move: Move, reply: Json, after: State) -> None:
        invariants.check(before, move, reply, after)
        for watch in self._watches:
            watch.check(before, move, reply, after)

    def _catch_up(self) -> None:
        for step in self.steps[self._compared :] if self._comparison else ():
            assert self._comparison
            self._compared += 1
            try:
                self._comparison.check(step)
            except Failure:
                del self.trace.moves[self._compared :]
                raise

    def finish(self) -> None:
        """End with a time free of faults, for I10. The subject audits itself before it and after."""
        self._audit()
        if self.trace.moves:
            try:
                run_without_faults(self.state, self.trace.moves[-1], self.play)
            finally:
                if len(self.trace.moves) > self._compared:
                    self._catch_up()
            self._audit()
            if self._comparison:
                guarded("the subject", self._comparison.subject.outlive, self.state)

    def _audit(self) -> None:
        self._catch_up()
        if self._comparison:
            guarded("the audit", self._comparison.subject.audit, self.state)
