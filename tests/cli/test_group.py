import os
import pty
import subprocess
import sys

import apsw
import pytest

import duebook
from duebook.cli.group import SECTIONS
from support.cli import Cli
from support.docs import run_examples

MARKUP = "[bold]x[/bold] \x1b]0;title\x07\x1b[2J\r\u202e"


@pytest.mark.parametrize("name", [name for section in SECTIONS.values() for name in section])
def test_every_command_loads_and_has_the_shared_options(cli, name):
    assert "--store" in cli.ok(name, "--help") and name in cli.ok("--help")


def test_store_and_json_work_before_and_after_the_command(cli):
    cli.ok("--store", "other.db", "add", "--in", "1h", "--", "true")
    assert (
        cli.ok("list", "--store", "other.db", "--json")
        == cli.ok("--json", "--store=other.db", "list")
        != "[]\n"
    )
    assert "no store at" in cli.refused("list")


@pytest.mark.parametrize(
    ("line", "word"),
    [
        ("lst", "Did you mean list?"),
        ("ls", "Did you mean list?"),
        ("remove", "Did you mean delete?"),
        ("show", "ID"),
        ("show 7", "no schedule 7"),
        ("pause abc", "such as 12"),
        ("delete " + "9" * 5000, "no schedule"),
        ("fires 7", "no schedule 7"),
        ("logs 7", "no fire 7"),
        ("list --limit x", "--limit"),
        ("list extra", "extra"),
        ("next", "--cron"),
        ("next --cron @daily -n 0", "-n"),
        ("serve nowhere", "nowhere"),
        ("serve --lease 0.1", "--lease"),
        ("serve --queue a=none", "--queue"),
        ("serve --concurrency 0", "--concurrency"),
        ("serve --log-level loud", "--log-level"),
        ("check --store mistyped.db", "no store at"),
        ("history --keep 5", "--keep"),
    ],
    ids=lambda text: text[:30],
)
def test_bad_usage_gets_one_message(cli, line, word):
    duebook.open(cli.store).close()
    assert word in cli.refused(*line.split())


@pytest.mark.parametrize("kind", ["text", "foreign", "cut short"])
def test_a_file_that_is_no_sound_store_is_refused_untouched(cli, tmp_path, kind):
    path = tmp_path / "duebook.db"
    if kind == "foreign":
        apsw.Connection(str(path)).execute("CREATE TABLE t (x)").connection.close()
    elif kind == "text":
        path.write_text("Dear diary\n" * 100)
    else:
        cli.ok("add", "--in", "1h", "--", "true")
        path.write_bytes(path.read_bytes()[:5000])
    before = path.read_bytes()
    for line in ("list", "add --in 1h true", "check", "serve"):
        result = cli.run(*line.split())
        assert (result.code, len(result.err.splitlines())) == (1, 1) and str(path) in result.err
    assert path.read_bytes() == before


def test_a_stores_password_never_appears(postgres_server, postgres_url, tmp_path):
    url, password = postgres_url, postgres_server.password
    cli = Cli(url, tmp_path)
    assert "no store" in cli.run("check").err
    duebook.open(url).close()
    lines = [["list"], ["check", "--json"], [url], ["list", url], ["show", url], ["list", f"--stor={url}"]]
    lines += [
        ["list", "--store", url + "&dbname=absent"],
        ["list", "--store", url.replace("postgresql:", "mysql:")],
    ]
    results = [cli.run(*line) for line in lines]
    assert [result.code for result in results] == [0, 0, 2, 2, 2, 2, 1, 2]
    assert password[:12] not in repr(results)


WITH_NO_EXTRAS = """
import sys
from duebook.cli import main

BASE = "duebook apsw attr attrs click platformdirs psutil yaml rich tomlkit tzdata tzlocal".split()

class Absent:
    def find_spec(self, name, path, target=None):
        if path is None and name not in (*BASE, *sys.stdlib_module_names) and not name.startswith("_"):
            raise ModuleNotFoundError(name=name)

sys.meta_path.insert(0, Absent())
main(sys.argv[1:])
"""


