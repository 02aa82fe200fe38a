"""What an upgrade from format 1 leaves. tests/store/test_formats.py checks that the store's work goes on."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from duebook.errors import StoreError
from duebook.report.audit.whole import audit
from support.postgres import in_new_schema
from support.stores import contents, operations

FORMATS = Path(__file__).parent / "formats"
LONG = '{"name":"' + "x" * 5000 + '"}'

SQLITE_SHAPE = """
    SELECT t.name, c.name, c.type, c."notnull", c.dflt_value, c.pk FROM sqlite_schema t, pragma_table_info(t.name) c
    WHERE t.type = 'table'
    UNION ALL SELECT name, replace(sql, ' IF NOT EXISTS', ''), 0, 0, 0, 0 FROM sqlite_schema WHERE type = 'index'"""
POSTGRES_SHAPE = """
    SELECT concat_ws(' ', table_name, column_name, data_type, is_nullable, column_default, collation_name)
    FROM information_schema.columns WHERE table_schema = current_schema()
    UNION ALL SELECT replace(indexdef, current_schema(), '') FROM pg_indexes WHERE schemaname = current_schema()"""


@pytest.fixture
def format_1(location, request):
    """Makes the store, after running these statements in it."""

    def make(*statements):
        if "://" in location:
            schema = location.split("=")[-1]
            dump = (FORMATS / "1.postgres.sql").read_text(encoding="utf-8").replace("SCHEMA_NAME", schema)
            script = ";".join([dump, f"SET search_path = {schema}", *statements])
            request.getfixturevalue("postgres_server").sql(script)
        else:
            shutil.copy(FORMATS / "1.sqlite", location)
            with closing(sqlite3.connect(location)) as file:
                file.executescript(";".join(statements))
        engine = operations(location)
        request.addfinalizer(engine.close)
        engine.set_fact("opened", "for writing")
        return engine

    return make


def test_it_has_the_tables_and_indexes_of_a_new_store(format_1, location, tmp_path):
    on_server = "://" in location
    with closing(
        operations(in_new_schema(location.split("?")[0]) if on_server else tmp_path / "new.db")
    ) as new:
        shapes = [
            set(engine.store.read(lambda t: t.query(POSTGRES_SHAPE if on_server else SQLITE_SHAPE)))
            for engine in (format_1(), new)
        ]
    assert shapes[0] == shapes[1]


def test_long_payloads_are_stored_once_and_a_waiting_fire_takes_its_schedules_action(format_1):
    engine = format_1(
        f"UPDATE schedules SET payload = '{LONG}' WHERE id = 1",
        f"UPDATE fires SET payload = '{LONG}' WHERE schedule_id = 1",
        "UPDATE fires SET payload = replace(payload, 'Stretch', 'Old words') WHERE schedule_id = 6",
    )
    assert [fire.payload for fire in engine.fires(1)] == [engine.schedule(1).payload] * 2 == [LONG] * 2
    assert len(contents(engine.store)["payloads"]) == 1
    assert "Stretch" in engine.fires(6)[0].payload
    assert audit(engine, payloads=True) == []


def test_what_had_ended_is_kept_for_the_full_time_and_can_come_back_unless_it_was_deleted(format_1):
    engine = format_1("UPDATE schedules SET key = 'done' WHERE id = 2")
    assert {fire.keep for fire in engine.fires(state="failed")} == {engine.limits().keep_failures_ms}
    assert engine.schedule(2).keep == engine.limits().keep_keys_ms
    assert [engine.schedule(id).sealed for id in (2, 5, 7)] == [False, True, False]
    assert engine.schedule(1).succeeded == engine.fires(1)[0].ended


def test_the_first_statement_of_a_format_1_transaction_fails(format_1):
    with pytest.raises(StoreError, match="limits"):
        format_1().store.read(lambda transaction: transaction.query("SELECT limits FROM store"))


@pytest.mark.parametrize("location", ["postgres"], indirect=True)
def test_every_table_has_a_primary_key_and_the_old_grants(format_1):
    lacking = """SELECT relname::text FROM pg_class WHERE relnamespace = current_schema()::text::regnamespace
        AND relkind = 'r' AND NOT (has_table_privilege('public', oid, 'SELECT')
            AND EXISTS (SELECT FROM pg_index WHERE indrelid = pg_class.oid AND indisprimary))"""
    tables = "store, marks, server_runs, schedules, fires, events, holders, sessions, output"
    assert format_1(f"GRANT SELECT ON {tables} TO PUBLIC").store.read(lambda t: t.query(lacking)) == []
