"""The page in headless Chromium."""

import functools
import http.server
import re
import shutil
import threading
from urllib.parse import quote

import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains

import duebook
from duebook.core.records import Offer
from support.postgres import require
from support.watching import broken, fine, idle_worker, until

MARKUP = """</pre></title><script>document.title='x'</script><img src=x class=planted onerror="alert(1)">"""
TOO_WIDE = """return [...document.querySelectorAll('body *:not(time)')]
    .filter(element => element.getBoundingClientRect().right > innerWidth).map(element => element.outerHTML)"""


@pytest.fixture(scope="module")
def browser():
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    require(chromium and driver, "Chromium and its driver (Debian: apt-get install chromium chromium-driver)")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    for flag in ("headless=new", "no-sandbox", "disable-dev-shm-usage", "no-proxy-server"):
        options.add_argument(f"--{flag}")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        # The page's pauses pass ten times as fast.
        hurry = "{ const wait = setTimeout; setTimeout = (then, ms) => wait(then, ms / 10) }"
        browser.execute_cdp_cmd("Page.addScriptToEvaluateOnNewDocument", {"source": hurry})
        yield browser


@pytest.fixture
def page(serve, location):
    return serve(location)


@pytest.fixture
def clock():
    return duebook.ManualClock("2030-01-01T00:00Z")


@pytest.fixture
def paced(serve, location, clock, browser):
    """A page whose time the test moves, with the browser let in."""
    page = serve(location, clock)
    browser.get(f"{page.origin}/?token={page.token}")
    yield page
    browser.get("about:blank")


@pytest.fixture
def visit(browser, page):
    browser.get(f"{page.origin}/?token={page.token}")
    browser.get_log("browser")
    yield lambda path: browser.get(page.origin + path)
    browser.get("about:blank")


def words(browser, selector="body"):
    return browser.execute_script("return document.querySelector(arguments[0])?.innerText ?? ''", selector)


def click(browser, selector):
    browser.execute_script("document.querySelector(arguments[0]).click()", selector)


def test_the_token_leaves_the_address_and_the_buttons_work(browser, page, visit):
    assert browser.current_url == page.origin + "/"
    schedule = page.book.add(broken, every=3600, label="Needle")
    visit("/schedules")
    browser.find_element("name", "q").send_keys("needle\n")
    until(lambda: "q=needle" in browser.current_url and words(browser, ".rows a"))
    click(browser, ".rows a")
    until(lambda: words(browser, "#pause"))
    for button, said, state in (
        ("pause", "Paused", "paused"),
        ("resume", "Resumed", "active"),
        ("trigger", "One", "active"),
    ):
        click(browser, f"#{button}")
        until(lambda said=said: words(browser, ".banner.done").startswith(said))
        assert page.book.schedule(schedule).state == state
    assert not browser.execute_script("return document.querySelector('#delete').checkVisibility()")
    click(browser, "#delete-question summary")
    browser.find_element("css selector", "#delete-question .close").click()
    assert not browser.execute_script("return document.querySelector('#delete').checkVisibility()")
    click(browser, "#delete-question summary")
    browser.find_element("id", "delete").click()
    until(lambda: words(browser, ".banner.done").startswith("Deleted"))
    assert [(fire.kind, fire.state) for fire in page.book.fires()] == [("triggered", "cancelled")]


