"""IANA time zones: their names, their data, and the host's own."""

import io
import os
import re
import time
from datetime import tzinfo
from functools import cache
from typing import Any
from zoneinfo import ZoneInfo

import tzdata  # type: ignore[import-untyped]

from duebook.errors import Refused, quoted

_MAX_NAME_CHARS = 64
_UTC_NAMES = re.compile(r"(etc/)?((utc|gmt)?[+-]0{1,2}(:?00)?|(utc|gmt)0?|uct|ut|z|zulu|universal)")
_OFFSET = re.compile(r"(?:utc|gmt)?_?([+-])_?([0-9]{1,2})(?::?([0-9]{2}))?")
_POSIX_FIXED = re.compile(r"(?:[A-Za-z]{3,}|<[^>]+>)([+-]?[0-9]{1,2})")

# The zone data holds these abbreviations as links. People who type EST rarely mean Panama, which has no
# summer time, so only a host that is set to one is taken at its word.
_LINKED_ABBREVIATIONS = {
    "CET": "Europe/Brussels",
    "EET": "Europe/Athens",
    "EST": "America/Panama",
    "HST": "Pacific/Honolulu",
    "MET": "Europe/Brussels",
    "MST": "America/Phoenix",
    "WET": "Europe/Lisbon",
}

# What people call a zone, where the name itself gives no clue.
_ALSO_CALLED = {
    "America/Los_Angeles": "pst pdt pt pacific san_francisco seattle california -8:00 -7:00",
    "America/Denver": "mst mdt mt mountain -7:00",
    "America/Phoenix": "mst",
    "America/Chicago": "cst cdt ct central dallas houston austin -6:00",
    "America/New_York": "est edt et eastern nyc boston washington miami -5:00 -4:00",
    "America/Anchorage": "akst akdt",
    "America/Halifax": "ast adt atlantic",
    "America/St_Johns": "nst ndt -3:30",
    "America/Sao_Paulo": "brt brazil -3:00",
    "Pacific/Honolulu": "hst",
    "Europe/London": "bst uk",
    "Europe/Lisbon": "wet west",
    "Europe/Berlin": "cet cest met germany munich frankfurt +1:00",
    "Europe/Athens": "eet eest +2:00",
    "Europe/Moscow": "msk +3:00",
    "Africa/Johannesburg": "sast",
    "Africa/Lagos": "wat",
    "Africa/Nairobi": "eat",
    "Asia/Tehran": "+3:30",
    "Asia/Dubai": "gst +4:00",
    "Asia/Karachi": "pkt +5:00",
    "Asia/Kolkata": "ist india mumbai delhi new_delhi bangalore bengaluru +5:30",
    "Asia/Jerusalem": "ist idt",
    "Europe/Dublin": "ist",
    "Asia/Kathmandu": "npt +5:45",
    "Asia/Bangkok": "ict +7:00",
    "Asia/Jakarta": "wib",
    "Asia/Shanghai": "cst china beijing shenzhen hangzhou +8:00",
    "Asia/Hong_Kong": "hkt",
    "Asia/Singapore": "sgt +8:00",
    "Asia/Tokyo": "jst +9:00",
    "Asia/Seoul": "kst korea",
    "Australia/Perth": "awst",
    "Australia/Adelaide": "acst acdt +9:30",
    "Australia/Sydney": "aest aedt +10:00",
    "Pacific/Auckland": "nzst nzdt +12:00",
}


class _PackagedZone(ZoneInfo):
    """A zone read from a file refuses to be pickled or copied, and so would every datetime in it."""

    def __reduce__(self) -> tuple[Any, ...]:
        return zone_info, (self.key,)


