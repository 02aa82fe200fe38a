import json
import os

import pytest

from duebook.errors import Refused
from duebook.work.command import Command
from duebook.work.environment import without_password

HERE = os.path.abspath(os.sep)


def test_a_command_survives_json():
    command = Command(["printf", "%s", "a b'; $(c)\n", "", "\udcff"], HERE, {"B": "", "A": "é"}, "in\0", True)
    assert Command.from_json(json.loads(json.dumps(command.to_json()))) == command


def test_the_order_of_settings_does_not_change_the_payload():
    one, other = (Command(("ls",), HERE, dict.fromkeys(names, "1")) for names in ("AB", "BA"))
    assert json.dumps(one.to_json()) == json.dumps(other.to_json())


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"argv": []}, "must list a program"),
        ({"argv": [""]}, "must list a program"),
        ({"argv": "ls -l"}, "must list a program"),
        ({"argv": ["ls", 1]}, "command 1 must be text"),
        ({"argv": ["l\0s"]}, "NUL"),
        ({"argv": ["\ud800"]}, "surrogate"),
        ({"argv": ["x" * 131_072]}, "The most is 131,071"),
        ({"argv": ["x" * 100_000] * 3}, "The most is 262,144"),
        ({"cwd": "relative"}, "absolute"),
        ({"env": {"A=B": "1"}}, "env name"),
        ({"env": {"A": 1}}, "must be text"),
        ({"env": ["A=1"]}, "must map"),
        ({"stdin": "x" * 300_000}, "stdin"),
        ({"sandbox": "no"}, "true or false"),
    ],
)
def test_a_bad_command_is_refused_with_the_reason(change, said):
    with pytest.raises(Refused, match=said):
        Command.from_json({"argv": ["ls"], "cwd": HERE, **change})


@pytest.mark.parametrize(
    ("location", "bare"),
    [
        ("postgresql://app:s3%40cret@db/jobs", "postgresql://app@db/jobs"),
        ("postgres://db/jobs?password=s3%40cret", "postgres://db/jobs"),
        ("postgres://db/jobs?password=s3%40cret&user=app", "postgres://db/jobs?user=app"),
        ("postgresql://app@db/jobs", "postgresql://app@db/jobs"),
    ],
)
def test_every_setting_that_holds_the_stores_password_loses_it(location, bare):
    env = {
        "DUEBOOK_STORE": location,
        "PGPASSWORD": "s3@cret",
        "DATABASE_URL": "postgresql+psycopg://app:s3%40cret@db/other",
        "DSN": "host=db password='s3@cret'",
        "LANG": "C",
    }
    assert without_password(env, location, env) == {"DUEBOOK_STORE": bare, "LANG": "C"}


@pytest.mark.parametrize("location", ["/data/app.db", "postgresql://app:postgres@db/jobs"])
def test_other_passwords_and_chance_matches_are_kept(location):
    env = {"PGPASSWORD": "another", "PATH": "/opt/postgres/bin", "PGDATA": "/var/lib/postgresql"}
    assert without_password(env, location, env) == env


def test_the_store_is_still_named_when_its_password_is_also_its_user():
    env = {"DUEBOOK_STORE": "postgresql://reporting_app:reporting_app@db/jobs"}
    kept = without_password(env, env["DUEBOOK_STORE"], env)
    assert kept == {"DUEBOOK_STORE": "postgresql://reporting_app@db/jobs"}


def test_a_short_password_in_a_path_or_a_name_costs_no_setting():
    kept = {"CONF": "/srv/app/conf.toml", "VIRTUAL_ENV": "/srv/app/.venv", "PGDATABASE": "app"}
    env = kept | {"DB_PASSWORD": "app", "DATABASE_URL": "postgresql://app:app@db/app"}
    assert without_password(env, env["DATABASE_URL"], env) == kept
