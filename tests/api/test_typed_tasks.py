"""Arguments and results are whole, follow their annotations, or are refused with the cause."""

import dataclasses
import enum
import functools
import subprocess
import sys
import tracemalloc
from datetime import date, datetime
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated, Literal
from uuid import UUID
from zoneinfo import ZoneInfo

import pydantic
import pytest

import duebook

if TYPE_CHECKING:
    from nowhere import Missing


class Plan(enum.Enum):
    FREE, PAID = 1, 2


@dataclasses.dataclass
class Line:
    price: Decimal
    day: date


@dataclasses.dataclass
class TaxedLine(Line):
    tax: Decimal


class Invoice(pydantic.BaseModel):
    number: int = pydantic.Field(alias="No")
    lines: list[Line]


def echo_of(annotation):
    def echo(value):
        seen.append(value)
        return value

    seen = []
    echo.__annotations__ = {"value": annotation, "return": annotation}
    return duebook.task(name="typed_echo")(echo), seen


LINE = Line(Decimal("19.90"), date(2030, 1, 7))


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Decimal, Decimal("19.90")),
        (UUID | None, UUID(int=7)),
        (datetime, datetime(2030, 1, 7, 9, tzinfo=ZoneInfo("Asia/Kolkata"))),
        (Plan, Plan.PAID),
        ("Line", LINE),
        (Invoice, Invoice(No=3, lines=[LINE])),
        (dict[int, set[str]], {1: {"a", "b"}}),
        (tuple[int, bytes], (1, b"\xff\x00")),
        (list[int] | None, [1, 2]),
    ],
)
def test_a_value_arrives_and_comes_back_as_itself(live, annotation, value):
    echo, seen = echo_of(annotation)
    handle = live.defer(echo, arguments={"value": value})
    live.run_due()
    for got in (seen[0], handle.result(0)):
        assert (got, type(got)) == (value, type(value))


@pytest.mark.parametrize("by_name", [False, True])
def test_the_json_for_a_value_arrives_as_the_value(live, by_name):
    echo, seen = echo_of(Decimal)
    live.defer("typed_echo" if by_name else echo, arguments={"value": "19.99"})
    live.run_due()
    assert seen[0] * 2 == Decimal("39.98")


@pytest.mark.parametrize(
    ("annotation", "value", "said"),
    [
        (int, "7", "annotation says int"),
        (list[str], ["a", 1], r"says list\[str\]"),
        (Literal["a", "b"], "c", "Literal"),
        (Decimal, "lots", "says Decimal"),
        (Annotated[int, pydantic.Field(gt=0)], 0, "greater than 0"),
        (Invoice, {"No": 1, "lines": [{"price": "1"}]}, r"lines\.0\.day: Field required"),
        (Line, Line("cheap", date(2030, 1, 7)), "says Line"),
        (Line, TaxedLine(Decimal(1), date(2030, 1, 7), Decimal(2)), "would come back"),
        (pydantic.SecretStr, pydantic.SecretStr("hunter2"), "would come back"),
        (dict, {"price": Decimal(1)}, "give the task's function an annotation"),
    ],
)
def test_a_wrong_type_is_refused_at_the_add(live, annotation, value, said):
    with pytest.raises(duebook.Refused, match=said):
        live.defer(echo_of(annotation)[0], arguments={"value": value})
    assert live.schedules(all=True) == []


def test_a_wrong_type_added_by_name_fails_at_once_with_the_cause(live):
    echo_of(UUID)
    live.defer("typed_echo", arguments={"value": "7"})
    live.run_due()
    (fire,) = live.fires()
    assert fire.state == "failed" and "the annotation says UUID" in fire.error


def test_a_name_that_only_the_type_checker_knows_says_nothing(live):
    @duebook.task
    def half_known(thing: "Missing", amount: Decimal, note: str = None) -> "Missing":  # noqa: RUF013
        return [thing, str(amount * 2), note]

    handle = live.defer(half_known, arguments={"thing": 1, "amount": Decimal(2), "note": None})
    live.run_due()
    assert handle.result(0) == [1, "4", None]


@pytest.mark.skipif(sys.version_info < (3, 14), reason="earlier ones evaluate an annotation at once")
def test_such_a_name_needs_no_quotes_where_annotations_are_lazy(live):
    @duebook.task
    def lazily(thing: Missing, amount: Decimal) -> Missing:
        return str(amount * thing)

    handle = live.defer(lazily, arguments={"thing": 3, "amount": Decimal(2)})
    live.run_due()
    assert handle.result(0) == "6"


def test_equal_sets_are_one_definition_under_a_key(live):
    echo, _ = echo_of(set[int])
    changes = [
        live.add(echo, arguments={"value": set(each)}, every=60, key="k").change for each in ([0, 8], [8, 0])
    ]
    assert changes == ["created", "unchanged"]


def test_plain_tasks_never_import_pydantic(tmp_path):
    script = """
import sys, duebook

@duebook.task
def plain(names: list[str], limit: int | None = None) -> dict[str, float]:
    return {"a": 1.5}

with duebook.open(sys.argv[1]) as book, book.serving():
    book.defer(plain, arguments={"names": ["a"], "limit": 3}).result(60)
sys.exit("pydantic" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "s.db"], check=True, timeout=90)


@pytest.mark.parametrize(
    ("value", "said"),
    [
        (["x" * 1000] * 1100, "over 1,048,576 bytes"),
        (["x" * 10**6] * 5000, "over 1,048,576 bytes"),
        ({1: "a", "1": "b"}, "one key in JSON"),
        ({"rows": map(str, [1])}, r"\['rows'\] is a map"),
        ({"total": 10**5000}, "thousands of digits"),
        (functools.reduce(lambda inner, _: [inner], range(2000), []), "nested"),
    ],
    ids=range(6),
)
def test_a_result_that_cannot_be_kept_whole_raises_and_its_task_runs_once(live, value, said):
    handle = live.defer(duebook.task(name="gives")(lambda: value))
    live.run_due()
    with pytest.raises(duebook.NoResult, match=said):
        handle.result(0)
    assert [(fire.state, fire.attempt) for fire in live.fires()] == [("completed", 1)]


def test_a_result_is_measured_in_utf_8(book):
    text = "中" * 300_000 + "\ud800\0"
    handle = book.defer(duebook.task(name="gives")(lambda: text))
    book.run_due()
    assert handle.result(0) == text


def test_a_generator_behind_a_decorator_fails_for_good(live):
    def rows():
        yield 1

    live.defer(duebook.task(functools.wraps(rows)(lambda: rows())))
    live.run_due()
    (fire,) = live.fires()
    assert fire.state == "failed" and "returned a generator" in fire.error


@dataclasses.dataclass
class Parcel:
    contents: list[bytes]


def test_typed_arguments_far_over_the_limit_are_refused_before_they_are_encoded(book):
    @duebook.task
    def post(parcel: Parcel): ...

    book.defer(post, arguments={"parcel": Parcel([b"small"])})
    huge = Parcel([bytes(500_000)] * 100)
    tracemalloc.start()
    try:
        with pytest.raises(duebook.Refused, match="is over 1,048,576 bytes"):
            book.defer(post, arguments={"parcel": huge})
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()
