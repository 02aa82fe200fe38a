"""Values that JSON lacks, such as a `Decimal` or a dataclass, to and from JSON by their annotation."""

import json
from dataclasses import fields, is_dataclass
from datetime import datetime
from typing import Any

from pydantic import (
    BaseModel,
    ConfigDict,
    PydanticUndefinedAnnotation,
    PydanticUserError,
    TypeAdapter,
    ValidationError,
)

from duebook.errors import Refused, quoted
from duebook.work.encoding import MAX_BYTES, exact_text, too_large, wrong_type

_CONFIG = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")


def conversion_for(wanted: Any) -> "Conversion | None":
    """None for a type that pydantic does not know, whose values must then be JSON already."""
    try:
        conversion = Conversion(wanted)
        conversion.adapter.validate_python([])  # a name that is still undefined shows only now
    except (PydanticUserError, PydanticUndefinedAnnotation):
        return None
    return conversion


class Conversion:
    def __init__(self, wanted: Any) -> None:
        self._wanted = wanted
        # In a list, because pydantic takes no settings for a bare model or dataclass.
        self.adapter: TypeAdapter[list[Any]] = TypeAdapter(list[wanted], config=_CONFIG)

    def to_json(self, value: object, path: str) -> object:
        """`value` is of the type, or is the JSON for one, as a command line gives it."""
        if _is_plainly_too_large(value):
            raise too_large(path.partition("[")[0])
        typed = self._typed(value, path)
        options: dict[str, Any] = {"by_alias": True, "round_trip": True, "warnings": "error"}
        try:
            plain = self.adapter.dump_python([typed], mode="json", **options)[0]
            plain = _with_sets_sorted(plain, self.adapter.dump_python([typed], **options)[0])
        except (ValueError, TypeError) as problem:
            raise wrong_type(path, value, self._wanted, f" {' '.join(str(problem).split())[:300]}") from None
        if not _same(typed, back := self.from_json(plain, path)):
            message = f"{path} is {quoted(typed)}, but would come back from JSON as {quoted(back)}."
            raise Refused("invalid_arguments", f"{message} Give it an annotation that covers all of it.")
        return plain

    def from_json(self, plain: object, path: str) -> Any:
        try:
            return self.adapter.validate_json(f"[{exact_text(plain, path)}]")[0]
        except ValidationError as problem:
            raise self._refusal(path, plain, problem) from None

    def _typed(self, value: object, path: str) -> Any:
        try:
            return self.adapter.validate_python([value], strict=True)[0]
        except ValidationError as problem:
            try:
                return self.adapter.validate_json(f"[{exact_text(value, path)}]", strict=True)[0]
            except ValidationError as as_json:
                raise self._refusal(path, value, as_json) from None
            except Refused as refusal:
                raise (
                    refusal if refusal.code == "too_large" else self._refusal(path, value, problem)
                ) from None

    def _refusal(self, path: str, value: object, problem: ValidationError) -> Refused:
        first = problem.errors(include_url=False)[0]
        where = ".".join(map(str, first["loc"][1:]))
        return wrong_type(path, value, self._wanted, f" {where + ': ' if where else ''}{first['msg']}.")


def _is_plainly_too_large(value: object) -> bool:
    """Each character and each element takes a byte at least, so this need not look at more than the limit."""
    left, pending = MAX_BYTES, [value]
    while pending:
        if isinstance(each := pending.pop(), BaseModel):
            each = vars(each)
        elif is_dataclass(each) and not isinstance(each, type):
            each = [getattr(each, field.name, None) for field in fields(each)]
        if isinstance(each, str | bytes | bytearray | dict | list | tuple | set | frozenset):
            if (left := left - len(each)) < 0:
                return True
            if not isinstance(each, str | bytes | bytearray):
                pending += each.values() if isinstance(each, dict) else each
    return False


def _with_sets_sorted(plain: Any, rich: Any) -> Any:
    """A set's order differs between processes, and equal arguments must give equal text."""
    if isinstance(plain, list) and isinstance(rich, set | frozenset):
        return sorted(plain, key=json.dumps)
    if isinstance(plain, list) and isinstance(rich, list | tuple) and len(plain) == len(rich):
        return list(map(_with_sets_sorted, plain, rich))
    if isinstance(plain, dict) and isinstance(rich, dict) and len(plain) == len(rich):
        return dict(zip(plain, map(_with_sets_sorted, plain.values(), rich.values()), strict=True))
    return plain


def _same(one: Any, other: Any) -> bool:
    """Equal, or equal in every part: a class need not define `==`, and a time in a fold equals no other zone's."""
    if one == other:
        return True
    if type(one) is not type(other):
        return False
    if isinstance(one, datetime):
        return bool(one.timestamp() == other.timestamp())
    if isinstance(one, list | tuple):
        return len(one) == len(other) and all(map(_same, one, other))
    if isinstance(one, dict):
        return one.keys() == other.keys() and all(_same(each, other[key]) for key, each in one.items())
    return hasattr(one, "__dict__") and _same(vars(one), vars(other))
