"""What `Book.within` needs: the operations of a store, on an application's own connection."""

from duebook.engine.operations import Operations
from duebook.errors import Refused


def enlisted(operations: Operations, connection: object) -> Operations:
    if operations.store.single_machine:
        raise Refused(
            "invalid_connection",
            f"within() needs a PostgreSQL store, and {operations.store.shown} is a SQLite file. "
            "Add after your commit, with a key, so that it is safe to repeat.",
        )
    from duebook.store.postgres.borrowing import lender_of
    from duebook.store.postgres.enlisted import EnlistedStore
    from duebook.store.postgres.store import PostgresStore

    store = operations.store.store if isinstance(operations.store, EnlistedStore) else operations.store
    assert isinstance(store, PostgresStore)
    return Operations(EnlistedStore(store, lender_of(connection)))
