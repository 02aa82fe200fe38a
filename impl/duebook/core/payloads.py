"""A long payload is stored once for its schedule, and the rows of the schedule and its fires hold a name for it.

What a row holds is the payload's *brief*: a short payload itself, or `#LENGTH:DIGEST`. Equal payloads have equal
briefs, so the rules copy, compare and measure payloads without loading them.
"""

LONGEST_IN_ROW = 500
NAME_MARK = "#"


def brief_of(payload: str) -> str:
    if len(payload) <= LONGEST_IN_ROW and payload[:1] != NAME_MARK:
        return payload
    from hashlib import sha256  # most programs never pay for this import

    return f"{NAME_MARK}{len(payload)}:{sha256(payload.encode(errors='surrogatepass')).hexdigest()[:32]}"


def is_name(brief: str) -> bool:
    return brief[:1] == NAME_MARK


def length_of(brief: str) -> int:
    """The payload's length in characters."""
    if not is_name(brief):
        return len(brief)
    length = brief[1:].partition(":")[0]
    return int(length) if length.isdecimal() else 0
