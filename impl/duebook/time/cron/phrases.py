"""The cron rule for an English phrase such as "weekdays at 9am". It is only ever offered, never assumed."""

import re
from contextlib import suppress

from duebook.time.cron.fields import cron_fields
from duebook.time.cron.syntax import five_fields
from duebook.time.misspelled import Misspelled

_WEEKDAY = r"(sun|mon|tue|wed|thu|fri|sat)(?:s|r|rs|(?:s|nes|rs|ur)?days?)?"
_NTH = {"first": "#1", "second": "#2", "third": "#3", "fourth": "#4", "fifth": "#5", "last": "L"}
_NTH |= {"1st": "#1", "2nd": "#2", "3rd": "#3", "4th": "#4", "5th": "#5"}
_WORKDAY = r"(?:week|work|working |business )day"
_FILLER = (
    r"\b(every|each|at|on|the|of|and|in|a|days?|daily|nights?|nightly|mornings?|evenings?|o'clock)\b|[,&@]"
)
_USUAL_TIME = (9, 0)


def advice_for_interval(text: str) -> str | None:
    """Why a text that was given as an interval is none, if it is better said another way."""
    with suppress(Misspelled):
        cron_fields(expression := " ".join(five_fields(text)))
        return f"is a cron rule, not an interval. Give '{expression}' as the cron rule."
    if rule := phrase_as_rule(text):
        return f"is not a length of time. Write {rule}."
    if re.search(rf"\b({_WEEKDAY}|at|on|morning|evening|night)\b|\d ?[ap]m\b|\d:\d", text.lower()):
        return (
            "is not a length of time. For set days or times, write a cron rule such as '0 9 * * mon-fri', "
            "or an interval such as 2w with the first time as its start."
        )
    return None


def phrase_as_rule(phrase: str) -> str | None:
    """What to write in its place, if every word is understood."""
    text = phrase.lower().replace("noon", "12:00").replace("midnight", "0:00")

    def take(pattern: str) -> list[re.Match[str]]:
        nonlocal text
        found = list(re.finditer(rf"\b(?:{pattern})(?!\w)", text))
        text = re.sub(rf"\b(?:{pattern})(?!\w)", " ", text)
        return found

    stride = take(rf"(other|\d+) ?(?:(d|w|mo)(?:ays?|eeks?|nths?)?|(?={_WEEKDAY})\w+)")
    weekdays = [match[2] + _NTH[match[1]] for match in take(rf"({'|'.join(_NTH)}) {_WEEKDAY}")]
    days = ["1W" if match[1] == "first" else "LW" for match in take(rf"(first|last) {_WORKDAY}")]
    days += ["1" if match[1] else "L" for match in take(r"(first|start|beginning)|last|end")]
    days += [match[1] for match in take(r"(\d\d?)(?:st|nd|rd|th)")]
    weekdays += [f"{match[1]}-{match[2]}" for match in take(rf"{_WEEKDAY} ?(?:-|to|through) ?{_WEEKDAY}")]
    weekdays += [match[1] for match in take(_WEEKDAY)]
    weekdays += ["mon-fri" for _ in take(rf"{_WORKDAY}s?")] + ["sat,sun" for _ in take("weekends?")]
    late = bool(re.search("evening|night", text))
    clock = r"(\d\d?)(?:[:.](\d\d))? ?(?:([ap])\.?m\.?)?"
    times = [_time_of_day(match) for match in take(clock)]
    monthly, weekly = take("month|monthly"), take("week|weekly")
    said_daily = re.search("day|daily|night|morning|evening", text)
    if re.sub(_FILLER, "", text).strip() or not (times or days or weekdays or stride or said_daily):
        return None
    if stride:
        every = f"{stride[0][1].replace('other', '2')}{stride[0][2] or 'w'}"
        return f"the interval {every}, and give the first date and time as its start"
    if (monthly and not days and not weekdays) or (weekly and not weekdays) or len({m for _, m in times}) > 1:
        return None
    if late and any(0 < hour < 12 for hour, _ in times) and not re.search(r"a\.?m", phrase.lower()):
        return None  # "night at 9" may be 21:00
    hours = sorted({hour for hour, _ in times or [_USUAL_TIME]})
    minute = (times or [_USUAL_TIME])[0][1]
    expression = f"{minute} {','.join(map(str, hours))} {','.join(days) or '*'} * {','.join(weekdays) or '*'}"
    try:
        cron_fields(expression)
    except Misspelled:
        return None
    return f"the cron rule '{expression}'{'' if times else ' (for 09:00)'}"


def _time_of_day(match: re.Match[str]) -> tuple[int, int]:
    hour = int(match[1])
    return hour % 12 + 12 * (match[3] == "p") if match[3] and hour <= 12 else hour, int(match[2] or 0)
