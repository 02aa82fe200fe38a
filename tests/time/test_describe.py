import pytest

from duebook.time.cron.rule import parse_cron
from duebook.time.describe import cron_warnings, describe_cron


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("* * * * *", "every minute"),
        ("*/15 * * * *", "every 15 minutes"),
        ("*/40 * * * *", "every hour at :00 and :40"),
        ("10 */4 * * *", "every 4 hours at :10"),
        ("0 9 * * 1-5", "at 09:00 on weekdays"),
        ("0 6,18 * * *", "at 06:00 and 18:00 every day"),
        ("*/10 8-17 * * 6,7", "every 10 minutes from 08:00 to 17:50 on Saturdays and Sundays"),
        ("0 0 * 6-8 *", "at 00:00 every day in June to August"),
        ("0 0 2,13,23 * *", "at 00:00 on the 2nd, 13th and 23rd of every month"),
        ("0 0 13 * 5", "at 00:00 on the 13th of every month, and also on Fridays"),
        ("0 0 1-7 3 */7", "at 00:00 on the 1st to 7th of March, but only on Sundays"),
        ("0 0 1-31 * 2", "at 00:00 every day"),
    ],
)
def test_rule_is_described_by_what_it_does(expression, words):
    assert describe_cron(parse_cron(expression, "UTC")) == words


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("0 8 8-14 * 2", "ORed"),
        ("0 8 1-31 * 2", "fires every day"),
        ("0 8 1-7 * */7", "both must match"),
        ("*/7 * * * *", "every 7m"),
        ("0 */7 * * *", "every 7h"),
        ("0 0 */3 * *", "every 3d"),
        ("0 0 1 */5 *", "each year"),
        ("0 0 31 * *", "February, April, June, September and November"),
        ("0 0 29 * *", "February (outside leap years)"),
    ],
)
def test_surprising_rule_gets_one_warning(expression, words):
    [warning] = cron_warnings(parse_cron(expression, "UTC"))
    assert words in warning


@pytest.mark.parametrize(
    "expression", ["*/20 */6 * */3 *", "0 9 * * 1-5", "0 9-17/5 * * *", "0 0 31 1,12 *", "0 0 28-31 * *"]
)
def test_plain_rule_gets_no_warning(expression):
    assert cron_warnings(parse_cron(expression, "UTC")) == []
