"""Two owners may give their sessions one id, so the store knows an owner's session by both names."""

_OWNED_BY = "\x1f"
"""No name can hold it, so nobody can spell another owner's session."""


def owned_session(session: str, owner: str | None) -> str:
    return session if owner is None else f"{session_name(session)}{_OWNED_BY}{owner}"


def session_name(stored: str) -> str:
    return stored.partition(_OWNED_BY)[0]
