"""A webhook and a mail server on loopback, which keep what they are sent."""

import email.policy
import http.server
import json
import socket
import threading

from aiosmtpd.controller import Controller

SECRET = "s3cr3t-t0ken"


class Webhook(http.server.ThreadingHTTPServer):
    """It answers with each of `refusals` before it takes anything. `on_request` runs before each answer."""

    def __init__(self, *refusals):
        super().__init__(("127.0.0.1", 0), _Hook)
        self.refusals, self.messages, self.paths = list(refusals), [], []
        self.on_request = lambda: None
        self.url = f"json://127.0.0.1:{self.server_port}/hook/{SECRET}"
        threading.Thread(target=self.serve_forever, args=(0.02,)).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()


class _Hook(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        hook, body = self.server, self.rfile.read(int(self.headers["Content-Length"] or 0))
        code = hook.refusals.pop(0) if hook.refusals else 200
        if code == 200 and body:
            hook.messages.append(json.loads(body))
        hook.paths.append(self.path)
        hook.on_request()
        self.send_response(code)
        self.send_header("Content-Length", "0")
        self.end_headers()

    do_GET = do_POST

    def log_message(self, *unused):
        pass


class Mailbox:
    """It puts off the first `refusals` mails."""

    def __init__(self, refusals=0):
        self.refusals, self.messages = refusals, []
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.url = f"mailto://127.0.0.1:{port}?from=duebook@example.com&to=ops@example.com"
        self._server = Controller(self, "127.0.0.1", port, ready_timeout=60, server_hostname="localhost")

    def __enter__(self):
        self._server.start()
        return self

    def __exit__(self, *exception):
        self._server.stop()

    async def handle_DATA(self, server, session, envelope):
        if self.refusals:
            self.refusals -= 1
            return "451 Try again later"
        self.messages.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"
