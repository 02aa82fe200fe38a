"""Reads a crontab as cron does, and accounts for every line. Nothing is run or stored."""

import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import quote

import attrs

from duebook.errors import Refused, quoted
from duebook.time.cron.dialects import beyond_field
from duebook.time.misspelled import Misspelled
from duebook.time.written import parse_rule
from duebook.time.zones import parse_zone

MAX_CRONTAB_CHARS = 1_000_000
MAX_CRONTAB_LINES = 10_000
MAX_CRONTAB_SETTINGS = 200
REBOOT = "@reboot"

_BLANKS = " \t\N{NO-BREAK SPACE}"
_GAP = re.compile(f"[{_BLANKS}]+")
_SETTING = re.compile(rf"""(["']?)([A-Za-z_][\w.-]*)\1[{_BLANKS}]*=(.*)""", re.ASCII)
_QUOTED = re.compile(r""""([^"]*)"|'([^']*)'""")
_NOT_TEXT = re.compile("[\0\r\ud800-\udfff]")
_USER = re.compile(r"\w[\w.@$-]*")
_DAY_NAME = "(?:SUN|MON|TUE|WED|THU|FRI|SAT)"
_TIME_FIELD = re.compile(rf"[*?].*|[0-9][0-9,/-]*|{_DAY_NAME}|(?i:{_DAY_NAME}(?:[,-]{_DAY_NAME})+)")
_ESCAPE_OR_PERCENT = re.compile(r"(\\.|%)")
_NO_USERS = "the file has no user column, leave out --system."
_CRONS_OWN = ("CRON_TZ", "HOME", "MAILTO", "PATH", "SHELL")
_SETTING_WARNINGS = {
    "CRON_TZ": "CRON_TZ moves the times below to that zone, as cronie does. Debian's and Ubuntu's cron ignores it: "
    "if the file is from there, remove the setting to keep the times that the lines had.",
    "MAILFROM": "MAILFROM has no effect. Give the sender as from= in the URL of duebook notify add.",
    "RANDOM_DELAY": "RANDOM_DELAY has no effect. Give the schedule a jitter instead.",
    "TZ": "TZ reaches the command only. To move the times to that zone, set CRON_TZ.",
}


@attrs.frozen
class Entry:
    """A command, and its rule or REBOOT. `zone` is the CRON_TZ in force, and `env` every setting above it."""

    line: int
    cron: str
    command: str
    zone: str | None
    env: dict[str, str]
    user: str | None
    stdin: str | None


@attrs.frozen
class Remark:
    line: int
    why: str


@attrs.frozen
class Crontab:
    """Lines count from 1. A line with a warning still takes effect."""

    entries: list[Entry] = attrs.Factory(list)
    skipped: list[Remark] = attrs.Factory(list)
    errors: list[Remark] = attrs.Factory(list)
    warnings: list[Remark] = attrs.Factory(list)


def parse_crontab(text: str, *, system: bool) -> Crontab:
    """A bad line goes into `errors`; only a text past a limit is refused. `system` means a user column."""
    reader = _Reader(system)
    for number, line in enumerate(_lines(text), 1):
        try:
            reader.read(number, line)
        except Refused as error:
            reader.crontab.errors.append(Remark(number, error.message))
    return reader.crontab


