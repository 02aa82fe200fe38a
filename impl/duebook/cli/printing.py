"""What commands print. Everything for people passes through here, so that users' text stays text."""

import json
import shutil
import sys
from collections.abc import Iterable, Sequence
from functools import cache

from duebook.errors import Refused
from duebook.report.inert import inert as inert

_GAP = "  "
_NARROWEST = 12


def one_line(text: str) -> str:
    return inert(text).replace("\n", "\\n").replace("\t", " ")


def say(text: str = "") -> None:
    print(inert(text))


def note(text: str) -> None:
    """A remark that is not part of the result, on stderr."""
    sys.stdout.flush()
    print(inert(text), file=sys.stderr)


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        note(f"Warning: {warning}")


def complain(message: str) -> None:
    print(f"Error: {inert(message)}", file=sys.stderr)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def print_json_list(items: Iterable[object]) -> None:
    """An array with an item to a line, written as the items come."""
    opening = "["
    for item in items:
        sys.stdout.write(f"{opening}\n  {json.dumps(item)}")
        opening = ","
    print("[]" if opening == "[" else "\n]")


def print_fields(fields: Iterable[tuple[str, object]]) -> None:
    """Names and values, a pair to a line. A value of None is left out."""
    given = [(name, str(value)) for name, value in fields if value is not None]
    width = max((len(name) for name, _ in given), default=0)
    for name, value in given:
        print(f"  {name:<{width}}{_GAP}{one_line(value)}")


def print_table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], *, cut: Sequence[str] = (), wrap: bool = False
) -> None:
    """A line a row. In a terminal, the columns named in `cut` are shortened until the table fits,
    or with `wrap` the last column goes on in further lines.

    rich's own tables take longer to import and lay out than all the rest of `duebook list`.
    """
    lines = [list(headings), *([one_line("" if cell is None else str(cell)) for cell in row] for row in rows)]
    widths = [max(map(_width, column)) for column in zip(*lines, strict=True)]
    if sys.stdout.isatty() and (cuttable := [headings.index(heading) for heading in cut]):
        room = shutil.get_terminal_size().columns - len(_GAP) * (len(widths) - 1)
        widths = [
            min(width, max(room, _NARROWEST)) if i in cuttable else width for i, width in enumerate(widths)
        ]
        while sum(widths) > room and widths[widest := max(cuttable, key=widths.__getitem__)] > _NARROWEST:
            widths[widest] -= 1
    elif sys.stdout.isatty() and wrap:
        room = shutil.get_terminal_size().columns - sum(widths[:-1]) - len(_GAP) * (len(widths) - 1)
        lines = [part for line in lines for part in _wrapped(line, max(room, _NARROWEST))]
    for line in lines:
        print(_GAP.join(map(_fitted, line, widths)).rstrip())


def _wrapped(line: list[str], room: int) -> list[list[str]]:
    import textwrap

    first, *rest = textwrap.wrap(line[-1], room, break_on_hyphens=False) or [""]
    return [[*line[:-1], first], *([""] * (len(line) - 1) + [part] for part in rest)]


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _fitted(text: str, width: int) -> str:
    if (spare := width - _width(text)) >= 0:
        return text + " " * spare
    if text.isascii():
        return text[: width - 1] + "…"
    from rich.cells import set_cell_size

    return set_cell_size(text, width - 1) + "…"


@cache
def local_zone() -> str:
    """The zone in which times are shown. Each is shown with its zone's name, so UTC will do if none is known."""
    from duebook.time.zones import host_zone

    try:
        return host_zone()
    except Refused:
        return "UTC"


def when(ms: int, now_ms: int, zone: str | None = None) -> str:
    """Such as `Mon 2027-03-01 09:00:00 CST (in 4 min)`, by default in local time."""
    from duebook.time.durations import format_relative
    from duebook.time.instants import format_human

    return f"{format_human(ms, zone or local_zone())} ({format_relative(ms - now_ms)})"


def brief_time(ms: int | None) -> str:
    """Local time for a table, whose heading comes from `time_heading`."""
    from duebook.time.instants import to_datetime

    return "" if ms is None else f"{to_datetime(ms, local_zone()):%Y-%m-%d %H:%M:%S}"


def time_heading(name: str) -> str:
    return f"{name} ({local_zone()})"
