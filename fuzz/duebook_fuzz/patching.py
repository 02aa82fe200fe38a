"""Changing a running program from outside, by its syntax trees, so that it needs no hook for being tested."""

import ast
import inspect
import pickle
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from importlib import import_module
from pkgutil import resolve_name
from types import CodeType, FunctionType
from typing import NamedTuple
from unittest.mock import patch


class StalePatchError(Exception):
    """The code that a patch describes is no longer there, or is there more than once."""


class Patch(NamedTuple):
    """In the function or SQL text at `target` (`module:qualified.name`), `old` becomes `new`.

    In a function, `old` is an expression or a run of statements, and its layout and comments do not matter.
    """

    target: str
    old: str
    new: str


@cache
def module_source(module: str) -> str:
    return inspect.getsource(import_module(module))


def functions(tree: ast.Module | ast.ClassDef, prefix: str = "") -> Iterator[tuple[str, ast.FunctionDef]]:
    """The functions and methods of a module, by qualified name."""
    for node in tree.body:
        if isinstance(node, ast.FunctionDef):
            yield prefix + node.name, node
        elif isinstance(node, ast.ClassDef):
            yield from functions(node, f"{prefix}{node.name}.")


def definition(target: str) -> ast.FunctionDef:
    """A fresh syntax tree of the function."""
    module, _, name = target.partition(":")
    if name not in _pickled_functions(module):
        raise StalePatchError(f"There is no function {target}.")
    tree: ast.FunctionDef = pickle.loads(_pickled_functions(module)[name])
    return tree


@cache
def _pickled_functions(module: str) -> dict[str, bytes]:
    """Loading a pickle is the quickest way to copy a tree."""
    return {name: pickle.dumps(tree) for name, tree in functions(ast.parse(module_source(module)))}


def redefined(target: str, tree: ast.FunctionDef) -> AbstractContextManager[None]:
    """Give a function another body."""
    return recoded(target, compiled(target, tree))


def _function(target: str) -> FunctionType:
    found = resolve_name(target)
    function: FunctionType = inspect.unwrap(getattr(found, "fget", found))  # a property's getter
    return function


def compiled(target: str, tree: ast.FunctionDef) -> CodeType:
    file = _function(target).__code__.co_filename
    module = compile(ast.fix_missing_locations(ast.Module([tree], [])), file, "exec")
    return next(code for code in module.co_consts if isinstance(code, CodeType) and code.co_name == tree.name)


@contextmanager
def recoded(target: str, code: CodeType) -> Iterator[None]:
    """The function's code is swapped, so every module that has imported it sees the change."""
    function = _function(target)
    original, function.__code__ = function.__code__, code
    try:
        clear_caches(function.__module__)
        yield
    finally:
        function.__code__ = original
        clear_caches(function.__module__)


def clear_caches(module: str) -> None:
    for value in vars(sys.modules[module]).values():
        if hasattr(value, "cache_clear"):
            value.cache_clear()


def statements(target: str) -> list[str]:
    """The SQL at `target`, which is one text or a tuple of them, each on one line."""
    value = resolve_name(target)
    return [" ".join(text.split()) for text in ([value] if isinstance(value, str) else value)]


@contextmanager
def restated(target: str, texts: list[str]) -> Iterator[None]:
    """Put other SQL at `target`."""
    owner, _, name = target.rpartition("." if "." in target.partition(":")[2] else ":")
    value = texts[0] if isinstance(resolve_name(target), str) else tuple(texts)
    with patch.object(resolve_name(owner), name, value):
        yield


@contextmanager
def patched(target: str, patches: list[Patch]) -> Iterator[None]:
    """Apply all the patches of one target."""
    try:
        is_sql = isinstance(resolve_name(target), str | tuple)
    except (AttributeError, ImportError):
        raise StalePatchError(f"There is no {target}.") from None
    if is_sql:
        texts = statements(target)
        for each in patches:
            _require_one(sum(text.count(each.old) for text in texts), each)
            texts = [text.replace(each.old, each.new) for text in texts]
        with restated(target, texts):
            yield
    else:
        tree = definition(target)
        for each in patches:
            _require_one(_replace_statements(tree, each) or _replace_expression(tree, each), each)
        with redefined(target, tree):
            yield


@contextmanager
def all_patched(patches: Sequence[Patch]) -> Iterator[None]:
    with ExitStack() as stack:
        for target in {each.target for each in patches}:
            stack.enter_context(patched(target, [each for each in patches if each.target == target]))
        yield


def _require_one(matches: int, each: Patch) -> None:
    if matches != 1:
        raise StalePatchError(f"{each.target} has `{each.old}` {matches} times, where one is needed.")


def _replace_statements(tree: ast.AST, each: Patch) -> int:
    old = [ast.dump(statement) for statement in ast.parse(each.old).body]
    blocks = [getattr(node, name, None) for node in ast.walk(tree) for name in ("body", "orelse")]
    found = [
        (block, index)
        for block in blocks
        if isinstance(block, list)
        for index in range(len(block))
        if [ast.dump(statement) for statement in block[index : index + len(old)]] == old
    ]
    for block, index in found:
        block[index : index + len(old)] = ast.parse(each.new).body
    return len(found)


def _replace_expression(tree: ast.AST, each: Patch) -> int:
    first = ast.parse(each.old).body[0]
    if not isinstance(first, ast.Expr):
        return 0
    old = ast.dump(first.value)
    found = [node for node in ast.walk(tree) if isinstance(node, ast.expr) and ast.dump(node) == old]
    for node in found:
        substitute(tree, node, ast.parse(each.new, mode="eval").body)
    return len(found)


def substitute(tree: ast.AST, old: ast.AST, new: ast.AST) -> None:
    """Put `new` in the place of the node `old`."""
    for parent in ast.walk(tree):
        for name, value in ast.iter_fields(parent):
            if value is old:
                setattr(parent, name, new)
                return
            if isinstance(value, list) and old in value:
                value[value.index(old)] = new
                return