def parse_zone(text: object, field: str = "tz") -> str:
    """The zone's name as IANA spells it."""
    if isinstance(text, tzinfo):
        text = str(text)
    if isinstance(text, str) and len(text) <= _MAX_NAME_CHARS:
        key = re.sub(r"_?/_?", "/", "_".join(text.lower().split()))
        if _UTC_NAMES.fullmatch(key):
            return "UTC"
        if name := _names().get(key):
            return name
        problem, names = _diagnose(key)
    else:
        problem, names = "is not a time zone", []
    advice = " or ".join(names) if names else "an IANA name such as America/New_York, Asia/Shanghai or UTC"
    raise Refused("invalid_time_zone", f"{field} {quoted(text)} {problem}. Write {advice}.")


@cache
def zone_info(name: str) -> ZoneInfo:
    """The zone's data, from the tzdata package and never the host, so that every machine agrees."""
    name = parse_zone(name)
    return _PackagedZone.from_file(io.BytesIO(_packaged(f"zoneinfo/{name}")), key=name)


def zone_names() -> list[str]:
    """Every name that `parse_zone` returns, sorted."""
    return sorted(name for key, name in _names().items() if name == "UTC" or not _UTC_NAMES.fullmatch(key))


def zone_data_version() -> str:
    """The release of the zone data, such as 2026f. Later releases sort later."""
    return str(tzdata.IANA_VERSION)


def host_zone() -> str:
    """The zone of this process: TZ if it is set, else the machine's."""
    setting = os.environ.get("TZ", "/etc/localtime").removeprefix(":")
    if not setting:
        return "UTC"
    if setting == "/etc/localtime":
        setting = _machine_zone()
    elif os.path.isabs(setting):
        setting = os.path.realpath(setting).rpartition("zoneinfo/")[2]
    setting = setting.removeprefix("posix/")
    # POSIX and the Etc names both count hours westward, so JST-9 is Etc/GMT-9.
    if fixed := _POSIX_FIXED.fullmatch(setting):
        setting = _names().get(f"etc/gmt{int(fixed[1]):+d}", setting)
    return parse_zone(_LINKED_ABBREVIATIONS.get(setting, setting), "The host's zone (TZ)")


def _machine_zone() -> str:
    import tzlocal

    try:
        name = tzlocal.get_localzone_name()
    except (LookupError, OSError, ValueError):
        name = ""
    if name:
        return name
    if time.timezone == time.altzone == 0:
        return "UTC"
    raise Refused(
        "invalid_time_zone",
        "The host's zone has no name. Give a zone, or set TZ to an IANA name such as America/New_York.",
    )


def _packaged(path: str) -> bytes:
    import pkgutil

    return pkgutil.get_data("tzdata", path) or b""


@cache
def _names() -> dict[str, str]:
    names = set(_packaged("zones").decode().split()) - {*_LINKED_ABBREVIATIONS, "Factory"}
    return {name.lower(): name for name in sorted(names)}


def _diagnose(key: str) -> tuple[str, list[str]]:
    """What is wrong with a name, and the zones that may have been meant."""
    if offset := _OFFSET.fullmatch(key):
        sign, hours, minutes = offset[1], int(offset[2]), offset[3] or "00"
        names = _zones_called(f"{sign}{hours}:{minutes}")
        fixed = _names().get(f"etc/gmt{'-' if sign == '+' else '+'}{hours}")
        if fixed and minutes == "00":
            names.append(f"{fixed} (a fixed offset; its sign is reversed)")
        return "is an offset, which does not say when the clocks change", names
    city = re.sub(r"(_standard|_daylight)?_time$", "", key.rpartition("/")[2].replace("-", "_"))
    if names := _zones_called(city):
        abbreviated = len(key) <= 4 and key.endswith("t")
        return "is an abbreviation, not an IANA zone" if abbreviated else "is not an IANA zone", names

    from difflib import get_close_matches

    cities = {lower.rpartition("/")[2]: name for lower, name in _names().items() if "/" in name}
    names = [cities[match] for match in get_close_matches(city, cities, n=1, cutoff=0.75)]
    names = names or [_names()[match] for match in get_close_matches(key, _names(), n=1, cutoff=0.8)]
    return "is not an IANA zone", names


def _zones_called(word: str) -> list[str]:
    return [name for name, words in _ALSO_CALLED.items() if word in words.split()]
