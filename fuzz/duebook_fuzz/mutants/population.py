"""Every mutant of the transitions, the queries and the model."""

import ast
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from functools import cache, lru_cache
from itertools import groupby
from operator import attrgetter
from pkgutil import iter_modules
from types import CodeType, ModuleType
from typing import NamedTuple

import duebook.core
import duebook_model
from duebook.store import pruning
from duebook.store.queries import Queries
from duebook_fuzz import patching
from duebook_fuzz.mutants.operators import alterations, sql_alterations

PARTS = ("core", "sql", "model")
# These read and write text, or only hold data. The rules are in the other modules.
NOT_RULES = {
    "duebook.core": ("plan", "waiting", "words"),
    "duebook_model": ("codec", "commands", "draft", "machine", "transitions"),
}
LONGEST_QUOTE = 70


class Mutant(NamedTuple):
    """One alteration of `target`. Its name quotes the code, so it outlasts edits elsewhere."""

    name: str
    part: str
    target: str
    index_in_target: int

    def sql(self) -> tuple[str, str]:
        """The statement that a mutant of the SQL alters, and what it makes of it."""
        texts = patching.statements(self.target)
        number, start, end, new = list(_of_query(texts))[self.index_in_target]
        return texts[number], texts[number][:start] + new + texts[number][end:]

    def overlaps(self, other: "Mutant") -> bool:
        """Whether the two alter one query or one line, and so are not to be applied together."""
        return self.target == other.target and (self.part == "sql" or bool(_lines(self) & _lines(other)))


@cache
def _lines(mutant: Mutant) -> set[int]:
    old = list(alterations(patching.definition(mutant.target)))[mutant.index_in_target].old
    assert isinstance(old, ast.stmt | ast.expr)
    return set(range(old.lineno, (old.end_lineno or old.lineno) + 1))


def changes(mutants: Iterable[Mutant]) -> list[AbstractContextManager[None]]:
    """Inside all of these, the code has the mutants. They are compiled already, so entering them is quick."""
    found: list[AbstractContextManager[None]] = []
    for target, group in groupby(sorted(mutants, key=attrgetter("target")), attrgetter("target")):
        some = tuple(group)
        if some[0].part == "sql":
            new = dict(mutant.sql() for mutant in some)
            found.append(
                patching.restated(target, [new.get(text, text) for text in patching.statements(target)])
            )
        else:
            found.append(patching.recoded(target, _compiled(some)))
    return found


@lru_cache(maxsize=2_000)
def _compiled(mutants: tuple[Mutant, ...]) -> CodeType:
    tree = patching.definition(mutants[0].target)
    possible = list(alterations(tree))
    for mutant in mutants:
        patching.substitute(tree, *possible[mutant.index_in_target][:2])
    return patching.compiled(mutants[0].target, tree)


def population(part: str) -> list[Mutant]:
    found = _of_queries() if part == "sql" else _of_package(duebook.core if part == "core" else duebook_model)
    seen: Counter[str] = Counter()
    mutants = []
    for target, index, words in found:
        name = f"{part} {target.removeprefix('duebook.core.').removeprefix('duebook_model.')}: {words}"
        name = name.replace("duebook.store.queries:Queries.", "").replace("duebook.store.", "")
        seen[name] += 1
        mutants.append(Mutant(name if seen[name] == 1 else f"{name} #{seen[name]}", part, target, index))
    return mutants


def _of_package(package: ModuleType) -> Iterator[tuple[str, int, str]]:
    for module in iter_modules(package.__path__):
        if module.name in NOT_RULES[package.__name__]:
            continue
        path = f"{package.__name__}.{module.name}"
        for name, tree in patching.functions(ast.parse(patching.module_source(path))):
            parents = {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}
            for index, (old, new, _) in enumerate(alterations(tree)):
                # A bare number or truth value says too little of where it stands.
                place = f" in {_quote(parents[old])}" if isinstance(old, ast.Constant) else ""
                yield f"{path}:{name}", index, f"{_quote(old)} => {_quote(new)}{place}"


def _quote(node: ast.AST) -> str:
    return ast.unparse(node).partition("\n")[0][:LONGEST_QUOTE].strip()


def _of_queries() -> Iterator[tuple[str, int, str]]:
    targets = [f"{Queries.__module__}:Queries.{name}" for name in vars(Queries) if not name.startswith("_")]
    targets += [
        f"{pruning.__name__}:{name}"
        for name, text in vars(pruning).items()
        if name.isupper() and "FROM" in str(text)
    ]
    for target in targets:
        texts = patching.statements(target)
        for index, (number, start, end, new) in enumerate(_of_query(texts)):
            text = texts[number]
            before = text[:start].split()[-1]
            which = f"[{number}] " if len(texts) > 1 else ""
            forced = new.removeprefix(f"({text[start:end]}").removesuffix(")")
            yield (
                target,
                index,
                f"{which}{before} {text[start:end][:LONGEST_QUOTE].strip()} => {forced.strip()}",
            )


def _of_query(texts: list[str]) -> Iterator[tuple[int, int, int, str]]:
    return ((number, *each) for number, text in enumerate(texts) for each in sql_alterations(text))
