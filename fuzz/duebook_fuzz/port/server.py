"""The product behind the protocol of docs/porting.md: `python -m duebook_fuzz.port.server`."""

import json
import sys
from contextlib import ExitStack, closing, nullcontext

import click

from duebook_fuzz.arguments import store_option
from duebook_fuzz.defects import DEFECTS, applied
from duebook_fuzz.port.protocol import VERSION, move_from
from duebook_fuzz.subject.product import Product
from duebook_fuzz.trace import Json


@click.command()
@store_option
@click.option("--defect", type=click.Choice(list(DEFECTS)), metavar="NAME", help="Apply a seeded defect.")
def main(store: str | None, defect: str | None) -> None:
    """Answer the requests of `duebook-verify port` on stdin, each `start` with a new store."""
    with applied(defect) if defect else nullcontext(), ExitStack() as opened:
        for line in sys.stdin.buffer:
            request = json.loads(line)
            answer: Json
            if request["op"] == "start":
                opened.close()
                product = opened.enter_context(
                    closing(Product(request["limits"], store, in_memory=not store))
                )
                answer = {"version": VERSION, "faults": True}
            else:
                answer = {"reply": product.apply(move_from(request))}
            print(json.dumps(answer | {"state": product.state()}), flush=True)


if __name__ == "__main__":
    main()
