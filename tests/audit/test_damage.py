"""Each kind of damage to a store with a little of everything is caught."""

import re

import pytest

import duebook
from duebook.core.records import Holder, Offer
from duebook.report.audit import whole as audit_module
from duebook.report.audit.whole import audit
from support import events


@duebook.task
def tick_for_audit():
    pass


def fill(location):
    """1 recurs and has run; 2 skipped an outage; 3 is done; 4 expired with a notice; 5 runs, and waits behind that."""
    clock = duebook.ManualClock()
    book = duebook.open(location, clock=clock)
    book.add(tick_for_audit, every="1m", duration="9d")
    book.add(tick_for_audit, cron="*/5 * * * *", missed="skip")
    book.add(tick_for_audit, after="1m")
    book.add(duebook.Prompt("s", "hi"), every="2m", duration="3m")
    book.advance("12m")
    clock.advance("11m")
    book.advance("3m")
    for _ in range(2):
        book.trigger(book.add("elsewhere", every="1h", key="k"))
    offer = Offer({"elsewhere": 1}, None, 1, {}, 5)
    book._engine.step(Holder("w"), 60_000, probe=lambda holder: "unknown", offer=offer)
    return book


def event(kind, schedule=1):
    return f"id = (SELECT max(id) FROM events WHERE kind = '{kind}' AND schedule_id = {schedule})"


A_FIRE = "id = (SELECT max(id) FROM fires WHERE schedule_id = 1)"
DAMAGE = [
    ("unreadable", "UPDATE schedules SET terms = 'x' WHERE id = 1"),
    ("unreadable", "UPDATE schedules SET payload = '[' WHERE id = 1"),
    ("unreadable", "UPDATE schedules SET anchor = 9000000000000000000 WHERE id = 2"),
    ("unreadable", "UPDATE fires SET action = '{}' WHERE state = 'running'"),
    ("unreadable", f"UPDATE events SET rare = '[' WHERE {event('started')}"),
    ("unreadable", f"UPDATE events SET kind = 'x' WHERE {event('started')}"),
    ("unreadable", "UPDATE log SET events = '[' WHERE id = (SELECT max(id) FROM log)"),
    ("unreadable", "UPDATE log SET events = '[[7]]' WHERE id = 1"),
    ("derived", "UPDATE schedules SET next = next + 1 WHERE id = 2"),
    ("derived", "UPDATE schedules SET wake = NULL WHERE id = 1"),
    ("derived", "UPDATE schedules SET open = 0 WHERE id = 5"),
    ("derived", "UPDATE schedules SET open_from = 9999 WHERE id = 5"),
    ("derived", "UPDATE fires SET lane = 'task/default/elsewhere' WHERE lane = 'held'"),
    ("derived", f"UPDATE fires SET lane = 'held' WHERE {A_FIRE}"),
    ("derived", "UPDATE sessions SET hosts = 1"),
    ("derived", "UPDATE holders SET suspect = 1"),
    ("derived", "INSERT INTO events (id, at, kind) VALUES (99999, 0, 'joined')"),
    ("I1", "UPDATE schedules SET state = 'active' WHERE id = 3"),
    ("I1", "UPDATE schedules SET state = 'paused', next = NULL WHERE id = 1"),
    ("I1", "UPDATE schedules SET state = 'zombie' WHERE id = 1"),
    ("I1", f"UPDATE fires SET state = 'failed' WHERE {A_FIRE}"),
    ("I1", f"UPDATE fires SET state = 'zombie' WHERE {A_FIRE}"),
    ("I1", f"UPDATE events SET kind = 'lost' WHERE {event('started')}"),
    ("I2", f"UPDATE events SET at = at - 1 WHERE {event('started')}"),
    ("I2", f"UPDATE events SET at = at - 1 WHERE {event('made')}"),
    ("I2", f"UPDATE fires SET due = due - 1 WHERE {A_FIRE}"),
    ("I2", f"UPDATE fires SET started = due - 1 WHERE {A_FIRE}"),
    ("I3", "UPDATE schedules SET cursor = cursor - 60000 WHERE id = 1"),
    ("I3", f"""UPDATE events SET rare = '{{"first": 0, "occurrences": 1}}' WHERE {event("made")}"""),
    (
        "I4",
        "UPDATE schedules SET cursor = cursor + 60000, next = next + 60000, wake = wake + 60000 WHERE id = 1",
    ),
    ("I4", f"UPDATE events SET rare = NULL WHERE {event('skipped', 2)}"),
    ("I4", f"UPDATE fires SET count = 2 WHERE {A_FIRE}"),
    ("I5", "DELETE FROM holders"),
    ("I5", f"UPDATE events SET attempt = 2 WHERE {event('completed')}"),
    ("I6", "UPDATE holders SET until = granted - 1"),
    ("I7", "UPDATE schedules SET end_at = cursor WHERE id = 1"),
    ("I7", "UPDATE events SET reason = 'alarm' WHERE reason = 'notice'"),
    ("I8", "UPDATE schedules SET session = 'other' WHERE id = 4"),
    (
        "I8",
        "UPDATE fires SET state = 'running', way = 'handover', holder = 'w', lane = '@w' WHERE kind = 'notice'",
    ),
    ("I9", "UPDATE schedules SET terms = replace(terms, 'skip', 'latest') WHERE id = 2"),
    ("I10", "UPDATE fires SET lane = NULL WHERE lane = 'held'"),
    ("I10", "UPDATE schedules SET satisfied = 1 WHERE id = 1"),
    ("I11", f"DELETE FROM events WHERE {event('started')}"),
    ("I11", f"DELETE FROM events WHERE {event('ended', 3)}"),
    ("I11", "DELETE FROM events"),
    ("I11", f"UPDATE fires SET unlogged = 1 WHERE {A_FIRE}"),
    ("I12", "UPDATE fires SET lock = 'other' WHERE state = 'running'"),
    ("I12", f"UPDATE fires SET metered = 1 WHERE {A_FIRE}"),
    ("I10", "UPDATE fires SET lane = 'in line', lock = 'free' WHERE lane = 'held'"),
    ("I1", f"UPDATE fires SET killed = 1 WHERE {A_FIRE}"),
    ("I1", "UPDATE fires SET handled = 'retried' WHERE lane = 'held'"),
    ("I1", "UPDATE schedules SET state_before = 'active' WHERE id = 1"),
    ("I1", f"UPDATE events SET kind = 'sealed' WHERE {event('created')}"),
    (
        "I9",
        """UPDATE schedules SET terms = replace(terms, '"every_ms"', '"max_late_ms":1,"every_ms"') WHERE id = 1;"""
        f"UPDATE fires SET due = due - 5 WHERE {A_FIRE}",
    ),
    ("P2", "UPDATE fires SET action = replace(action, 'elsewhere', 'old_name') WHERE lane = 'held'"),
    ("derived", "UPDATE schedules SET line = 'other/1000' WHERE id = 1"),
    ("derived", f"UPDATE fires SET outstanding = 1 WHERE {A_FIRE}"),
    ("derived", "UPDATE sessions SET resuming = 1"),
    ("derived", f"UPDATE fires SET task_key = 7 WHERE {A_FIRE}"),
    ("unreadable", "UPDATE schedules SET payload = '#900:gone' WHERE id = 1"),
    ("unreadable", "INSERT INTO payloads VALUES (1, '#900:other', '{}')"),
    ("I11", f"DELETE FROM fires WHERE {A_FIRE}"),
    ("I11", "DELETE FROM schedules WHERE id = 3"),
    ("I11", "UPDATE schedules SET made = made + 1 WHERE id = 1"),
    ("I11", "UPDATE schedules SET last_event = NULL WHERE id = 2"),
    ("I11", f"UPDATE events SET previous = id WHERE {event('started')}"),
]


