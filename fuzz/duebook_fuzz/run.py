"""One run: each move goes to the model and to a subject, and every oracle looks at the result."""

from collections.abc import Callable
from types import TracebackType
from typing import Any, Self, cast

import duebook_model
from duebook_fuzz.oracles import invariants
from duebook_fuzz.oracles.coverage import event_marks
from duebook_fuzz.oracles.liveness import run_without_faults
from duebook_fuzz.oracles.true_time import watches
from duebook_fuzz.trace import Failure, Json, Move, Trace, shown
from duebook_model import Clocks, Limits, State, command_from_json, to_json
from duebook_model.commands import Command
from duebook_model.draft import Marks

LONGEST_PEEK_MS = 40 * 86_400_000
OTHER_FIELDS = "of another form in the subject"


class Subject:
    """What the model is compared with. Only `apply` and `state` are required."""

    def apply(self, move: Move) -> Json | None:
        """The reply, or None after a crash. With `crash_at_commit == 1` the state must not change."""
        raise NotImplementedError

    def state(self) -> Json:
        raise NotImplementedError

    def peek(self, move: Move) -> int:
        """For how many milliseconds this step would do nothing but renew its lease."""
        return 0

    def inspect(self, move: Move, reply: Json, state: State) -> None:
        """Raise `Failure` if something outside the specification's state disagrees with it."""

    def audit(self) -> None:
        """Raise `Failure` if the subject's own checks find a fault. Called at the end of a run."""

    def outlive(self, state: State) -> None:
        """Try what the specification has no command for. Called last, since it may leave the model's state behind."""

    def close(self) -> None:
        """Give up the store."""


Opener = Callable[[dict[str, int]], Subject]
"""Makes a subject with an empty state and these limits."""


class Run:
    """With no opener, the invariants judge the model alone."""

    def __init__(
        self, limits: dict[str, int], opener: Opener | None = None, marks: Marks | None = None
    ) -> None:
        self.trace = Trace(limits)
        self.state = State(Limits(**limits))
        self.marks = marks
        self._json = StateJson()
        self._watches = watches()
        self._subject = opener(limits) if opener else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        self.close()

    def close(self) -> None:
        if self._subject:
            self._subject.close()

    def play(self, move: Move) -> tuple[State, Json | None]:
        """The new state, and the reply unless the process died. Raises `Failure`."""
        self.trace.moves.append(move)
        before, command = self.state, command_from_json(move.command)
        clocks, marks = Clocks(move.wall, move.steady), None if move.crash_at_commit == 1 else self.marks
        after, reply = _guarded("the model", duebook_model.step, before, command, clocks, marks)
        if move.crash_at_commit == 1:
            after = before
        if marks is not None:
            marks.update(event_marks(before, after))
        if self._subject:
            if move.peek and reply.get("joined") is False:
                self._check_peek(move, command, _guarded("peek", self._subject.peek, move))
            self._compare(self._subject, move, reply, after)
        if move.crash_at_commit != 1:
            _guarded("an invariant", invariants.check, before, move, reply, after)
            for watch in self._watches:
                _guarded("an invariant", watch.check, before, move, reply, after)
        self.state = after
        return after, None if move.crash_at_commit else reply

    def finish(self) -> None:
        """End with a time free of faults, for I10. The subject audits itself before it and after."""
        self._audit()
        if self.trace.moves:
            run_without_faults(self.state, self.trace.moves[-1], self.play)
            self._audit()
            if self._subject:
                _guarded("the subject", self._subject.outlive, self.state)

    def _audit(self) -> None:
        if self._subject:
            _guarded("the audit", self._subject.audit)

    def _compare(self, subject: Subject, move: Move, reply: Json, after: State) -> None:
        answer = _guarded("the subject", subject.apply, move)
        if answer != reply and not (answer is None and move.crash_at_commit):
            raise Failure("reply", difference("reply", reply, answer))
        found, expected = _guarded("the subject", subject.state), self._json(after)
        if found != expected:
            raise Failure("state", difference("state", expected, found))
        subject.inspect(move, reply, after)

    def _check_peek(self, move: Move, command: Command, wait_ms: int) -> None:
        """A holder that is told to sleep would find nothing to do, neither at once nor at the last moment."""
        if self.marks is not None:
            self.marks["peek sleep" if wait_ms else "peek work"] += 1
        for delay_ms in {0, min(wait_ms - 1, LONGEST_PEEK_MS)} if wait_ms else ():
            after, _ = duebook_model.step(
                self.state, command, Clocks(move.wall + delay_ms, move.steady + delay_ms)
            )
            if after.last_event > self.state.last_event:
                logged = shown(after.events[-1])
                raise Failure(
                    "peek", f"it says to sleep {wait_ms} ms, but a step after {delay_ms} ms logs {logged}"
                )


def _guarded(who: str, call: Callable[..., Any], *arguments: Any) -> Any:
    """Any error is a finding, to be shrunk like the others."""
    try:
        return call(*arguments)
    except Failure:
        raise
    except Exception as error:
        raise Failure("error", f"{who} raised {error!r}") from error


class StateJson:
    """`to_json` for the states of one run. Most records outlive a move, and are converted once."""

    def __init__(self) -> None:
        # By identity, which is much quicker than a record's hash. Holding the record keeps its id its own.
        self._json: dict[int, Json] = {}
        self._records: list[object] = []

    def _convert(self, record: object) -> Json:
        self._records.append(record)
        self._json[id(record)] = data = to_json(record)
        return cast(Json, data)

    def __call__(self, state: State) -> Json:
        if len(self._records) > 20_000:
            self._json, self._records = {}, []
        known = self._json.get
        data: Json = {"limits": known(id(state.limits)) or self._convert(state.limits)}
        for name in (
            "mark",
            "steady_mark",
            "age",
            "peaks",
            "retried",
            "last_schedule",
            "last_fire",
            "last_event",
        ):
            data[name] = to_json(getattr(state, name))
        for name in ("schedules", "fires", "holders", "sessions", "queues", "events"):
            data[name] = [known(id(record)) or self._convert(record) for record in getattr(state, name)]
        return data


def difference(path: str, model: Any, subject: Any) -> str:
    """Where two unequal JSON values first differ. Events come first, since they say most."""
    if isinstance(model, dict) and isinstance(subject, dict) and model.keys() == subject.keys():
        key = min((key for key in model if model[key] != subject[key]), key=lambda key: key != "events")
        if key != "kind":
            return difference(f"{path}.{key}", model[key], subject[key])
    elif (
        isinstance(model, dict) and isinstance(subject, dict) and "error" not in model.keys() | subject.keys()
    ):
        odd = ", ".join(sorted(model.keys() ^ subject.keys()))
        return f"{path} is {OTHER_FIELDS}: only one side has {odd}"
    if isinstance(model, list) and isinstance(subject, list):
        for index, (ours, theirs) in enumerate(zip([*model, None], [*subject, None], strict=False)):
            if ours != theirs:
                label = f"id {ours['id']}" if isinstance(ours, dict) and "id" in ours else index
                return difference(f"{path}[{label}]", ours, theirs)
    return f"{path} is {shown(model)} in the model, and {shown(subject)} in the subject"
