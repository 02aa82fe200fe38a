import copy
import pickle
import re

import pytest

from duebook.errors import Refused
from duebook.time.instants import to_datetime
from duebook.time.zones import host_zone, parse_zone, zone_data_version, zone_info, zone_names


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("europe/PARIS", "Europe/Paris"),
        (" America / Los Angeles\r\n", "America/Los_Angeles"),
        ("america/port-au-prince", "America/Port-au-Prince"),
        ("us/eastern", "US/Eastern"),
        ("etc/gmt-3", "Etc/GMT-3"),
        *[(text, "UTC") for text in ("utc", "Z", "GMT", "Etc/UTC", "UTC+0", "+00:00")],
    ],
)
def test_zone_is_spelled_as_iana_spells_it(text, name):
    assert parse_zone(text) == name


@pytest.mark.parametrize(
    ("text", "suggestion"),
    [
        ("PDT", "America/Los_Angeles"),
        ("est", "America/New_York"),
        ("CST", "America/Chicago or Asia/Shanghai"),
        ("IST", "Asia/Kolkata"),
        ("CET", "Europe/Berlin"),
        ("Pacific Standard Time", "America/Los_Angeles"),
        ("UTC+8", "Etc/GMT-8"),
        ("GMT-3", "Etc/GMT+3"),
        ("+05:30", "Asia/Kolkata"),
        ("new york", "America/New_York"),
        ("Europe/Amsterdan", "Europe/Amsterdam"),
        ("Europe/Tokyo", "Asia/Tokyo"),
        ("Asia/Beijing", "Asia/Shanghai"),
        ("../zones", "IANA name"),
        ("America", "Write"),
        ("", "IANA name"),
    ],
)
def test_refused_zone_comes_with_a_suggestion(text, suggestion):
    with pytest.raises(Refused) as caught:
        parse_zone(text, "--tz")
    assert caught.value.code == "invalid_time_zone"
    assert caught.value.message.startswith(f"--tz {text!r}")
    assert suggestion in caught.value.message


def test_every_listed_zone_loads_under_its_own_name():
    assert len(zone_names()) > 500
    assert [zone_info(name).key for name in zone_names()] == zone_names()


def test_datetimes_in_a_zone_can_be_pickled_and_copied():
    moment = to_datetime(1_800_000_000_000, "Europe/Oslo")
    for twin in (pickle.loads(pickle.dumps(moment)), copy.deepcopy(moment)):
        assert (twin, twin.tzinfo) == (moment, moment.tzinfo)


@pytest.mark.parametrize(
    ("setting", "name"),
    [
        ("Asia/Tokyo", "Asia/Tokyo"),
        (":Europe/Rome", "Europe/Rome"),
        ("/nowhere/zoneinfo/Africa/Lagos", "Africa/Lagos"),
        ("", "UTC"),
        ("UTC0", "UTC"),
        ("JST-9", "Etc/GMT-9"),
        ("UTC+3", "Etc/GMT+3"),
        ("MST", "America/Phoenix"),
        ("PST8PDT", "PST8PDT"),
    ],
)
def test_host_zone_follows_tz(monkeypatch, setting, name):
    monkeypatch.setenv("TZ", setting)
    assert host_zone() == name


def test_host_zone_is_not_guessed_from_a_bad_tz(monkeypatch):
    monkeypatch.setenv("TZ", "Mars/Olympus")
    with pytest.raises(Refused, match="Mars/Olympus"):
        host_zone()


def test_host_zone_without_tz_is_a_known_zone(monkeypatch):
    monkeypatch.delenv("TZ", raising=False)
    assert host_zone() in zone_names()


def test_zone_data_version_is_a_year_and_a_letter():
    assert re.fullmatch(r"20\d\d[a-z]", zone_data_version())
