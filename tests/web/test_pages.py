import html
import re
from urllib.parse import quote

import pytest

import duebook
from duebook.store import browsing
from duebook.web.timeline import timeline
from support.watching import broken, fine, idle_worker


@pytest.fixture
def page(serve, location):
    return serve(location, duebook.ManualClock())


def listed(page, path):
    """The schedules of a list, through all its pages."""
    found = []
    while path:
        text = page.text(path)
        found += map(int, re.findall(r'<li><a href="/schedules/(\d+)"', text))
        following = re.search(r'rel="next" href="([^"]+)"', text)
        path = following and html.unescape(following[1])
    return found


def test_paging_gives_each_schedule_once_and_in_order(page):
    book = page.book
    late = book.add_many(duebook.Plan(fine, after=600) for _ in range(70))
    soon = book.add_many(duebook.Plan(fine, after=60) for _ in range(60))
    for schedule in late[:55]:
        book.pause(schedule)
    book.delete(soon[0])
    assert listed(page, "/schedules") == soon[1:] + late[55:] + late[:55]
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
    monkeypatch.setattr(browsing, "SEARCHED_ROWS", 5)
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
        f"#{prompt}": [prompt],
        "' OR 1=1 --\0": [],
    }
    assert {text: listed(page, f"/schedules?q={quote(text)}") for text in searches} == searches
    assert listed(page, "/schedules?view=failing&q=sync") == listed(page, "/schedules?view=failing") == [task]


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
    assert "Created." in page.text("/schedules/1" + re.search(r'rel="next" href="([^#]+)', text)[1])
    assert "The time &#39;teatime&#39;" in page.text("/schedules/1?why=teatime")


def test_the_timeline_places_past_and_coming_fires_inside_the_window(page):
    book = page.book
    book.add(fine, every=900, times=4)
    book.add(fine, every=10, duration=3600)
    book.advance(1800)
    records = [book.schedule(id).record for id in (1, 2)]
    sparse, dense = book.operations.store.read(lambda transaction: timeline(transaction, records, "1h")).rows
    marks = [(mark.percent, mark.state) for mark in sparse.marks]
    assert (marks, sparse.bands) == (
        [(37.5, "completed"), (50, "completed"), (62.5, "coming"), (75, "coming")],
        [],
    )
    assert [dense.bands[0][0], dense.bands[1][1]] == [25, 75]


def test_odd_schedules_and_bad_addresses_get_a_page_and_never_a_crash(page):
    book = page.book
    book.add(fine, every=60)
    book.advance(60)
    book.operations.store.write(lambda t: t.query("UPDATE schedules SET terms = '{', payload = '['"))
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
