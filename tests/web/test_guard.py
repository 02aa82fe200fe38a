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
    "/static/page.css",
    "/absent",
)


def test_nothing_is_shown_or_done_without_the_token(page):
    schedule = page.book.add(fine, every=60)
    wrong = [
        {},
        {"Authorization": "Bearer the-toke"},
        {"Cookie": f"duebook_{page.port}=é"},
        {"Cookie": "duebook_1=the-token"},
    ]
    for headers in wrong:
        assert {request(page.port, path + "?token=%ff", **headers).code for path in PATHS} == {401}
        assert request(page.port, "/schedules/1/delete", "POST", Origin=page.origin, **headers).code == 401
    assert page.book.schedule(schedule).state == "active"


def test_the_link_sets_a_cookie_that_scripts_cannot_read(page):
    first = request(page.port, "/?token=the-token")
    cookie, *attributes = first.headers["Set-Cookie"].split("; ")
    assert (first.code, {"HttpOnly", "SameSite=Lax"} <= set(attributes)) == (200, True)
    assert request(page.port, "/workers", Cookie=cookie).code == 200
    assert page.token not in first.text


def test_another_host_or_origin_is_refused_even_with_the_cookie(page):
    schedule = page.book.add(fine, every=60)
    cookie = f"duebook_{page.port}=the-token"
    foreign = [
        {"Host": f"rebound.test:{page.port}"},
        {"Host": "localhost.rebound.test", "Origin": "http://localhost.rebound.test"},
        {"Origin": "http://other.test"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "script"},
    ]
    for headers in foreign:
        assert request(page.port, "/", Cookie=cookie, **headers).code == 403
    for headers in [*foreign, {}]:
        assert request(page.port, "/schedules/1/pause", "POST", Cookie=cookie, **headers).code == 403
    assert page.ask("/schedules/1/pause").code == 405
    assert page.book.schedule(schedule).state == "active"
    tunnel = {"Host": "localhost:9000", "Origin": "http://localhost:9000"}
    assert request(page.port, "/schedules/1/pause", "POST", Cookie=cookie, **tunnel).code == 303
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
        process = cli.start("ui", "--port", "0", "--json")
        link = json.loads(process.stdout.readline())
        (listener,) = psutil.Process(process.pid).net_connections()
        host, port = listener.laddr
        assert link["url"] == f"http://{host}:{port}/?token={link['token']}" and host == "127.0.0.1"
        assert "No worker is running" in request(port, f"/?token={link['token']}").text
        process.terminate()
        assert link["token"] not in "".join(process.communicate(timeout=60))