def test_markup_is_text_and_every_page_fits_a_phone_in_light_and_dark(browser, page, visit):
    book = page.book
    book.add(duebook.Job(["echo", MARKUP + "w" * 300]), after=0, label=MARKUP)
    book.add(broken, arguments={"text": MARKUP}, after=0, key=MARKUP)
    book.add(duebook.Prompt(MARKUP, MARKUP), after=0)
    book.run_due()
    until(lambda: book.fire(1).state == "completed")
    phone = {"width": 360, "height": 700, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    for path in ("/", "/schedules?view=all", "/schedules/3", "/fires", "/fires/1", "/fires/2", "/workers"):
        visit(path)
        assert MARKUP in words(browser), path
        assert browser.find_elements("css selector", ".planted, main script") == []
        browser.execute_script("document.querySelector('details')?.setAttribute('open', '')")
        assert browser.execute_script(TOO_WIDE) == []
    visit("/fires/1")
    assert words(browser, "#output").startswith(MARKUP)
    assert browser.get_log("browser") == []  # nothing was blocked or missing
    backgrounds = set()
    for scheme in ("dark", "light"):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        backgrounds.add(browser.find_element("tag name", "body").value_of_css_property("background-color"))
    assert len(backgrounds) == 2
    browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


def test_output_goes_on_under_a_selection_and_a_focused_link(browser, page, visit, tmp_path):
    script = r"printf '\033[32m 1%%\rone\033[0m\n'; "
    script += "for i in $(seq 600); do [ -e go ] && break; sleep 0.1; done; echo two"
    page.book.add(duebook.Job(script, cwd=tmp_path), after=0)
    with page.book.serving():
        until(lambda: page.book.fires() and page.book.output(1))
    with idle_worker(page.book):
        visit("/fires/1")
        assert (words(browser, "#output"), words(browser, "#banner")) == ("one\n", "")
    browser.execute_script("""document.querySelector('#written a').focus();
        const text = document.getElementById('output').firstChild; getSelection().setBaseAndExtent(text, 0, text, 3)""")
    (tmp_path / "go").touch()
    until(lambda: words(browser, "#output") == "one\ntwo\n" and "live" not in words(browser, "#written"))
    assert browser.execute_script("return [`${getSelection()}`, document.activeElement.text]") == [
        "one",
        "Plain text",
    ]
    until(lambda: "No worker is running" in words(browser, "#banner"))
    page.close()
    until(lambda: "out of date" in words(browser, "#offline"))


def test_a_focused_row_keeps_its_focus_as_others_arrive(browser, page, visit):
    page.book.add(broken, every=3600)
    visit("/schedules")
    browser.execute_script("document.querySelector('.rows a').focus()")
    page.book.add(broken, every=60)
    until(lambda: "every 1m" in words(browser))
    assert browser.execute_script("return document.activeElement.pathname") == "/schedules/1"


def test_statements_follow_changes_made_elsewhere(browser, page, visit):
    schedule = page.book.add(duebook.Job(["echo", "before"]), every=3600)
    visit("/schedules/1")
    click(browser, "#pause")
    until(lambda: words(browser, ".banner.done").startswith("Paused"))
    browser.find_element("id", "asked").send_keys("half typed")
    page.book.resume(schedule)
    page.book.edit(schedule, action=duebook.Job(["echo", "after"]))
    until(lambda: "It makes no fires" not in words(browser) and "before" not in words(browser))
    assert browser.find_element("id", "asked").get_property("value") == "half typed"


def test_a_search_finds_the_words_that_are_shown(browser, page, visit):
    page.book.add(broken, every=3600)
    page.book.add(duebook.Job("true"), every=60)
    for text, rows in (("every 1h", 1), ("timeout", 0), ("null", 0)):
        visit(f"/schedules?q={text}")
        assert len(browser.find_elements("css selector", ".rows a")) == rows


def test_times_name_the_schedules_zone_and_can_be_asked_about_as_shown(browser, paced):
    paced.book.add(fine, cron="0 9 * * *", tz="Asia/Shanghai")
    paced.book.advance("3h")
    for path in ("/", "/schedules", "/schedules/1", "/fires/1"):
        browser.get(paced.origin + path)
        text = words(browser, "main").replace("at 09:00", "")
        assert re.search(r"09:00(:00)? CST", text) and not re.search(r"\d:\d\d(?!:\d| CST| UTC)", text), text
    due = words(browser, "#facts div:nth-child(2) dd")
    browser.get(paced.origin + "/schedules/1")
    for asked in ("09:00", due, words(browser, "#fires b"), "Tue 01 Jan 09:00:00"):
        browser.get(f"{paced.origin}/schedules/1?why={quote(asked)}")
        assert "got fire 1" in words(browser, ".answer"), asked


@pytest.mark.parametrize("missed", ["latest", "skip"])
def test_a_pause_is_given_as_the_reason_for_lateness(browser, paced, missed):
    schedule = paced.book.add(fine, after="1h", missed=missed)
    paced.book.pause(schedule)
    paced.book.advance("2h")
    paced.book.resume(schedule)
    paced.book.run_due()
    browser.get(paced.origin + "/schedules/1?why=01:00")
    answer = words(browser, ".answer")
    assert "paused until Tue 2030-01-01 02:00:00 UTC" in answer and "no worker" not in answer


def test_paging_a_busy_store_meets_each_row_once_and_leads_back(browser, paced):
    paced.book.add_many(duebook.Plan(fine, every=60 + n) for n in range(110))
    browser.get(paced.origin + "/schedules")
    pages = []
    for link in ("#next", "#next", "#previous", "#previous", None):
        pages.append(
            browser.execute_script(
                "return [...document.querySelectorAll('.rows .id')].map(e => +e.innerText)"
            )
        )
        paced.book.advance(45)
        browser.get(browser.find_element("css selector", link or ".brand").get_property("href"))
    assert pages[0] + pages[1] + pages[2] == list(range(110, 0, -1)) and pages[3:] == pages[1::-1]


@pytest.mark.parametrize("latency_ms", [0, 400])
def test_a_double_click_triggers_once(browser, page, visit, latency_ms):
    page.book.add(fine, every=3600)
    visit("/schedules/1")
    browser.set_network_conditions(latency=latency_ms, throughput=10**8)
    try:
        button = browser.find_element("id", "trigger")
        ActionChains(browser, duration=0).click(button).pause(0.15).click().perform()
        until(lambda: words(browser, ".banner.done"))
    finally:
        browser.delete_network_conditions()
    assert len(page.book.fires()) == 1


def test_a_failure_links_to_its_traceback_which_opens_at_its_last_line(browser, paced):
    paced.book.add(broken, arguments={"text": "filler\n" * 80 + "the cause"}, every=60)
    paced.book.advance(60)
    browser.get(paced.origin)
    assert "duebook" not in words(browser, "#problems")
    browser.find_element("link text", "Find the cause").click()
    error = until(lambda: browser.find_elements("css selector", "#error pre"))[0]
    top, height, shown = map(error.get_property, ("scrollTop", "scrollHeight", "clientHeight"))
    assert top > 0 and height - top - shown < 2


def press(browser, button, **fields):
    """Open the button's question, if it has one, fill that in, and wait for the next page."""
    until(lambda: browser.find_elements("id", button))
    browser.execute_script(
        "document.getElementById(arguments[0]).closest('details')?.setAttribute('open', '')", button
    )
    for name, text in fields.items():
        browser.find_element("css selector", f"details[open] [name={name}]").send_keys(text)
    browser.execute_script("window.old = true")
    browser.find_element("id", button).click()
    until(lambda: browser.execute_script("return !window.old && document.readyState == 'complete'"))


def test_an_operator_retries_dismisses_backfills_kills_and_holds(browser, paced):
    book = paced.book
    book.add_many(duebook.Plan(broken, after=0, queue=queue) for queue in "aaaabb")
    book.run_due()
    browser.get(paced.origin)
    browser.find_element("link text", "Run them again").click()
    until(lambda: browser.find_elements("css selector", ".filters"))
    browser.find_element("name", "queue").send_keys("a\n")
    until(lambda: "queue=a" in browser.current_url)
    press(browser, "retry")
    assert (words(browser, ".done"), len(book.fires(state="waiting", queue="a"))) == ("Fires retried: 4.", 4)
    for fire, button in zip(book.fires(queue="b"), ("retry", "dismiss"), strict=True):
        browser.get(f"{paced.origin}/fires/{fire.id}")
        press(browser, button)
    assert [fire.handled for fire in book.fires(state="failed", queue="b")] == ["retried", "dismissed"]

    daily = book.add("watched_fine", cron="0 9 * * *", tz="Asia/Shanghai")
    browser.get(f"{paced.origin}/schedules/{daily.id}")
    press(browser, "backfill", start="2029-12-01", until="2029-12-02")
    assert [f"{fire.due_at:%d %H}" for fire in book.fires(daily)] == ["02 01", "01 01"]

    with idle_worker(book) as sweep:
        (running,) = sweep(offer=Offer({"watched_fine": 1}, "*", 1, {}, 1)).started
        browser.get(f"{paced.origin}/fires/{running.id}")
        press(browser, "kill")
        assert sweep().killed == [running.id]

    browser.get(paced.origin + "/workers")
    press(browser, "maintenance", queue="a")
    assert "Maintenance holds queue a, with 4 fires waiting" in words(browser, "#banner")
    click(browser, "#banner button")
    until(lambda: book.queues() == [])


def test_a_refusal_is_shown_where_it_was_asked_for(browser, paced):
    paced.book.add(fine, every=3600)
    browser.get(paced.origin + "/schedules/1")
    click(browser, "#backfill-question summary")
    browser.find_element("name", "start").send_keys("teatime\n")
    until(lambda: "From 'teatime'" in words(browser, "#refusal"))
    assert browser.find_element("id", "backfill").is_enabled() and paced.book.fires() == []


def test_another_local_server_gets_no_token_and_its_form_does_nothing(browser, page, visit, tmp_path):
    schedule, received = page.book.add(broken, every=3600), []
    form = f'<form method="post" action="{page.origin}/schedules/1/delete"><button>Go</button></form>'
    (tmp_path / "index.html").write_text(form)

    class Other(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *unused):
            received.append(f"{self.path} {self.headers}")

    with http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(Other, directory=tmp_path)
    ) as other:
        threading.Thread(target=other.serve_forever, args=(0.05,)).start()
        try:
            browser.execute_script("location = arguments[0]", f"http://127.0.0.1:{other.server_port}/")
            until(lambda: words(browser) == "Go")
            assert browser.execute_script("return [document.cookie, localStorage.length]") == ["", 0]
            click(browser, "button")
            until(lambda: "did not come from the page's own origin" in words(browser))
        finally:
            other.shutdown()
    assert received and page.token not in "".join(received)
    assert page.book.schedule(schedule).state == "active"
