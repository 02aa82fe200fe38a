"""Reads `places.toml`, and compiles a probe into the model at each place."""

import ast
import tomllib
from functools import cache
from importlib import import_module
from importlib.resources import files
from pkgutil import resolve_name
from types import CodeType

from attrs import frozen

from duebook_fuzz.marks import probes
from duebook_fuzz.patching import StalePatchError, functions, module_source


@frozen
class Place:
    """One entry of `places.toml`, which explains the fields."""

    name: str
    before: str | None = None
    within: str | None = None
    when: str = "True"
    distance: str | None = None
    values: list[str] | None = None

    def marks(self) -> list[str]:
        if self.distance:
            return [f"{self.name} {side:+}" for side in (-1, 0, 1)]
        if self.values is None:
            return [self.name]
        return [f"{self.name.split()[0]} {value}" for value in self.values]

    def probe(self) -> ast.stmt:
        test, mark = f"probes.reached is not None and ({self.when})", self.name
        if self.distance:
            test, mark = f"{test} and -1 <= (_side := {self.distance}) <= 1", mark + " {_side:+}"
        return ast.parse(f"if {test}: probes.reached.append(f{mark!r})").body[0]


PLACES = {
    f"duebook_model.{function}": [Place(name, **fields) for name, fields in table.items()]
    for function, table in tomllib.loads((files(__package__) / "places.toml").read_text("utf-8")).items()
}


def install() -> None:
    """Swap each function's code, as a patch does. A function that is patched later is uncounted for that time."""
    trees = cache(lambda module: dict(functions(ast.parse(module_source(module)))))
    for target, places in PLACES.items():
        module, _, name = target.partition(":")
        if name not in trees(module):
            raise StalePatchError(f"marks/places.toml names {target}, and there is no such function.")
        vars(import_module(module))["probes"] = probes
        function, tree = resolve_name(target), with_probes(module_source(module), trees(module)[name], places)
        compiled = compile(ast.Module([tree], []), function.__code__.co_filename, "exec")
        function.__code__ = next(
            code for code in compiled.co_consts if isinstance(code, CodeType) and code.co_name == tree.name
        )


def with_probes(source: str, function: ast.FunctionDef, places: list[Place]) -> ast.FunctionDef:
    lines = source.splitlines()
    blocks = [getattr(node, part, None) for node in ast.walk(function) for part in ("body", "orelse")]
    statements = [(block, each) for block in blocks if isinstance(block, list) for each in block]

    def find(start: str) -> tuple[list[ast.stmt], ast.stmt]:
        found = [pair for pair in statements if lines[pair[1].lineno - 1].lstrip().startswith(start)]
        if len(found) != 1:
            raise StalePatchError(
                f"In {function.name}, {len(found)} statements start with {start!r}. Mend marks/places.toml."
            )
        return found[0]

    def first_in(node: ast.stmt) -> tuple[list[ast.stmt], ast.stmt]:
        return next(pair for pair in statements if pair[0] is getattr(node, "body", None))

    for place in places:
        if place.before:
            block, statement = find(place.before)
        else:
            block, statement = first_in(find(place.within)[1] if place.within else function)
        added = [place.probe()]
        if place.when == "result" and isinstance(statement, ast.Return) and statement.value:
            added.insert(0, ast.Assign([ast.Name("result", ast.Store())], statement.value))
            statement.value = ast.copy_location(ast.Name("result", ast.Load()), statement)
        for node in (node for each in added for node in ast.walk(each)):
            ast.copy_location(node, statement)
        block[block.index(statement) : block.index(statement)] = added
    return function
