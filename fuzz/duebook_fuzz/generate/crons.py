"""Cron expressions drawn from their grammar, with values at the ends of each field and now and then past them."""

from random import Random

BOUNDS = ((0, 59), (0, 23), (1, 31), (1, 12), (0, 7))
DAY, MONTH, WEEKDAY = 2, 3, 4
NAMES = {
    MONTH: dict(
        enumerate(("Jan", "feb", "MARCH", "apr", "may", "june", "jul", "aug", "sept", "oct", "nov", "dec"), 1)
    ),
    WEEKDAY: dict(enumerate(("sun", "Mon", "tues", "WED", "thu", "friday", "sat"))),
}


def draw_cron(rng: Random, careless: bool) -> str:
    """A careless one has a field that is often invalid."""
    wrong = rng.randrange(5) if careless else None
    fields = []
    for index, chance in enumerate((0.9, 0.7, 0.6, 0.2, 0.45)):
        terms = rng.choice((1, 1, 1, 2, 3)) if index == wrong or rng.random() < chance else 0
        fields.append(",".join(_term(rng, index, index == wrong) for _ in range(terms)) or "*")
    return " ".join(fields)


def _term(rng: Random, index: int, careless: bool) -> str:
    low, top = BOUNDS[index]

    def number(least: int, most: int) -> int:
        if careless and rng.random() < 0.4:
            return rng.choice((least - 1, most + 1))
        return rng.choice((least, most, *[rng.randint(least, most) for _ in range(4)]))

    def word(value: int) -> str:
        name = NAMES.get(index, {}).get(value) if rng.random() < 0.3 else None
        return str(value) if name is None else name[:2] if careless else name

    first, last = sorted((number(low, top), number(low, top)), reverse=careless and rng.random() < 0.2)
    step = number(1, 7 if index == WEEKDAY else top - low + 1)
    span = f"{word(first)}-{word(last)}"
    forms = [word(first), word(last), span, f"{span}/{step}", f"*/{step}", f"{word(first)}/{step}"]
    if index == DAY:
        forms += ["L", f"L-{number(0, 30)}", "LW", "lw", f"{first}W", f"{last}w"]
    if index == WEEKDAY:
        forms += [f"{word(first)}L", f"{word(last)}#{number(1, 5)}", f"{word(first)}-{word(0)}"]
    if careless:
        forms.append(f"{first}-0")
    return rng.choice(forms)
