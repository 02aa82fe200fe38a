"""Unknown times, written as so many periods and a rest.

z3 cannot decide formulas that multiply or divide by an unknown. An interval's rules do both, but only by the interval.
With every time written in that unit, as a clock writes hours and minutes, they need only addition with a carry.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import z3  # type: ignore[import-untyped]

from duebook_fuzz.prove.symbolic import Path, Term


class Unit:
    """An unknown period of at least `least_ms`."""

    def __init__(self, path: Path, name: str, least_ms: int) -> None:
        self.path, self._least_ms = path, least_ms
        self.length = path.integer(name, least_ms).formula
        self.period: Any = Time(self, z3.IntVal(1), z3.IntVal(0))
        self._constants: dict[int, Time] = {}

    def time(self, name: str) -> Any:
        """Any integer from 0 on."""
        periods, rest = self.path.integer(f"{name} in periods", 0), self.path.integer(f"rest of {name}", 0)
        self.path.assume(rest < Term(self.path, self.length))
        return Time(self, periods.formula, rest.formula)

    def lift(self, value: Time | int) -> Time:
        """A constant that may exceed the period becomes any time at all, so more is proved than was asked."""
        if isinstance(value, Time):
            return value
        if value < 0:
            return -self.lift(-value)
        if value < self._least_ms:
            return Time(self, z3.IntVal(0), z3.IntVal(value))
        if value not in self._constants:
            self._constants[value] = self.time(str(value))
        return self._constants[value]


def _compared(holds: Callable[[Time], Any]) -> Callable[[Time, Any], Any]:
    """A comparison, as a test of the difference."""

    def method(self: Time, other: Any) -> Any:
        if not isinstance(other, Time | int):
            return NotImplemented
        return Term(self.unit.path, holds(self - other))

    return method


class Time:
    """`periods * period + rest`, where `0 <= rest < period`."""

    def __init__(self, unit: Unit, periods: Any, rest: Any) -> None:
        self.unit, self.periods, self.rest = unit, periods, rest

    def __add__(self, other: Time | int) -> Time:
        other, length = self.unit.lift(other), self.unit.length
        periods, rest = self.periods + other.periods, self.rest + other.rest
        return Time(
            self.unit, z3.If(rest < length, periods, periods + 1), z3.If(rest < length, rest, rest - length)
        )

    __radd__ = __add__

    def __neg__(self) -> Time:
        whole = self.rest == 0
        return Time(
            self.unit, z3.If(whole, 0, -1) - self.periods, z3.If(whole, 0, self.unit.length - self.rest)
        )

    def __sub__(self, other: Time | int) -> Time:
        return self + -self.unit.lift(other)

    def __rsub__(self, other: int) -> Time:
        return -self + other

    def __rmul__(self, count: Term | int) -> Time:
        assert self is self.unit.period
        return Time(self.unit, count.formula if isinstance(count, Term) else z3.IntVal(count), z3.IntVal(0))

    def __floordiv__(self, period: Time) -> Term:
        assert period is self.unit.period
        return Term(self.unit.path, self.periods)

    def __mod__(self, period: Time) -> Time:
        assert period is self.unit.period
        return Time(self.unit, z3.IntVal(0), self.rest)

    def _is_zero(self) -> Any:
        return z3.And(self.periods == 0, self.rest == 0)

    __lt__ = _compared(lambda gap: gap.periods < 0)
    __ge__ = _compared(lambda gap: gap.periods >= 0)
    __le__ = _compared(lambda gap: z3.Or(gap.periods < 0, gap._is_zero()))
    __gt__ = _compared(lambda gap: z3.And(gap.periods >= 0, z3.Not(gap._is_zero())))
    __eq__ = _compared(_is_zero)
    __hash__ = Term.__hash__

    def __bool__(self) -> bool:
        return not self == 0  # noqa: SIM201
