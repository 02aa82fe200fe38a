"""A store of each released format opens whole, and its work goes on. The files in formats/ are never made anew."""

import json
import shutil
from pathlib import Path

import pytest

import duebook
from duebook.report.audit.whole import audit
from duebook.store.base import FORMAT_VERSION

FORMATS = Path(__file__).parent / "formats"


def listing(book):
    fires = book.fires(limit=None)
    return {
        "schedules": [schedule.to_json() for schedule in book.schedules(all=True)],
        "fires": [fire.to_json() for fire in fires],
        "events": book.events(limit=None),
        "output": {str(fire.id): text for fire in fires if (text := book.output(fire).decode())},
    }


def as_far_as(found, recorded):
    """A later release may add fields."""
    if isinstance(recorded, dict) and isinstance(found, dict):
        return {name: as_far_as(found.get(name), value) for name, value in recorded.items()}
    if isinstance(recorded, list) and isinstance(found, list):
        return [as_far_as(*pair) for pair in zip(found, recorded, strict=True)]
    return found


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def version(request):
    return request.param


@pytest.fixture
def old_store(location, version, request):
    if "://" in location:
        dump = (FORMATS / f"{version}.postgres.sql").read_text(encoding="utf-8")
        request.getfixturevalue("postgres_server").sql(dump.replace("SCHEMA_NAME", location.split("=")[-1]))
    else:
        shutil.copy(FORMATS / f"{version}.sqlite", location)
    return location


def test_it_opens_whole_and_its_work_goes_on(old_store, version):
    recorded = json.loads((FORMATS / f"{version}.json").read_text(encoding="utf-8"))
    for schedule in recorded["schedules"]:
        del schedule["rule_human"]  # a later release may word it better
    clock, greeted = duebook.ManualClock(recorded.pop("now")), []

    @duebook.task(name="format_greet")
    def greet(name):
        greeted.append(name)

    with duebook.open(old_store, clock=clock) as book:
        assert as_far_as(listing(book), recorded) == recorded
        assert audit(book._engine, payloads=True) == []

        assert book.add(greet, arguments={"name": "École"}, **MORNING).change == "unchanged"
        book.advance("1d")
        assert sorted(greeted) == ["later", "École"]
        with duebook.Inbox(book, "chat") as inbox, inbox.receive(timeout=5) as prompts:
            assert ["Stretch." in prompt.text for prompt in prompts] == [True]
        assert audit(book._engine, payloads=True) == []


@pytest.mark.parametrize("version", [1])
def test_a_view_that_stands_in_the_way_of_the_upgrade_is_named(postgres_url, postgres_server, version):
    schema = postgres_url.split("=")[-1]
    dump = (FORMATS / f"{version}.postgres.sql").read_text(encoding="utf-8")
    postgres_server.sql(dump.replace("SCHEMA_NAME", schema))
    postgres_server.sql(f"CREATE VIEW {schema}.my_report AS SELECT kind FROM {schema}.events")
    with pytest.raises(duebook.StoreError, match="the view my_report"):
        duebook.open(postgres_url)
    postgres_server.sql(f"DROP VIEW {schema}.my_report")
    with duebook.open(postgres_url) as book:
        assert book.events()


MORNING = {"cron": "0 9 * * *", "tz": "Asia/Shanghai", "key": "morning", "owner": "ann", "jitter": 30}
