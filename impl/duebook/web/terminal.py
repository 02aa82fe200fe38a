"""Output that was written for a terminal, as the text that the terminal would be left showing."""

import re

_CONTROL = re.compile(
    r"\x1b\[(?P<count>[0-9;:?<=>]{0,60})[ -/]{0,2}(?P<code>[@-~])"  # colours, and moves of the cursor
    r"|\x1b\][^\x07\x1b\n]{0,2000}(?:\x07|\x1b\\)"  # titles and links
    r"|\x1b[()][0-9A-Z]|\x1b[78=>]|\x07|(?P<key>[\r\n\x08])"
)


def as_shown(output: str) -> str:
    """Colours are dropped, and a line that was drawn many times, such as a progress bar, is shown as it ended."""
    lines: list[list[str]] = [[]]
    row = column = at = 0
    for control in _CONTROL.finditer(output + "\r"):
        text, at = output[at : control.start()], control.end()
        lines[row][column : column + len(text)] = text
        column += len(text)
        code, count = control["key"] or control["code"], control["count"] or ""
        if code == "\n":
            row, column = row + 1, 0
            if row == len(lines):
                lines.append([])
        elif code in ("\r", "G"):
            column = 0
        elif code == "\x08":
            column = max(column - 1, 0)
        elif code in ("A", "F"):
            row, column = max(row - (int(count) if count.isdigit() else 1), 0), 0
        elif code == "K":
            del lines[row][0 if count in ("1", "2") else column :]
    return "\n".join(map("".join, lines))
