"""The pages that no other area's tests run, and the links of all of them."""

import re
import subprocess
import sys

import pytest

import duebook
from duebook import values
from duebook.process import paths
from duebook.work import command, encoding
from support.docs import ROOT, run_examples

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "model/SPEC.md"]


@pytest.mark.parametrize("page", ["README.md", "docs/time.md"])
def test_the_examples_run(page, tmp_path):
    assert run_examples(page, tmp_path) >= 2


def test_the_demo_runs_a_schedule_to_its_end():
    demo = subprocess.run(
        [sys.executable, ROOT / "examples/first_schedule.py"], capture_output=True, text=True
    )
    assert re.search(r"is done; its fires: completed, completed, completed$", demo.stdout), demo.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]


def nested(depth):
    return {"a": nested(depth - 1)} if depth > 1 else {}


@pytest.mark.parametrize(
    ("stated", "limit", "plan"),
    [
        ("32,000 characters", values.MAX_PROMPT, lambda n: duebook.Prompt("s", "x" * n)),
        ("nested 64 deep", encoding.MAX_NESTING, lambda n: duebook.Plan("t", after=1, arguments=nested(n))),
        ("1 MiB as JSON", 2**20, lambda n: duebook.Plan("t", after=1, arguments={"a": "x" * (n - 8)})),
        ("500 characters", values.MAX_NAME, lambda n: duebook.Plan("t", after=1, key="k" * n)),
        ("input | 256 KiB", command.MAX_STDIN_BYTES, lambda n: duebook.Job("cat", stdin="x" * n)),
        ("folder | 4,096 characters", paths.LONGEST_PATH, lambda n: duebook.Job("ls", cwd=("/a" * n)[:n])),
        ("at once | 10,000", 10_000, lambda n: duebook.upcoming("* * * * *", n=n)),
    ],
)
def test_a_stated_limit_is_allowed_and_one_more_is_refused(stated, limit, plan):
    assert stated in (ROOT / "docs/limits.md").read_text(encoding="utf-8")
    plan(limit)
    with pytest.raises(duebook.Refused):
        plan(limit + 1)
