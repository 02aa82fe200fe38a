"""`duebook-verify`. Each subcommand is the `command` of a module of that name in `duebook_fuzz.commands`."""

import pkgutil
from importlib import import_module

import click

from duebook.errors import Error
from duebook_fuzz import commands
from duebook_fuzz.arguments import CannotRun

EXTRAS = {"croniter": "verify", "hypothesis": "verify", "z3": "verify", "psycopg": "postgres"}


class Subcommands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name for module in pkgutil.iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        try:
            command: click.Command = import_module(f"{commands.__name__}.{cmd_name}").command
        except ModuleNotFoundError as missing:
            raise _explained(missing) from None
        return command

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except ModuleNotFoundError as missing:
            raise _explained(missing) from None
        except Error as error:
            raise CannotRun(error.message) from None


def _explained(missing: ModuleNotFoundError) -> Exception:
    if extra := EXTRAS.get((missing.name or "").partition(".")[0]):
        return CannotRun(
            f"This needs the {extra} extra. In Duebook's checkout, run: pip install '.[{extra}]'"
        )
    return missing


@click.group(cls=Subcommands)
def main() -> None:
    """Check Duebook against its model. The exit code is 1 if a check fails."""
