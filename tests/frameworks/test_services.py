"""The FastAPI and Django examples as real servers on PostgreSQL, with a mail server and a CRM that pushes back."""

import email
import os
import secrets
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, suppress
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise
from pathlib import Path
from uuid import uuid4
from zoneinfo import ZoneInfo

import httpx
import pytest
from aiosmtpd.controller import Controller

import duebook
from support.postgres import free_port
from support.stores import eventually

EXAMPLES = Path(__file__).parents[2] / "examples"


class Mailbox(list):
    async def handle_DATA(self, server, session, envelope):
        self.append((*envelope.rcpt_tos, email.message_from_bytes(envelope.content)["Subject"]))
        return "250 OK"


class Crm(BaseHTTPRequestHandler):
    def do_PUT(self):
        customer, began = self.path.split("/")[-1], time.monotonic()
        status = (self.server.replies.get(customer) or [200]).pop(0)
        time.sleep(0.05)
        self.server.calls.append((began, time.monotonic(), customer, status))
        self.send_response(status)
        self.send_header("Retry-After", "1")
        self.end_headers()

    def log_message(self, *_):
        pass


def fastapi(port, run, start):
    start("-m", "uvicorn", "--port", port, "fastapi_service:app")


def django(port, run, start):
    manage = EXAMPLES / "django_service" / "manage.py"
    run(manage, "migrate")
    run(manage, "duebook", "queue", "crm", "--rate", "5/s")
    start(manage, "duebook", "serve")
    start(manage, "runserver", "--noreload", port)


@pytest.mark.parametrize("framework", [fastapi, django])
def test_the_service_needs_no_glue(framework, postgres_server):
    name, port, mailbox = f"shop_{secrets.token_hex(4)}", str(free_port()), Mailbox()
    postgres_server.sql(f"CREATE DATABASE {name}")
    url = postgres_server.url.removesuffix("postgres").replace("://", "+psycopg://") + name
    with ExitStack() as stack:
        (smtp := Controller(mailbox, "127.0.0.1", free_port())).start()
        stack.callback(smtp.stop)
        crm = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Crm))
        crm.replies, crm.calls = {}, []
        threading.Thread(target=crm.serve_forever, args=(0.05,)).start()
        stack.callback(crm.shutdown)
        env = os.environ | {
            "DATABASE_URL": url,
            "DUEBOOK_STORE": "",
            "PGDATABASE": name,
            "PGHOST": "127.0.0.1",
            "PGPORT": str(postgres_server.port),
            "PGUSER": "tester",
            "PGPASSWORD": postgres_server.password,
            "SMTP_PORT": str(smtp.port),
            "CRM_URL": f"http://127.0.0.1:{crm.server_port}",
            "NO_PROXY": "127.0.0.1",
        }

        def start(*words):
            process = stack.enter_context(subprocess.Popen([sys.executable, *words], cwd=EXAMPLES, env=env))
            stack.callback(process.terminate)

        framework(port, lambda *words: subprocess.run([sys.executable, *words], env=env, check=True), start)
        client = stack.enter_context(
            httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False)
        )

        def is_up():
            with suppress(httpx.ConnectError):
                return client.get("/")

        eventually(is_up)
        book = stack.enter_context(duebook.open(url))
        check_mail(client, book, mailbox)
        check_syncing(client, book, crm)
        assert book.check() == []


def check_mail(client, book, mailbox):
    refused = client.post(
        "/customers", json={"email": "no@example.com", "zone": "Mars/Base", "monthly_fee": "1"}
    )
    assert refused.status_code == 422  # after the welcome mail was added, so that is rolled back
    form = {"email": "ann@example.com", "zone": "Asia/Tokyo", "monthly_fee": "19.99"}
    ann = client.post("/customers", json=form).json()["id"]

    [digest] = book.schedules(key=f"digest/{ann}")
    assert {f"{at.astimezone(ZoneInfo('Asia/Tokyo')):%H:%M}" for at in digest.next_fires()} == {"08:00"}
    book.trigger(digest)

    def month_end():
        return [schedule for schedule in book.schedules() if (schedule.key or "").endswith("invoices")]

    eventually(month_end)
    [invoices] = month_end()
    assert {(at + timedelta(days=1)).day for at in invoices.next_fires(12)} == {1}
    for _ in range(2):  # the second run sends no second invoice
        fire = book.trigger(invoices)
        eventually(lambda fire=fire: book.fire(fire).state == "completed")
    eventually(lambda: all(fire.state == "completed" for fire in book.fires()) and len(book.schedules()) == 2)
    subjects = [f"Invoice for {fire.due_at:%B}: 23.99 with tax", "Welcome", "Your daily digest"]
    assert sorted(mailbox) == [("ann@example.com", subject) for subject in subjects]
    assert len(book.schedules(all=True)) == 4


def check_syncing(client, book, crm):
    busy, throttled, unknown, *others = (str(uuid4()) for _ in range(6))
    crm.replies |= {throttled: [429], unknown: [404]}
    asked = [busy, busy, busy, throttled, unknown, *others]
    handles = [book.handle(client.post(f"/customers/{each}/sync").json()["task"]) for each in asked]
    eventually(lambda: all(handle.status() in ("completed", "failed") for handle in handles))
    assert [each for each, handle in zip(asked, handles, strict=True) if handle.status() == "failed"] == [
        unknown
    ]

    def calls(customer):
        return sorted(call for call in crm.calls if call[2] == customer)

    assert (len(calls(busy)), len(calls(unknown)), [call[3] for call in calls(throttled)]) == (
        3,
        1,
        [429, 200],
    )
    assert all(earlier[1] <= later[0] for earlier, later in pairwise(calls(busy)))
    assert calls(throttled)[1][0] - calls(throttled)[0][1] >= 0.99
    # The CRM sees each call some time after its task began. EXP-31 checks the rate exactly, by the tasks' own record.
    starts = sorted(call[0] for call in crm.calls)
    assert starts[-1] - starts[0] >= 0.5
