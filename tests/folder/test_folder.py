"""Serving a folder of tasks and cron files."""

import importlib
import os
import re
import shutil
import signal
import subprocess
import sys
import time

import pytest

import duebook
from support.cli import Cli


def task(says="a", name="report"):
    return f"import duebook\n\n@duebook.task\ndef {name}(n=0):\n    return [{says!r}, n]\n"


def cron(name="daily", rule="0 9 * * *", more="", imports="from tasks.report import report"):
    return f"import duebook\n{imports}\n{name} = duebook.Cron({rule!r}, task=report, {more})\n"


APP = {"tasks/report.py": task(), "cron/daily.py": cron()}


@pytest.fixture
def clock():
    return duebook.ManualClock("2030-01-07T00:00:00Z")


@pytest.fixture
def book(tmp_path, clock):
    with duebook.open(tmp_path / "app.db", clock=clock) as book:
        yield book


def results(book):
    return sorted(fire.result for fire in book.fires() if fire.state == "completed")


def test_a_restart_keeps_an_edit_edits_and_a_removal_cancels(location, clock, write):
    app = write("app", APP | {"cron/hourly.py": cron("hourly", "@hourly")})
    with duebook.open(location, clock=clock) as book:
        daily, hourly = book.activate(app)
        assert [daily.to_json()[name] for name in ("zone", "missed", "principal")] == ["UTC", "latest", None]
        book.pause(hourly)
        clock.advance("10h")
        kept = [(s.id, s.change, s.state, s.next_fire) for s in book.activate(app)]
        assert kept == [
            (daily.id, "unchanged", "active", daily.next_fire),
            (hourly.id, "unchanged", "paused", None),
        ]
        book.run_due()
        write(
            "app",
            {"cron/daily.py": cron(rule="0 8 * * *"), "cron/hourly.py": None, "tasks/report.py": task("b")},
        )
        [edited] = book.activate(app)
        assert (edited.id, edited.next_fire.hour, book.schedule(hourly).state) == (daily.id, 8, "cancelled")
        book.advance("1d")
        assert results(book) == [["a", 0], ["b", 0]]
        shutil.rmtree(app / "cron")
        assert book.activate(app) == book.schedules() == []


def test_every_mistake_is_reported_with_its_file_and_nothing_changes(book, write):
    app = write("app", APP)
    book.activate(app)
    before = book.events()
    mistakes = {
        "cron/misnamed.py": (cron("other"), "exports other"),
        "cron/empty.py": ("", "empty = duebook.Cron"),
        "cron/two.py": (cron("two") + cron("second"), "second a file of its own"),
        "cron/my-job.py": (cron(), "daily_report.py"),
        "cron/a.b.py": (cron(), "cannot import"),
        "cron/rule.py": (cron("rule", "0 25 * * *"), "25"),
        "cron/both.py": (cron("both", "0 25 * * *", "arguments={'m': 1}"), "do not fit"),
        "cron/seconds.py": (cron("seconds", "* * * * * *"), "line 3"),
        "cron/zone.py": (cron("zone", more="tz='Mars/Base'"), "Mars/Base"),
        "cron/missed.py": (cron("missed", more="missed='never'"), "skip, latest, all"),
        "cron/unfit.py": (cron("unfit", more="arguments={'m': 1}"), "do not fit"),
        "cron/unsafe.py": (cron("unsafe", more="arguments={'n': {1}}"), "not JSON"),
        "cron/plain.py": (cron("plain", imports="def report(): ..."), "@duebook.task"),
        "cron/named.py": (cron("named", imports="report = 'absent'"), "no task 'absent'"),
        "cron/syntax.py": ("def (", "SyntaxError"),
        "cron/exits.py": ("raise SystemExit(0)", "SystemExit"),
        "tasks/broken.py": ("import no_such_module", "no_such_module"),
        "tasks/bare.py": ("def bare(): ...", "@duebook.task"),
        "tasks/twin.py": (task(), "tasks/report.py and tasks/twin.py"),
        "duebook.toml": ('name = "a/b"', 'name = "billing"'),
    }
    nested = {"cron/deep/x.py": "", "tasks/deep/x.py": "", "cron/daily.py": None}
    write("app", {name: text for name, (text, _) in mistakes.items()} | nested)
    with pytest.raises(duebook.Refused) as caught:
        book.serve(app)
    lines = {line.split()[0].rstrip(":,"): line for line in str(caught.value).splitlines()[1:]}
    assert lines.keys() == {*mistakes, "cron/deep", "tasks/deep"}
    assert [name for name, (_, words) in mistakes.items() if words not in lines[name]] == []
    assert book.events() == before