@attrs.define
class _Reader:
    system: bool
    crontab: Crontab = attrs.Factory(Crontab)
    env: dict[str, str] = attrs.Factory(dict)
    zone: str | None = None
    zone_is_bad: bool = False
    settings: int = 0

    def read(self, number: int, line: str) -> None:
        # A comment may be in any encoding, but a lone carriage return in one may hide the lines after it.
        if not line or (line.startswith("#") and "\r" not in line):
            return
        if bad := _NOT_TEXT.search(line):
            raise _bad(f"The line holds {quoted(bad[0])}. Save the file as UTF-8 with LF or CRLF line ends.")
        if setting := _SETTING.fullmatch(line):
            self._set(number, setting[2], _setting_value(setting[2], setting[3]))
        elif line[0] in "0123456789*@-?":
            self._schedule(number, line)
        else:
            raise _bad(
                f"{quoted(line)} is neither a setting nor a job. "
                "Write NAME=value, with no export, or five time fields and a command."
            )

    def _set(self, number: int, name: str, value: str) -> None:
        self.settings += 1
        if self.settings > MAX_CRONTAB_SETTINGS:
            raise _bad(f"A crontab can have at most {MAX_CRONTAB_SETTINGS} settings. Split the file.")
        self.env[name] = value
        if name not in _CRONS_OWN and name.upper() in _CRONS_OWN:
            why = f"Cron reads {name.upper()} only in capitals, so {name} is an ordinary variable."
            # No command has a use for it, and the lines below would be hours out.
            if name.upper() == "CRON_TZ":
                raise _bad(f"{why} Write CRON_TZ, or remove the line.")
            self.crontab.warnings.append(Remark(number, why))
        if name == "MAILTO" and value:
            self.crontab.warnings.append(Remark(number, _how_to_get_mail(value)))
        if value and name in _SETTING_WARNINGS and not (name == "TZ" and self.zone):
            self.crontab.warnings.append(Remark(number, _SETTING_WARNINGS[name]))
        if name == "CRON_TZ":
            # If it is refused, the lines below are still checked, but make no entries in a wrong zone.
            self.zone_is_bad = True
            self.zone = parse_zone(value, "CRON_TZ") if value else None
            self.zone_is_bad = False

    def _schedule(self, number: int, line: str) -> None:
        time_fields = 1 if line.startswith("@") else 5
        words = _GAP.split(line, maxsplit=time_fields)
        if len(words) > 4 and words[4].startswith(("/", "~", "$", ".")):
            raise _bad("The line has four time fields. Write minute, hour, day of month, month and weekday.")
        cron = self._rule(number, words[:time_fields])
        user, rest = self._user_and_rest("".join(words[time_fields:]))
        command, stdin = _command_and_stdin(rest)
        if not command.strip(_BLANKS):
            raise _bad(f"The line has no command. Write one after the {'user' if self.system else 'time'}.")
        if command.startswith("-") and self.system:
            raise _bad(f"The command {quoted(command)} starts with an option. Remove it, or if {_NO_USERS}")
        if command.startswith("-"):
            raise _bad(f"The command {quoted(command)} starts with an option for cron itself. Remove it.")
        self.crontab.warnings.extend(Remark(number, doubt) for doubt in _doubts(rest, command, stdin))
        if not self.zone_is_bad:
            self.crontab.entries.append(Entry(number, cron, command, self.zone, dict(self.env), user, stdin))

    def _rule(self, number: int, fields: list[str]) -> str:
        if fields[0].lower() == REBOOT:
            return REBOOT
        with suppress(Misspelled):
            if len(fields) == 5 and (readings := beyond_field(fields)):
                why = (
                    f"A step is longer than its field, so cron ran this line as '{readings[0]}', and so will Duebook. "
                    f"For even spacing, add it with --every {readings[1]} instead."
                )
                self.crontab.warnings.append(Remark(number, why))
                return readings[0]
        return parse_rule(" ".join(fields), "The rule").cron or ""

    def _user_and_rest(self, text: str) -> tuple[str | None, str]:
        word, *rest = _GAP.split(text, maxsplit=1)
        if _TIME_FIELD.fullmatch(word):
            raise _bad(
                f"{quoted(word)} looks like a sixth time field. Write five, with no seconds or year, "
                "and then the command."
            )
        if not self.system:
            return None, text
        if not _USER.fullmatch(word) or not rest:
            raise _bad(
                f"A system crontab needs a user and then a command after the time, not {quoted(text)}. "
                f"Write it like 0 9 * * * root /usr/bin/report, or if {_NO_USERS}"
            )
        return word, rest[0]


