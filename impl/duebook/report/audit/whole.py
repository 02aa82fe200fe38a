"""The audit: everything that a store's rows and event log can show of the invariants.

It reads one snapshot a page at a time, changes nothing, and finds no breach in any legal history.
"""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from duebook.engine.reading import Reading
from duebook.errors import StoreError
from duebook.report.audit.log import LogAudit
from duebook.report.audit.rows import Finding, audit_holders, audit_page, audit_payloads, audit_references
from duebook.store import rows
from duebook.store.queries import BARE_SCHEDULES
from duebook.store.sqlite.transaction import SqliteTransaction
from duebook.store.transaction import Transaction

PAGE = 1000
MOST_BREACHES = 1000


class Breach(NamedTuple):
    """`rule` is an invariant, I1 to I12; a promise, such as P2; or `integrity`, `unreadable` or `derived`."""

    rule: str
    message: str

    def __str__(self) -> str:
        return f"{self.rule}: {self.message}"


def audit(operations: Reading, *, payloads: bool = False) -> list[Breach]:
    """With `payloads`, each must be one that the API could have stored. The specification allows any text."""

    def work(transaction: Transaction) -> list[Breach]:
        return [Breach(*finding) for finding in islice(_findings(transaction, payloads), MOST_BREACHES)]

    try:
        return operations.store.read(work)
    except StoreError as problem:
        if problem.code != "store_damaged":
            raise
        return [Breach("integrity", problem.message)]


def _findings(transaction: Transaction, payloads: bool) -> Iterator[Finding]:
    if isinstance(transaction, SqliteTransaction):
        faults = [fault for (fault,) in transaction.query("PRAGMA integrity_check") if fault != "ok"]
        yield from (("integrity", fault) for fault in faults)
        if faults:
            return
    yield from audit_references(transaction)
    yield from audit_payloads(transaction)
    yield from audit_holders(transaction)
    log, after_id = LogAudit(transaction), -1
    while found := transaction.query(f"{BARE_SCHEDULES} WHERE id > ?1 ORDER BY id LIMIT ?2", after_id, PAGE):
        # The row audit works the derived columns out again in place, so each audit gets its own records.
        yield from audit_page(transaction, rows.schedules_from(found), payloads)
        page = rows.schedules_from(found)
        yield from log.audit_page(page)
        after_id = page[-1].id
    yield from log.finish()
