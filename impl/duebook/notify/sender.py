"""The process that sends one message to one target, and records how it went.

Being apart from the worker, it keeps Apprise out of the worker's memory, and it finishes even if the worker is killed
meanwhile, so the message is not sent a second time. Its orders come on stdin, as the store's URL may hold a password.
"""

import json
import os
import sys
import time
from contextlib import closing

from duebook.errors import StoreUnavailable
from duebook.notify import targets
from duebook.notify.services import send
from duebook.store import open_store
from duebook.store.transaction import Transaction

_TRIES = 10


def deliver(location: str, sender: str) -> None:
    with closing(open_store(location, create=False)) as store:
        target = next((each for each in store.read(targets.read) if each.sender == sender), None)
        if target is None:  # it has been removed, or handed to a later sender
            return
        digest = target.sending
        body = f"{digest.body()}\nStore: {store.shown}"
        error = send(target.url, digest.title(), body, alarm=digest.is_alarm)

        def record(transaction: Transaction, found: list[targets.Target]) -> None:
            for each in found:
                if each.sender == sender:
                    each.record(error)

        for _ in range(_TRIES):
            try:
                targets.change(store, record)
                return
            except StoreUnavailable:
                time.sleep(1)


if __name__ == "__main__":
    deliver(**json.load(sys.stdin))
    os._exit(0)  # a thread of Apprise's may still wait for a service that has timed out
