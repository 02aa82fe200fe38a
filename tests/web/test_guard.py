import json

import psutil

from support.cli import Cli
from support.watching import fine, request

PATHS = (
    "/",
    "/schedules",
    "/schedules/1",
    "/fires/1/output",
    "/workers",
    "/metrics",
    "/absent",
)


def test_nothing_is_shown_or_done_without_the_token(page):
    schedule = page.book.add(fine, every=60)
    wrong = [
        {},
        {"Authorization": "Bearer the-toke"},
        {"Authorization": "Bearer é"},
        {"Cookie": f"duebook_{page.port}=the-token"},
    ]
    for headers in wrong:
        assert {request(page.port, path + "?token=%ff", **headers).code for path in PATHS} == {401}
        assert request(page.port, "/schedules/1/delete", "POST", Origin=page.origin, **headers).code == 401
    assert page.book.schedule(schedule).state == "active"


def test_no_cookie_is_set_and_a_browser_without_the_token_gets_an_empty_page(page):
    page.book.add(fine, every=60, label="Payroll")
    first = request(page.port, "/?token=the-token")
    assert (first.code, first.headers["Set-Cookie"], "Payroll" in first.text) == (200, None, True)
    assert page.token not in first.text
    bare = [request(page.port, path, Sec_Fetch_Dest="document").text for path in PATHS]
    assert len(set(bare)) == 1 and "Payroll" not in bare[0] and page.book.location not in bare[0]


def test_another_host_or_origin_is_refused_even_with_the_token(page):
    schedule = page.book.add(fine, every=60)
    token = {"Authorization": "Bearer the-token"}
    foreign = [
        {"Host": f"rebound.test:{page.port}"},
        {"Host": "localhost.rebound.test", "Origin": "http://localhost.rebound.test"},
        {"Origin": "http://other.test"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "script"},
    ]
    for headers in foreign:
        assert request(page.port, "/", **token, **headers).code == 403
        assert request(page.port, "/schedules/1/pause", "POST", **token, **headers).code == 403
    assert page.ask("/schedules/1/pause").code == 405
    assert page.book.schedule(schedule).state == "active"
    tunnel = {"Host": "localhost:9000", "Origin": "http://localhost:9000"}
    assert request(page.port, "/schedules/1/pause", "POST", **token, **tunnel).code == 303
    assert page.book.schedule(schedule).state == "paused"


def test_every_reply_forbids_outside_content_and_framing(page):
    for reply in [*map(page.ask, PATHS), request(page.port, "/")]:
        policy = reply.headers["Content-Security-Policy"]
        assert (
            "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
        )
        assert reply.headers["X-Content-Type-Options"] == "nosniff"


def test_the_command_prints_a_link_and_listens_on_loopback_only(tmp_path):
    with Cli(tmp_path / "duebook.db", tmp_path) as cli:
        cli.ok("add", "--in", "1h", "--", "true")
        process = cli.start("ui", "--port", "0", "--json")
        link = json.loads(process.stdout.readline())
        (listener,) = psutil.Process(process.pid).net_connections()
        host, port = listener.laddr
        assert link["url"] == f"http://{host}:{port}/?token={link['token']}" and host == "127.0.0.1"
        assert "No worker is running" in request(port, f"/?token={link['token']}").text
        process.terminate()
        assert link["token"] not in "".join(process.communicate(timeout=60))