def damage(transaction, statement):
    (events.alter if re.search(r"(UPDATE|INTO|FROM) events", statement) else type(transaction).query)(
        transaction, statement
    )


def rules_broken(book):
    return {breach.rule for breach in audit(book._engine, payloads=True)}


@pytest.mark.parametrize(("rule", "statement"), DAMAGE)
def test_damage_is_caught(tmp_path, monkeypatch, rule, statement):
    monkeypatch.setattr(audit_module, "PAGE", 2)
    with fill(tmp_path / "duebook.db") as book:
        assert rules_broken(book) == set()
        book._engine.store.write(lambda transaction: damage(transaction, statement))
        assert rule in rules_broken(book)


def test_damage_is_caught_on_postgres(postgres_url):
    with fill(postgres_url) as book:
        assert rules_broken(book) == set()
        for rule in ("I6", "I4", "I2", "I11"):
            assert rule not in rules_broken(book)
            book._engine.store.write(lambda transaction, rule=rule: damage(transaction, dict(DAMAGE)[rule]))
            assert rule in rules_broken(book)


def test_a_damaged_page_is_caught(tmp_path):
    path = tmp_path / "duebook.db"
    with fill(path) as book:
        query = "SELECT (rootpage - 1) * page_size FROM sqlite_schema, pragma_page_size WHERE name = ?1"
        ((offset,),) = book._engine.store.read(lambda t: t.query(query, "fires_by_schedule"))
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(b"\xff" * 64)
    with duebook.open(path) as book:
        assert rules_broken(book) == {"integrity"}