def test_private_and_other_files_are_ignored_and_windows_text_is_read(book, write):
    ignored = ["cron/_draft.py", "cron/.#daily.py", "cron/_old/x.py", "cron/README.md", "cron/daily.py~"]
    saved = {name: "\ufeff" + text.replace("\n", "\r\n") for name, text in APP.items()}
    app = write("app", dict.fromkeys(ignored, "1/0") | saved | {"duebook.toml": '\ufeffname = "x"\r\n'})
    assert [schedule.key for schedule in book.activate(app)] == ["folder:x/daily"]


def test_a_wrong_or_emptied_path_cancels_nothing(book, write):
    app = write("app", APP)
    book.activate(app)
    write("app", dict.fromkeys(APP))
    for path in (app, app / "cron", app / "absent", app.parent, app.parent / "app.db", "", "\0"):
        with pytest.raises(duebook.Refused, match="tasks/"):
            book.serve(path)
    assert len(book.schedules()) == 1


STYLES = {
    "from the folder": "from tasks.report import report",
    "from the package": "from tasks import report\nreport = report.report",
    "dotted": "import tasks.report\nreport = tasks.report.report",
    "relative": "from ..tasks.report import report",
    "relative package": "from .. import shared\nfrom ..tasks import report\nreport = report.report",
    "by the folder's name": "from shop.tasks.report import report",
    "by the task's name": "report = 'report'",
}


@pytest.mark.parametrize("style", STYLES)
def test_two_folders_in_a_process_each_load_their_own_modules_once(book, write, style):
    report = """import duebook, shared
from lib.names import who
shared.loads.append(1)

@duebook.task
def report():
    from . import _local
    return [who, _local.who, len(shared.loads)]
"""
    sys.path.append(str(write("unrelated", {"lib/notes.txt": ""})))
    for who in "ab":
        files = {
            "lib/names.py": f"who = {who!r}",
            "tasks/_local.py": f"who = {who!r}",
            "shared.py": "loads = []",
        }
        crons = {
            "cron/daily.py": cron(imports=STYLES[style]),
            "cron/early.py": cron("early", f"{ord(who) % 9} 8 * * *"),
        }
        book.activate(write(f"{who}/shop", files | crons | {"tasks/report.py": report}))
    book.advance("1d")
    assert results(book) == [["a", "a", 1]] * 2 + [["b", "b", 1]] * 2


def test_a_function_never_imports_another_folders_module(book, write):
    late = "import duebook\n\n@duebook.task\ndef report():\n    import shared\n    return shared.who\n"
    book.activate(write("a", APP | {"tasks/report.py": late, "shared.py": "who = 'a'"}))
    with pytest.raises(duebook.Refused, match=r"tasks/report\.py, line 5: .* shared will mean another"):
        book.activate(write("b", APP | {"tasks/report.py": late, "shared.py": "who = 'b'"}))
    book.advance("1d")
    assert results(book) == ["a"]


@pytest.mark.parametrize("style", ["from the folder", "relative", "by the folder's name"])
def test_a_task_sees_the_real_builtins_and_can_spawn_a_pool(tmp_path, write, style):
    report = """import duebook, gettext, multiprocessing, shared
from concurrent.futures import ProcessPoolExecutor
gettext.install("shop")

def double(n):
    return n * shared.factor

@duebook.task
def report():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return [_("twice"), pool.submit(double, 2).result()]
"""
    files = {
        "tasks/report.py": report,
        "shared.py": "factor = 2",
        "cron/daily.py": cron(imports=STYLES[style]),
    }
    app = write("srv/shop", files)
    assert Cli(tmp_path / "app.db", tmp_path).json("run", app, "report") == ["twice", 4]


APPLICATION = """import duebook, sys, shared, tasks

if __name__ == "__main__":
    with duebook.open("app.db", clock=duebook.ManualClock()) as book:
        book.activate(sys.argv[1])
        book.advance("1d")
        print(*[fire.result or fire.error for fire in book.fires()], tasks.who, shared.who)
"""


@pytest.mark.parametrize("folder", ["shop", "shop-1.2"])
def test_a_task_can_spawn_a_pool_though_the_application_has_its_folders_names(write, folder):
    report = """import duebook, multiprocessing, shared
from concurrent.futures import ProcessPoolExecutor
from tasks import _local

def whose():
    return [shared.who, _local.who]

@duebook.task(max_retries=0)
def report():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(whose).result()
"""
    files = {"tasks/report.py": report, "tasks/_local.py": "who = 'folder'", "shared.py": "who = 'folder'"}
    served = write(f"srv/{folder}", APP | files)
    app = write("app", {"main.py": APPLICATION, "tasks.py": "who = 'app'", "shared.py": "who = 'app'"})
    ran = subprocess.run([sys.executable, "main.py", served], cwd=app, capture_output=True, text=True)
    assert ran.stdout == "['folder', 'folder'] app app\n", ran.stderr


