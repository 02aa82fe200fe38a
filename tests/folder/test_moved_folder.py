"""Work that a folder's code has deferred is still served when the folder has moved."""

import subprocess
import sys

import pytest

import duebook

TASK = "import duebook\n\n@duebook.task\ndef send():\n    return __file__\n"


@pytest.mark.parametrize(
    ("name", "is_served"), [("shop", True), ("shop-0123abcd", True), ("billing", False), (None, False)]
)
def test_a_renamed_folder_that_keeps_its_name_runs_what_it_had_deferred(write, tmp_path, name, is_served):
    """`shop-0123abcd` is the name that a copy is told to take. Under any other it may be another application."""

    def run(folder, code):
        start = f"import duebook\nbook = duebook.open({str(tmp_path / 's.db')!r})\n"
        subprocess.run([sys.executable, "-c", start + code], cwd=folder, check=True)

    run(write("shop", {"tasks/mail.py": TASK}), "from tasks.mail import send\nbook.defer(send)")
    (tmp_path / "shop").rename(tmp_path / "store")
    run(
        write("store", {"duebook.toml": f'name = "{name}"'} if name else {}),
        "book.activate('.')\nbook.run_due()",
    )
    with duebook.open(tmp_path / "s.db") as book:
        assert [fire.state for fire in book.fires()] == ["completed" if is_served else "waiting"]
