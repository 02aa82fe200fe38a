"""A claim that cites an experiment can be followed to its result, and rerun."""

import ast
import re

import pytest
from click.testing import CliRunner

from duebook_fuzz.cli import main
from duebook_fuzz.commands import experiment
from support.docs import ROOT

CITING = ("*.md", *(f"{top}/**/*" for top in ("docs", "model", "impl", "fuzz", "experiments", "benchmarks")))
CITING += ("examples/**/*", "tests/**/*", ".ci/*")
HEADING = re.compile(r"^## EXP-(\d+)\b", re.MULTILINE)


def cite(number):
    return f"EXP-{number}"


def gaps(root):
    """What is missing for each experiment that is cited, or has a section or a file."""
    files = experiment.experiment_files(root)
    cited = {number: path.name for number, path in files.items()}
    for path in (path for pattern in CITING for path in root.glob(pattern)):
        if path.is_file() and path.suffix != ".pyc":
            cited |= {int(number): path.name for number in re.findall(rb"\bEXP-(\d+)", path.read_bytes())}
    page = root / "EXPERIMENTS.md"
    sections = set(map(int, HEADING.findall(page.read_text(encoding="utf-8")))) if page.exists() else set()
    found = []
    for number, where in sorted(cited.items()):
        if number not in sections:
            found.append(f"{cite(number)} ({where}) has no section")
        if number not in files or not is_a_program(files[number]):
            found.append(f"{cite(number)} ({where}) has no runnable file")
    return found


def is_a_program(path):
    try:
        body = ast.parse(path.read_bytes()).body
    except SyntaxError:
        return False
    return any(
        isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'" for node in body
    )


@pytest.fixture
def tree(tmp_path, monkeypatch):
    for folder in ("experiments", "model/duebook_model", "docs", "impl/deep"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "README.md").write_text(f"It is quick ({cite(7)}).")
    (tmp_path / "EXPERIMENTS.md").write_text(f"# Experiments\n\n## {cite(7)}: Speed\n")
    (tmp_path / "experiments/exp07_speed.py").write_text(
        "import pathlib, sys\n"
        "if __name__ == '__main__':\n"
        "    pathlib.Path('given').write_text(' '.join(sys.argv[1:]))\n"
        "    sys.exit('--fail' in sys.argv)\n"
    )
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_every_cited_experiment_has_a_section_and_a_runnable_file():
    assert gaps(ROOT) == []


@pytest.mark.parametrize("page", ["README.md", "docs/time.md", "model/SPEC.md", "impl/deep/code.py"])
def test_a_citation_of_nothing_is_found(tree, page):
    assert gaps(tree) == []
    (tree / page).write_text(f"# see {cite(70)}")
    assert [gap.split(" has ")[1] for gap in gaps(tree)] == ["no section", "no runnable file"]


@pytest.mark.parametrize("source", ["def main(): ...", "if __name__ == '__main__':"])
def test_a_file_that_would_run_nothing_is_found(tree, source):
    (tree / "experiments/exp07_speed.py").write_text(source)
    assert [gap.split(" has ")[1] for gap in gaps(tree)] == ["no runnable file"]


def test_a_mention_is_not_a_section(tree):
    (tree / "EXPERIMENTS.md").write_text(f"| Speed | {cite(7)} |")
    assert [gap.split(" has ")[1] for gap in gaps(tree)] == ["no section"]


@pytest.mark.parametrize("number", ["7", "07", cite(7), "exp07"])
def test_an_experiment_gets_its_arguments(tree, number):
    assert CliRunner().invoke(main, ["experiment", number, "--quick", "--help"]).exit_code == 0
    assert (tree / "given").read_text() == "--quick --help"


def test_a_failed_experiment_fails_the_command_from_any_folder_of_the_checkout(tree, monkeypatch):
    monkeypatch.chdir(tree / "docs")
    assert CliRunner().invoke(main, ["experiment", "7", "--fail"]).exit_code == 1
    assert (tree / "docs/given").exists()


@pytest.mark.parametrize("number", ["8", "seven", "../7"])
def test_an_unknown_experiment_is_refused_with_the_known_ones(tree, number):
    result = CliRunner().invoke(main, ["experiment", number])
    assert result.exit_code == 2
    assert "Give one of 7." in result.output


def test_outside_a_checkout_the_message_says_where_to_run_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    installed = tmp_path / "lib/site-packages/duebook_fuzz/commands/experiment.py"
    monkeypatch.setattr(experiment, "__file__", str(installed))
    result = CliRunner().invoke(main, ["experiment", "1"])
    assert result.exit_code == 2
    assert "in a checkout" in result.output
