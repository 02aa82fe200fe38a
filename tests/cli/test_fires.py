"""`duebook fires` with filters."""

import pytest

import duebook
from support.watching import broken, fine


@pytest.fixture
def book(cli):
    clock = duebook.ManualClock("2020-03-02T07:10Z")
    with duebook.open(cli.store, clock=clock) as book:
        book.defer(broken, arguments={"text": "old"}, queue="billing")
        book.run_due()
        clock.advance("2d")
        book.defer(broken, arguments={"text": "new"})
        book.run_due()
        book.defer(fine, queue="billing")
        book.run_due()
        yield book


@pytest.mark.parametrize(
    ("flags", "ids"),
    [
        (["--state", " FAILED "], [2, 1]),
        (["--state", "canceled"], []),
        (["--task", " watched_fine ", "--state", "", "--since", " "], [3]),
        (["--queue", "billing", "--state", "failed"], [1]),
        (["--queue", "default"], [2]),
        (["--since", "2020-03-03"], [3, 2]),
        (["--since", "1d ago"], []),
        (["--since", "yesterday"], []),
        (["--since", "36500d", "--outstanding"], [2, 1]),
    ],
)
def test_filters_are_read_as_people_write_them(cli, book, flags, ids):
    assert [fire["id"] for fire in cli.json("fires", *flags)] == ids


def test_each_fire_names_its_work_and_what_it_waits_for(cli, book):
    book.pause_all()
    book.trigger(book.add(duebook.Job(["echo", "a b"]), every=60))
    listed = cli.ok("fires")
    assert "watched_broken(text='old')" in listed and "echo 'a b'" in listed
    assert "waits for the maintenance of all queues" in listed and "waits for the" in cli.ok("show", 4)
    assert cli.json("fires", 1)[0]["arguments"] == {"text": "old"}


def test_a_bad_filter_is_refused_by_its_flag(cli, book):
    assert "--state 'broken'" in cli.refused("fires", "--state", "broken")
    assert "--since 'teatime'" in cli.refused("fires", "--since", "teatime")
    assert "neither a length" in cli.refused("fires", "--since", "2020")


def test_a_slip_in_a_name_is_pointed_out(cli, book):
    for command, meant in [
        (["fires", "--task", "Watched_Broken"], "watched_broken"),
        (["retry", "--task", "shop.tasks.watched_broken"], "watched_broken"),
        (["dismiss", "--queue", "biling"], "billing"),
        (["pause", "--queue", "Billing"], "billing"),
    ]:
        assert f"Did you mean {meant}?" in cli.run(*command).err
    assert cli.run("fires", "--queue", "billing", "--state", "running").err == ""
    assert cli.run("pause", "--queue", "reports").err == ""


def test_a_filter_that_is_given_twice_is_refused_and_not_half_obeyed(cli, book):
    assert "both 'billing' and 'default'" in cli.refused("retry", "--queue", "billing", "--queue", "default")
    assert len(cli.json("fires", "--state", "failed", "--state", "failed", "--state", "")) == 2


def test_fires_may_be_listed_with_commas(cli, book):
    assert "no fire '1,002'" in cli.refused("dismiss", "1,002")
    assert cli.json("dismiss", "1,", "#2") == {"dismissed": 2}
    assert len(cli.json("retry", "1,2")) == 2


def test_a_key_stands_for_its_schedule(cli, book):
    nightly = book.add(broken, every="1d", key="nightly")
    assert cli.json("pause", "nightly")["id"] == cli.json("show", " nightly")["id"] == nightly.id
    assert cli.json("fires", "nightly") == cli.json("fires", nightly.id)
    assert cli.json("retry", "--schedule", "nightly") == []
    assert "no schedule 'weekly'" in cli.refused("delete", "weekly")


def test_a_day_is_asked_about_by_its_first_occurrence(cli, book):
    daily = book.add(fine, cron="0 9 * * *", tz="Asia/Tokyo")
    book.advance("2d")
    why = cli.json("show", daily.id, "--at", "2020-03-05")["why"]
    assert (why["at"], why["cause"]) == ("2020-03-05T00:00:00Z", "ran")
    assert cli.json("show", daily.id, "--at", "Yesterday")["why"]["cause"] == "overdue"
