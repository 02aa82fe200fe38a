"""`manage.py duebook`: the `duebook` command, on the project's store and, for `serve`, with the project's tasks."""

import argparse
import os
import subprocess
import sys
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from duebook.django.books import close_books, get_book, location_of
from duebook.django.discovery import task_modules
from duebook.errors import Error

_WITH_THE_PROJECT = [
    "--import",
    "duebook.django.worker",
    "--around",
    "duebook.django.books:fresh_connections",
]


class Command(BaseCommand):  # type: ignore[misc]
    help = "Run a duebook command, such as serve or status, on the project's store. run-due runs what is due, here."
    requires_system_checks = ()

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--backend", default="default", help="The entry in TASKS.")
        parser.add_argument(
            "words", nargs=argparse.REMAINDER, metavar="COMMAND", help="serve, status, list, ..."
        )

    def handle(self, *, words: list[str], backend: str, **_: Any) -> None:
        is_worker = words[:1] == ["serve"] and "--help" not in words
        try:
            if is_worker or words == ["run-due"]:
                self.check()
                _declare(backend)
            if words == ["run-due"]:
                get_book(backend).run_due()
                return
        except Error as problem:
            raise CommandError(problem.message) from problem
        command = [sys.executable, "-m", "duebook", *words, *(_WITH_THE_PROJECT if is_worker else ())]
        # Jobs inherit the path, so it has the project's folders and not this Python's own.
        libraries = os.path.join(sys.base_prefix, "Lib" if os.name == "nt" else sys.platlibdir)
        folders = [os.path.abspath(folder) for folder in sys.path]
        path = os.pathsep.join(
            each for each in folders if "site-packages" not in each and not each.startswith(libraries)
        )
        env = {**os.environ, "DUEBOOK_STORE": location_of(backend), "PYTHONPATH": path}
        if is_worker and os.name == "posix" and self._called_from_command_line:
            close_books()
            sys.stdout.flush()
            os.execve(sys.executable, command, env)  # so that signals reach the worker itself
        if code := subprocess.call(command, env=env):
            sys.exit(code)


def _declare(backend: str) -> None:
    for label, module in task_modules().items():
        if isinstance(plans := getattr(module, "schedules", None), list | tuple):
            get_book(backend).declare(f"{label}/", plans)
