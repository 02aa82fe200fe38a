import re

import pytest

from duebook.options import OPTIONS
from support.docs import ROOT, run_examples


@pytest.mark.parametrize(("page", "examples"), [("docs/python.md", 4), ("docs/migrating.md", 7)])
def test_the_examples_run(page, examples, tmp_path):
    assert run_examples(page, tmp_path) == examples


def test_the_reference_names_every_option():
    page = (ROOT / "docs/python.md").read_text(encoding="utf-8")
    assert [option for option in OPTIONS if not re.search(f"`{option}=?`", page)] == []
