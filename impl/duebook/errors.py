"""The errors that Duebook raises. Each carries a stable `code`."""


class Error(Exception):
    """The base of every error that Duebook raises on purpose."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


class Refused(Error):
    """The input was bad, or the operation does not apply. Nothing was stored."""


class StoreError(Error):
    """The store cannot be used: it is damaged, foreign, too new or out of reach."""


class StoreUnavailable(StoreError):
    """The store is busy, full or disconnected. The same call may succeed later."""


def quoted(value: object, limit: int = 80) -> str:
    """A user's value for a message: escaped, and cut short."""
    try:
        text = repr(value[: limit + 1] if isinstance(value, str) else value)
    except (ValueError, RecursionError):  # an integer of thousands of digits, or very deep nesting
        return f"<a huge {type(value).__name__}>"
    return text if len(text) <= limit + 2 else text[:limit] + "..."


def install_advice(extra: str) -> str:
    """Duebook is not on PyPI, where its name may be another's."""
    return f"In Duebook's checkout, run: pip install '.[{extra}]'"
