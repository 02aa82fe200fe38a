"""`duebook import`."""

import os
import time

import pytest

import duebook
from duebook.sources.crontab.formats import current_user
from duebook.worker import boot
from support.cli import Cli

BACKUP, REPORT, SWEEP = "0 2 * * * backup\n", "30 9 * * 1-5 report\n", "*/5 * * * * sweep\n"


@pytest.fixture
def cli(tmp_path):
    return Cli(tmp_path / "app.db", tmp_path, HOME=str(tmp_path))


def load(cli, text, *options, file="tab"):
    if file != "-":
        with open(os.path.join(cli.cwd, file), "wb") as opened:
            opened.write(text if isinstance(text, bytes) else text.encode())
    return cli.run("import", file, *options, input=text)


def stored(cli):
    with duebook.open(cli.store) as book:
        shown = [schedule.to_json() for schedule in book.schedules()]
    return sorted((each["id"], each["cron"], each["command"][-1]) for each in shown)


def test_a_line_runs_as_cron_would_run_it(cli, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    text = f"""@daily pwd; echo "$0 $LOGNAME [$WHO] ${{PATH\\%\\%:*}}"; cat
WHO = ' me '
SHELL=/bin/bash
HOME={tmp_path}/elsewhere
PATH=/bin
@daily pwd; echo "$0 [$WHO] $PATH 5\\%"; cat%one%two
"""
    assert load(cli, text).code == 0
    with duebook.open(cli.store) as book:
        fires = [book.trigger(1), book.trigger(2)]
        book.run_due()
        assert [book.output(fire).decode() for fire in fires] == [
            f"{tmp_path}\n/bin/sh {current_user()} [] /usr/bin\n",
            f"{tmp_path}/elsewhere\n/bin/bash [ me ] /bin 5%\none\ntwo\n",
        ]


def test_the_zone_is_cron_tz_else_tz_else_the_hosts(tmp_path):
    cli = Cli(tmp_path / "app.db", tmp_path, TZ="Asia/Tokyo")
    text = f"{BACKUP}CRON_TZ=Europe/London\n{REPORT}"
    for options, zone in (((), "Asia/Tokyo"), (("--tz", "America/Lima"), "America/Lima")):
        load(cli, text, *options)
        with duebook.open(cli.store) as book:
            assert {s.id: s.zone for s in book.schedules()} == {1: zone, 2: "Europe/London"}
    assert "--tz" in cli.refused("import", "tab", "--tz", "Mars/Base")


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace(" *", " \t *").replace("\n", "  \n\t").encode(),
        lambda text: text.rstrip().encode("latin-1"),
    ],
)
def test_a_dry_run_gives_the_entries_however_the_file_was_saved(cli, saved):
    load(cli, saved("# café\nA=b\n5 4 * * sun mail x%hi\n"), "--dry-run")
    entry = {"line": 3, "cron": "5 4 * * sun", "command": "mail x", "env": {"A": "b"}, "stdin": "hi\n"}
    assert cli.json("import", "tab", "--dry-run") == [
        entry | {"zone": None, "user": None, "id": None, "change": "created"}
    ]
    assert not os.path.exists(cli.store)


def test_every_bad_line_is_reported_and_nothing_changes(cli):
    load(cli, BACKUP)
    result = load(cli, f"{REPORT}0 25 * * * x\n@reboot y\nexport A=b\nHOME=rel\n{SWEEP}")
    assert (result.code, result.out) == (2, "")
    assert [number for number in range(1, 7) if f"line {number}:" in result.err] == [2, 4, 6]
    assert stored(cli) == [(1, "0 2 * * *", "backup")]


def test_another_users_line_is_never_imported(tmp_path):
    cli = Cli(tmp_path / "app.db", tmp_path, USER="somebody", LOGNAME="somebody")
    result = load(cli, f"@daily somebody theirs\n@daily {current_user()} mine\n", "--system")
    assert (result.code, "Skipped line 1" in result.err) == (0, True)
    assert stored(cli) == [(1, "0 0 * * *", "mine")]


def test_importing_again_makes_no_duplicates(location, tmp_path):
    cli = Cli(location, tmp_path)
    load(cli, BACKUP + REPORT + REPORT)
    before = stored(cli)
    assert len(before) == 3
    for file in ("tab", "-", "copy", "./tab"):
        assert load(cli, f"# moved\n{REPORT}\n{BACKUP}{REPORT}", file=file).out.count("unchanged") == 3
    assert stored(cli) == before


