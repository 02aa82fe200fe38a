"""Which schedule a line had before. A line has no name, so it is known by what its writer left as it was."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from itertools import product
from typing import NamedTuple, TypeVar

T = TypeVar("T", bound=Hashable)

_MOST_COMPARISONS = 2500


class Traits(NamedTuple):
    """`rest` is all else that a crontab says of a line: its zone, settings and input."""

    time: str
    command: str
    rest: Hashable


_UNCHANGED: tuple[Callable[[Traits], Hashable], ...] = (
    lambda line: line,
    lambda line: (line.time, line.command),
    lambda line: line.command,
    lambda line: line.time,
)


def pair(lines: list[Traits], own: list[T], others: list[T], traits: Mapping[T, Traits]) -> list[T | None]:
    """The schedule of each line, if it has one. Those of other crontabs count only where all is the same."""
    found: list[T | None] = [None] * len(lines)
    taken: set[T] = set()
    for unchanged in _UNCHANGED:
        groups: dict[Hashable, tuple[list[int], list[T]]] = defaultdict(lambda: ([], []))
        for index, line in enumerate(lines):
            if found[index] is None:
                groups[unchanged(line)][0].append(index)
        for old in own + others if unchanged is _UNCHANGED[0] else own:
            if old not in taken:
                groups[unchanged(traits[old])][1].append(old)
        for indexes, olds in groups.values():
            choices: Iterable[tuple[int, T]] = zip(indexes, olds, strict=False)
            if 1 < len(indexes) * len(olds) <= _MOST_COMPARISONS:
                choices = sorted(product(indexes, olds), key=lambda c: -_likeness(lines[c[0]], traits[c[1]]))
            for index, old in choices:
                if found[index] is None and old not in taken:
                    found[index] = old
                    taken.add(old)
    return found


def _likeness(one: Traits, other: Traits) -> float:
    """The share of their commands' words that both have."""
    words, other_words = (set(each.command.replace("/", " ").split()) for each in (one, other))
    return len(words & other_words) / (len(words | other_words) or 1)
