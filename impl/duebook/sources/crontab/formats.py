"""Tells cron's two formats apart. A system crontab has a user between the time and the command, and a user's has not.

Only this machine's accounts and programs can say which of the two a word is.
"""

import getpass
import os
import re
import shutil
import sys
from functools import lru_cache

from duebook.errors import quoted
from duebook.sources.crontab.parsing import Crontab, Entry, Remark

# Cron's own path comes first, so that a line finds the programs that it found under cron.
PATH = "/usr/bin:/bin:/usr/local/bin:/usr/sbin:/sbin:/usr/local/sbin"

_NAME = re.compile(r"[\w][\w.@-]*\$?", re.ASCII)
_SHELL_WORDS = re.compile(
    r"[.:]|[(\[{].*|\w+=.*|case|cd|command|echo|eval|exec|export|for|if|set|source|test|time|trap|ulimit|umask"
    r"|unset|until|wait|while"
)
_HAS_USER = "For a system crontab, add --system."
_HAS_NO_USER = "For a crontab with no user column, leave out --system."


def check_format(crontab: Crontab, *, system: bool) -> None:
    """Add a remark to each line that seems to be in the other format."""
    if system:
        for entry in crontab.entries:
            if entry.user and not is_account(entry.user) and _is_program(entry.user, _path(entry)):
                why = f"{quoted(entry.user)} is a program, and no user here. {_HAS_NO_USER}"
                crontab.errors.append(Remark(entry.line, why))
        return
    doubted = [(entry, word) for entry in crontab.entries if (word := _seeming_user(entry))]
    # A program that is not installed yet also looks like a user. But not on every line, with an account's name.
    sure = len(doubted) == len(crontab.entries) and any(_is_plainly_user(*each) for each in doubted)
    for entry, word in doubted:
        why = f"The command starts with {quoted(word)}, which looks like a user. {_HAS_USER}"
        (crontab.errors if sure else crontab.warnings).append(Remark(entry.line, why))


def why_skipped(user: str) -> str:
    """Why another user's line is not imported."""
    if is_account(user):
        return f"It is for the user {quoted(user)}. Import the file as that user too, into their store."
    return f"It is for the user {quoted(user)}, who has no account here. {_HAS_NO_USER}"


def current_user() -> str:
    """By the process's id, since USER and LOGNAME can say anything."""
    if sys.platform == "win32":
        return getpass.getuser()
    import pwd

    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:  # a container's user often has no name
        return str(os.geteuid())


@lru_cache(maxsize=1024)
def is_account(name: str) -> bool:
    if sys.platform == "win32" or name == current_user():
        return name == current_user()
    import pwd

    try:
        return bool(pwd.getpwnam(name))
    except KeyError:
        return False


def _seeming_user(entry: Entry) -> str | None:
    words = entry.command.split(maxsplit=2)
    if len(words) < 2 or not _NAME.fullmatch(words[0]) or words[1][0] in "-<>|&;#'\"":
        return None
    first, second = words[:2]
    if _is_program(first, _path(entry)):
        return first if is_account(first) and "/" in second and _is_program(second, "") else None
    return first if is_account(first) or "/" in second or _is_program(second, _path(entry)) else None


def _is_plainly_user(entry: Entry, word: str) -> bool:
    runs = _is_program(entry.command.split()[1], _path(entry))
    return word == "root" or (is_account(word) and runs and not _is_program(word, _path(entry)))


def _path(entry: Entry) -> str:
    return entry.env.get("PATH", PATH)


@lru_cache(maxsize=1024)
def _is_program(word: str, path: str) -> bool:
    return bool(_SHELL_WORDS.fullmatch(word) or shutil.which(word, path=path))
