"""Following a path's links takes time by the square of its length, so a long one must never be followed."""

import os

import pytest

import duebook

HUGE = "/a" * 50_000


@pytest.mark.parametrize(
    ("code", "use"),
    [
        ("invalid_store", lambda book: duebook.open(HUGE)),
        ("invalid_file", lambda book: book.backup(HUGE)),
        ("invalid_command", lambda book: duebook.Job("ls", cwd=HUGE)),
        ("invalid_command", lambda book: duebook.Job("ls").replace(cwd=HUGE)),
        ("invalid_folder", lambda book: duebook.Tools(book, "s", cwd=HUGE)),
        ("invalid_folder", lambda book: duebook.Tools(book, "s", project=HUGE)),
        ("invalid_folder", lambda book: book.hosting.project(HUGE)),
    ],
)
def test_a_huge_path_is_refused_before_it_is_followed(code, use, tmp_path, monkeypatch):
    with duebook.open(tmp_path / "book.db") as book, monkeypatch.context() as patch:
        patch.setattr(os.path, "realpath", lambda *_, **__: pytest.fail("followed"))
        with pytest.raises(duebook.Refused, match="over 4,096 characters long") as refusal:
            use(book)
    assert refusal.value.code == code


def test_a_folder_that_reads_only_one_way_is_not_followed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PWD", os.getcwd())
    with monkeypatch.context() as patch:
        patch.setattr(os.path, "realpath", lambda *_, **__: pytest.fail("followed"))
        assert duebook.Job("ls", cwd="logs").command.cwd == os.path.abspath("logs")
