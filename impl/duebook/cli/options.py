"""What every command shares: `--store`, `--json`, and the arguments that name a record.

The group gives both options to every command. A command reads them with `open_book` and `wants_json`.
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any, TypeVar

import click

from duebook import values
from duebook.errors import Error, Refused, quoted

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

    from duebook.book import Book

C = TypeVar("C", bound=click.Command)

_MOST_COMPLETIONS = 200


def _remember(context: click.Context, option: click.Parameter, value: Any) -> None:
    if value:
        context.meta[f"duebook.{option.name}"] = value  # a command's context shares `meta` with its group's


def _take_once(option: click.Option) -> None:
    """Click would silently keep the last of two values, so collect them all. A blank one stands for unused."""
    then, default = option.callback, option.default if isinstance(option.default, str) else None

    def single(context: click.Context, option: click.Parameter, typed: tuple[str, ...]) -> Any:
        distinct = list(dict.fromkeys(each for each in typed if each.strip()))
        if len(distinct) > 1 and not context.resilient_parsing:
            both = " and ".join(map(quoted, distinct[:2]))
            raise Refused("repeated_option", f"{option.opts[0]} was given as both {both}. Give it once.")
        if option.required and not distinct:
            raise click.MissingParameter(ctx=context, param=option)
        value = distinct[0] if distinct else default
        return value if then is None else then(context, option, value)

    option.multiple, option.default, option.callback = True, (), single


def add_shared_options(command: C) -> C:
    """Give a command, and those under it, the options that it does not declare itself, and one rule for repeats."""
    declared = {name for parameter in command.params for name in parameter.opts}
    shared: dict[str, dict[str, Any]] = {
        "--store": {
            "metavar": "PATH|URL",
            "type": click.Path(readable=False),
            "help": "A file or a postgresql:// URL. Default: DUEBOOK_STORE, else your own store.",
        },
        "--json": {"is_flag": True, "help": "Print JSON."},
    }
    for name, settings in shared.items():
        if name not in declared:
            command.params.append(
                click.Option([name], expose_value=False, is_eager=True, callback=_remember, **settings)
            )
    for option in command.params:
        if isinstance(option, click.Option) and not (option.is_flag or option.multiple or option.envvar):
            _take_once(option)
    for child in getattr(command, "commands", {}).values():
        add_shared_options(child)
    return command


def store_option() -> str | None:
    """What `--store` said, if it was given. It may hold a password: show `book.location`."""
    given: str | None = click.get_current_context().meta.get("duebook.store")
    return given


def wants_json() -> bool:
    return bool(click.get_current_context().meta.get("duebook.json"))


def open_book(*, create: bool | None = None) -> Book:
    """The store that the user chose. It is closed when the command ends.

    Unless `create` says, only the user's own store is made if it is missing: a name may have been mistyped.
    """
    from duebook.book import open

    if create is None:
        create = store_option() is None and values.is_blank(os.environ.get("DUEBOOK_STORE"))
    return click.get_current_context().with_resource(open(store_option(), create=create))


def count(text: str | None, field: str, least: int = 0, most: int = 1_000_000_000) -> int | None:
    """A whole number as it was typed. Blank stands for unused."""
    return None if values.is_blank(text) else values.count(values.typed_number(text), field, least, most)


def complete_schedule(context: click.Context, _: click.Parameter, typed: str) -> list[CompletionItem]:
    from click.shell_completion import CompletionItem

    from duebook.book import open
    from duebook.cli.printing import one_line

    try:
        with open(context.meta.get("duebook.store"), create=False) as book:
            found = book.schedules(limit=_MOST_COMPLETIONS)
    except Error:
        return []
    return [
        CompletionItem(str(s.id), help=one_line(s.action[:60])) for s in found if str(s.id).startswith(typed)
    ]


def id_of_key(context: click.Context, _: click.Parameter, typed: str | None) -> str | None:
    """A schedule's key stands for its id."""
    if typed is None or context.resilient_parsing or not typed.strip(" #0123456789"):
        return typed
    if found := open_book().schedules(all=True, key=typed.strip()):
        return str(found[0].id)
    raise Refused(
        "schedule_not_found", f"There is no schedule {quoted(typed)}. Give an id, such as 12, or a key."
    )


_SCHEDULE: dict[str, Any] = {"shell_complete": complete_schedule, "callback": id_of_key}
schedule_argument = click.argument("schedule_id", metavar="ID", **_SCHEDULE)
optional_schedule_argument = click.argument("schedule_id", metavar="[ID]", required=False, **_SCHEDULE)


def json_object(text: str, field: str) -> dict[str, Any]:
    import json

    example = '\'{"account_id": "a1"}\''
    try:
        found = json.loads(text)
    except (ValueError, RecursionError) as problem:
        message = f"{field} {quoted(text)} is not JSON: {problem}. Write it like {example}."
        raise Refused("invalid_arguments", message) from None
    if not isinstance(found, dict):
        raise Refused("invalid_arguments", f"{field} {quoted(text)} must be a JSON object, like {example}.")
    return found


def chosen_zone(given: str | None) -> str:
    """`--tz`, else the host's zone."""
    from duebook.time.zones import host_zone, parse_zone

    return parse_zone(given, "--tz") if given else host_zone()
