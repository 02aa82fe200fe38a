"""The `duebook` command: it loads only the command that is asked for, and ends every failure with one message."""

import importlib
import io
import os
import re
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, NoReturn

import click

from duebook.cli.options import add_shared_options
from duebook.cli.printing import complain
from duebook.errors import Error, Refused, install_advice
from duebook.store.location import hide_urls

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

# Each heading of the help, with its commands as `name: (module:attribute, summary)`.
SECTIONS = {
    "Schedules": {
        "add": ("planning:add", "Schedule a command, a task or a prompt."),
        "list": ("listing:list_schedules", "List schedules, soonest first."),
        "show": ("showing:show", "Show a schedule, and why it did or did not run."),
        "edit": ("planning:edit", "Change a schedule."),
        "pause": ("controls:pause", "Pause a schedule, a queue or everything."),
        "resume": ("controls:resume", "Let what was paused go on."),
        "trigger": ("controls:trigger", "Make one extra fire now."),
        "delete": ("controls:delete", "Cancel a schedule and its waiting fires."),
        "next": ("upcoming:next_times", "Print a rule's next times, storing nothing."),
        "import": ("importing:import_crontab", "Import a crontab."),
    },
    "Fires": {
        "fires": ("listing:fires", "List fires, newest first."),
        "logs": ("logs:logs", "Print a fire's output, result or error."),
        "cancel": ("fires:cancel", "Cancel a waiting fire."),
        "kill": ("fires:kill", "Stop a running fire."),
        "retry": ("fires:retry", "Run failed fires again."),
        "dismiss": ("fires:dismiss", "Accept failed fires, so that status no longer counts them."),
        "backfill": ("fires:backfill", "Make a fire for each past occurrence."),
        "events": ("listing:events", "List the event log, newest first."),
    },
    "Workers": {
        "serve": ("serving:serve", "Run a worker."),
        "queue": ("queue:queue", "Show or set a queue's limits."),
        "run": ("folder:run", "Run one task of a folder now."),
        "service": ("service:service", "Keep a worker running with systemd or launchd."),
    },
    "Agents": {
        "setup": ("setup:setup", "Connect an agent host."),
        "approve": ("approving:approve", "Let a command that an agent scheduled run."),
        "mcp": ("agents:mcp", "Serve the agent tools over stdio."),
        "inbox": ("agents:inbox", "Print and acknowledge a session's due prompts."),
        "session": ("agents:session", "List, describe and stop sessions."),
    },
    "The store": {
        "status": ("status:status", "Say whether all is well, and what to do if not."),
        "ui": ("ui:ui", "Open the page."),
        "notify": ("notify:notify", "Be told of failures by mail, chat, phone or webhook."),
        "metrics": ("metrics:metrics", "Print or serve Prometheus metrics."),
        "check": ("upkeep:check", "Audit the store against the invariants."),
        "history": ("upkeep:history", "Show or set how much history is kept."),
        "backup": ("backup:backup", "Write a consistent copy to a file."),
        "copy": ("copy:copy", "Copy everything to another store."),
    },
}
_COMMANDS = {name: entry for section in SECTIONS.values() for name, entry in section.items()}
_ELSEWHERE_CALLED = {
    "add": ("create", "new", "schedule"),
    "list": ("ls", "ps"),
    "edit": ("update", "modify"),
    "delete": ("rm", "remove"),
    "pause": ("disable",),
    "resume": ("enable", "unpause"),
    "kill": ("stop", "abort"),
    "retry": ("rerun", "requeue"),
    "serve": ("start", "worker", "daemon"),
}
_EXTRA_OF = {
    **dict.fromkeys(("mcp", "anyio"), "mcp"),
    **dict.fromkeys(("starlette", "jinja2", "markupsafe", "uvicorn"), "ui"),
    "psycopg": "postgres",
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module, _, attribute = _COMMANDS[cmd_name][0].partition(":")
        command: click.Command = getattr(importlib.import_module(f"duebook.cli.{module}"), attribute)
        return add_shared_options(command)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0].lower() not in _COMMANDS and not ctx.resilient_parsing:
            import difflib

            typed = args[0].lower()
            near = [name for name, others in _ELSEWHERE_CALLED.items() if typed in others]
            near = near or difflib.get_close_matches(typed, _COMMANDS, n=1)
            advice = f"Did you mean {near[0]}?" if near else f"The commands are: {', '.join(_COMMANDS)}."
            raise click.UsageError(f"There is no command {args[0]!r}. {advice}")
        return super().resolve_command(ctx, [args[0].lower(), *args[1:]])

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, commands in SECTIONS.items():
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(8), summary) for name, (_, summary) in commands.items()])

    def shell_complete(self, ctx: click.Context, incomplete: str) -> "list[CompletionItem]":
        from click.shell_completion import CompletionItem

        named = [CompletionItem(n, help=s) for n, (_, s) in _COMMANDS.items() if n.startswith(incomplete)]
        return named + click.Command.shell_complete(self, ctx, incomplete)


@add_shared_options
@click.group("duebook", cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="duebook", message="%(prog)s %(version)s")
def group() -> None:
    """A durable scheduler for AI agents and Python programs.

    \b
      duebook add --in 10m -- echo hello
      duebook serve
    """


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Exits with 2 for bad input, 1 for any other failure, and 130 after Ctrl-C."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        code = group.main(arguments, "duebook", standalone_mode=False, windows_expand_args=False)
        sys.stdout.flush()
    except click.exceptions.NoArgsIsHelpError as bare:
        click.echo(bare.format_message())
        code = 0
    except (click.Abort, KeyboardInterrupt):
        code = 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes again as it exits
        code = 1
    except Exception as problem:
        if os.environ.get("DUEBOOK_DEBUG"):
            raise
        message, code = _failure(problem)
        # Bad input is echoed, and may be a store's URL in the wrong place.
        complain(hide_urls(message) if code == 2 else message)
    sys.exit(code if isinstance(code, int) else 0)


def _failure(problem: Exception) -> tuple[str, int]:
    if isinstance(problem, click.UsageError) and problem.ctx is not None:
        context = problem.ctx
        usage = " ".join([context.command_path, *context.command.collect_usage_pieces(context)])
        said = re.sub(r"(?<=\w://)[^\s')]+", "...", problem.format_message())  # a URL may be a secret
        return f"{' '.join(said.split())} Usage: {usage} (see --help)", 2
    if isinstance(problem, click.ClickException):
        return problem.format_message(), problem.exit_code
    if isinstance(problem, Error):
        return problem.message, 2 if isinstance(problem, Refused) else 1
    if isinstance(problem, ImportError) and (extra := _EXTRA_OF.get((problem.name or "").partition(".")[0])):
        return f"This needs the {extra} extra. {install_advice(extra)}", 1
    if isinstance(problem, OSError):
        return str(problem), 1
    return f"Unexpected {type(problem).__name__}: {problem}. Set DUEBOOK_DEBUG=1 for the traceback.", 1
