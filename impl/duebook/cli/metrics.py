"""`duebook metrics`."""

import click

from duebook.cli.options import open_book, wants_json
from duebook.cli.printing import note
from duebook.errors import Refused


@click.command()
@click.option("--listen", metavar="PORT", help="Serve /metrics on 127.0.0.1 until stopped.")
def metrics(listen: str | None) -> None:
    """Print Prometheus metrics once, or serve them.

    Counters rise from one run to the next, so the output suits node_exporter's textfile collector.
    """
    if wants_json():
        raise Refused(
            "unknown_option", "Metrics come in Prometheus's format only. For JSON: duebook status --json"
        )
    if listen is None:
        import hashlib

        import platformdirs

        book = open_book()
        name = hashlib.sha256(ascii(book.location).encode()).hexdigest()[:24]
        kept_in = platformdirs.user_state_path("duebook", appauthor=False) / "metrics" / f"{name}.json"
        print(book.reader.meter(kept_in).text(), end="")
        return
    from duebook.web import exporter, loopback

    with loopback.listen(loopback.parse_port(listen, "--listen"), "--listen") as listener:
        meter = open_book().reader.meter()
        note(f"Serving http://{loopback.ADDRESS}:{listener.getsockname()[1]}/metrics")
        exporter.serve_metrics(meter, listener)
