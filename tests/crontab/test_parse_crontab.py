import random

import pytest

from duebook.errors import Refused
from duebook.sources.crontab.parsing import (
    MAX_CRONTAB_CHARS,
    MAX_CRONTAB_LINES,
    MAX_CRONTAB_SETTINGS,
    Entry,
    parse_crontab,
)

GARDEN = """\
# watering, 50% less in winter
15 6 * * 1-5 water --bed  roses # front
HOSE = ' long one '
CRON_TZ=europe/madrid
@daily prune
@reboot open-valves
CRON_TZ=
HOSE=$SHORT # spare
0 20 * * * log%dry\\%%wet
"""


def parse(text, system=False):
    return parse_crontab(text, system=system)


def lines(remarks):
    return [remark.line for remark in remarks]


def test_entries_carry_the_settings_above_them():
    crontab = parse(GARDEN)
    madrid = {"HOSE": " long one ", "CRON_TZ": "europe/madrid"}
    assert crontab.entries == [
        Entry(2, "15 6 * * 1-5", "water --bed  roses # front", None, {}, None, None),
        Entry(5, "0 0 * * *", "prune", "Europe/Madrid", madrid, None, None),
        Entry(6, "@reboot", "open-valves", "Europe/Madrid", madrid, None, None),
        Entry(9, "0 20 * * *", "log", None, {"HOSE": "$SHORT # spare", "CRON_TZ": ""}, None, "dry%\nwet\n"),
    ]
    assert (crontab.skipped, crontab.errors, lines(crontab.warnings)) == ([], [], [4])


@pytest.mark.parametrize(
    "text",
    [
        GARDEN.replace("\n", "\r\n"),
        "\N{BYTE ORDER MARK}" + GARDEN,
        GARDEN.replace("\n", " \t\n\t "),
        GARDEN.replace(" * ", "\t *  "),
        GARDEN.rstrip(),
    ],
)
def test_way_of_saving_makes_no_difference(text):
    assert parse(text) == parse(GARDEN)


def test_system_crontab_has_a_user_column():
    crontab = parse(
        "1 2 * * *\tmon\tcheck  all\n@hourly backup run\n1 2 * * * /bin/x -v\n1 2 * * * root", True
    )
    assert [(entry.user, entry.command) for entry in crontab.entries] == [
        ("mon", "check  all"),
        ("backup", "run"),
    ]
    assert lines(crontab.errors) == [3, 4]


@pytest.mark.parametrize(
    ("text", "command", "stdin"),
    [
        (r"date +\%s", "date +%s", None),
        (r"echo a\\%b", r"echo a\\", "b\n"),
        (r"printf '\n'", r"printf '\n'", None),
        ("cat%one%two%", "cat", "one\ntwo\n"),
        ("cat%", "cat", None),
        ("touch a\\  ", "touch a\\ ", None),
        ("MODE=x run\u2028on", "MODE=x run\u2028on", None),
        ("7z a b", "7z a b", None),
    ],
)
def test_command_reaches_the_shell_as_cron_hands_it_over(text, command, stdin):
    [entry] = parse(f"@daily {text}").entries
    assert (entry.command, entry.stdin) == (command, stdin)


@pytest.mark.parametrize(
    ("line", "why"),
    [
        ("61 * * * * x", "minute"),
        ("1 2 * * /bin/x y", "four time fields"),
        ("0 0 12 * * ? x", "sixth"),
        ("0 0 12 * * mon-fri x", "sixth"),
        ("0 12 * * * 2030 x", "sixth"),
        ("export A=1", "neither a setting nor a job"),
        ("A='open", "quote"),
        ("cron_tz=Asia/Seoul", "Write CRON_TZ"),
        ("0~30 4 * * * x", "'0 4 * * *', with jitter"),
        ("@daily", "no command"),
        ("@daily %input", "no command"),
        ("@often x", "macro"),
        ("@daily -n x", "option"),
        ("@daily x\0y", "UTF-8"),
        ("# old line ends\r@daily x", "line ends"),
    ],
)
def test_bad_line_is_reported_and_the_rest_is_read(line, why):
    crontab = parse(f"@daily before\n{line}\n@daily after")
    assert lines(crontab.entries) == [1, 3]
    assert lines(crontab.errors) == [2]
    assert why in crontab.errors[0].why


def test_line_under_a_bad_zone_is_not_read_in_another():
    crontab = parse("CRON_TZ=PST\n@daily a\n99 * * * * b\nCRON_TZ=UTC\n@daily c")
    assert (lines(crontab.errors), lines(crontab.entries)) == ([1, 3], [5])


@pytest.mark.parametrize(
    ("line", "why"),
    [
        ("@daily tar cf $(date +%F).tar .", "bare %"),
        (r"@daily date +\%Y%m", "bare %"),
        ("@daily fetch http://example.org/a%20b", "bare %"),
        ("@daily warn --over 90%", "bare %"),
        ("@daily first \\", "does not join"),
        (r"@daily find . -exec rm {} \\;", "Debian's and Ubuntu's cron turns it into"),
        ("CRON_TZ=Asia/Seoul", "Debian's and Ubuntu's cron ignores it"),
        ("*/90 * * * * poll", "ran this line as '0 * * * *'"),
        ("Path=/opt/bin", "only in capitals"),
        (
            "MAILTO=me+cron@example.org, root",
            "from=duebook@localhost&to=me%2Bcron@example.org,root@localhost'",
        ),
        ("TZ=Asia/Seoul", "CRON_TZ"),
    ],
)
def test_likely_mistake_gets_a_warning(line, why):
    crontab = parse(line)
    assert (crontab.errors, lines(crontab.warnings)) == ([], [1])
    assert why in crontab.warnings[0].why


def test_limits_are_exact():
    assert len(parse("@daily x\n" * MAX_CRONTAB_LINES).entries) == MAX_CRONTAB_LINES
    settings = "".join(f"A{n}=1\n" for n in range(MAX_CRONTAB_SETTINGS + 1))
    assert lines(parse(settings).errors) == [MAX_CRONTAB_SETTINGS + 1]
    for text in ("@daily x\n" * (MAX_CRONTAB_LINES + 1), "#" * (MAX_CRONTAB_CHARS + 1), b"@daily x", None):
        with pytest.raises(Refused) as caught:
            parse(text)
        assert caught.value.code == "invalid_crontab"


def test_damaged_job_line_is_never_dropped_silently():
    rng = random.Random(8)
    for _ in range(2000):
        text = rng.choice(["1 2 * * * root a%b", "@daily u 'a' \\%"])
        for _ in range(3):
            at = rng.randint(1, len(text))
            text = text[:at] + rng.choice(["", *" %\\*='\0\ud800\r\x0c"]) + text[at + rng.randint(0, 3) :]
        crontab = parse(text, rng.random() < 0.5)
        assert len(crontab.entries + crontab.errors + crontab.skipped) == 1, text
