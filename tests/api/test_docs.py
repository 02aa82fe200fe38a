import pytest

from duebook.options import ADD_OPTIONS
from duebook.sources.folder.cron import CRON_OPTIONS
from support.docs import ROOT, run_examples


@pytest.mark.parametrize(("page", "examples"), [("docs/python.md", 7), ("docs/migrating.md", 9)])
def test_the_examples_run(page, examples, tmp_path):
    assert run_examples(page, tmp_path) == examples


def test_the_reference_names_every_option():
    page = (ROOT / "docs/python.md").read_text(encoding="utf-8")
    assert [option for option in (*ADD_OPTIONS, *CRON_OPTIONS) if f"`{option}`" not in page] == []
