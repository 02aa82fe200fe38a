"""Which steps can tell which mutants from the original. One run with probes spares many runs of mutants."""

import ast
import gc
import operator
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple
from unittest.mock import patch

import apsw

import duebook_model
from duebook.store.sqlite.transaction import SqliteTransaction
from duebook_fuzz import patching
from duebook_fuzz.campaign import no_collection, run_seed
from duebook_fuzz.comparison import Comparison, Step
from duebook_fuzz.mutants.operators import alterations
from duebook_fuzz.mutants.population import Mutant
from duebook_fuzz.subject.product import Product
from duebook_fuzz.trace import Failure
from duebook_model import Clocks, command_from_json, lifecycle
from duebook_model.draft import Draft
from duebook_model.occurrences import next_occurrence

RUN_STEPS = 300
_COMPARISONS = {"Lt": operator.lt, "LtE": operator.le, "Gt": operator.gt, "GtE": operator.ge}
in_memory = partial(Product, in_memory=True)


class UnmutatedFailureError(Exception):
    """The fuzzer finds a fault with no mutant applied, so it cannot judge one."""


class Recording(NamedTuple):
    """What the model did in a run. A failure counts against a mutant only if the product agrees without it."""

    seed: int
    limits: dict[str, int]
    steps: list[Step]
    derived: list[object]  # for each step
    cpu_seconds: float


class Chances(NamedTuple):
    """The steps of one run in which a mutant may differ. The product's audit counts as a step after the last."""

    run: Recording
    steps: list[int]


class Probes:
    def __init__(self) -> None:
        self.hits: set[str] = set()

    def value(self, name: str, when: str, value: Any) -> Any:
        if when == "reached" or bool(value) == (when == "true"):
            self.hits.add(name)
        return value

    def tie(self, name: str, comparison: str, left: Any, right: Any) -> Any:
        if left == right:
            self.hits.add(name)
        return _COMPARISONS[comparison](left, right)


def derived(step: Step) -> list[tuple[int | None, int | None]]:
    """The next occurrence and the wake of each schedule that a step has changed, which the product stores too."""
    draft, old = Draft(step.after, Clocks(0, 0)), set(map(id, step.before.schedules))
    changed = [each for each in step.after.schedules if id(each) not in old]
    return [(next_occurrence(each), lifecycle.wake(draft, each)) for each in changed]


def forget_answers() -> None:
    """Empty the model's caches, or they would answer in place of a probe or a mutant."""
    for module in [name for name in sys.modules if name.startswith("duebook_model.")]:
        patching.clear_caches(module)


def answer(step: Step) -> Step:
    """What the model, as it is now, makes of a recorded move."""
    before, move = step.before, step.move
    after, reply = duebook_model.step(before, command_from_json(move.command), Clocks(move.wall, move.steady))
    return Step(before, move, reply, after)


def survey(mutants: list[Mutant], seeds: range) -> dict[str, list[Chances]]:
    """The chances of each mutant, by its name."""
    with no_collection():
        return _survey(mutants, seeds)


def _survey(mutants: list[Mutant], seeds: range) -> dict[str, list[Chances]]:
    runs = [record(seed) for seed in seeds]
    found: dict[str, list[Chances]] = defaultdict(list)
    of_model = [mutant for mutant in mutants if mutant.part == "model"]
    # The product plays every run even if it has no probes, to show that it agrees with the record.
    with _probing([mutant for mutant in mutants if mutant.part != "model"]) as probes:
        for seed, run in zip(seeds, runs, strict=True):
            try:
                _note_chances(found, run, probes, _play_product)
            except Failure as failure:
                raise UnmutatedFailureError(f"Seed {seed} fails with no mutant. {failure}") from failure
    with _probing(of_model) as probes:
        for run in runs if of_model else ():
            _note_chances(found, run, probes, _play_model)
    return found


def record(seed: int) -> Recording:
    started = time.process_time()
    run, failure = run_seed(seed, None, RUN_STEPS)
    if failure:
        raise UnmutatedFailureError(f"Seed {seed} fails with no mutant. {failure}")
    return Recording(
        seed, run.trace.limits, run.steps, list(map(derived, run.steps)), time.process_time() - started
    )


def _note_chances(
    found: dict[str, list[Chances]],
    run: Recording,
    probes: Probes,
    play: Callable[[Recording], Iterator[int]],
) -> None:
    steps = defaultdict(list)
    for index in play(run):
        for name in probes.hits:
            steps[name].append(index)
        probes.hits.clear()
    gc.collect(0)
    for name, indexes in steps.items():
        found[name].append(Chances(run, indexes))


def _play_product(run: Recording) -> Iterator[int]:
    with closing(in_memory(run.limits)) as product:
        comparison = Comparison(product)
        for index, step in enumerate(run.steps):
            comparison.check(step)
            yield index
        product.audit(step.after)
        product.outlive(step.after)
        yield len(run.steps)


def _play_model(run: Recording) -> Iterator[int]:
    forget_answers()
    for index, step in enumerate(run.steps):
        if not step.move.crash_at_commit:  # or the product gave no reply to compare
            answer(step)
            derived(step)
            yield index


@contextmanager
def _probing(mutants: list[Mutant]) -> Iterator[Probes]:
    probes = Probes()
    by_target: dict[str, list[Mutant]] = defaultdict(list)
    for mutant in mutants:
        by_target[mutant.target].append(mutant)
    with ExitStack() as stack:
        for target, some in by_target.items():
            probing = (
                patching.restated(target, patching.statements(target)) if some[0].part == "sql" else None
            )
            stack.enter_context(probing or _probed(target, some, probes))
        stack.enter_context(_watched([mutant for mutant in mutants if mutant.part == "sql"], probes))
        yield probes


@contextmanager
def _watched(mutants: list[Mutant], probes: Probes) -> Iterator[None]:
    """A mutant of a plain SELECT has a chance when it gives other rows. Any other has one whenever it is run."""
    query, by_text, watching = SqliteTransaction.query, {}, [(each.name, *each.sql()) for each in mutants]

    def watched(transaction: SqliteTransaction, sql: str, *parameters: Any) -> Any:
        rows = query(transaction, sql, *parameters)
        if sql not in by_text:  # the rest of a template is filled in when it runs
            by_text[sql] = [each for each in watching if sql.startswith(each[1].partition("{")[0])]
        for name, old, new in by_text[sql]:
            with suppress(apsw.Error):
                if sql == old and sql.startswith("SELECT") and query(transaction, new, *parameters) == rows:
                    continue
            probes.hits.add(name)
        return rows

    with patch.object(SqliteTransaction, "query", watched):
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
