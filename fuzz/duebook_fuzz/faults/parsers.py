"""Throw inputs at a door: only a refusal may come out, soon, with a short message, and with nothing stored."""

import gc
import logging
import tempfile
import time
import traceback
from contextlib import closing
from pathlib import Path
from random import Random
from unittest.mock import patch

import hypothesis
from attrs import Factory, define

import duebook
from duebook.errors import quoted
from duebook.report.audit.whole import audit
from duebook_fuzz.faults.doors import DOORS, Door, furnish

SLOW_S = 1.0
"""Of processor time, which a busy machine does not stretch."""
LONGEST_MESSAGE = 2000
INPUTS_PER_STORE = 150


@define
class Findings:
    accepted: int = 0
    refused: int = 0
    slowest_s: float = 0
    breaches: dict[str, str] = Factory(dict)  # an input for each different breach


class _Escapes(logging.Handler):
    """The tools log what they did not expect, and reply `internal_error`."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.exc_info and record.exc_info[1]:
            raise record.exc_info[1]


def _last_event(book: duebook.Book) -> int:
    return book._engine.store.read(lambda transaction: transaction.last_ids()[2])


def _try(door: Door, book: duebook.Book, value: object, findings: Findings) -> None:
    breach, before, began = None, _last_event(book), time.thread_time()
    gc.disable()  # a collection's time is not the input's
    try:
        door.enter(book, value)
        findings.accepted += 1
    except duebook.Refused as refusal:
        findings.refused += 1
        if refusal.code == "internal_error":
            breach = "an internal error"
        elif len(refusal.message) > LONGEST_MESSAGE or not refusal.message.isprintable():
            breach = f"a message that is long or unprintable ({refusal.code})"
        elif _last_event(book) != before:
            breach = f"a refusal that stored something ({refusal.code})"
    except Exception as problem:
        place = traceback.extract_tb(problem.__traceback__)[-1]
        breach = f"{type(problem).__name__} in {Path(place.filename).name}:{place.lineno} {place.name}"
    finally:
        took_s = time.thread_time() - began
        gc.enable()
    findings.slowest_s = max(findings.slowest_s, took_s)
    if breach := breach or ("slow" if took_s > SLOW_S else None):
        findings.breaches.setdefault(breach, quoted(value, 300))


class _Bench:
    """Inputs share a store for a while, and it is audited after them."""

    def __init__(self, door: Door, folder: str) -> None:
        self.findings = Findings()
        self._door, self._folder, self._tried = door, folder, 0
        self._open()

    def _open(self) -> None:
        self._book = duebook.open(Path(self._folder, f"{self._tried}.db"), clock=duebook.ManualClock())
        furnish(self._book)
        self._furnished = _last_event(self._book)

    def attempt(self, value: object) -> None:
        self._tried += 1
        if self._tried % INPUTS_PER_STORE == 0 and _last_event(self._book) > self._furnished:
            self.close()
            self._open()
        _try(self._door, self._book, value, self.findings)

    def close(self) -> None:
        with self._book as book:
            for breach in audit(book._engine, payloads=True):
                self.findings.breaches.setdefault(f"a breach of {breach.rule}", breach.message)


def fuzz_door(name: str, seed: int, *, mutations: int, examples: int) -> Findings:
    """`examples` come from Hypothesis. It goes on after a breach, so that one run shows them all."""
    door, rng = DOORS[name], Random(seed)
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(_Bench(door, folder)) as bench,
        patch.object(logging.getLogger("duebook.tools"), "handlers", [_Escapes()]),
    ):
        for _ in range(mutations):
            bench.attempt(door.mutate(rng))

        @hypothesis.seed(seed)
        @hypothesis.settings(
            max_examples=max(examples, 1),
            database=None,
            deadline=None,
            phases=[hypothesis.Phase.generate],
            suppress_health_check=list(hypothesis.HealthCheck),
        )
        @hypothesis.given(door.strategy)
        def generate(value: object) -> None:
            bench.attempt(value)

        generate()
    return bench.findings
