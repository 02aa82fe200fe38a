"""Fail, or cut the power at, each write and sync of a workload in turn, and see what the store has kept."""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from random import Random
from typing import Any
from unittest.mock import patch

import apsw
from attrs import Factory, define

import duebook
from duebook.core.records import Holder, Offer, Outcome
from duebook.report.audit.whole import audit
from duebook.store.sqlite import store as sqlite
from duebook.store.sqlite.connection import connect
from duebook_fuzz.faults.disk import CUTS, Disk

STORE = "duebook.db"
TABLES = ("store", "schedules", "fires", "log", "holders", "sessions", "output")
FAILURES = {"once": (apsw.IOError, 1), "full": (apsw.FullError, 1_000_000)}
"""The error, and how many operations in a row get it. The disk is mended when the call that met it ends."""

Contents = list[list[Any]]


class Workload:
    """Each call makes at most one commit, and the same one in every run."""

    def __init__(self, folder: Path) -> None:
        self._path, self._clock = folder / STORE, duebook.ManualClock()
        self._holder = Holder("worker")
        self._outcomes: list[Outcome] = []
        self.book: duebook.Book | None = None

    def calls(self) -> list[Callable[[], object]]:
        return [
            self.open,
            lambda: self._open.add("report", every=60, key="report", arguments={"text": "x" * 5000}),
            lambda: self._open.add_many([duebook.Plan("mail", after=30 * n) for n in range(20)]),
            lambda: self._open.add(duebook.Prompt("chat", "Look."), after=3600),
            lambda: self._step("00:01"),
            lambda: self._open._engine.append_output(1, 1, 0, b"output" * 1000),
            self._checkpoint,
            lambda: self._step("00:02"),  # the log starts again, over its old frames
            lambda: self._open.edit(1, every=90),
            self.close,  # which checkpoints, and deletes the log
            self.open,
            lambda: self._step("00:04"),
            lambda: self._open.delete(1),
            self.close,
        ]

    @property
    def _open(self) -> duebook.Book:
        assert self.book is not None
        return self.book

    def open(self) -> None:
        self.book = duebook.open(self._path, clock=self._clock)

    def close(self) -> None:
        if self.book is not None:
            # SQLite ignores a checkpoint that fails at closing, but apsw raises what a VFS in Python has raised.
            with suppress(apsw.IOError, apsw.FullError):
                self.book.close()
            self.book.close()
        self.book = None

    def _step(self, time: str) -> None:
        self._clock.set(f"2030-01-01T{time}Z")
        stepped = self._open._engine.step(
            self._holder,
            60_000,
            probe=lambda holder: "alive",
            outcomes=self._outcomes,
            sweep=100,
            offer=Offer({"report": 1, "mail": 1}, None, 1, {}, 100),
        )
        self._outcomes = [
            Outcome(fire.id, fire.attempt, "ok" if fire.id % 3 else "failed") for fire in stepped.started
        ]

    def _checkpoint(self) -> None:
        """As SQLite does by itself when the log is long, and there too a failure is ignored."""
        with closing(apsw.Connection(str(self._path))) as connection, suppress(apsw.IOError, apsw.FullError):
            connection.pragma("journal_mode")
            connection.wal_checkpoint()


@define
class Tally:
    counts: Counter[str] = Factory(Counter)
    breaches: list[tuple[str, str]] = Factory(list)


def contents(book: duebook.Book) -> Contents:
    return book._engine.store.read(lambda t: [t.query(f"SELECT * FROM {table}") for table in TABLES])


