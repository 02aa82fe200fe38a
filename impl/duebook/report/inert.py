"""Users' text made safe to read, in a terminal or on the page."""

import re

# Control characters but tab and newline, line separators, overrides of direction, and lone surrogates.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def inert(text: str) -> str:
    """The text with whatever a terminal would act on spelled out, such as `\\x1b`. Lines and tabs are kept."""
    return _ACTIVE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))
