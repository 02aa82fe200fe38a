"""What to do about a problem, in a form that the command line prints and the page turns into links and buttons."""

import shlex
from collections.abc import Iterable
from typing import NamedTuple

from duebook.values import session_name


class Remedy(NamedTuple):
    """`words` is a sentence without its full stop, and `command` the arguments of the `duebook` that does it."""

    words: str
    command: tuple[str | int, ...] = ()

    @property
    def typed(self) -> str:
        return shlex.join(["duebook", *map(str, self.command)])


START_WORKER = Remedy("Start one", ("serve",))
KEEP_WORKER = Remedy("Keep one running", ("service", "--install"))


def session_arguments(stored: str) -> tuple[str, ...]:
    """How a command names a stored session, whose id may have its owner's name after its own."""
    name = session_name(stored)
    return (name,) if name == stored else (name, "--owner", stored[len(name) + 1 :])


def in_words(remedies: Iterable[Remedy]) -> str:
    """A command at the end has no full stop, so that it can be copied."""
    given = list(remedies)
    text = ". ".join(f"{each.words} with: {each.typed}" if each.command else each.words for each in given)
    return (
        text if not given or ": duebook " in given[-1].words or given[-1].command else f"{text.rstrip('.')}."
    )