class Trials:
    def __init__(self, disk: Disk, scratch: Path, seed: int) -> None:
        self._disk, self._scratch, self._rng = disk, scratch, Random(seed)
        self.tally = Tally()
        self._states: list[Contents] = []  # after each call of a run with no fault
        self._found: dict[int, tuple[Contents, list[str]]] = {}  # by the hash of the files
        self.operations: list[str] = []
        with self._workload(self.operations.append) as workload:
            for call in workload.calls():
                call()
                self._states.append(contents(workload.book) if workload.book else self._states[-1])

    @contextmanager
    def _workload(self, before: Callable[[str], None]) -> Iterator[Workload]:
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            self._disk.watch(Path(folder), before)
            with closing(Workload(Path(folder))) as workload:
                yield workload

    def cut_at(self, points: list[int]) -> None:
        """One run serves for all: what comes after a cut cannot change what it would have left."""
        seen, cuts = 0, list[tuple[str, dict[str, bytes]]]()

        def before(operation: str) -> None:
            nonlocal seen
            if seen in points:
                cuts.extend(
                    (f"cut at {operation} {seen}, {c}", self._disk.after_cut(c, self._rng)) for c in CUTS
                )
            seen += 1

        with self._workload(before) as workload:
            for number, call in enumerate(workload.calls()):
                call()
                while cuts:
                    self._judge(*cuts.pop(), number, acknowledged=False)
                self._cut_now(f"cut after call {number}", number, acknowledged=True)

    def fail_at(self, point: int, failure: str) -> None:
        """The call is made again if it raises. The power is cut after the error, after the call, and at the end."""
        error, times = FAILURES[failure]
        seen, struck, mended = 0, False, False

        def before(operation: str) -> None:
            nonlocal seen, struck
            seen += 1
            if point < seen <= point + times and not mended:
                struck = True
                raise error("injected")

        story = f"failure ({failure}) of {self.operations[point]} {point}"
        self.tally.counts["failures"] += 1
        with self._workload(before) as workload:
            for number, call in enumerate(workload.calls()):
                try:
                    call()
                except duebook.Error as problem:
                    mended = True
                    self.tally.counts[f"errors {problem.code}"] += 1
                    self._cut_now(story, number, acknowledged=False)
                    if workload.book and contents(workload.book) != self._states[max(number - 1, 0)]:
                        self.tally.breaches.append(("changed by an error", story))
                    call()
                except Exception as problem:
                    mended = True
                    self.tally.breaches.append(("foreign error", f"{story}: {problem!r} from call {number}"))
                    return
                if struck:
                    struck, mended = False, True
                    self._cut_now(story, number, acknowledged=True)
            self._cut_now(story, number, acknowledged=True)

    def _cut_now(self, story: str, call: int, *, acknowledged: bool) -> None:
        for cut in CUTS:
            self._judge(
                f"{story}, {cut}", self._disk.after_cut(cut, self._rng), call, acknowledged=acknowledged
            )

    def _judge(self, story: str, files: dict[str, bytes], call: int, *, acknowledged: bool) -> None:
        """A call that has not been acknowledged may be there, whole, or not at all."""
        self.tally.counts["cuts"] += 1
        if (key := hash(tuple(files.items()))) not in self._found:
            self.tally.counts["different disks reopened"] += 1
            self._found[key] = self._reopen(files)
        state, faults = self._found[key]
        allowed = self._states[call if acknowledged else max(call - 1, 0) : call + 1]
        if faults:
            self.tally.breaches.append(("damaged", f"{story}: {faults[0]}"))
        elif state not in allowed:
            self.tally.breaches.append(("lost" if state in self._states else "partial", story))
        elif state != allowed[0]:
            self.tally.counts[f"unacknowledged commits kept, after a {story.split()[0]}"] += 1

    def _reopen(self, files: dict[str, bytes]) -> tuple[Contents, list[str]]:
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            for name, content in files.items():
                Path(folder, name).write_bytes(content)
            try:
                with duebook.open(Path(folder, STORE), clock=duebook.ManualClock()) as book:
                    state, faults = contents(book), audit(book._engine, payloads=True)
            except duebook.Error as problem:
                return [], [problem.message]
        # Thousands of disks hold the same few states.
        return next((known for known in self._states if known == state), state), list(map(str, faults))


def outages(seed: int, *, stride: int = 1, failures: bool = True, synchronous: str | None = None) -> Tally:
    """Try every `stride`th write, and every other operation. `synchronous` overrides the product's, for a control."""

    def weakened(path: str) -> apsw.Connection:
        connection = connect(path)
        connection.pragma("synchronous", synchronous)
        return connection

    with ExitStack() as stack:
        disk = Disk()
        stack.callback(apsw.set_default_vfs, disk.base)
        stack.callback(disk.unregister)
        if synchronous:
            stack.enter_context(patch.object(sqlite, "connect", weakened))
        trials = Trials(disk, Path(stack.enter_context(tempfile.TemporaryDirectory())), seed)
        trials.tally.counts.update(f"{operation}s in the workload" for operation in trials.operations)
        points = [
            n for n, each in enumerate(trials.operations) if each != "write" or (n + seed) % stride == 0
        ]
        trials.cut_at(points)
        for point in points if failures else []:
            for failure in FAILURES:
                trials.fail_at(point, failure)
        return trials.tally
