import os
import threading

import pytest

import duebook
from duebook.core.records import Offer
from duebook.store.backup import back_up
from support.watching import fine, idle_worker


def test_backups_taken_while_a_worker_runs_pass_check(location, cli, tmp_path):
    stop = threading.Event()
    with duebook.open(location) as book:
        book.add(fine, after=3600)

        def add():
            while not stop.wait(0.005):
                book.add_many(duebook.Plan(fine, after=0) for _ in range(7))

        adder = threading.Thread(target=add)
        with book.serving():
            adder.start()
            try:
                for n in range(3):
                    book.defer(fine).result(60)
                    cli.ok("backup", f"{n}.db", "--store", location)
            finally:
                stop.set()
                adder.join()
    for n in range(3):
        cli.ok("check", "--store", f"{n}.db")
        with duebook.open(tmp_path / f"{n}.db") as copy:
            assert (len(copy.schedules(all=True)) - 2 - n) % 7 == 0  # no batch is there in part


def test_a_restored_backup_has_no_ghost_worker_and_reruns_what_was_running(book, clock, tmp_path):
    schedule = book.add(fine, after=0)
    with idle_worker(book) as sweep:
        sweep(offer=Offer({fine.name: 1}, None, 1, {}, 1))
        back_up(book._engine.store, tmp_path / "copy.db")
        assert len(book.reader.status().workers) == 1
    with duebook.open(tmp_path / "copy.db", clock=clock) as copy:
        assert copy.reader.status().workers == []
        copy.tasks.include(fine)
        copy.run_due()
        assert [(fire.state, fire.attempt) for fire in copy.fires(schedule.id)] == [("completed", 2)]


def test_a_backup_is_one_private_file(book, tmp_path):
    (folder := tmp_path / "backups").mkdir()
    book.add(fine, after=60)
    back_up(book._engine.store, folder / "copy's ?#.db")
    assert [(file.name, file.stat().st_mode & 0o777) for file in folder.iterdir()] == [
        ("copy's ?#.db", 0o600)
    ]


def test_an_existing_file_is_replaced_only_by_force(cli, tmp_path):
    cli.ok("add", "--in", "1h", "--", "true")
    (tmp_path / "copy.db").write_text("precious")
    assert "--force" in cli.refused("backup", "copy.db")
    assert (tmp_path / "copy.db").read_text() == "precious"
    assert cli.json("backup", "copy.db", "--force")["bytes"] == (tmp_path / "copy.db").stat().st_size
    assert len(cli.json("list", "--store", "copy.db")) == 1


@pytest.mark.parametrize(
    "file",
    [
        "duebook.db",
        "duebook.db-wal",
        "soft",
        "hard",
        "open.db",
        "home",
        "absent/copy.db",
        "",
        "-",
        "postgres://a:pw@b",
    ],
)
def test_even_force_spares_the_store_a_database_in_use_and_what_is_no_file(cli, tmp_path, file):
    cli.ok("add", "--in", "1h", "--", "true")
    os.symlink(cli.store, tmp_path / "soft")
    os.link(cli.store, tmp_path / "hard")
    with duebook.open(tmp_path / "open.db"):
        assert "FILE" in cli.refused("backup", "--force", file)
    assert len(cli.json("list")) == 1


def test_a_mistyped_store_is_not_backed_up_over_a_good_copy(cli, tmp_path):
    assert "There is no store at" in cli.refused("backup", "--force", "copy.db", "--store", "typo.db")
    assert not (tmp_path / "typo.db").exists()


def test_a_failed_backup_leaves_the_old_one_and_no_litter(book, tmp_path, monkeypatch):
    (folder := tmp_path / "backups").mkdir()
    (folder / "copy.db").write_text("precious")

    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(duebook.StoreError, match="No space left"):
        back_up(book._engine.store, folder / "copy.db", replace=True)
    assert [(file.name, file.read_text()) for file in folder.iterdir()] == [("copy.db", "precious")]


def test_a_mistyped_schema_is_not_backed_up_over_a_good_copy(cli, tmp_path, postgres_url):
    (tmp_path / "copy.db").write_text("precious")
    assert "There is no store" in cli.refused("backup", "--force", "copy.db", "--store", postgres_url)
    assert (tmp_path / "copy.db").read_text() == "precious"


@pytest.mark.parametrize("source", ["emptied.db", "me:hunter2@db/app", "host=db password=hunter2"])
def test_what_is_no_store_is_neither_copied_nor_made_one(cli, tmp_path, source):
    (tmp_path / "emptied.db").touch()
    for words in (["backup", "copy.db", "--store", source], ["copy", source, "copy.db"]):
        refusal = cli.refused(*words)
        assert ("Give the path or" in refusal or "Give a file's path" in refusal, "hunter2" in refusal) == (
            True,
            False,
        )
    assert ((tmp_path / "emptied.db").read_bytes(), (tmp_path / "copy.db").exists()) == (b"", False)
