"""The mutants that no run can kill, each with the reason. The list itself is `reviewed.toml`."""

import tomllib
from functools import cache
from importlib.resources import files

EQUIVALENT, UNOBSERVABLE = "equivalent", "unobservable"


@cache
def reviews() -> dict[str, str]:
    """The class of each reviewed mutant, by its name."""
    listed = tomllib.loads(files(__package__).joinpath("reviewed.toml").read_text(encoding="utf-8"))
    return {
        name: verdict
        for verdict in (EQUIVALENT, UNOBSERVABLE)
        for group in listed.get(verdict, ())
        for name in group["mutants"]
    }
