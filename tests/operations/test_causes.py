"""A failure is found by its task's name, and the last line of its error says what went wrong."""

import asyncio

import pytest

import duebook
from duebook.report.events import last_line
from support.watching import broken


@duebook.task(max_retries=0)
async def fails_in_a_group():
    async def one():
        raise KeyError("account")

    async with asyncio.TaskGroup() as group:
        group.create_task(one())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("one line", "ValueError: one line"),
        ("no such table\n[SQL: SELECT 1]\n(Background at: a link)", "ValueError: no such table"),
        ("\n  indented\n  more", "ValueError: indented"),
        ("x" * 20_000, "ValueError: " + "x" * 488),
    ],
    ids=["plain", "several lines", "a blank line first", "too long to keep"],
)
def test_the_cause_is_the_type_and_the_first_line(book, text, cause):
    book.defer(broken, arguments={"text": text})
    book.run_due()
    (fire,) = book.fires()
    assert last_line(fire.error) == cause and fire.error.count("ValueError: one line") <= 1


def test_the_cause_of_a_group_is_its_first_exception(book):
    book.defer(fails_in_a_group)
    book.run_due()
    assert last_line(book.fires()[0].error) == "KeyError: 'account'"


def test_a_bare_name_finds_a_task_in_any_folder(book):
    names = ["send", "shop/send", "mail/send", "resend", "shop/resend", "send/other"]
    for queue in ("default", "fast"):
        for name in names:
            book.trigger(book.add(name, after="1d", queue=queue, lock="send"))

    def found(**filters):
        return sorted((names[(fire.id - 1) % 6], fire.id > 6) for fire in book.fires(**filters))

    assert found(task="send", queue="default") == [
        ("mail/send", False),
        ("send", False),
        ("shop/send", False),
    ]
    assert found(task="shop/send") == [("shop/send", False), ("shop/send", True)]
    assert found(task="resend", queue="fast") == [("resend", True), ("shop/resend", True)]
