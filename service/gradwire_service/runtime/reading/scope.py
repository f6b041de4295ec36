"""The names in a program, and the checks on its fields."""

import sys
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from gradwire._core import (
    CONSTANT,
    FLOAT64,
    INTEGERS,
    LISTS,
    NON_FINITE,
    DType,
    InvalidArgumentError,
    Node,
    ancestry,
    brief,
    build,
    check_differentiable,
    check_like,
    constant,
    nearest,
    unknown_field,
)
from gradwire._wire import NUMBER_NAMES, is_null, unboxed

from .arguments import Arguments

_KINDS: dict[type, str] = {dict: "a map", list: "a list", str: "a string"}


def field_of(document: Mapping[str, Any], name: str, kind: type[Any]) -> Any:
    """A field that may be left out. R writes a lone name with or without a list around it."""
    value = document.get(name)
    if is_null(value) or (type(value) in LISTS and not value):
        return kind()
    if kind is list and type(value) is str:
        return [value]
    if kind is str:
        value = unboxed(value)
    if type(value) is not kind and not (kind is list and type(value) in LISTS):
        raise InvalidArgumentError(f"{name} is {brief(value)}; expected {_KINDS[kind]}", name)
    return value


def check_known(document: Mapping[str, Any], known: Sequence[str]) -> None:
    for name in document:
        if name not in known:
            raise unknown_field(name, known)


class Scope:
    """The values that have been named so far, and every node in the order that it was made."""

    def __init__(self, arguments: Arguments, inputs: Mapping[str, Any]) -> None:
        self._arguments, self._inputs, self.meter = arguments, inputs, arguments.meter
        self._nodes: ChainMap[str, Node] = ChainMap()
        self.order: dict[Node, None] = {}
        self.rereads: dict[tuple[str, DType], Node] = {}  # lists that were also read as integers
        for name, argument in zip(inputs, arguments, strict=True):
            self.assign(name, argument.parameter, argument.field)

    @property
    def depth(self) -> int:
        """How many bodies the next step is in."""
        return len(self._nodes.maps) - 1

    @contextmanager
    def body(self) -> Iterator[None]:
        """A body sees the names around it, and may hide them with its own."""
        self._nodes = self._nodes.new_child()
        yield
        self._nodes = self._nodes.parents

    def add_nodes(self, newest: Iterable[Node]) -> None:
        made = ancestry(newest, self.order)
        self.order.update(dict.fromkeys(made))
        self.meter.add_nodes(len(made) or 1)  # one that was there already took time too

    def assign(self, name: Any, node: Node, field: str) -> None:
        if type(name) is not str or not name or "@" in name or name in NON_FINITE:
            detail = f"{brief(name)} cannot be a name, which is a string with no @ and not a number"
            raise InvalidArgumentError(detail, field)
        if name in self._nodes.maps[0]:
            raise InvalidArgumentError(f"{brief(name)} is assigned twice", field)
        self._nodes[name] = node

    def get(self, name: Any, field: str) -> Node:
        name = unboxed(name)
        if type(name) is str and name in self._nodes:
            return self._nodes[name]
        recent = [each[:60] for each in list(self._nodes)[-12:]]
        advice = f". {nearest(name, recent)}" if recent and type(name) is str else ""
        raise InvalidArgumentError(
            f"{field} is {brief(name)}, which names no value so far{advice}", field
        )

    def read(self, value: Any, field: str, dtype: DType) -> Node:
        """A name or a number. An input that is a plain list takes the dtype that its use needs."""
        value = unboxed(value)
        if type(value) is int and abs(value) > sys.float_info.max:
            raise InvalidArgumentError(f"{field} is {brief(value)}, which no dtype holds", field)
        if type(value) in (int, float) and dtype == FLOAT64:
            return constant(value)
        spells_number = type(value) is str and value in NUMBER_NAMES and value not in self._nodes
        if type(value) in (int, float) or spells_number:
            number: Any = Arguments().read(value, field, dtype)
            return build(CONSTANT, {}, {"spec": number.spec, "data": number.value.tobytes()})
        node = self.get(value, field)
        hidden = any(value in names for names in self._nodes.maps[:-1])
        if dtype == FLOAT64 or hidden or isinstance(self._inputs.get(value, {}), dict):
            return node
        if dtype not in INTEGERS:
            return node.astype(dtype)
        if (value, dtype) not in self.rereads:  # from the list, since float64 would round them
            argument = self._arguments.read(self._inputs[value], field, dtype)
            self.rereads[value, dtype] = argument.parameter
        return self.rereads[value, dtype]

    def pairs(self, document: Mapping[str, Any], field: str) -> list[tuple[Node, Node]]:
        """Each named value, with the value that `field` gives as its gradient or tangent."""
        pairs = []
        for name, partner in field_of(document, field, dict).items():
            node = self.get(name, field)
            check_differentiable(node.spec, name[:60])
            pairs.append((node, self.read(partner, field, node.dtype)))
            check_like(node.spec, brief(name), pairs[-1][1].spec, field)
        return pairs
