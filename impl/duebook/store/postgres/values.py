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
_SIZED_INTEGER = struct.Struct(">iq").pack
_NULL = b"\xff\xff\xff\xff"

# PostgreSQL's text cannot hold NUL. This spelling of it keeps both the order and the prefixes of texts.
_ESCAPE = "\x01"
_ESCAPED = re.compile("\x01[\x01\x02]")


class Parameter(NamedTuple):
    """A value in the server's binary format."""

    oid: int
    data: bytes | None


def parameter(value: Any) -> Parameter:
    if isinstance(value, Parameter):
        return value
    if value is None:
        return Parameter(0, None)  # the server works out its type
    oid = INT8 if isinstance(value, int) else TEXT if isinstance(value, str) else BYTEA
    return scalar(oid, value)


def scalar(oid: int, value: Any) -> Parameter:
    return Parameter(oid, None if value is None else _encoded(oid, value))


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
            elements = {value: len(data := _encoded(oid, value)).to_bytes(4) + data for value in distinct}
        elements[None] = _NULL
        body = b"".join(map(elements.__getitem__, values))
    return Parameter(_ARRAY_OF[oid], _HEADER.pack(1, 1, oid, count, 1) + body)


def _encoded(oid: int, value: Any) -> bytes:
    if oid == INT8:
        return int.to_bytes(value, 8, signed=True)
    if oid == TEXT:
        return str.encode(value.replace("\x01", "\x01\x02").replace("\0", "\x01\x01"))
    return bytes(value)


def unescaped(rows: list[Row], text_columns: list[int]) -> list[Row]:
    if not any(_ESCAPE in "".join(filter(None, map(itemgetter(column), rows))) for column in text_columns):
        return rows
    return [
        tuple(_ESCAPED.sub(_original, value) if isinstance(value, str) else value for value in row)
        for row in rows
    ]


def _original(escape: re.Match[str]) -> str:
    return chr(ord(escape[0][1]) - 1)