@pytest.mark.parametrize(
    ("extra", "line"),
    [("mcp", "mcp --session s"), ("ui", "ui"), ("postgres", "list --store postgresql://127.0.0.1:1/none")],
)
def test_a_missing_extra_says_what_to_install(cli, extra, line):
    argv = [sys.executable, "-c", WITH_NO_EXTRAS, *line.split()]
    done = subprocess.run(argv, env=os.environ | cli.env, capture_output=True, input="", text=True)
    assert done.returncode and f"pip install '.[{extra}]'" in done.stderr
    assert "Traceback" not in done.stderr


def test_users_text_stays_text(cli):
    cli.ok("add", "--in", "1h", "--session", "s", "--prompt", MARKUP + "\n99  active")
    for shown in (cli.ok("list"), cli.ok("show", 1), cli.refused(MARKUP)):
        assert "[bold]x[/bold] \\x1b]0;title" in shown
        assert not set(shown) & set("\x1b\x07\r\u202e") and "\n99" not in shown


def on_terminal(cli, columns, *arguments):
    leader, follower = pty.openpty()
    cli.env["COLUMNS"] = str(columns)
    assert cli.start(*arguments, stdout=follower).wait() == 0
    os.close(follower)
    with open(leader, "rb", buffering=0) as terminal:
        return terminal.read(65536).decode()


def test_tables_fit_the_terminal(cli):
    from rich.cells import cell_len

    cli.ok("add", "--cron", "0 8 1-7 * 1", "--session", "s", "--prompt", "部署を確認して" * 30)
    lines = on_terminal(cli, 80, "list").splitlines()
    assert max(map(cell_len, lines)) == 80 and lines[1].endswith("…")


def test_output_is_escaped_for_a_terminal_and_exact_for_a_pipe(cli):
    cli.ok("add", "--in", "0", "--", "printf", r"\033[2J\377")
    with duebook.open(cli.store) as book:
        book.run_due()
    assert on_terminal(cli, 80, "logs", 1) == r"\x1b[2J\xff"
    assert cli.start("logs", 1, text=False).communicate()[0] == b"\x1b[2J\xff"


def test_people_get_a_page_and_programs_get_all(cli):
    with duebook.open(cli.store) as book:
        book.add_many(duebook.Plan("report", after=3600 + n) for n in range(3000))
    page = cli.run("list")
    assert len(page.out.splitlines()) == 51 and "--limit" in page.err
    assert (len(cli.json("list")), len(cli.json("list", "--limit", "7"))) == (3000, 7)
    reader_gone = cli.start("list", "--json")
    reader_gone.stdout.close()
    assert reader_gone.stderr.read() == ""


def test_list_imports_nothing_heavy(cli):
    cli.ok("add", "--cron", "0 9 * * *", "--", "true")
    cli.env["PYTHONPROFILEIMPORTTIME"] = "1"
    imported = {line.split("|")[-1].strip() for line in cli.start("list").communicate()[1].splitlines()}
    assert "apsw" in imported and not imported & {"rich", "asyncio", "psutil", "psycopg", "duebook.worker"}


def test_the_shell_completes_commands_and_ids(cli):
    def complete(words):
        line = {
            "COMP_WORDS": words,
            "COMP_CWORD": str(words.count(" ")),
            "_DUEBOOK_COMPLETE": "bash_complete",
        }
        return Cli(cli.store, cli.cwd, **line).ok().split()

    cli.ok("add", "--store", "other.db", "--in", "1h", "--", "true")
    assert complete("duebook pa") == ["plain,pause"]
    assert complete("duebook --store other.db pause ") == ["plain,1"]


def test_the_version_is_printed(cli):
    assert cli.ok("--version").startswith("duebook 0.")


def test_the_manuals_examples_run(tmp_path):
    assert run_examples("docs/command-line.md", tmp_path) >= 4
