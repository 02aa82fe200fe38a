"""The table of options is all that a door knows of them."""

import inspect
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import duebook
from duebook.options import ADD_OPTIONS, EDIT_OPTIONS, OPTIONS
from support.docs import ROOT

TRY_IT = """
import contextlib, io, json, pathlib
import duebook
from duebook.cli import main

def cli(*words):
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.suppress(SystemExit):
        main(["--store", "app.db", *words])
    return out.getvalue()

with duebook.open("app.db") as book:
    assert book.add("report", every=60, team="red").to_json()["team"] == "red"
    assert book.edit(1, label="other").to_json()["team"] == "red"
    assert json.loads(cli("edit", "1", "--team", "blue", "--json"))["team"] == "blue"
    assert ["Team", "blue"] in [line.split() for line in cli("show", "1").splitlines()]
    assert json.loads(cli("edit", "1", "--clear", "team", "--json"))["team"] is None
    assert json.loads(cli("add", "--in", "1h", "--team", "green", "--json", "--", "true"))["team"] == "green"
    for name, text in [
        ("tasks/report.py", "@duebook.task\\ndef report(): ..."),
        ("cron/daily.py", "daily = duebook.Cron('@daily', 'report', team='gold')"),
    ]:
        pathlib.Path("app", name).parent.mkdir(parents=True)
        pathlib.Path("app", name).write_text("import duebook\\n" + text)
    assert book.activate("app")[0].to_json()["team"] == "gold"
    try:
        book.add("report", every=60, team=7)
    except duebook.Refused as refusal:
        print(refusal)
"""


def test_the_manuals_one_row_makes_an_option_of_every_door(tmp_path):
    (row,) = re.findall(
        r"^team: .*", (ROOT / "docs/architecture.md").read_text(encoding="utf-8"), re.MULTILINE
    )
    table = shutil.copytree(Path(duebook.__file__).parent, tmp_path / "duebook") / "options.py"
    table.write_text(table.read_text().replace("    tz: Annotated", f"    {row}\n    tz: Annotated"))
    done = subprocess.run([sys.executable, "-c", TRY_IT], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.startswith("team 7 must be"), done.stderr


@pytest.mark.parametrize(
    ("call", "names"),
    [
        (duebook.Book.add, ADD_OPTIONS),
        (duebook.Plan, ADD_OPTIONS),
        (duebook.Book.defer, set(ADD_OPTIONS) - {"every", "cron", "exclude"}),
        (duebook.Book.edit, EDIT_OPTIONS),
    ],
)
def test_a_signature_lists_the_options(call, names):
    parameters = inspect.signature(call).parameters.values()
    assert {each.name for each in parameters if each.kind is not each.POSITIONAL_ONLY} == set(names)


@pytest.mark.parametrize("name", ["surface", "creator", "fields"])
def test_a_doors_own_keywords_are_no_options(name):
    with pytest.raises(duebook.Refused, match=f"no option {name}"):
        duebook.Plan("report", every=60, **{name: "x"})


def test_the_manual_names_every_flag():
    page = (ROOT / "docs/command-line.md").read_text(encoding="utf-8")
    assert [each.flag for each in OPTIONS.values() if f"`{each.flag} " not in page and each.flag] == []


def test_no_door_reaches_into_a_book():
    """Import-linter keeps them from importing the engine, but cannot see an attribute."""
    doors = [ROOT / "impl/duebook" / door for door in ("cli", "web", "agents", "frameworks")]
    files = [path for door in doors for path in door.rglob("*.py")]
    assert files and [path.name for path in files if "._engine" in path.read_text(encoding="utf-8")] == []
