"""A relay in front of a test's own PostgreSQL server, which can lose a commit or its reply, or fall silent."""

import socket
import threading
from contextlib import suppress


class Relay:
    """Set `fault` to have the next COMMIT `dropped`, `stranded` (the server is not told of the loss) or `unanswered`.

    `on_fault` is called just before the client learns of the loss.
    """

    def __init__(self, server_port):
        self.fault = None
        self.on_fault = lambda: None
        self._commit_reply = b"COMMIT\0"
        self._striking = threading.Lock()
        self._server_port = server_port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._sockets = [self._listener]
        self._silenced, self._all_silent = set(), False
        threading.Thread(target=self._accept, daemon=True).start()

    def silence(self, for_good=False):
        """Swallow all that is sent on the connections that are open, and `for_good` on later ones too."""
        self._silenced, self._all_silent = set(self._sockets), for_good

    def _pass_on(self, data, end):
        if not self._all_silent and end not in self._silenced:
            end.sendall(data)

    def close(self):
        _cut(*self._sockets)
        for each in self._sockets:
            each.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                try:
                    server = socket.create_connection(("127.0.0.1", self._server_port))
                except OSError:
                    client.close()
                    continue
                for end in (client, server):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    self._sockets.append(end)
                for direction in (self._requests, self._replies):
                    threading.Thread(target=direction, args=(client, server), daemon=True).start()

    def _requests(self, client, server):
        with suppress(OSError):
            while data := client.recv(1 << 16):
                # Only a connection's first commit of each kind is spelled out; later ones go by a prepared name.
                if (is_lone_add := b", receipt)" in data) and self.fault:
                    self._commit_reply = b"SELECT 1\0"
                if self.fault in ("dropped", "stranded") and (is_lone_add or b"COMMIT\0" in data):
                    return self._strike(client, *[server] * (self.fault == "dropped"))
                self._pass_on(data, server)
        return _cut(server)

    def _replies(self, client, server):
        with suppress(OSError):
            while data := server.recv(1 << 16):
                if self.fault == "unanswered" and self._commit_reply in data:
                    return self._strike(client, server)
                self._pass_on(data, client)
        with self._striking:  # the client learns nothing until `on_fault` has finished
            return _cut(client)

    def _strike(self, *ends):
        self.fault, self._commit_reply = None, b"COMMIT\0"
        with self._striking:
            self.on_fault()
        _cut(*ends)


def _cut(*ends):
    for end in ends:
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
