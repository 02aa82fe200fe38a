"""What an application sees of its attempts: `around=`, the log, Sentry and OpenTelemetry."""

import contextlib
import contextvars
import json
import logging
import os
import subprocess
import sys

import pytest

import duebook
from support.cli import DUEBOOK
from support.jobs import PATIENCE_S, until


@pytest.fixture
def book(tmp_path):
    with duebook.open(tmp_path / "s.db", clock=duebook.ManualClock()) as book:
        yield book


@pytest.mark.parametrize("is_async", [False, True])
def test_around_wraps_each_attempt_from_the_outside_in_and_sees_its_failure(book, is_async):
    steps, tenant = [], contextvars.ContextVar("tenant")

    @contextlib.contextmanager
    def outer(attempt):
        tenant.set(attempt.attempt)
        try:
            yield
        except ValueError:
            steps.append("rolled back")
            raise
        steps.append("committed")

    @contextlib.asynccontextmanager
    async def inner():
        steps.append("inner")
        yield

    def work():
        steps.append(tenant.get())
        if tenant.get() == 1:
            raise ValueError

    async def work_async():
        work()

    handle = book.defer(duebook.task(around=inner, backoff=0)(work_async if is_async else work))
    book.serving(around=[outer]).run(when_idle=lambda wait_ms: True)
    assert (handle.status(), steps) == ("completed", ["inner", 1, "rolled back", "inner", 2, "committed"])


def test_a_context_manager_that_has_been_made_already_is_refused(book):
    with pytest.raises(duebook.Refused, match="without calling it"):
        book.serving(around=contextlib.contextmanager(lambda: (yield))())


def test_only_a_fires_last_failure_is_an_error_and_it_has_the_exception(book, caplog):
    @duebook.task(max_retries=1)
    def divides():
        return 1 / 0

    book.defer(divides)
    book.advance("1h")
    warning, error = [each for each in caplog.records if hasattr(each, "fire")]
    assert (warning.levelname, error.levelname, error.exc_info[0]) == ("WARNING", "ERROR", ZeroDivisionError)
    assert "divides" in error.getMessage() and book.output(book.fires()[0]) == b""


def test_an_embedded_tasks_output_is_its_own_and_still_reaches_the_application(book, capsys, caplog):
    @duebook.task
    async def says(word):
        print(word)
        logging.getLogger("app").warning("%s!", word)

    streams = sys.stdout, sys.stderr
    book.add_many(duebook.Plan(says, after=0, arguments={"word": word}) for word in "ab")
    book.run_due()
    assert [book.output(fire) for fire in book.fires()] == [b"b\nWARNING app: b!\n", b"a\nWARNING app: a!\n"]
    assert (capsys.readouterr().out, caplog.messages[-2:], (sys.stdout, sys.stderr)) == (
        "a\nb\n",
        ["a!", "b!"],
        streams,
    )


WATCHED = """
import ctypes, json, os, sys
import sentry_sdk
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor, SpanExporter
import duebook

def keep(kind, found):
    with open(kind, "a") as file:
        file.write(json.dumps(found, default=str) + "\\n")

class Events(sentry_sdk.transport.Transport):
    def capture_envelope(self, envelope):
        if event := envelope.get_event():
            keep("events", event)

class Spans(SpanExporter):
    def export(self, spans):
        for span in spans:
            keep("spans", json.loads(span.to_json()))

sentry_sdk.init("http://key@127.0.0.1/1", transport=Events, auto_enabling_integrations=False)
provider = TracerProvider()
provider.add_span_processor({"simple": SimpleSpanProcessor, "batch": BatchSpanProcessor}[os.environ["SPANS"]](Spans()))
trace.set_tracer_provider(provider)

@duebook.task(max_retries=1, backoff=0)
def charges():
    raise ValueError("declined")

@duebook.task(max_retries=0)
def crashes():
    ctypes.string_at(0)

def add(book):
    for _ in range(2):
        with trace.get_tracer("shop").start_as_current_span("request"):
            book.defer(charges, key="once")

if __name__ == "__main__":
    with duebook.open() as book:
        add(book)
        if sys.argv[1:]:
            book.run_due()
"""


@pytest.mark.parametrize("way", ["embedded", "simple", "batch"])
def test_sentry_gets_the_last_failure_and_each_attempt_is_a_linked_span(tmp_path, way):
    """A batch processor starts a thread as it is imported, so its children are spawned and the others' forked."""
    (tmp_path / "shop.py").write_text(WATCHED)
    spans = "simple" if way == "embedded" else way
    options = {
        "cwd": tmp_path,
        "env": {**os.environ, "DUEBOOK_STORE": str(tmp_path / "s.db"), "SPANS": spans},
    }
    subprocess.run([sys.executable, "shop.py", *["run"] * (way == "embedded")], check=True, **options)
    if way != "embedded":
        with (
            duebook.open(tmp_path / "s.db") as book,
            subprocess.Popen([*DUEBOOK, "serve", "--import", "shop"], **options) as worker,
        ):
            try:
                until(lambda: not book.schedules())
                if way == "simple":
                    book.defer("crashes", max_retries=0)
                    until(lambda: not book.schedules())
            finally:
                worker.terminate()
            assert worker.wait(PATIENCE_S) == 0
    events, spans = (
        [json.loads(line) for line in (tmp_path / kind).read_text().splitlines()]
        for kind in ("events", "spans")
    )
    (exception,) = events[0]["exception"]["values"]
    assert (exception["value"], exception["stacktrace"]["frames"][-1]["function"]) == ("declined", "charges")
    assert [event["extra"]["task"] for event in events] == ["charges", "crashes"][: 1 + (way == "simple")]
    request = next(span["context"]["span_id"] for span in spans if span["name"] == "request")
    attempts = [span for span in spans if span["name"] == "charges"]
    assert [[link["context"]["span_id"] for link in span["links"]] for span in attempts] == [[request]] * 2
    assert {span["status"]["status_code"] for span in attempts} == {"ERROR"}