def test_a_file_that_a_function_imports_gets_its_own_folders_modules(book, write):
    report = "import duebook\n\n@duebook.task\ndef report():\n    from . import _late\n    return _late.who\n"
    files = {"tasks/report.py": report, "tasks/_late.py": "from shared import who"}
    for hour, who in enumerate("ab"):
        own = {"shared.py": f"who = {who!r}", "cron/daily.py": cron(rule=f"0 {hour + 1} * * *")}
        book.activate(write(who, files | own))
    book.advance("1d")
    assert results(book) == ["a", "b"]


def test_modules_that_import_each_other_by_different_names_are_loaded_once(book, write):
    files = {
        "tasks/__init__.py": "from .report import report",
        "tasks/report.py": "import first\n" + task(),
        "first.py": "import second",
        "second.py": "import first\nfrom shop import first as same\nassert first is same",
        "cron/daily.py": cron(imports="import shop.tasks, tasks.report\nfrom tasks import report"),
    }
    book.activate(write("shop", files))
    book.advance("1d")
    assert results(book) == [["a", 0]]


@pytest.mark.parametrize("module", ["tasks.report", "shop.tasks.report"])
@pytest.mark.parametrize("style", ["from the folder", "relative"])
def test_a_task_that_the_application_has_imported_is_not_loaded_again(book, write, module, style):
    app = write("shop", APP | {"cron/daily.py": cron(imports=STYLES[style])})
    sys.path.insert(0, str(app.parent if module.startswith("shop") else app))
    imported = importlib.import_module(module).report
    book.activate(app)
    assert book.tasks.by_name()["report"] is imported


def test_folders_that_share_a_name_neither_cancel_nor_run_each_others_work(location, clock, write, caplog):
    one, two = (
        write("1/app", APP),
        write("2/app", {"tasks/report.py": task("b"), "cron/daily.py": cron(rule="0 8 * * *")}),
    )
    with duebook.open(location, clock=clock) as book:
        book.activate(one)
        book.activate(two)
        assert "also has daily" in caplog.text
        clock.advance("10h")
    with Cli(location, one.parent) as cli, duebook.open(location, clock=clock) as book:
        book.run_due()
        assert results(book) == [["a", 0], ["b", 0]]
        write("1/app", {"cron/daily.py": None})
        book.activate(one)
        assert [s.id for s in book.schedules()] == [2]
        assert cli.json("run", two, "report") == ["b", 0]


def test_a_worker_leaves_another_folders_task_of_the_same_name_waiting(tmp_path, write):
    mine = write("mine", APP | {"duebook.toml": 'name = "mine"'})
    theirs = write("theirs", APP | {"tasks/report.py": task("b"), "duebook.toml": 'name = "theirs"'})
    unnamed = write("unnamed", APP)
    with Cli(tmp_path / "app.db", tmp_path) as cli, duebook.open(cli.store) as book:
        foreign = [book.trigger(book.activate(folder)[0]) for folder in (theirs, unnamed)]
        deferred = book.defer(sys.modules["tasks.report"].report)
        worker = cli.serve(mine)
        assert book.defer("report").result(30) == ["a", 0]
        own = book.trigger(book.declared("folder:mine/")[0])
        while book.fire(own).state != "completed":
            time.sleep(0.02)
        assert [*(book.fire(fire).state for fire in foreign), deferred.status()] == ["waiting"] * 3
        worker.send_signal(signal.SIGTERM)
        assert worker.wait(30) == 0


def test_a_named_folder_is_the_same_at_any_path_and_in_any_release(book, write):
    named = {"duebook.toml": 'name = "shop"'}
    [first] = book.activate(write("releases/1", APP | named))
    book.activate(
        write("releases/2", named | {"tasks/report.py": task("b"), "cron/daily.py": cron(rule="@daily")})
    )
    book.advance("1d")
    assert ([s.id for s in book.schedules()], results(book)) == ([first.id], [["b", 0]])


def test_an_unnamed_folder_is_known_by_its_path_also_through_a_link(book, write, tmp_path):
    current = tmp_path / "current"
    current.symlink_to(write("releases/1", APP))
    [first] = book.activate(current)
    assert [(s.id, s.change) for s in book.activate(tmp_path / "releases/1")] == [(first.id, "unchanged")]
    current.unlink()
    current.symlink_to(write("releases/2", APP | {"cron/daily.py": cron(rule="@daily")}))
    book.activate(current)
    assert [(s.id, s.next_fire.hour) for s in book.schedules()] == [(first.id, 0)]


