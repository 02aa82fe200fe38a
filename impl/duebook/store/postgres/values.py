"""Values as PostgreSQL takes and gives them, one at a time or a whole column at once."""

import re
import struct
from collections.abc import Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from duebook.store.rows import Row

BYTEA, INT8, TEXT = 17, 20, 25
_ARRAY_OF = {BYTEA: 1001, INT8: 1016, TEXT: 1009}

_HEADER = struct.Struct(">iiiii")  # dimensions, whether there are nulls, element type, length, first index
_INTEGER = struct.Struct(">q").pack
_SIZED_INTEGER = struct.Struct(">iq").pack
_NULL = b"\xff\xff\xff\xff"

# PostgreSQL's text cannot hold NUL. This spelling of it keeps both the order and the prefixes of texts.
_ESCAPE = "\x01"
_ESCAPED = re.compile("\x01[\x01\x02]")


class Parameter(NamedTuple):
    """A value in the server's binary format."""

    oid: int
    data: bytes | None


class Parameters(NamedTuple):
    """All of a statement's values, in that format."""

    oids: tuple[int, ...]
    data: Sequence[bytes | None]


def parameters(values: Sequence[Any]) -> Parameters:
    """The server works out the type of a None."""
    if len(values) == 1 and type(values[0]) is Parameters:
        return values[0]
    given = [each if type(each) is Parameter else scalar(_oid(each), each) for each in values]
    return Parameters(*zip(*given, strict=True))


def _oid(value: Any) -> int:
    return (
        INT8 if isinstance(value, int) else TEXT if isinstance(value, str) else 0 if value is None else BYTEA
    )


def encoded(values: Sequence[Any]) -> list[bytes | None]:
    return [
        None if value is None else _INTEGER(value) if isinstance(value, int) else _encoded(value)
        for value in values
    ]


def scalar(oid: int, value: Any) -> Parameter:
    return Parameter(oid, None if value is None else _INTEGER(value) if oid == INT8 else _encoded(value))


def array(oid: int, values: Sequence[Any]) -> Parameter:
    """The loops run in C, or once for each distinct value."""
    count = len(values)
    if oid == INT8 and None not in values:
        sized = [8] * (2 * count)
        sized[1::2] = values
        body = struct.pack(">" + "iq" * count, *sized)
    else:
        distinct = set(values) - {None}
        if oid == INT8:
            elements = {value: _SIZED_INTEGER(8, value) for value in distinct}
        else:
            elements = {value: len(data := _encoded(value)).to_bytes(4) + data for value in distinct}
        elements[None] = _NULL
        body = b"".join(map(elements.__getitem__, values))
    return Parameter(_ARRAY_OF[oid], _HEADER.pack(1, 1, oid, count, 1) + body)


def _encoded(value: Any) -> bytes:
    if isinstance(value, str):
        return value.replace("\x01", "\x01\x02").replace("\0", "\x01\x01").encode()
    return bytes(value)


def unescaped(rows: list[Row], text_columns: list[int]) -> list[Row]:
    if len(rows) < 4:
        texts = [row[column] for row in rows for column in text_columns]
    else:
        texts = ["".join(filter(None, map(itemgetter(column), rows))) for column in text_columns]
    if _ESCAPE not in "".join(filter(None, texts)):
        return rows
    return [
        tuple(_ESCAPED.sub(_original, value) if isinstance(value, str) else value for value in row)
        for row in rows
    ]


def _original(escape: re.Match[str]) -> str:
    return chr(ord(escape[0][1]) - 1)