@pytest.mark.parametrize("file", ["tab", "-"])
def test_an_edited_line_replaces_its_old_self(cli, file):
    load(cli, BACKUP + REPORT + SWEEP, file=file)
    with duebook.open(cli.store) as book:
        book.pause(1)
        edited = f"A=b\n0 3 * * * backup\n{REPORT}*/6 * * * * sweep --all\n"
        assert "Would cancel schedule 3" in load(cli, edited, "--dry-run", file=file).err
        assert "Cancelled schedule 3" in load(cli, edited, file=file).err
        assert book.schedule(1).state == "paused"
    now = [(1, "0 3 * * *", "backup"), (2, "30 9 * * 1-5", "report"), (4, "*/6 * * * *", "sweep --all")]
    assert stored(cli) == now
    load(cli, edited + BACKUP, file=file)
    assert stored(cli)[:3] == now
    assert len(stored(cli)) == 4


@pytest.mark.parametrize(("first", "second"), [("tab", "-"), ("-", "tab"), ("tab", "moved")])
def test_an_old_line_from_another_source_is_pointed_out(cli, first, second):
    load(cli, BACKUP + REPORT, file=first)
    assert "duebook delete 1" in load(cli, "0 3 * * * backup\n" + REPORT, file=second).err


@pytest.mark.parametrize("files", [("a", "b"), ("-", "-")])
def test_different_crontabs_leave_each_other_alone(cli, files):
    for text, file in [(BACKUP, files[0]), (REPORT, files[1]), (BACKUP, files[0]), ("", "-")]:
        assert load(cli, text, file=file).code == 0
    assert [command for _, _, command in stored(cli)] == ["backup", "report"]


def test_an_emptied_file_cancels_nothing(cli):
    load(cli, BACKUP)
    assert "duebook delete 1" in load(cli, "").err
    assert len(stored(cli)) == 1


def test_a_no_break_space_in_a_command_is_pointed_out(cli):
    assert "line 1: The command holds a no-break space" in load(cli, "@daily ls\xa0-l\n").err


def test_a_file_takes_over_the_lines_that_a_pipe_brought(cli):
    load(cli, BACKUP + REPORT, file="-")
    load(cli, BACKUP + REPORT)
    load(cli, REPORT)
    assert [command for _, _, command in stored(cli)] == ["report"]


def test_doubtful_lines_and_a_missing_worker_are_pointed_out(cli):
    remarks = load(cli, "MAILTO=a@example.org\n0 8 1-7 * 1 date +%F\n").err
    assert [remarks.count(words) for words in ("line 1:", "line 2:", "duebook serve")] == [1, 2, 1]


def test_a_file_that_cannot_be_read_or_is_huge_is_refused(cli, tmp_path):
    (tmp_path / "huge").write_text("#" * 5_000_000)
    assert "No such file" in cli.refused("import", "absent")
    assert "directory" in cli.refused("import", ".")
    assert "too large" in cli.refused("import", "huge")
    (tmp_path / "wide").write_text(f"A={'x' * 100_000}\n" + BACKUP * 500)
    assert "too large" in cli.refused("import", "wide")


def test_importing_again_keeps_what_a_crontab_cannot_say(cli):
    load(cli, BACKUP)
    cli.ok("edit", 1, "--sandbox", "--on-failure", "echo alarm", "--timeout", "1h", "--label", "nightly")
    before = cli.json("show", 1)
    assert "unchanged" in load(cli, BACKUP).out
    assert "edited" in load(cli, "A=b\n0 3 * * * backup\n").out
    after = cli.json("show", 1)
    kept = ("sandbox", "on_failure", "timeout_seconds", "label")
    assert [after[name] for name in kept] == [before[name] for name in kept]
    assert (after["sandbox"], stored(cli)) == (True, [(1, "0 3 * * *", "backup")])