def test_a_comment_in_a_task_file_edits_no_schedule(book, write):
    book.activate(write("app", APP))
    assert book.activate(write("app", {"tasks/report.py": task() + "# note\n"}))[0].change == "unchanged"


def test_an_unnamed_copy_is_refused_with_the_name_that_joins_it(book, write):
    [first] = book.activate(write("1/app", APP))
    with pytest.raises(duebook.Refused, match="both would fire") as caught:
        book.activate(write("2/app", APP))
    setting = re.search(r'name = "[^"]+"', str(caught.value))[0]
    book.activate(write("2/app", {"duebook.toml": setting}))
    assert [s.id for s in book.schedules()] == [first.id]


def test_naming_a_folder_does_not_double_its_schedules(book, write):
    book.activate(write("app", APP))
    book.activate(write("app", {"duebook.toml": 'name = "shop"'}))
    assert [s.key for s in book.schedules()] == ["folder:shop/daily"]


def test_naming_a_folder_keeps_its_pauses(book, write):
    book.pause(book.activate(write("app", APP))[0])
    [named] = book.activate(write("app", {"duebook.toml": 'name = "shop"'}))
    assert named.state == book.schedule(named).state == "paused"


def test_a_schedule_that_goes_with_its_file_is_logged(book, write, caplog):
    book.activate(write("app", APP))
    book.activate(write("app", {"cron/daily.py": None}))
    assert "Cancelled schedule 1, because cron/daily.py is gone" in caplog.text


def test_a_cron_takes_a_zone_policies_and_an_alarm(book, write):
    tasks = task() + "\n@duebook.task(max_retries=0)\ndef fail():\n    1/0\n"
    more = "tz='Asia/Tokyo', pause_after=1, on_failure=alarm"
    imports = "from tasks.report import fail as report, report as alarm"
    [daily] = book.activate(
        write("app", {"tasks/report.py": tasks, "cron/daily.py": cron(more=more, imports=imports)})
    )
    book.advance("3d")
    assert (daily.next_fire.hour, book.schedule(daily).state, results(book)) == (0, "paused", [["a", 0]])


def test_serve_reports_mistakes_and_exits_2(tmp_path, write):
    result = Cli(tmp_path / "app.db", tmp_path).run("serve", write("app", APP | {"cron/x.py": cron()}))
    assert (result.code, "cron/x.py" in result.err) == (2, True)


def test_run_calls_one_task_and_stores_nothing(tmp_path, write):
    tasks = """import duebook

@duebook.task
async def report(n):
    print("working")
    return {"half": 1 / n, "attempt": duebook.current().attempt}
"""
    app = write("app", APP | {"tasks/report.py": tasks, "cron/broken.py": "1/0"})
    cli = Cli(tmp_path / "app.db", tmp_path)
    assert cli.json("run", "app/", "report", "--arguments", '{"n": 2}') == {"half": 0.5, "attempt": 1}
    failed = cli.run("run", app, "report", "--arguments", '{"n": 0}')
    assert (failed.code, failed.out, "ZeroDivisionError" in failed.err) == (1, "working\n", True)
    assert "The tasks are: report" in cli.refused("run", app, "reprot")
    assert "not a folder" in cli.refused("run", "absent", "report")
    for arguments in ("", "{n: 2}", "[2]", '{"m": 2}', '{"n": NaN}', "[" * 100_000):
        assert "--arguments" in cli.refused("run", app, "report", "--arguments", arguments)
    assert not os.path.exists(cli.store)


def test_a_task_named_for_failure_is_the_folders_own(book, write):
    app = write(
        "app", APP | {"duebook.toml": 'name = "shop"', "cron/daily.py": cron(more="on_failure='pgae'")}
    )
    with pytest.raises(duebook.Refused, match=r"cron/daily\.py: There is no task 'pgae'"):
        book.activate(app)
    write("app", {"tasks/page.py": task(name="page"), "cron/daily.py": cron(more="on_failure='page'")})
    [daily] = book.activate(app)
    assert daily.to_json()["on_failure"]["task"] == "shop/page"


def test_run_takes_a_task_by_the_name_that_its_schedules_show(write, tmp_path):
    write("app", APP | {"duebook.toml": 'name = "shop"'})
    assert Cli(tmp_path / "app.db", tmp_path).json("run", "app", "shop/report") == ["a", 0]
