"""A `postgresql://` URL: what to connect to, which schema to use, and how to show it with no password."""

import hashlib
import re
from urllib.parse import unquote

import attrs
import psycopg
from psycopg.conninfo import conninfo_to_dict

from duebook.errors import Refused, quoted

DEFAULT_SCHEMA = "duebook"

_URL = re.compile(
    r"[^:]*://(?:(?P<user>[^@/:]*)(?P<password>:[^@/]*)?@)?(?P<place>[^?]*)\??(?P<query>.*)", re.S
)
_PLACE = re.compile(r"((\[[^\]]*\]|[^@/:,]*)(:\d*)?)(,(\[[^\]]*\]|[^@/:,]*)(:\d*)?)*(/[^@]*)?")
_SHOWN_OPTIONS = ("host", "port", "dbname", "user", "service", "schema")


@attrs.frozen
class Address:
    conninfo: str = attrs.field(repr=False)
    schema: str
    shown: str

    @property
    def search_path(self) -> str:
        """Temporary tables come last, so that an application's own cannot stand in for the store's."""
        return f'"{self.schema}", pg_temp'

    @property
    def channel(self) -> str:
        return f"duebook_{self.lock_key('hints'):x}"

    def lock_key(self, name: str) -> int:
        """The number of an advisory lock, which the whole database shares."""
        digest = hashlib.blake2b(f"duebook/{self.schema}/{name}".encode(), digest_size=8).digest()
        return int.from_bytes(digest) >> 1


def parse_url(url: str) -> Address:
    """Splits it where libpq does. A mistyped password can end up in any part, so a refusal quotes no part."""
    parts = _URL.fullmatch(url)
    if parts is None or not url.isprintable() or not _PLACE.fullmatch(parts["place"]):
        raise _malformed()
    options = [option for option in parts["query"].split("&") if option]
    schemas = [option.partition("=")[2] for option in options if option.startswith("schema=")]
    user = "" if parts["user"] is None else f"{parts['user']}@"
    login = user and f"{parts['user']}{parts['password'] or ''}@"

    def joined(who: str, kept: list[str]) -> str:
        return f"postgresql://{who}{parts['place']}?{'&'.join(kept)}".removesuffix("?")

    conninfo = joined(login, [option for option in options if not option.startswith("schema=")])
    try:
        conninfo_to_dict(conninfo)
    except (psycopg.Error, UnicodeError):
        raise _malformed() from None
    schema = unquote(schemas[-1]).strip() if schemas else ""
    if schema and not re.fullmatch(r"(?!pg_)[A-Za-z0-9_-]{1,63}", schema):
        raise Refused(
            "invalid_store",
            f"The store's schema is {quoted(schema)}. Give up to 63 letters, digits, _ or -, not starting with pg_.",
        )
    shown = joined(user, [option for option in options if option.partition("=")[0] in _SHOWN_OPTIONS])
    return Address(conninfo, schema or DEFAULT_SCHEMA, shown)


def _malformed() -> Refused:
    return Refused(
        "invalid_store",
        "The store's URL cannot be read. After postgresql:// write USER:PASSWORD@HOST:PORT/DATABASE?schema=NAME, "
        "with only libpq's other options, and percent-encode any @, /, % or space in the password (@ is %40).",
    )
