"""A subject, held against what the model did in each move."""

from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

import attrs

import duebook_model
from duebook_fuzz.trace import Failure, Json, Move, guarded, shown
from duebook_model import Clocks, State, command_from_json, to_json

LONGEST_PEEK_MS = 40 * 86_400_000
OTHER_FIELDS = "of another form in the subject"
_LISTS = ("schedules", "fires", "holders", "sessions", "queues", "events")
_records_of, _lists_of = attrgetter(*_LISTS), itemgetter(*_LISTS)


class Step(NamedTuple):
    """A move, and the model's answer to it."""

    before: State
    move: Move
    reply: Json
    after: State


class Subject:
    """What the model is compared with. Only `apply` and `state` are required."""

    counts: Mapping[str, int] = {}
    """How often it took each of its own ways that an experiment should report."""

    def apply(self, move: Move) -> Json | None:
        """The reply, or None after a crash. With `crash_at_commit == 1` the state must not change."""
        raise NotImplementedError

    def state(self) -> Json:
        """No part of it may be changed later, since a part that is given again is not compared again."""
        raise NotImplementedError

    def peek(self, move: Move) -> int | None:
        """For how many milliseconds this step would do nothing but renew its lease. None if it cannot tell."""
        return None

    def inspect(self, move: Move, reply: Json, state: State) -> None:
        """Raise `Failure` if something outside the specification's state disagrees with it."""

    def audit(self, state: State) -> None:
        """Raise `Failure` if the subject's own checks find a fault. Called at the end of a run."""

    def outlive(self, state: State) -> None:
        """Try what the specification has no command for. Called last, since it may leave the model's state behind."""

    def close(self) -> None:
        """Give up the store."""


class Comparison:
    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.peeks = {"peek sleep": 0, "peek work": 0}
        # For each list of the state: the model's records, and the subject's JSON that was found equal to them.
        self._agreed: tuple[Any, Any] = [()] * len(_LISTS), [[]] * len(_LISTS)

    def check(self, step: Step) -> None:
        """Give the subject the move. Raises `Failure` if it does anything else than the model did."""
        subject, (_, move, reply, after) = self.subject, step
        peeks = move.peek and reply.get("joined") is False
        if peeks and (wait_ms := guarded("peek", subject.peek, move)) is not None:
            self._check_peek(step, wait_ms)
        answer = guarded("the subject", subject.apply, move)
        if answer != reply and not (answer is None and move.crash_at_commit):
            raise Failure("reply", difference("reply", reply, answer))
        found, expected = guarded("the subject", subject.state), self._json(after)
        if found != expected:
            raise Failure("state", difference("state", expected, found))
        self._agreed = _records_of(after), _lists_of(found)
        guarded("the subject", subject.inspect, move, reply, after)

    def _json(self, state: State) -> Json:
        """`to_json`, but a record that has not changed is the subject's own object, which compares at once."""
        data = _converter(State, _LISTS)(state)
        for name, records, earlier, listed in zip(_LISTS, _records_of(state), *self._agreed):  # noqa: B905
            if records == earlier:
                data[name] = listed
            else:
                known = dict(zip(map(id, earlier), listed)).get  # noqa: B905 (a keyword makes zip much slower)
                data[name] = [known(id(each)) or _converter(each.__class__)(each) for each in records]
        return data

    def _check_peek(self, step: Step, wait_ms: int) -> None:
        """A holder that is told to sleep would find nothing to do, neither at once nor at the last moment."""
        self.peeks["peek sleep" if wait_ms else "peek work"] += 1
        before, move = step.before, step.move
        idle = step.after.last_event == before.last_event and not step.reply["killed"]
        if idle and not wait_ms and move.crash_at_commit != 1 and move.command.get("sweep", 1):
            raise Failure(
                "peek", "it says that there is work now, and the step finds none, so its holder would spin"
            )
        for delay_ms in {0, min(wait_ms - 1, LONGEST_PEEK_MS)} if wait_ms else ():
            after = step.after
            if delay_ms or move.crash_at_commit == 1:
                clocks = Clocks(move.wall + delay_ms, move.steady + delay_ms)
                after, _ = duebook_model.step(before, command_from_json(move.command), clocks)
            if after.last_event > before.last_event:
                logged = shown(after.events[-1])
                raise Failure(
                    "peek", f"it says to sleep {wait_ms} ms, but a step after {delay_ms} ms logs {logged}"
                )


@cache
def _converter(record: type, without: tuple[str, ...] = ()) -> Callable[[Any], Json]:
    """`to_json` for one kind of record, written out as one expression, which is five times as quick."""
    plain = (int, str, bool, int | None, str | None)
    parts = [
        f"{field.name!r}: " + (f"r.{field.name}" if field.type in plain else f"part(r.{field.name})")
        for field in attrs.fields(record)
        if field.name not in without
    ]
    function: Callable[[Any], Json] = eval(f"lambda r: {{{', '.join(parts)}}}", {"part": _part_json})
    return function


_part_json = lru_cache(maxsize=512)(to_json)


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
