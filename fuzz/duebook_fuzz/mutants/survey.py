"""Which seeds can tell which mutants from the original. One run with probes spares many runs of mutants."""

import ast
import operator
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple
from unittest.mock import patch

from duebook.store.sqlite.transaction import SqliteTransaction
from duebook_fuzz import patching
from duebook_fuzz.campaign import Finding, fuzz
from duebook_fuzz.mutants.operators import alterations
from duebook_fuzz.mutants.population import Mutant
from duebook_fuzz.run import Opener

RUN_STEPS = 300
_COMPARISONS = {"Lt": operator.lt, "LtE": operator.le, "Gt": operator.gt, "GtE": operator.ge}


class UnmutatedFailureError(Exception):
    """The fuzzer finds a fault with no mutant applied, so it cannot judge one."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(f"Seed {finding.seed} fails with no mutant. {finding.failure}")


class Survey(NamedTuple):
    hits: dict[str, Counter[int]]  # by mutant: how often each seed gave it a chance to differ
    cpu_seconds: dict[int, float]  # by seed


class Probes:
    def __init__(self) -> None:
        self.hits: Counter[str] = Counter()

    def value(self, name: str, when: str, value: Any) -> Any:
        if when == "reached" or bool(value) == (when == "true"):
            self.hits[name] += 1
        return value

    def tie(self, name: str, comparison: str, left: Any, right: Any) -> Any:
        if left == right:
            self.hits[name] += 1
        return _COMPARISONS[comparison](left, right)


def survey(mutants: list[Mutant], opener: Opener | None, seeds: range) -> Survey:
    found, probes = Survey(defaultdict(Counter), {}), Probes()
    by_target: dict[str, list[Mutant]] = defaultdict(list)
    for mutant in mutants:
        by_target[mutant.target].append(mutant)
    with ExitStack() as stack:
        for target, some in by_target.items():
            stack.enter_context((_watched if some[0].part == "sql" else _probed)(target, some, probes))
        for seed in seeds:
            started = time.process_time()
            if finding := fuzz(opener, [seed], run_steps=RUN_STEPS).finding:
                raise UnmutatedFailureError(finding)
            found.cpu_seconds[seed] = time.process_time() - started
            for name, count in probes.hits.items():
                found.hits[name][seed] = count
            probes.hits.clear()
    return found


@contextmanager
def _watched(target: str, mutants: list[Mutant], probes: Probes) -> Iterator[None]:
    """Count the runs of a query."""
    texts, query = patching.statements(target), SqliteTransaction.query
    openings = tuple(
        text.partition("{")[0] for text in texts
    )  # the rest of a template is filled in when it runs

    def counted(transaction: SqliteTransaction, sql: str, *parameters: Any) -> Any:
        if sql.startswith(openings):
            probes.hits.update(mutant.name for mutant in mutants)
        return query(transaction, sql, *parameters)

    with patching.restated(target, texts), patch.object(SqliteTransaction, "query", counted):
        yield


@contextmanager
def _probed(target: str, mutants: list[Mutant], probes: Probes) -> Iterator[None]:
    tree = patching.definition(target)
    possible = list(alterations(tree))
    sites = [(possible[mutant.index_in_target], mutant.name) for mutant in mutants]
    # A probe for a tie takes its comparison apart, so it goes in after those that wrap it or its operands.
    for (node, _, when), name in sorted(sites, key=lambda site: site[0].when == "tie"):
        probe: ast.AST
        if isinstance(node, ast.stmt):
            probe = ast.If(_call("value", name, when, ast.Constant(True)), [node], [])
        elif isinstance(node, ast.Compare) and when == "tie":
            probe = _call("tie", name, type(node.ops[0]).__name__, node.left, node.comparators[0])
        else:
            assert isinstance(node, ast.expr)
            probe = _call("value", name, when, node)
        patching.substitute(tree, node, probe)
    module = sys.modules[target.partition(":")[0]]
    with patch.object(module, "_probes", probes, create=True), patching.redefined(target, tree):
        yield


def _call(method: str, name: str, detail: str, *values: ast.expr) -> ast.Call:
    function = ast.Attribute(ast.Name("_probes", ast.Load()), method, ast.Load())
    return ast.Call(function, [ast.Constant(name), ast.Constant(detail), *values], [])
