"""Runs the examples of a page of the manual, in order, in one folder and on one store.

A `sh` block runs in a shell that stops at the first failure, and a `python` block as a program. A `python` block
whose first line is a comment such as `# tasks/report.py` is written to that file instead. A `console` block holds
commands after `$ ` and what they print, in which `...` stands for anything. A block after the line
`<!-- not run -->` is left out, and so is one in any other language.
"""

import doctest
import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]

_BLOCK = re.compile(r"^(<!-- not run.*-->\n+)?```(\w*)\n((?s:.*?))^```$", re.MULTILINE)
_FILE_NAME = re.compile(r"# ([\w./-]+\.py)\n")


def run_examples(page, folder, **env):
    """`page` is relative to the project, such as `docs/python.md`. Returns how many blocks were used."""
    folder = Path(folder)
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    env = os.environ | {"DUEBOOK_STORE": str(folder / "examples.db"), "TZ": "UTC", "PATH": path} | env

    def run(*command):
        done = subprocess.run(
            command, cwd=folder, env=env, input="", text=True, capture_output=True, timeout=120
        )
        assert done.returncode == 0, f"{page}:\n{command[-1]}\n{done.stdout}{done.stderr}"
        return done.stdout

    blocks = _BLOCK.findall((ROOT / page).read_text(encoding="utf-8"))
    used = [
        (kind, text)
        for left_out, kind, text in blocks
        if not left_out and kind in ("sh", "python", "console")
    ]
    for kind, text in used:
        if kind == "sh":
            run("sh", "-ec", text)
        elif kind == "console":
            for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE):
                printed = run("sh", "-ec", f"exec 2>&1; {command}")
                flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
                assert doctest.OutputChecker().check_output(shown, printed, flags), (
                    f"{page}: {command}\n{printed}"
                )
        elif named := _FILE_NAME.match(text):
            (folder / named[1]).parent.mkdir(parents=True, exist_ok=True)
            (folder / named[1]).write_text(text, encoding="utf-8")
        else:
            run(sys.executable, "-c", text)
    assert used, f"{page} has no example"
    return len(used)
