import re

from support.docs import ROOT, run_examples


def test_the_examples_run(cli, tmp_path):
    assert run_examples("docs/operations.md", tmp_path, **cli.env) >= 5


def test_every_metric_and_problem_is_explained(cli):
    cli.ok("add", "--in", "1h", "--", "true")
    manual = (ROOT / "docs/operations.md").read_text()
    source = "".join((ROOT / "impl/duebook" / f).read_text() for f in ("report/problems.py", "cli/status.py"))
    names = re.findall(r"# TYPE duebook_(\w+)", cli.ok("metrics"))
    names += re.findall(r'Problem\(\s*"(\w+)",\s+"(?:failure|warning)"', source)
    assert [name for name in names if f"`{name}`" not in manual] == []
