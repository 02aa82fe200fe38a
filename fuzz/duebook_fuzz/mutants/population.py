"""Every mutant of the transitions, the queries and the model."""

import ast
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pkgutil import iter_modules
from types import ModuleType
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

    def applied(self) -> AbstractContextManager[None]:
        if self.part == "sql":
            old_text, new_text = self.sql()
            texts = [new_text if text == old_text else text for text in patching.statements(self.target)]
            return patching.restated(self.target, texts)
        tree = patching.definition(self.target)
        old, replacement, _ = list(alterations(tree))[self.index_in_target]
        patching.substitute(tree, old, replacement)
        return patching.redefined(self.target, tree)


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
