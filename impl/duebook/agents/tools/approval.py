"""Which command a call would schedule, and whether a pattern of the operator's approves it."""

import re
import shlex
from collections.abc import Iterable
from fnmatch import fnmatchcase

from duebook.agents.tools.arguments import as_object, spelled
from duebook.errors import Refused, quoted

_MAX_CHARACTERS = 4000
# A word in which the shell expands nothing, or an operator that only joins commands.
_TOKEN = re.compile(r""" *+(?:(\|\|?|&&|!(?= ))|((?:[\w@%+=:,./-]|'[^']*'|"[^"$`\\!]*")++))""")
_WILDCARD = re.compile(r"""'[^']*'|"[^"]*"|(\*)""")
_STAR = "\0"

Token = tuple[bool, str]
"""Whether it is an operator, and its text."""


def command_in(arguments: object) -> tuple[str, bool] | None:
    """The command among a create's arguments, as its user is shown it, and whether it is a check."""
    try:
        given = {spelled(name): value for name, value in as_object("A tool", arguments).items()}
        spec = {
            spelled(name): value
            for name, value in as_object("job_spec", given.get("jobspec") or None).items()
        }
    except Refused:
        return None
    for command, is_check in ((given.get("checkcommand"), True), (spec.get("command"), False)):
        if command and (line := shown_command(command)).strip().lower() not in (
            "",
            "null",
            "none",
            "undefined",
        ):
            return line, is_check
    return None


def shown_command(command: object) -> str:
    return shlex.join(map(str, command)) if isinstance(command, list) else str(command).replace("\r\n", "\n")


def question(command: str, folder: str) -> str:
    """What the user is asked. Nothing in the command or the folder's name can hide a part of it."""
    text = f"Let Duebook run this command on a schedule in {folder}, also while you are away? {command}"
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def checked_patterns(patterns: Iterable[str]) -> tuple[str, ...]:
    given = tuple(each for each in ([patterns] if isinstance(patterns, str) else patterns) if each.strip())
    for each in given:
        _pattern(each)
    return given


def _pattern(pattern: str) -> list[Token]:
    """A command in which `*` stands for any words or, inside a word, for any part of one."""
    plain = _WILDCARD.sub(lambda found: f"'{_STAR}'" if found[1] else found[0], pattern)
    tokens = None if _STAR in pattern else _tokens(plain)
    if not tokens:
        raise Refused(
            "invalid_pattern",
            f"The pattern {quoted(pattern)} must be words, quotes, *, |, &&, || and !, such as 'gh run view *'.",
        )
    return tokens


def is_allowed(command: str, patterns: Iterable[str]) -> bool:
    """No `*` stands for an operator, and a command with anything else that the shell would act on fits no pattern."""
    tokens = _tokens(command)
    return tokens is not None and any(_fits(tokens, _pattern(pattern)) for pattern in patterns)


def _tokens(line: str) -> list[Token] | None:
    line, at, found = line.strip(), 0, []
    while at < len(line):
        if len(line) > _MAX_CHARACTERS or not (token := _TOKEN.match(line, at)):
            return None
        found.append((True, token[1]) if token[1] else (False, "".join(shlex.split(token[2]))))
        at = token.end()
    return found


def _fits(tokens: list[Token], pattern: list[Token]) -> bool:
    reached = {0}  # how many tokens the pattern so far can stand for
    for is_operator, wanted in pattern:
        if wanted == _STAR:
            for at in range(len(tokens)):
                if at in reached and not tokens[at][0]:
                    reached.add(at + 1)
            continue
        glob = "*".join(re.sub(r"[*?[]", r"[\g<0>]", part) for part in wanted.split(_STAR))
        fitting = (at for at in reached if at < len(tokens) and tokens[at][0] == is_operator)
        reached = {at + 1 for at in fitting if fnmatchcase(tokens[at][1], glob)}
    return len(tokens) in reached
