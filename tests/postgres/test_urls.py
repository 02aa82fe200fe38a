"""URLs, roles and databases as people give them. A password is never shown."""

import secrets
import traceback
from contextlib import closing

import pytest

import duebook
from duebook.store.postgres.url import parse_url
from support.postgres import free_port
from support.stores import add, once, operations


@pytest.mark.parametrize(
    ("url", "shown", "schema"),
    [
        ("postgresql://me:hunter2@db/app", "postgresql://me@db/app", "duebook"),
        ("POSTGRES://me:hu?nt#er%402@db:5/app?schema=Jobs", "postgresql://me@db:5/app?schema=Jobs", "Jobs"),
        (
            "postgresql://db/app?password=hunter2&user=a@b&sslpassword=x",
            "postgresql://db/app?user=a@b",
            "duebook",
        ),
        (
            "postgresql://[::1]:5,db:6/app?schema=&pass%77ord=hunter2",
            "postgresql://[::1]:5,db:6/app?schema=",
            "duebook",
        ),
        ("postgresql:///app?host=/run/postgresql", "postgresql:///app?host=/run/postgresql", "duebook"),
    ],
)
def test_a_url_is_shown_without_its_password(url, shown, schema):
    address = parse_url(url)
    assert (address.shown, address.schema) == (shown, schema)
    assert "hunter2" not in repr(address)


@pytest.mark.parametrize(
    "password", ["hunt@er2", "hunt/er2", "hunt%er2", "12/hunt?er2", "hunt\0er2", "hunter2"]
)
def test_no_part_of_a_password_is_in_an_error(password):
    with pytest.raises(duebook.Error) as failure:
        duebook.open(f"postgresql://me:{password}@127.0.0.1:{free_port()}/app")
    told = "".join(traceback.format_exception(failure.value))
    assert "hunt" not in told and "er2" not in told
    assert failure.value.code == ("store_unavailable" if password == "hunter2" else "invalid_store")


def test_a_wrong_password_is_named_and_not_shown(postgres_server):
    with pytest.raises(duebook.StoreError, match="password authentication failed") as failure:
        duebook.open(postgres_server.url.replace("secret-", "wrong-"))
    assert "wrong-" not in str(failure.value)


@pytest.mark.parametrize("schema", ['a"b', "a;b", "pg_temp", "x" * 64, "a%00"])
def test_a_schema_is_a_plain_name(postgres_server, schema):
    with pytest.raises(duebook.Refused, match="schema"):
        duebook.open(f"{postgres_server.url}?schema={schema}")


def test_a_job_and_its_workers_log_never_see_the_password(postgres_url, postgres_server, monkeypatch, caplog):
    monkeypatch.setenv("DUEBOOK_STORE", postgres_url)
    with duebook.open() as book, duebook.open() as elsewhere:
        book.add(duebook.Job("env; ps -o args= -p $$ -p $PPID; exit 1"), after=0, max_retries=0)
        book.run_due()
        seen = elsewhere.output(1).decode()
        assert "DUEBOOK_FIRE_ID=1" in seen
        assert postgres_server.password not in seen + repr(book) + caplog.text


def test_a_role_needs_only_a_schema_of_its_own(postgres_server):
    name = f"app_{secrets.token_hex(4)}"
    postgres_server.sql(f"CREATE ROLE {name} LOGIN PASSWORD '{postgres_server.password}'")
    postgres_server.sql(f"ALTER ROLE {name} SET default_transaction_isolation = serializable")
    postgres_server.sql(f"ALTER ROLE {name} SET synchronous_commit = off")
    url = f"{postgres_server.url.replace('tester', name)}?schema={name}"
    with pytest.raises(duebook.StoreError, match="permission denied"):
        duebook.open(url)
    postgres_server.sql(f"CREATE SCHEMA AUTHORIZATION {name}")
    with closing(operations(url)) as book:
        assert add(book, once()).id == 1
        settings = "SELECT current_setting('synchronous_commit'), current_setting('transaction_isolation')"
        assert book.store.write(lambda transaction: transaction.query(settings)) == [("on", "read committed")]


def test_a_database_that_cannot_hold_all_text_is_refused(postgres_server):
    postgres_server.sql("CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0")
    with pytest.raises(duebook.StoreError, match="LATIN1"):
        duebook.open(postgres_server.url.removesuffix("postgres") + "latin")
