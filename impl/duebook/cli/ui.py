"""`duebook ui`."""

import sys

import click

from duebook.cli.options import open_book, wants_json
from duebook.cli.printing import local_zone, say
from duebook.errors import Refused

DEFAULT_PORT = 8383


@click.command()
@click.option("--port", metavar="PORT", help=f"Default: {DEFAULT_PORT}, or any free port if that is taken.")
def ui(port: str | None) -> None:
    """Serve the page on 127.0.0.1, and print the link that opens it.

    The link holds a token, which is new each time. The page runs no worker.
    """
    import json
    import secrets

    import uvicorn

    from duebook.web import loopback
    from duebook.web.app import make_app

    if port is not None:
        listener = loopback.listen(loopback.parse_port(port, "--port"), "--port")
    else:
        try:
            listener = loopback.listen(DEFAULT_PORT, "--port")
        except Refused:
            listener = loopback.listen(0, "--port")
    with listener:
        token = secrets.token_urlsafe(24)
        app = make_app(open_book(), token, local_zone())
        url = f"http://{loopback.ADDRESS}:{listener.getsockname()[1]}/?token={token}"
        say(json.dumps({"url": url, "token": token}) if wants_json() else f"Open {url}")
        sys.stdout.flush()
        # No access log, since it would hold the token.
        config = uvicorn.Config(
            app,
            log_level="warning",
            access_log=False,
            lifespan="off",
            ws="none",
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=2,
        )
        uvicorn.Server(config).run([listener])
