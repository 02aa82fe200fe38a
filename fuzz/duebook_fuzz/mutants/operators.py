"""The small changes that make a mutant of a function or of a query."""

import ast
import re
from collections.abc import Iterator
from typing import NamedTuple

BOUNDARIES: dict[type, type[ast.cmpop]] = {ast.Lt: ast.LtE, ast.LtE: ast.Lt, ast.Gt: ast.GtE, ast.GtE: ast.Gt}
OPPOSITES: dict[type, type[ast.operator]] = {ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.FloorDiv}


class Alteration(NamedTuple):
    """`old` becomes `new`. That can matter only when `old` is `reached`, `true`, `false`, or a `tie`."""

    old: ast.AST
    new: ast.AST
    when: str = "reached"


def alterations(function: ast.FunctionDef) -> Iterator[Alteration]:
    for statement in function.body:
        yield from _below(statement, function)


def _below(node: ast.AST, parent: ast.AST) -> Iterator[Alteration]:
    if isinstance(node, ast.Assert | ast.arguments):
        return
    yield from _forced(node, parent)
    yield from _changed(node)
    if not isinstance(node, ast.Raise):  # what is inside only words a message
        for child in ast.iter_child_nodes(node):
            if child not in (getattr(node, "annotation", None), getattr(node, "returns", None)):
                yield from _below(child, node)


def _forced(node: ast.AST, parent: ast.AST) -> Iterator[Alteration]:
    """A condition always holds or never does. A part of `and` or `or` drops out."""
    if isinstance(node, ast.Constant) or any(isinstance(part, ast.NamedExpr) for part in ast.walk(node)):
        return
    is_test = node is getattr(parent, "test", None) or node in getattr(parent, "ifs", ())
    if isinstance(parent, ast.BoolOp) and node in parent.values:
        values = [isinstance(parent.op, ast.And)]
    elif is_test and isinstance(node, ast.BoolOp):
        values = [isinstance(node.op, ast.Or)]  # the other value follows from dropping its parts
    else:
        values = [True, False] if is_test or isinstance(node, ast.Compare) else []
    for value in values:
        yield Alteration(node, ast.Constant(value), "false" if value else "true")


def _changed(node: ast.AST) -> Iterator[Alteration]:
    match node:
        case ast.Compare(left, operators, rights):
            for index, operator in enumerate(operators):
                if other := BOUNDARIES.get(type(operator)):
                    moved = ast.Compare(left, [*operators[:index], other(), *operators[index + 1 :]], rights)
                    yield Alteration(node, moved, "tie" if len(operators) == 1 else "reached")
        case ast.BinOp(ast.Constant(str()) | ast.List()):
            pass  # text and lists cannot be subtracted
        case ast.BinOp(left, operation, right) if type(operation) in OPPOSITES:
            yield Alteration(node, ast.BinOp(left, OPPOSITES[type(operation)](), right))
        case ast.Constant(bool(truth)):
            yield Alteration(node, ast.Constant(not truth))
        case ast.Constant(int(number)):
            yield Alteration(node, ast.Constant(number + 1))
        case ast.Call(ast.Name("min" | "max"), [first, second], []):
            yield Alteration(node, first)
            yield Alteration(node, second)
        case ast.Call(ast.Name("sorted"), [items]):
            yield Alteration(node, ast.Call(ast.Name("list", ast.Load()), [items], []))
        case ast.Assign([ast.Name(), *_] | [ast.Tuple([ast.Name(), *_])]):
            pass  # without a local variable, the mutant would die of a NameError and show nothing
        case ast.Expr(ast.Call()) | ast.Assign() | ast.AugAssign() | ast.Delete() | ast.Raise():
            yield Alteration(node, ast.Pass())
        case ast.Continue() | ast.Break() | ast.Return(None):
            yield Alteration(node, ast.Pass())


_OPERAND = r"(?:coalesce\(owner, ''\)|\w+(?: \+ 0)?)"
_PREDICATE = re.compile(rf"(?:(?<=WHERE )|(?<=AND )){_OPERAND} (?:[<>]?=|[<>]|IS|IN) ")
_SQL_SWAPS = {
    " <= ": [" < "],
    " < ": [" <= "],
    " >= ": [" > "],
    " > ": [" >= "],
    " AND ": [" OR "],
    "min(": ["max("],
    "max(": ["min("],
    ", id LIMIT": [", id DESC LIMIT", " DESC, id LIMIT"],
    "BY id LIMIT": ["BY id DESC LIMIT"],
}


def sql_alterations(text: str) -> Iterator[tuple[int, int, str]]:
    """The start and end of a stretch of the text, and what takes its place."""
    for old, news in _SQL_SWAPS.items():
        for found in re.finditer(re.escape(old), text):
            yield from ((*found.span(), new) for new in news)
    for found in re.finditer(r"'[a-z]+'(?=, '|\))", text):
        yield *found.span(), "''"  # a member of a list drops out
    for found in _PREDICATE.finditer(text):
        end = _end_of_operand(text, found.end())
        # The predicate stays, so that the statement takes the same parameters.
        for forced in ("({} OR 1)", "({} AND 0)"):
            yield found.start(), end, forced.format(text[found.start() : end])


def _end_of_operand(text: str, start: int) -> int:
    if simple := re.compile(r"NOT NULL|'[^']*'|[?\w]+").match(text, start):
        return simple.end()
    ends = (index + 1 for index in range(start, len(text)) if text[index] == ")")
    return next(end for end in ends if text.count("(", start, end) == text.count(")", start, end))