def _lines(text: str) -> list[str]:
    if not isinstance(text, str):
        raise _bad(f"The crontab {quoted(text)} is not text. Pass the file's contents as a string.")
    if len(text) > MAX_CRONTAB_CHARS or text.count("\n", 0, -1) >= MAX_CRONTAB_LINES:
        raise _bad(
            f"The crontab is too large. Split it into files of at most {MAX_CRONTAB_LINES:,} lines "
            f"and {MAX_CRONTAB_CHARS:,} characters."
        )
    return [_trimmed(line) for line in text.removeprefix("\N{BYTE ORDER MARK}").split("\n")]


def _trimmed(line: str) -> str:
    line = line.rstrip("\r").lstrip(_BLANKS)
    trimmed = line.rstrip(_BLANKS)
    # A blank after a backslash is part of the command's last word.
    return line[: len(trimmed) + 1] if trimmed.endswith("\\") else trimmed


def _setting_value(name: str, text: str) -> str:
    text = text.strip(_BLANKS)
    if not text.startswith(('"', "'")):
        return text
    if not _QUOTED.fullmatch(text):
        raise _bad(
            f"The value of {quoted(name)} starts with a quote. End it with the same quote, and no more."
        )
    return text[1:-1]


def _command_and_stdin(text: str) -> tuple[str, str | None]:
    """Each bare % is a line end, and what follows the first is the command's input."""
    meanings = {"%": "\n", "\\%": "%"}
    read = "".join(meanings.get(piece, piece) for piece in _ESCAPE_OR_PERCENT.split(text))
    command, _, stdin = read.partition("\n")
    return command, (stdin.removesuffix("\n") + "\n" if stdin else None)


def _doubts(written: str, command: str, stdin: str | None) -> Iterator[str]:
    """Why cron may not have run this line as its writer meant, or as it will run here."""
    if "%" in _ESCAPE_OR_PERCENT.findall(written) and (stdin is None or _looks_cut(command, stdin)):
        yield (
            f"A bare % ends the command at {quoted(command[-40:])}, and the rest becomes its input. "
            "Write \\% for a percent sign."
        )
    if stdin is None and (len(command) - len(command.rstrip("\\"))) % 2:
        yield "The line ends in a backslash, but cron does not join lines. Write the command on one line."
    if "\\\\" in command:
        yield (
            "The command has \\\\, which the shell will get as it is written, as under cronie. Debian's and Ubuntu's "
            "cron turns it into \\ first: if the file is from there, write one backslash for each pair."
        )
    if "\N{NO-BREAK SPACE}" in command:
        yield "The command holds a no-break space, at which the shell does not split. Type a plain space."


def _how_to_get_mail(addresses: str) -> str:
    to = ",".join(
        each if "@" in each else f"{each}@localhost" for each in addresses.replace(",", " ").split()
    )
    url = f"mailto://localhost?from=duebook@localhost&to={quote(to[:500], safe='@,', errors='replace')}"
    return (
        "MAILTO sends nothing by itself. To be mailed when a command fails, through this machine's mail server, run: "
        f"duebook notify add {shlex.quote(url)}. What a command prints is kept, not mailed: see duebook logs."
    )


def _looks_cut(command: str, stdin: str) -> bool:
    """Cut in a quote or bracket, in a date format, a URL escape or a percentage, or before a redirection."""
    return bool(
        command.count('"') % 2
        or command.count("'") % 2
        or command.count("`") % 2
        or command.count("(") > command.count(")")
        or command.count("{") > command.count("}")
        or command[-1] in "+=-_/:0123456789"
        or re.search("://|%|^[+]", _GAP.split(command)[-1])
        or re.search(r" (>|2>|\||&&)", stdin)
    )


def _bad(message: str) -> Refused:
    return Refused("invalid_crontab", message)
