"""The page in headless Chromium."""

import functools
import http.server
import shutil
import threading

import pytest
from selenium import webdriver

import duebook
from support.postgres import require
from support.watching import broken, idle_worker, until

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
        yield browser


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
    until(lambda: "Newest first" in words(browser))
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
    click(browser, "summary")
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


def test_output_and_the_banner_follow_without_a_reload(browser, page, visit, tmp_path):
    script = "echo one; for i in $(seq 600); do [ -e go ] && break; sleep 0.1; done; echo two"
    page.book.add(duebook.Job(script, cwd=tmp_path), after=0)
    with page.book.serving():
        until(lambda: page.book.fires() and page.book.output(1))
    with idle_worker(page.book):
        visit("/fires/1")
        assert (words(browser, "#output"), words(browser, "#banner")) == ("one\n", "")
    (tmp_path / "go").touch()
    until(
        lambda: (
            words(browser, "#output") == "one\ntwo\n" and "No worker is running" in words(browser, "#banner")
        )
    )
    page.close()
    until(lambda: "out of date" in words(browser, "#offline"))


def test_a_form_on_another_origin_cannot_use_the_cookie(browser, page, visit, tmp_path):
    schedule = page.book.add(broken, every=3600)
    form = f'<form method="post" action="{page.origin}/schedules/1/delete"><button>Go</button></form>'
    (tmp_path / "index.html").write_text(form)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as other:
        threading.Thread(target=other.serve_forever, args=(0.05,)).start()
        try:
            browser.get(f"http://127.0.0.1:{other.server_port}/")
            click(browser, "button")
            until(lambda: "did not come from the page's own origin" in words(browser))
        finally:
            other.shutdown()
    assert page.book.schedule(schedule).state == "active"
