"""The kinds of argument that the subcommands and the experiments share, and their refusal."""

import math
from typing import Any

import click

COUNT = click.IntRange(min=1)


class CannotRun(click.ClickException):
    exit_code = 2  # 1 means that a check failed


class Seconds(click.FloatRange):
    """NaN is inside every range, and no time is ever past it."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if math.isnan(seconds := super().convert(value, param, ctx)):
            self.fail(f"{value!r} is not a number of seconds.", param, ctx)
        return seconds


def _postgres_only(context: click.Context, option: click.Parameter, url: str | None) -> str | None:
    if url and not url.lower().startswith(("postgresql://", "postgres://")):
        raise click.BadParameter("give a postgresql:// URL, or leave it out to use temporary SQLite files.")
    return url


store_option = click.option(
    "--store",
    metavar="URL",
    callback=_postgres_only,
    help="A PostgreSQL server, on which each run makes and drops a schema of its own. Default: SQLite files.",
)
