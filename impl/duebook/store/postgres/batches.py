"""Many rows in one statement, a column to a parameter."""

from collections.abc import Iterable
from functools import cache

from duebook.store.postgres.connections import ColumnTypes
from duebook.store.postgres.values import BYTEA, INT8, TEXT, Parameter, array, scalar
from duebook.store.rows import Columns, Row


def parameters(types: ColumnTypes, table: str, columns: Columns, rows: Iterable[Row]) -> list[Parameter]:
    """Two for each column: its values; or none of them, and the one value that every row shares.

    Most columns of a batch are of the second kind. The first column is always listed, to give the rows' number.
    """
    given: list[Parameter] = []
    for name, values in zip(columns.names, zip(*rows, strict=True), strict=True):
        oid = types[table, name] if types[table, name] in (TEXT, BYTEA) else INT8
        if given and values[0] == values[-1] and values.count(values[0]) == len(values):
            given += _no_values(oid), scalar(oid, values[0])
        else:
            given += array(oid, values), scalar(oid, None)
    return given


@cache
def insert_sql(table: str, columns: Columns) -> str:
    return f"INSERT INTO {table} ({columns.listed}) {_rows_sql(columns)}"


@cache
def update_sql(table: str, columns: Columns) -> str:
    updates = ", ".join(f"{name} = batch.{name}" for name in columns.names[1:])
    return f"UPDATE {table} SET {updates} FROM ({_rows_sql(columns)}) batch WHERE {table}.id = batch.id"


@cache
def _no_values(oid: int) -> Parameter:
    return array(oid, ())


def _rows_sql(columns: Columns) -> str:
    """Lists that are unnested side by side are padded with nulls, which the shared value then replaces."""
    numbered = list(enumerate(columns.names))
    listed = ", ".join(f"unnest(?{2 * n + 1}) AS {name}" for n, name in numbered)
    filled = ", ".join(f"coalesce({name}, ?{2 * n + 2}) AS {name}" for n, name in numbered)
    return f"SELECT {filled} FROM (SELECT {listed}) listed"
