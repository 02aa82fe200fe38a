import html
import re
from urllib.parse import quote

import pytest

import duebook
from duebook.report import search
from duebook.store import browsing
from duebook.web.terminal import as_shown
from support.watching import broken, fine, idle_worker


@pytest.fixture
def page(serve, location):
    return serve(location, duebook.ManualClock())


def listed(page, path):
    """The schedules of a list, through all its pages."""
    found = []
    while path:
        text = page.text(path)
        found += map(int, re.findall(r'<li id="schedule-(\d+)"', text))
        following = re.search(r'rel="next" href="([^"]+)"', text)
        path = following and html.unescape(following[1])
    return found


def test_paging_gives_each_schedule_once_and_in_order(page, monkeypatch):
    monkeypatch.setattr(browsing, "NEARBY_IDS", 65)
    book = page.book
    late = book.add_many(duebook.Plan(fine, after=600) for _ in range(70))
    soon = book.add_many(duebook.Plan(fine, after=60) for _ in range(60))
    for schedule in late[:55]:
        book.pause(schedule)
    book.delete(soon[0])
    assert listed(page, "/schedules") == (late + soon[1:])[::-1]
    assert listed(page, "/schedules?view=coming") == soon[1:51]
    assert listed(page, "/schedules?view=all") == (late + soon)[::-1]
    assert listed(page, "/schedules?view=paused") == late[:55][::-1]


def test_search_finds_text_as_people_type_it(page, monkeypatch):
    book = page.book
    job = book.add(duebook.Job(["rsync", "-a", "100%_done"]), after=60).id
    prompt = book.add(duebook.Prompt("s1", 'Check the "Été" 报告 in C:\\work'), after=60).id
    task = book.add(
        broken, arguments={"text": "Ñandú"}, every=10, key="Überweisung:7", label="Nightly sync"
    ).id
    book.add_many(duebook.Plan(fine, after=60) for _ in range(9))
    book.advance(10)
    monkeypatch.setattr(search, "SEARCHED_IDS", 5)
    searches = {
        "  RSYNC  -a ": [job],
        "%": [job],
        "0__": [],
        "报告": [prompt],
        "été": [prompt],
        '"Été" c:\\work': [prompt],
        "überweisung": [task],
        "ñandú": [task],
        "sync": [task, job],
        "Every 10s": [task],
        "text='ñandú'": [task],
        "once 00:01:00 rsync": [job],
        "failed": [task],
        "timeout": [],
        "null": [],
        "argv": [],
        f"#{prompt}": [prompt],
        "' OR 1=1 --\0": [],
    }
    assert {text: listed(page, f"/schedules?q={quote(text)}") for text in searches} == searches
    assert listed(page, "/schedules?view=failing&q=sync") == listed(page, "/schedules?view=failing") == [task]


def test_a_slip_in_a_filter_is_pointed_out(page):
    page.book.add("invoice", every=60)
    assert "Did you mean invoice?" in page.text("/fires?task=Invoice")


def test_every_page_says_when_no_worker_is_running(page):
    page.book.add(broken, every=60)
    page.book.advance(60)
    paths = ("/", "/schedules", "/schedules/1", "/fires", "/fires/1", "/workers")
    assert all("No worker is running" in page.text(path) for path in paths)
    with idle_worker(page.book):
        assert not any("No worker is running" in page.text(path) for path in paths)


def test_a_schedules_page_tells_its_trail_and_why_it_did_not_run(page):
    book = page.book
    schedule = book.add(fine, cron="0 * * * *")
    book.advance("12h30m")
    book.pause(schedule)
    book.advance("2h")
    text = page.text("/schedules/1?why=14:00")
    assert "Fire 12 completed." in text and "Created." not in text
    assert "it was paused at Tue 2030-01-01 12:30:00 UTC" in text
    assert "Created." in page.text(html.unescape(re.search(r'rel="next" href="([^#]+)', text)[1]))
    assert "The time &#39;teatime&#39;" in page.text("/schedules/1?why=teatime")


def test_the_timeline_places_past_and_coming_fires_inside_the_window(page):
    book = page.book
    book.add(fine, every=900, times=4)
    book.add(fine, every=10, duration=3600)
    book.advance(1800)
    sparse, dense = book.reader.timeline([book.schedule(1), book.schedule(2)], "1h").rows
    marks = [(mark.percent, mark.state) for mark in sparse.marks]
    assert (marks, sparse.bands) == (
        [(37.5, "completed"), (50, "completed"), (62.5, "coming"), (75, "coming")],
        [],
    )
    assert [dense.bands[0][0], dense.bands[1][1]] == [25, 75]


def test_the_timeline_keeps_old_failures_and_stops_with_times(page):
    book = page.book
    schedule = book.add(broken, every=10, times=270)
    book.advance(10)
    book.edit(schedule, action=fine)
    book.advance(890)
    (row,) = book.reader.timeline([book.schedule(1)], "1h").rows
    assert [mark.fire for mark in row.marks if mark.state == "failed"] == [1]
    assert row.bands[1][1] == 75


def test_pruned_output_is_told_from_none(page):
    book = page.book
    book.add(duebook.Job("true"), every=60)
    with idle_worker(book) as sweep:
        for _ in range(101):
            book.trigger(1)
        sweep()
    book._engine.store.write(
        lambda t: t.query("UPDATE fires SET state = 'completed', attempt = 1, ended = 1")
    )
    assert "It wrote nothing" in page.text("/fires/1")
    fill = "INSERT INTO output (fire_id, attempt, position, schedule_id, data) SELECT id, 1, 0, 1, ?1"
    book._engine.store.write(lambda t: t.query(f"{fill} FROM fires WHERE id > 1", b"x"))
    assert "has been pruned" in page.text("/fires/1")


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("\x1b[1;31mred\x1b[0m\r\nnext\n", "red\nnext\n"),
        (" 10%\r 50%\r100% done\n", "100% done\n"),
        ("a long line\r\x1b[Kshort", "short"),
        ("a 1\nb 1\n\x1b[2A\x1b[2Ka 2\n\x1b[2Kb 2\n", "a 2\nb 2\n"),
        ("-\x08/\x08ok \x1b]8;;http://x\x1b\\link\x1b]8;;\x07", "ok link"),
    ],
)
def test_output_reads_as_a_terminal_would_leave_it(written, shown):
    assert as_shown(written) == shown


def test_odd_schedules_and_bad_addresses_get_a_page_and_never_a_crash(page):
    book = page.book
    book.add(fine, every=60)
    book.advance(60)
    book._engine.store.write(lambda t: t.query("UPDATE schedules SET terms = '{', payload = '['"))
    book.add(duebook.Prompt("s1", "Watch.", check=duebook.Job("true")), at="9998-12-31T00:00:00Z")
    book.delete(book.add(fine, arguments={"text": "\u202e\0"}, after=5))
    for path in (
        "/",
        "/schedules?view=ALL",
        "/schedules/1",
        "/schedules/2?span=x",
        "/fires/1",
        "/fires?schedule=1",
    ):
        assert "\u202e" not in page.text(path)
    codes = {
        "/schedules/9": 404,
        "/schedules/x": 404,
        f"/fires/{'9' * 30}": 404,
        "/fires?schedule=9": 404,
        "/schedules?view=x": 400,
        "/schedules?from=-1": 400,
        f"/schedules?q={'x' * 201}": 400,
    }
    assert {path: page.ask(path).code for path in codes} == codes
    posts = {"/schedules/3/pause": 409, "/schedules/3/delete": 409, "/schedules/1/edit": 404}
    assert {path: page.ask(path, "POST").code for path in posts} == posts
