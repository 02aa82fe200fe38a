"""Many rows in one statement, a column to a parameter.

In most columns of a batch every row has the same value, which is sent once. A small batch uses one statement whatever
those columns are. A large one gets a statement of its own *shape*, in which the server does no work for them by row.
The very smallest are quickest as a statement for each row.
"""

from collections.abc import Callable, Sequence
from functools import cache

from duebook.store.postgres.connections import ColumnTypes
from duebook.store.postgres.values import BYTEA, INT8, TEXT, Parameter, Parameters, array, encoded, scalar
from duebook.store.rows import Columns, Row

LISTED_FROM, SHAPED_FROM = 4, 50
MOST_SHAPES = 100
"""So that they leave room for a connection's other prepared statements."""

Shape = tuple[bool, ...]
"""Whether each column's values differ, or nothing for one row. The first is always listed, to give their number."""
Statement = Callable[[str, Columns, Shape | None], str]

_shapes: set[tuple[Columns, Shape]] = set()
_oids: dict[tuple[str, Columns], tuple[int, ...]] = {}


def batch(
    statement: Statement, types: ColumnTypes, table: str, columns: Columns, rows: Sequence[Row]
) -> list[tuple[str, Parameters]]:
    """The statements, each with its parameters."""
    if (oids := _oids.get((table, columns))) is None:
        stored = [types[table, name] for name in columns.names]
        oids = _oids[table, columns] = tuple([oid if oid in (TEXT, BYTEA) else INT8 for oid in stored])
    if len(rows) < LISTED_FROM:
        return [(statement(table, columns, ()), Parameters(oids, encoded(row))) for row in rows]
    by_column = list(zip(*rows, strict=True))
    shape = (True, *[each[0] != each[-1] or each.count(each[0]) < len(rows) for each in by_column[1:]])
    shaped = len(rows) >= SHAPED_FROM and ((columns, shape) in _shapes or len(_shapes) < MOST_SHAPES)
    if shaped:
        _shapes.add((columns, shape))
    given: list[Parameter] = []
    for oid, values, varies in zip(oids, by_column, shape, strict=True):
        if shaped:
            given.append(array(oid, values) if varies else scalar(oid, values[0]))
        elif varies:
            given += array(oid, values), scalar(oid, None)
        else:
            given += _no_values(oid), scalar(oid, values[0])
    return [(statement(table, columns, shape if shaped else None), Parameters(*zip(*given, strict=True)))]


@cache
def insert_sql(table: str, columns: Columns, shape: Shape | None) -> str:
    if shape == ():
        return columns.insert(table)
    return f"INSERT INTO {table} ({columns.listed}) {_rows_sql(columns, shape)}"


@cache
def update_sql(table: str, columns: Columns, shape: Shape | None) -> str:
    if shape == ():
        return columns.update(table)
    updates = ", ".join(f"{name} = batch.{name}" for name in columns.names[1:])
    return (
        f"UPDATE {table} SET {updates} FROM ({_rows_sql(columns, shape)}) batch WHERE {table}.id = batch.id"
    )


@cache
def _no_values(oid: int) -> Parameter:
    return array(oid, ())


def _rows_sql(columns: Columns, shape: Shape | None) -> str:
    numbered = list(enumerate(columns.names))
    if shape is None:
        # Each column has a list and a shared value. An empty list is padded with nulls, which that value replaces.
        listed = [f"unnest(?{2 * n + 1}) AS {name}" for n, name in numbered]
        filled = [f"coalesce({name}, ?{2 * n + 2}) AS {name}" for n, name in numbered]
    else:
        listed = [f"unnest(?{n + 1}) AS {name}" for n, name in numbered if shape[n]]
        filled = [name if shape[n] else f"?{n + 1} AS {name}" for n, name in numbered]
    return f"SELECT {', '.join(filled)} FROM (SELECT {', '.join(listed)}) listed"
