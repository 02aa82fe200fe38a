"""S1 in SQL: whether a host serves the session in a column."""

from collections.abc import Sequence

from duebook.core.records import Holder
from duebook.values import MAX_NAME

AFTER_EVERY_NAME = chr(0x10FFFF) * (MAX_NAME + 1)


def served(host: Holder, columns: Sequence[str], first: int) -> tuple[str, list[str]]:
    """A condition that it serves any of the columns, and the values of its parameters, which start at `first`."""
    tests, values = [], list[str]()
    if host.session is not None:
        tests.append(f"{{0}} = ?{first}")
        values.append(host.session)
    for prefix, suffix in host.patterns:
        low, high, end = (f"?{first + len(values) + number}" for number in range(3))
        tests.append(
            f"({{0}} >= {low} AND {{0}} < {high} AND length({{0}}) >= length({low}) + length({end})"
            f" AND substr({{0}}, length({{0}}) - length({end}) + 1) = {end})"
        )
        values += prefix, prefix + AFTER_EVERY_NAME, suffix
    return f"({' OR '.join(test.format(column) for column in columns for test in tests)})", values