def test_a_removed_setting_goes_and_one_that_the_user_added_stays(cli, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    load(cli, "OLD=1\n@daily true\n")
    cli.ok("edit", 1, "--env", "MINE=2", "--cwd", tmp_path / "elsewhere", "--no-leave-running")
    load(cli, '@daily echo "[$OLD] [$MINE]"; pwd\n')
    assert cli.json("show", 1)["leave_running"] is False
    with duebook.open(cli.store) as book:
        fire = book.trigger(1)
        book.run_due()
        assert book.output(fire).decode() == f"[] [2]\n{tmp_path}/elsewhere\n"


@pytest.mark.parametrize("order", ["ab", "ba"])
def test_a_line_in_two_files_runs_until_it_has_left_both(cli, order):
    own = {"a": REPORT, "b": SWEEP}
    for file in "ab":
        load(cli, BACKUP + own[file], file=file)
    assert "duebook delete 1" in load(cli, own[order[0]], file=order[0]).err
    assert [command for _, _, command in stored(cli)] == ["backup", "report", "sweep"]
    assert "Cancelled schedule 1" in load(cli, own[order[1]], file=order[1]).err


def test_the_list_shows_an_imported_lines_command(cli):
    load(cli, BACKUP)
    assert "backup" in cli.ok("list")


@pytest.mark.parametrize("file", ["tab", "-"])
def test_a_changed_command_keeps_its_schedules_options_and_pause(cli, file):
    load(cli, f"0 2 * * * /opt/rotate logs\n0 2 * * * /opt/backup /home\n{REPORT}", file=file)
    with duebook.open(cli.store) as book:
        book.pause(book.edit(2, max_retries=4, label="nightly"))
        remarks = load(cli, f"0 2 * * * /opt/backup --fast /home\n{REPORT}", file=file).err
        assert ("Cancelled schedule 1" in remarks, "duebook resume 2" in remarks) == (True, True)
        kept = [book.schedule(2).to_json()[name] for name in ("state", "retries", "label")]
    assert kept == ["paused", 4, "nightly"]
    assert stored(cli)[0] == (2, "0 2 * * *", "/opt/backup --fast /home")


def test_what_a_line_leaves_running_lives_on(cli, tmp_path):
    wait = "for n in $(seq 300); do [ -e go ] && exec touch alive; sleep 0.1; done"
    load(cli, f"@daily nohup sh -c '{wait}' >/dev/null 2>&1 &\n")
    with duebook.open(cli.store) as book:
        fire = book.trigger(1)
        book.run_due()
        assert (book.fire(fire).state, book.fire(fire).error) == ("completed", None)
    (tmp_path / "go").touch()
    deadline = time.monotonic() + 30
    while not (tmp_path / "alive").exists():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_reboot_lines_run_at_a_workers_first_start_after_each_boot(cli, monkeypatch):
    load(cli, f"@REBOOT echo up\n@reboot echo paused\n{BACKUP}")
    assert load(cli, f"@reboot echo up now\n@reboot echo paused\n{BACKUP}").out.count("unchanged") == 2
    with duebook.open(cli.store) as book:
        book.pause(2)
        for boot_id, fires in (("first", 1), ("first", 1), ("second", 2)):
            monkeypatch.setattr(boot, "this_boot", lambda boot_id=boot_id: boot_id)
            with book.serving():
                pass
            book.run_due()
            assert [fire.schedule_id for fire in book.fires()] == [1] * fires
        while book.fires()[0].state != "completed":
            time.sleep(0.02)
        assert book.output(book.fires()[0]) == b"up now\n"
        assert book.schedule(1).to_json()["timeout_seconds"] is None


@pytest.mark.parametrize(
    ("line", "options", "code", "advice"),
    [
        ("root /usr/local/bin/rotate", (), 2, "add --system"),
        ("nobody cd /srv && make", (), 2, "add --system"),
        ("deploy-7 /srv/app/bin/sync", (), 0, "add --system"),
        ("cd /srv && make", ("--system",), 2, "leave out --system"),
        ("/bin/ls /srv", ("--system",), 2, "leave out --system"),
        ("ls -l", ("--system",), 2, "leave out --system"),
        ("not-installed job.py", ("--system",), 0, "leave out --system"),
    ],
)
def test_a_file_in_the_other_format_is_noticed(cli, line, options, code, advice):
    result = load(cli, f"0 2 * * * {line}\n", "--dry-run", *options)
    assert (result.code, advice in result.err) == (code, True)


def test_ordinary_commands_are_not_taken_for_users(cli):
    lines = ["sh /srv/job.sh", "cd /srv && make", "nice sh job", "report --all", "A=b /bin/ls"]
    assert "--system" not in load(cli, "".join(f"@daily {line}\n" for line in lines), "--dry-run").err
