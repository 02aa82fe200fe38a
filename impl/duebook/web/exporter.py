"""A listener for Prometheus that needs no extra. It shows counts and the names of queues, and changes nothing."""

import socket
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from duebook.errors import StoreError
from duebook.report.metrics import CONTENT_TYPE, Meter
from duebook.web.loopback import is_own_host


def serve_metrics(meter: Meter, listener: socket.socket) -> None:
    class Handler(BaseHTTPRequestHandler):
        timeout = 30

        def do_GET(self) -> None:
            code, text = self._answer()
            body = text.encode(errors="replace")
            self.send_response(code)
            self.send_header("Content-Type", CONTENT_TYPE)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def _answer(self) -> tuple[int, str]:
            if not is_own_host(self.headers.get("Host", "")):
                return 403, "Ask for 127.0.0.1 or localhost.\n"
            if self.path.partition("?")[0] != "/metrics":
                return 404, "The metrics are at /metrics.\n"
            try:
                return 200, meter.text()
            except StoreError as problem:
                return 503, f"{problem.code}\n"

        def log_message(self, format: str, *args: object) -> None:
            pass

    with ThreadingHTTPServer(listener.getsockname(), Handler, bind_and_activate=False) as server:
        server.socket.close()
        server.socket = listener
        server.serve_forever()
