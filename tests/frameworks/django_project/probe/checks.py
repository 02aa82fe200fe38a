import os
import subprocess
import sys
import tempfile
import time
from datetime import timedelta
from importlib import import_module
from unittest import skipUnless

from asgiref.sync import async_to_sync
from django.core.management import call_command
from django.db import connection, transaction
from django.test import TransactionTestCase
from django.utils import timezone

import duebook
from duebook.django import get_book, use_book
from duebook.django.books import location_of
from probe import elsewhere, tasks

framework = tasks.task.__module__.rpartition(".")[0]
signals, exceptions = import_module(f"{framework}.signals"), import_module(f"{framework}.exceptions")
on_postgres = skipUnless(connection.vendor == "postgresql", "needs PostgreSQL")


def served(*results):
    call_command("duebook", "run-due")
    for result in results:
        result.refresh()
    return results[0] if results else None


class Backend(TransactionTestCase):
    def test_a_result_is_followed_from_ready_to_successful(self):
        heard = []

        def hear(signal, task_result, **_):
            heard.append((signal, task_result.id, task_result.status))

        for signal in (order := [signals.task_enqueued, signals.task_started, signals.task_finished]):
            signal.connect(hear)
        result = tasks.add.using(queue_name="mail").enqueue(2, b=3)
        assert (tasks.add.get_result(result.id).status, result.attempts) == ("READY", 0)
        served(result)
        assert (result.status, result.return_value, result.attempts, result.errors) == (
            "SUCCESSFUL",
            5,
            1,
            [],
        )
        assert result.enqueued_at - timedelta(seconds=1) <= result.started_at <= result.finished_at
        again = tasks.add.get_result(result.id)
        assert (again.args, again.kwargs, again.task.queue_name) == ([2], {"b": 3}, "mail")
        assert heard == list(zip(order, [result.id] * 3, ["READY", "RUNNING", "SUCCESSFUL"], strict=True))

    def test_a_failure_names_its_exception_and_is_not_retried(self):
        result = served(tasks.broken.enqueue())
        assert (result.status, result.attempts, result.errors[0].exception_class) == (
            "FAILED",
            1,
            tasks.Trouble,
        )
        assert "lines: here" in result.errors[0].traceback

    def test_async_tasks_contexts_and_retry(self):
        later, twice = async_to_sync(tasks.add_later.aenqueue)(1, 2), tasks.twice.enqueue()
        served(later, twice)
        assert (later.return_value, twice.return_value) == (3, [2, twice.id])

    def test_run_after_and_priority(self):
        hour = timedelta(hours=1)
        future = tasks.add.using(run_after=timezone.now() + hour).enqueue(0)
        tasks.ran.clear()
        tasks.add.using(run_after=timezone.now() - hour, priority=-100).enqueue(1)
        tasks.add.using(priority=100).enqueue(2)
        with get_book().serving(concurrency=1):
            while len(tasks.ran) < 2:
                time.sleep(0.01)
        assert (served(future).status, tasks.ran) == ("READY", [2, 1])

    def test_a_test_can_put_its_own_book_in_place(self):
        with (
            tempfile.TemporaryDirectory() as folder,
            duebook.open(f"{folder}/duebook.db", clock=duebook.ManualClock()) as book,
            use_book(book),
            transaction.atomic(),
        ):
            result = tasks.add.using(run_after=book.now() + timedelta(days=1)).enqueue(1)
            book.advance("23h")
            assert tasks.add.get_result(result.id).status == "READY"
            book.advance("1h")
            assert tasks.add.get_result(result.id).return_value == 1

    def test_an_id_that_is_not_a_results_is_refused(self):
        for stranger in ("", "abc", "999999", str(get_book().add("other", after=3600).id)):
            with self.assertRaises(exceptions.TaskResultDoesNotExist):
                tasks.add.get_result(stranger)

    def test_a_worker_finds_a_task_outside_the_tasks_modules(self):
        for method in ("fork", "spawn") if sys.platform == "linux" else ("spawn",):
            results = elsewhere.hidden.enqueue(), tasks.add.enqueue(1)
            serve = [sys.executable, "-m", "django", "duebook", "serve", "--start-method", method]
            with subprocess.Popen(
                serve, env=os.environ | {"DUEBOOK_STORE": location_of("default")}
            ) as worker:
                try:
                    assert [get_book().handle(result.id).result(60) for result in results] == ["found", 1]
                finally:
                    worker.terminate()

    @on_postgres
    def test_a_task_follows_its_transaction(self):
        with transaction.atomic():
            kept = tasks.add.enqueue(1)
            with transaction.atomic():
                undone = tasks.add.enqueue(2)
                transaction.set_rollback(True)
        assert served(kept).return_value == 1
        with self.assertRaises(exceptions.TaskResultDoesNotExist):
            undone.refresh()
        with self.assertRaisesRegex(duebook.Refused, "atomic"):
            get_book().within(connection).defer("work")

    @on_postgres
    def test_no_task_fails_for_a_connection_that_the_database_dropped(self):
        book = get_book()
        with book.serving(concurrency=1):
            for _ in range(3):
                assert (
                    book.handle(tasks.query.enqueue().id).result(60)
                    == book.defer(tasks.query_async).result(60)
                    == 7
                )
                with connection.cursor() as cursor:
                    cursor.execute(
                        "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity"
                        " WHERE datname = current_database() AND pid <> pg_backend_pid()"
                    )
