"""What a task's annotations say about its arguments and its result.

An annotation that JSON already satisfies, such as `list[int]`, is checked here. Only another needs pydantic, which
is slow to import and is therefore left to `conversion`.
"""

from __future__ import annotations

import inspect
import sys
import typing
from collections import abc
from collections.abc import Callable
from types import NoneType, SimpleNamespace, UnionType
from typing import TYPE_CHECKING, Any

from duebook.errors import Refused, quoted
from duebook.work import encoding

if TYPE_CHECKING:
    from duebook.work.conversion import Conversion

Check = Callable[[Any], bool]

_SCALARS: dict[object, tuple[type, ...]] = {
    str: (str,),
    int: (int,),
    float: (float, int),
    bool: (bool,),
    NoneType: (NoneType,),
}
_LISTS = (list, abc.Sequence, abc.MutableSequence)
_DICTS = (dict, abc.Mapping, abc.MutableMapping)
_SAY_LITTLE = (abc.Iterable, abc.Collection)


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    if sys.version_info >= (3, 14):  # it would evaluate names that were imported only for the type checker
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


class Annotations:
    """Made on first use, when the names that the annotations mention have been defined."""

    def __init__(self, function: Callable[..., Any], signature: inspect.Signature) -> None:
        inner = inspect.unwrap(getattr(function, "func", function))
        self._namespace = getattr(inner, "__globals__", {})
        self._named = signature.parameters
        self._checks: dict[str, tuple[Check, object]] = {}
        self._conversions: dict[str, Conversion] = {}
        for name, parameter in signature.parameters.items():
            wanted = self._resolved(parameter.annotation)
            if parameter.default is None and wanted is not Any:
                wanted = typing.Optional[wanted]  # noqa: UP045
            key = "**" if parameter.kind is parameter.VAR_KEYWORD else name
            if (check := _plain_check(wanted)) is None:
                if (conversion := _conversion(wanted)) is not None:
                    self._conversions[key] = conversion
            elif check is not _anything:
                self._checks[key] = check, wanted
        returned = self._resolved(signature.return_annotation)
        self._result = None if _plain_check(returned) else _conversion(returned)

    def _resolved(self, annotation: object) -> Any:
        """An annotation that cannot be worked out at run time says nothing."""
        if annotation is inspect.Parameter.empty:
            return Any
        try:
            holder = SimpleNamespace(__annotations__={"it": annotation})
            return typing.get_type_hints(holder, self._namespace, include_extras=True)["it"]
        except Exception:
            return Any

    def arguments_text(self, arguments: dict[str, Any], field: str) -> str:
        plain = arguments
        if self._conversions:
            plain = dict(arguments)
            for name, value in arguments.items():
                if conversion := self._conversions.get(name if name in self._named else "**"):
                    plain[name] = conversion.to_json(value, f"{field}[{quoted(name)}]")
        text = encoding.exact_text(plain, field)  # first, since it bounds what the checks walk
        for name, value in arguments.items() if self._checks else ():
            found = self._checks.get(name if name in self._named else "**")
            if found is not None and not found[0](value):
                raise encoding.wrong_type(f"{field}[{quoted(name)}]", value, found[1])
        return text

    def arguments_of(self, payload: str) -> dict[str, Any]:
        arguments = encoding.arguments_of(payload)
        for name, value in arguments.items() if self._conversions else ():
            if conversion := self._conversions.get(name if name in self._named else "**"):
                arguments[name] = conversion.from_json(value, f"arguments[{quoted(name)}]")
        return arguments

    def result_text(self, result: object) -> str:
        """The work is done by now, so a result that belies its annotation is still kept if JSON can hold it."""
        if self._result is None:
            return encoding.result_text(result)
        try:
            return encoding.result_text(self._result.to_json(result, "The result"))
        except Refused as refusal:
            try:
                return encoding.result_text(result)
            except Refused:
                raise refusal from None

    def result_of(self, stored: object) -> Any:
        try:
            return stored if self._result is None else self._result.from_json(stored, "The result")
        except Refused:
            return stored


def _conversion(wanted: object) -> Conversion | None:
    from duebook.work.conversion import conversion_for

    return conversion_for(wanted)


def _anything(value: object) -> bool:
    return True


def _plain_check(wanted: Any) -> Check | None:
    """None unless a value of this type comes back from JSON as itself."""
    origin, parts = typing.get_origin(wanted) or wanted, typing.get_args(wanted)
    if wanted is Any or wanted is object or isinstance(wanted, typing.TypeVar):
        return _anything
    if isinstance(wanted, typing.NewType):
        return _plain_check(wanted.__supertype__)
    if isinstance(wanted, type) and (kinds := _SCALARS.get(wanted)):
        return lambda value: isinstance(value, kinds)
    if origin is typing.Literal:
        return (lambda value: value in parts) if all(type(part) in _SCALARS for part in parts) else None
    if origin not in (typing.Union, UnionType, *_LISTS, *_DICTS, *_SAY_LITTLE):
        return None
    checks = [check for part in parts if (check := _plain_check(part))]
    if len(checks) < len(parts):
        return None
    last = checks[-1] if checks else _anything
    if origin in _SAY_LITTLE:
        return _anything
    if origin in _LISTS:
        return lambda value: isinstance(value, list | tuple) and all(map(last, value))
    if origin not in _DICTS:
        return lambda value: any(check(value) for check in checks)
    if parts and not checks[0]("") and typing.get_origin(parts[0]) is not typing.Literal:
        return None  # its keys are not text
    return lambda value: isinstance(value, dict) and all(map(last, value.values()))
