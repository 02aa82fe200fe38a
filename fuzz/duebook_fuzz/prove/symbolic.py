"""Running ordinary Python on unknown integers, along every path that some values can take.

Arithmetic on a `Term` builds a formula. When Python asks whether one is true, z3 says which answers are possible.
If both are, one is taken now, and the function is run again later for the other.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import z3  # type: ignore[import-untyped]

PATIENCE_MS = 60_000


class UndecidedError(Exception):
    """z3 gave no answer, so the theorem is neither proved nor refuted."""


class Counterexample(NamedTuple):
    claim: str
    values: dict[str, int]


class Verdict(NamedTuple):
    paths: int
    claims: int
    counterexample: Counterexample | None


class _EndOfPath(BaseException):
    """No values take this path, or some break a claim on it."""

    def __init__(self, counterexample: Counterexample | None = None) -> None:
        self.counterexample = counterexample


class Path:
    """One run of a theorem. `choices` are the answers to give at its first branches."""

    def __init__(self, choices: list[int], later: list[list[int]]) -> None:
        self._choices, self._later, self._taken = choices, later, 0
        self._facts = z3.SimpleSolver()
        self._facts.set("timeout", PATIENCE_MS)
        self._named: dict[str, Any] = {}
        self.claims = 0

    def integer(self, name: str, least: Any = None) -> Any:
        """Any integer at all, or any from `least` on."""
        self._named[name] = z3.Int(name)
        unknown = Term(self, self._named[name])
        if least is not None:
            self.assume(unknown >= least)
        return unknown

    def one_of(self, *values: Any) -> Any:
        """Each of these, on a path of its own."""
        return values[self._choose(lambda: list(range(len(values))))]

    def assume(self, condition: Any) -> None:
        self._facts.add(_formula(condition))
        if self._taken >= len(self._choices) and self._witness() is None:
            raise _EndOfPath

    def claim(self, condition: Any, words: str) -> None:
        """It must hold for all values that take this path."""
        self.claims += 1
        if self._taken < len(self._choices):
            return  # the path from which this one branched has shown it
        if (witness := self._witness(z3.Not(_formula(condition)))) is not None:
            values = {name: witness.eval(each, True).as_long() for name, each in self._named.items()}
            raise _EndOfPath(Counterexample(words, values))

    def decide(self, formula: Any) -> bool:
        formula = z3.simplify(formula)
        if z3.is_true(formula) or z3.is_false(formula):
            return bool(z3.is_true(formula))
        sides = z3.Not(formula), formula

        def possible() -> list[int]:
            if self._witness(sides[0]) is None:
                return [1]
            return [0] if self._witness(sides[1]) is None else [0, 1]

        side = self._choose(possible)
        self._facts.add(sides[side])
        return bool(side)

    def _choose(self, possible: Callable[[], list[int]]) -> int:
        if self._taken == len(self._choices):
            first, *others = possible()
            self._later += [[*self._choices, other] for other in others]
            self._choices.append(first)
        self._taken += 1
        return self._choices[self._taken - 1]

    def _witness(self, *more: Any) -> Any:
        """Values that fit the path so far and `more`, or None if there are none."""
        if (answer := self._facts.check(*more)) == z3.unknown:
            raise UndecidedError(self._facts.reason_unknown())
        return self._facts.model() if answer == z3.sat else None


def _formula(value: Any) -> Any:
    return (
        value.formula if isinstance(value, Term) else z3.BoolVal(value) if isinstance(value, bool) else value
    )


def _lifted(operation: Callable[[Any, Any], Any]) -> Callable[[Term, Any], Any]:
    def method(self: Term, other: Any) -> Any:
        if not isinstance(other, Term | int):
            return NotImplemented  # so an unknown integer is never equal to None
        return Term(self.path, operation(self.formula, _formula(other)))

    return method


class Term:
    """An unknown integer or truth value. `&` and `|` join truth values without a branch."""

    def __init__(self, path: Path, formula: Any) -> None:
        self.path, self.formula = path, formula

    __add__ = __radd__ = _lifted(operator.add)
    __sub__, __rsub__ = _lifted(operator.sub), _lifted(lambda mine, other: other - mine)
    __lt__, __le__ = _lifted(operator.lt), _lifted(operator.le)
    __gt__, __ge__ = _lifted(operator.gt), _lifted(operator.ge)
    __eq__, __ne__ = _lifted(operator.eq), _lifted(operator.ne)
    __and__ = __rand__ = _lifted(z3.And)
    __or__ = __ror__ = _lifted(z3.Or)

    def __neg__(self) -> Term:
        return Term(self.path, -self.formula)

    def __abs__(self) -> Term:
        return Term(self.path, z3.Abs(self.formula))

    def __bool__(self) -> bool:
        return self.path.decide(self.formula if z3.is_bool(self.formula) else self.formula != 0)

    def __hash__(self) -> int:
        """All alike, so that a set of unknowns compares them. No theorem puts one in a set with plain integers."""
        return 0


class Range:
    """Python's `range`, not empty, between unknown ends."""

    def __init__(self, start: Any, stop: Any, step: Any, length: Any = None) -> None:
        self._start, self._stop, self._step = start, stop, step
        self.length = (stop - 1 - start) // step + 1 if length is None else length

    def __getitem__(self, index: int | slice) -> Any:
        """An item from the start, or a slice of the last few."""
        if isinstance(index, int):
            return self._start + index * self._step
        length = min(self.length, -index.start)
        return Range(self._start + (self.length - length) * self._step, self._stop, self._step, length)

    def __iter__(self) -> Iterator[Any]:
        index = 0
        while index < self.length:
            yield self[index]
            index += 1


def length(sized: Any) -> Any:
    """`len`, which Python lets return only a plain integer."""
    return sized.length if isinstance(sized, Range) else len(sized)


def explore(theorem: Callable[[Path], None]) -> Verdict:
    """Run a theorem along every path, or up to the first counterexample."""
    later: list[list[int]] = [[]]
    paths = claims = 0
    while later:
        path = Path(later.pop(), later)
        try:
            theorem(path)
        except _EndOfPath as end:
            if end.counterexample:
                return Verdict(paths + 1, claims + path.claims, end.counterexample)
        else:
            paths, claims = paths + 1, claims + path.claims
    return Verdict(paths, claims, None)
