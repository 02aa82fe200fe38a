"""Commands that read before they write, or that write several things, or that list very many."""

import pytest

import duebook
from duebook.core import transitions
from duebook.engine import paging
from duebook.engine.operations import Operations
from support.cli import Cli


@pytest.mark.parametrize(
    ("added", "mine", "theirs", "both"),
    [
        (
            ["--", "ls"],
            ["--sandbox"],
            {"action": duebook.Job(["pwd"])},
            {"command": ["pwd"], "sandbox": True},
        ),
        (["--session=s", "--prompt=a"], ["--steer"], {"prompt": "b"}, {"prompt": "b", "delivery": "steer"}),
    ],
)
def test_an_edit_keeps_one_that_slips_in_just_before_it(cli, monkeypatch, added, mine, theirs, both):
    cli.ok("add", "--every", "1h", *added)
    edit = Operations.edit

    def overtaken(*arguments):
        monkeypatch.undo()
        with duebook.open(cli.store) as book:
            book.edit(1, **theirs)
        return edit(*arguments)

    monkeypatch.setattr(Operations, "edit", overtaken)
    assert both.items() <= cli.json("edit", 1, *mine).items()


@pytest.mark.parametrize(
    ("added", "later"),
    [
        (["--", "ls"], ["--", "pwd"]),
        (["--task=a"], ["--task=b"]),
        (["--session=s", "--prompt=a"], ["--prompt=b"]),
    ],
)
def test_a_timeout_can_be_cleared_and_stays_so(cli, added, later):
    cli.ok("add", "--every", "1h", "--timeout", "5m", *added)
    assert cli.json("edit", 1, "--clear", "timeout")["timeout_seconds"] is None
    assert cli.json("edit", 1, *later)["timeout_seconds"] is None


def test_an_import_that_cannot_cancel_its_old_lines_adds_no_new_ones(cli, tmp_path, monkeypatch):
    crontab = tmp_path / "crontab"
    crontab.write_text("0 1 * * * old\n")
    cli.ok("import", crontab)
    crontab.write_text("0 2 * * * new\n")

    def fail(*arguments):
        raise duebook.StoreUnavailable("store_unavailable", "The disk is full.")

    monkeypatch.setattr(transitions, "delete", fail)
    assert cli.run("import", crontab).code == 1
    assert [schedule["command"][-1] for schedule in cli.json("list")] == ["old"]


def test_json_listings_are_whole_and_in_order_across_pages(location, tmp_path, monkeypatch):
    monkeypatch.setattr(paging, "PAGE", 3)
    cli = Cli(location, tmp_path)
    with duebook.open(location) as book:
        ids = book.add_many(duebook.Plan("job", after=3600 + n * 5 % 7 * 60) for n in range(7))
        for n in range(14):
            book.trigger(ids[n % 2])
        book.delete(ids[3])
        for listed, expected in (
            (["list"], [schedule.to_json() for schedule in book.schedules()]),
            (["list", "--all"], [schedule.to_json() for schedule in book.schedules(all=True)]),
            (["fires"], [fire.to_json() for fire in book.fires()]),
            (["fires", ids[0]], [fire.to_json() for fire in book.fires(ids[0])]),
            (["events"], book.events()),
            (["events", ids[1]], book.events(ids[1])),
        ):
            assert len(expected) > 4
            assert cli.json(*listed) == expected
            assert cli.json(*listed, "--limit", 4) == expected[:4]
