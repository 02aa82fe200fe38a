"""A member of an enum, such as Django's choices, is the text or the number that it stands for."""

from enum import IntEnum, StrEnum

import duebook


class Name(StrEnum):
    ACME = "acme"


class Number(IntEnum):
    ONE = 1


def test_members_are_stored_and_found_as_their_values(location):
    with duebook.open(location) as book:
        for key in (None, None, Name.ACME):  # on PostgreSQL, by each way of adding
            book.add("work", every="1h", owner=Name.ACME, lock=Name.ACME, queue=Name.ACME, key=key)
        book.set_queue(Name.ACME, concurrency=Number.ONE)
        assert [each.owner for each in book.schedules(owner="acme")] == ["acme"] * 3
        assert len(book.schedules(owner=Name.ACME, limit=Number.ONE)) == 1
        assert book.schedule(Number.ONE).id == 1
        assert book.trigger(Number.ONE).id == book.fires(queue=Name.ACME)[0].id == 1
        assert book.check() == []
