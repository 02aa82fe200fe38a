"""`duebook status`: the store's state, and this machine's sandbox and adapters."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from duebook.cli.options import open_book, store_option, wants_json
from duebook.cli.printing import one_line, print_fields, print_json, say, when
from duebook.work.environment import shown_store

if TYPE_CHECKING:
    from duebook.agents.hosts.health import Health
    from duebook.book import Book
    from duebook.report.problems import Problem
    from duebook.report.status import Status

LOW_DISK_BYTES = 100_000_000
FAILURES = (
    "no_worker",
    "unserved",
    "overdue",
    "overrun",
    "held_up",
    "failed",
    "failing",
    "silent",
    "auto_paused",
    "undeliverable",
    "session_cold",
    "unreadable",
    "notify",
    "sandbox",
    "adapter",
)


@click.command()
@click.option(
    "--ignore",
    multiple=True,
    metavar="CODE",
    type=click.Choice(FAILURES, case_sensitive=False),
    help=f"Take this failure as a warning: {', '.join(FAILURES)}. May be repeated.",
)
@click.option("--all", "whole", is_flag=True, help="Judge every schedule, however long that takes.")
def status(ignore: tuple[str, ...], whole: bool) -> None:
    """Say whether all is well, and what to do if not.

    Exits with 1 if anything is failing, and with 0 if there are only warnings.
    """
    import attrs

    from duebook.agents.hosts.health import adapters
    from duebook.process.sandbox import sandbox_problem
    from duebook.report.problems import failures_first, problems_of

    book = open_book()
    sandbox, hosts = sandbox_problem(), adapters()
    state = book.reader.status(whole=whole)
    found = [*problems_of(state), *_of_machine(book, sandbox, hosts, whole)]
    problems = failures_first([attrs.evolve(p, level="warning") if p.code in ignore else p for p in found])
    ok = all(problem.level != "failure" for problem in problems)
    if wants_json():
        print_json(
            {
                "ok": ok,
                "problems": [problem.to_json() for problem in problems],
                **state.to_json(),
                "sandbox": {"works": sandbox is None, "reason": sandbox},
                "adapters": [
                    {"host": h.host, "installed": h.installed, "problems": h.problems} for h in hosts
                ],
            }
        )
    else:
        _print(state, problems, sandbox, hosts)
    click.get_current_context().exit(0 if ok else 1)


def _of_machine(book: Book, sandbox: str | None, hosts: list[Health], whole: bool) -> Iterator[Problem]:
    """An optional part fails the check only if this store uses it."""
    import shutil

    from duebook.report.problems import Problem
    from duebook.report.remedies import Remedy
    from duebook.report.status import size_words

    if sandbox is not None and book.reader.uses_sandbox(whole=whole):
        message = f"Some jobs ask for the sandbox, which does not work here: {sandbox}"
        remedy = Remedy(
            "On Linux, install bubblewrap and allow user namespaces. See the sandbox in docs/jobs.md"
        )
        yield Problem("sandbox", "failure", message, [remedy])
    for host in hosts:
        ours = host.store is None or shown_store(host.store) == book.location
        if host.upgrade:
            message = (
                f"The {host.host} adapter is that of an earlier Duebook, and lacks what has been added since."
            )
            yield Problem("adapter_old", "warning", message, [Remedy(host.upgrade)])
        for problem in host.problems:
            message = (
                f"The {host.host} adapter{'' if ours else ', which uses another store,'} is broken. {problem}"
            )
            yield Problem("adapter", "failure" if ours else "warning", message, [Remedy(host.remedy)])
    if (file := book.reader.file) and (
        free := shutil.disk_usage(os.path.dirname(file)).free
    ) < LOW_DISK_BYTES:
        message = f"The store's disk has {size_words(free)} free. Nothing can fire once it is full."
        yield Problem(
            "disk_low",
            "warning",
            message,
            [Remedy("Free some space, or keep less", ("history", "--keep", "N"))],
        )


def _print(state: Status, problems: list[Problem], sandbox: str | None, hosts: list[Health]) -> None:
    from duebook.report.problems import verdict

    say(verdict(problems))
    for problem in problems:
        say(f"\n{problem.level.capitalize()}: {one_line(problem.message)}\n  {one_line(problem.remedy)}")
    if problems and store_option():
        say("\nGive those commands the same --store.")
    say()
    installed = [
        f"{host.host} {'is broken' if host.problems else 'works'}" for host in hosts if host.installed
    ]
    print_fields(
        [
            *_fields(state),
            ("Sandbox", "works" if sandbox is None else f"not available: {sandbox}"),
            ("Adapters", ", ".join(installed) or "none installed"),
        ]
    )


def _fields(state: Status) -> Iterator[tuple[str, str | None]]:
    from duebook.report.status import NAMED, counted, size_words
    from duebook.time.durations import format_relative

    yield "Workers", f"{len(state.workers)} live" if state.workers else "none running"
    for worker in state.workers:
        started = "" if worker.started is None else f", started {format_relative(worker.started - state.now)}"
        queues = "all queues" if worker.queues is None else f"queues {', '.join(worker.queues)}"
        yield "", f"pid {worker.pid} on {worker.holder.machine}{started}, {queues}, {len(worker.tasks)} tasks"
    live = [session.name for session in state.sessions if session.live]
    names = ", ".join(live[:NAMED]) + (", ..." if len(live) > NAMED else "")
    yield "Sessions", f"{len(live)} live: {names}" if live else "none live"
    yield (
        "Schedules",
        f"{counted(state.schedules)} ({counted(state.paused)} paused, {counted(state.failing_count)} failing)",
    )
    prompts = counted(sum(session.waiting for session in state.sessions))
    yield (
        "Fires",
        f"{counted(state.running)} running, {counted(state.waiting)} waiting for a worker, {prompts} for a session"
        + (f", {counted(state.failed_count)} failed" if state.failed_count else ""),
    )
    overdue = state.overdue()
    yield (
        "Overdue",
        "nothing" if overdue is None else f"schedule {overdue.schedule}, {when(overdue.since, state.now)}",
    )
    if state.next_fire is not None and state.next_fire[0] > state.now:
        yield "Next", f"schedule {state.next_fire[1]}, {when(state.next_fire[0], state.now)}"
    stepped = state.clock_behind_ms or state.corrections or state.clock_step_ms
    yield "Clock", "has stepped; see above" if stepped else "no recent step"
    yield "Notifies", ", ".join(target.shown for target in state.targets) or "nobody"
    yield "Store", f"{state.store} ({size_words(state.size_bytes + state.log_bytes)})"
