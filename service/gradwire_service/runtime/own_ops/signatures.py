"""A function's parameters as an op's inputs and attributes. A ValueError says what is wrong."""

import inspect
import math
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from types import NoneType, SimpleNamespace, UnionType
from typing import Any, Literal

import numpy as np

from gradwire._core import (
    BOOLEAN,
    INTEGER,
    INTEGER_LIST,
    REAL,
    REQUIRED,
    TEXT,
    Attribute,
    AttributeType,
    Input,
    TensorSpec,
    one_of,
)

_KINDS = {bool: BOOLEAN, int: INTEGER, float: REAL, str: TEXT}
_ANNOTATIONS = "bool, int, float, str, a Literal of strings or a sequence of int, or that or None"


def as_json(value: Any) -> Any:
    """An example or a default, as a caller would send it."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, np.ndarray):
        return {"dtype": value.dtype.name, "data": as_json(value.tolist())}
    if isinstance(value, Mapping):
        return {name: as_json(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(each) for each in value]
    if isinstance(value, float) and not math.isfinite(value):
        if math.isnan(value):
            return "NaN"
        return "Infinity" if value > 0 else "-Infinity"
    return value


def _kind(annotation: Any) -> AttributeType | None:
    origin, arguments = typing.get_origin(annotation), set(typing.get_args(annotation))
    if origin in (typing.Union, UnionType):
        kinds = {id(kind): kind for kind in map(_kind, arguments - {NoneType})}
        if kinds.keys() == {id(INTEGER), id(INTEGER_LIST)}:
            return INTEGER_LIST
        kind = kinds.popitem()[1]
        return replace(kind, nullable=True) if kind and not kinds else None
    if origin is Literal and all(type(each) is str for each in arguments):
        return one_of(*typing.get_args(annotation))
    if origin in (tuple, list, Sequence) and arguments - {...} == {int}:
        return INTEGER_LIST
    return _KINDS.get(annotation)


def _attribute(parameter: inspect.Parameter, namespace: dict[str, Any]) -> Attribute:
    name, default, annotation = parameter.name, parameter.default, type(parameter.default)
    if parameter.annotation is not parameter.empty:
        # One at a time, since a tensor's annotation may name what only a type checker imports.
        holder = SimpleNamespace(__annotations__={name: parameter.annotation})
        annotation = typing.get_type_hints(holder, namespace)[name]
    if (kind := _kind(annotation)) is None:
        raise ValueError(f"annotate {name} with {_ANNOTATIONS}")
    if default is parameter.empty:
        return Attribute(name, kind, REQUIRED, "")
    attribute = Attribute(name, replace(kind, nullable=kind.nullable or default is None), None, "")
    attribute.read(as_json(default))
    return replace(attribute, default=as_json(default))


class DeclaredSignature:
    """That of a model's file, whose names need not be Python's."""

    attributes: tuple[Attribute, ...] = ()

    def __init__(self, function: Callable[..., Any], inputs: Mapping[str, TensorSpec]) -> None:
        self._function = function
        self.inputs = tuple(Input(name, "") for name in inputs)

    def call(self, arrays: Mapping[str, Any], attributes: Mapping[str, Any]) -> Any:
        return self._function(**arrays)


class Signature:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, namespace = function, getattr(inspect.unwrap(function), "__globals__", {})
        parameters = inspect.signature(function).parameters.values()
        for each in parameters:
            if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
                raise ValueError(f"{each} has no fixed names; list the parameters")
        self._defaults = {p.name: p.default for p in parameters if p.kind is not p.KEYWORD_ONLY}
        self.inputs = tuple(
            Input(name, "", required=default is inspect.Parameter.empty)
            for name, default in self._defaults.items()
        )
        self.attributes = tuple(
            _attribute(each, namespace) for each in parameters if each.kind is each.KEYWORD_ONLY
        )

    def call(self, arrays: Mapping[str, Any], attributes: Mapping[str, Any]) -> Any:
        keywords = {each.name: each.read(attributes[each.name]) for each in self.attributes}
        return self._function(*(arrays.get(*each) for each in self._defaults.items()), **keywords)
