import socket
import threading

import pytest
import uvicorn

import duebook
from duebook.web.app import make_app
from support.watching import request


class Page:
    """The page of a book, served on a thread."""

    token = "the-token"

    def __init__(self, book):
        self.book = book
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.origin = f"http://127.0.0.1:{self.port}"
        self._server = uvicorn.Server(
            uvicorn.Config(make_app(book, self.token), log_config=None, lifespan="off")
        )
        self._thread = threading.Thread(target=self._server.run, args=([self._listener],))
        self._thread.start()

    def close(self):
        self._server.should_exit = self._server.force_exit = True
        self._thread.join()

    def ask(self, path, method="GET"):
        return request(self.port, path, method, Authorization=f"Bearer {self.token}")

    def text(self, path):
        reply = self.ask(path)
        assert reply.code == 200, reply.text
        return reply.text


@pytest.fixture
def serve():
    """Opens a store and serves its page."""
    pages = []

    def start(location, clock=None):
        pages.append(Page(duebook.open(location, clock=clock)))
        return pages[-1]

    yield start
    for page in pages:
        page.close()
        page.book.close()


@pytest.fixture
def page(serve, tmp_path):
    return serve(tmp_path / "duebook.db")
