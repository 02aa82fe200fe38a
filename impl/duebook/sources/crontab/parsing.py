"""Reads a crontab as cron does, and accounts for every line. Nothing is run or stored."""

import re

import attrs

from duebook.errors import Refused, quoted
from duebook.time.cron.rule import parse_cron
from duebook.time.zones import parse_zone

MAX_CRONTAB_CHARS = 1_000_000
MAX_CRONTAB_LINES = 10_000
MAX_CRONTAB_SETTINGS = 200

_BLANKS = " \t\N{NO-BREAK SPACE}"
_GAP = re.compile(f"[{_BLANKS}]+")
_SETTING = re.compile(rf"""(["']?)([A-Za-z_][\w.-]*)\1[{_BLANKS}]*=(.*)""", re.ASCII)
_QUOTED = re.compile(r""""([^"]*)"|'([^']*)'""")
_NOT_TEXT = re.compile("[\0\r\ud800-\udfff]")
_USER = re.compile(r"\w[\w.@$-]*")
_DAY_NAME = "(?:SUN|MON|TUE|WED|THU|FRI|SAT)"
_TIME_FIELD = re.compile(rf"[*?].*|[0-9][0-9,/-]*|{_DAY_NAME}|(?i:{_DAY_NAME}(?:[,-]{_DAY_NAME})+)")
_ESCAPE_OR_PERCENT = re.compile(r"(\\.|%)")
_NO_MAIL = "has no effect: output is kept with the fire, not mailed. Read it with duebook logs."
_SETTING_WARNINGS = {
    "MAILTO": f"MAILTO {_NO_MAIL}",
    "MAILFROM": f"MAILFROM {_NO_MAIL}",
    "RANDOM_DELAY": "RANDOM_DELAY has no effect. Give the schedule a jitter instead.",
    "TZ": "TZ reaches the command only. To move the times to that zone, set CRON_TZ.",
}


@attrs.frozen
class Entry:
    """A line that schedules a command. `zone` is the CRON_TZ in force, and `env` every setting above it."""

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
        if words[0].lower() == "@reboot":
            why = "@reboot has no time. Start this command from the system's service manager instead."
            self.crontab.skipped.append(Remark(number, why))
            return
        if len(words) > 4 and words[4].startswith(("/", "~", "$", ".")):
            raise _bad("The line has four time fields. Write minute, hour, day of month, month and weekday.")
        cron = parse_cron(" ".join(words[:time_fields]), "UTC", "The rule").expression
        user, rest = self._user_and_rest("".join(words[time_fields:]))
        command, stdin = _command_and_stdin(rest)
        if not command.strip(_BLANKS):
            raise _bad(f"The line has no command. Write one after the {'user' if self.system else 'time'}.")
        if command.startswith("-"):
            raise _bad(f"The command {quoted(command)} starts with an option for cron itself. Remove it.")
        if doubt := _doubt(rest, command, stdin, self.system):
            self.crontab.warnings.append(Remark(number, doubt))
        if not self.zone_is_bad:
            self.crontab.entries.append(Entry(number, cron, command, self.zone, dict(self.env), user, stdin))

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
                "Write it like: 0 9 * * * root /usr/bin/report."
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


def _doubt(written: str, command: str, stdin: str | None, system: bool) -> str | None:
    """Why cron would not run this line as its writer meant."""
    if "%" in _ESCAPE_OR_PERCENT.findall(written) and (stdin is None or _looks_cut(command, stdin)):
        return (
            f"A bare % ends the command at {quoted(command[-40:])}, and the rest becomes its input. "
            "Write \\% for a percent sign."
        )
    if stdin is None and (len(command) - len(command.rstrip("\\"))) % 2:
        return "The line ends in a backslash, but cron does not join lines. Write the command on one line."
    if "\N{NO-BREAK SPACE}" in command:
        return "The command holds a no-break space, at which the shell does not split. Type a plain space."
    if not system and _GAP.split(command, maxsplit=1)[0] == "root":
        return "The command starts with root, which looks like a user. For a system crontab, add --system."
    return None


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
