"""Graphs of ops. Applying an op infers its result's shape, and computes nothing."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np

from gradwire._core import FLOAT64, MAX_RANK, DType, InvalidShapeError, TensorSpec, brief

from .record import REGISTRY, Input, Op, X

Operand: TypeAlias = "Node | float"
Rule = TypeVar("Rule", bound=Callable[..., Any])

_numbers = itertools.count()


@dataclass(frozen=True)
class BareScalar(TensorSpec):
    """A number with no stated dtype. It is float64, but never widens a float tensor."""


BARE_SCALAR = BareScalar(FLOAT64, ())


def _operator(op: str, *, swap: bool = False) -> Callable[[Node, Operand], Node]:
    return lambda a, b: apply(op, b, a) if swap else apply(op, a, b)


def _check_result(spec: TensorSpec, op: Op, inputs: Mapping[str, Node]) -> None:
    """Kernels trust their shapes, so every result's is checked here, whichever rule inferred it."""
    shape = spec.shape
    if len(shape) > MAX_RANK:
        raise InvalidShapeError(f"the result would have rank {len(shape)}; the most is {MAX_RANK}")
    if shape and min(shape) < 0:
        # Only the shape route, which runs nothing, has sources of unknown size.
        valid = min(shape) == -1 and has_unknown_sizes(inputs.values())
    elif op.kernel is None:  # the result is x's own memory
        x = inputs["x"].spec
        same_size = math.prod(x.shape) == math.prod(shape) or -1 in x.shape
        valid = same_size and x.dtype == spec.dtype
    else:
        valid = True
    if not valid:
        raise InvalidShapeError(f"the result cannot be {spec.dtype} of shape {brief(shape)}")


def has_unknown_sizes(nodes: Iterable[Node]) -> bool:
    return any(-1 in node.shape for node in nodes)


class Node:
    """An op's result, or a source. A source's `value` is its data, if it has any."""

    __slots__ = ("attributes", "inputs", "label", "number", "op", "spec", "value")

    def __init__(
        self,
        spec: TensorSpec,
        op: Op | None = None,
        inputs: Mapping[str, Node] = {},
        attributes: Mapping[str, Any] = {},
        value: Any = None,
        label: str = "",
    ) -> None:
        if op:
            _check_result(spec, op, inputs)
        self.spec, self.op, self.inputs, self.attributes = spec, op, inputs, attributes
        self.value, self.label = value, label  # `label` names the field or step in errors
        self.number = next(_numbers)  # greater than any of its inputs'

    @staticmethod
    def next_number() -> int:
        return next(_numbers)

    @property
    def dtype(self) -> DType:
        return self.spec.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.spec.shape

    @property
    def read(self) -> Mapping[str, Node]:
        """The inputs whose data is read."""
        if self.op is None or self.op.reads_everything:
            return self.inputs
        names = (each.name for each in self.op.inputs if each.reads_data(self.inputs))
        return {name: self.inputs[name] for name in names if name in self.inputs}

    def __getitem__(self, name: str) -> Node:
        return self.inputs[name]

    __add__, __radd__ = _operator("add"), _operator("add", swap=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", swap=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", swap=True)
    __truediv__, __pow__ = _operator("divide"), _operator("pow")

    def __neg__(self) -> Node:
        return apply("negative", self)

    def reshape(self, shape: tuple[int, ...]) -> Node:
        return self if shape == self.shape else self.described(TensorSpec(self.dtype, shape))

    def astype(self, dtype: DType) -> Node:
        """A complex value gives its real part."""
        return (
            self if dtype == self.dtype else apply("_convert", self, shape=self.shape, dtype=dtype)
        )

    def described(self, spec: TensorSpec) -> Node:
        """A new node for the same elements."""
        return Node(spec, REGISTRY["_view"], {"x": self})


def constant(number: float) -> Node:
    return Node(BARE_SCALAR, value=np.array(number, np.float64))


def full(spec: TensorSpec, number: float) -> Node:
    """A tensor of one number. If a size is unknown it has no data, and so cannot be computed."""
    if -1 in spec.shape:
        return Node(spec)
    return apply("_convert", number, shape=spec.shape, dtype=spec.dtype)


def conjugate(x: Node) -> Node:
    return apply("_conjugate", x) if x.dtype.kind == "c" else x


def build(op: Op, inputs: Mapping[str, Node], attributes: Mapping[str, Any]) -> tuple[Node, ...]:
    """A node for each of the op's outputs."""
    if op.infer is None:
        assert op.expand is not None
        nodes = op.expand(**inputs, **attributes)
        return (nodes,) if isinstance(nodes, Node) else tuple(nodes)
    spec = op.infer(**{name: node.spec for name, node in inputs.items()}, **attributes)
    return (Node(spec, op, inputs, attributes),)


def apply(name: str, *operands: Operand, **fields: Any) -> Node:
    """Apply a registered op. Among `fields`, a node is an input and anything else an attribute."""
    op = REGISTRY[name]
    inputs = {
        each.name: operand if isinstance(operand, Node) else constant(operand)
        for each, operand in zip(op.inputs, operands, strict=False)
    }
    attributes = dict(op.defaults)
    for field, value in fields.items():
        (inputs if isinstance(value, Node) else attributes)[field] = value
    return build(op, inputs, attributes)[0]


def backward(op: Op, name: str = "x") -> Callable[[Rule], Rule]:
    """Enter a function of (out_grad, the op's node) as the rule for the input `name`.

    A rule is written in other ops, and is linear in out_grad. Higher derivatives and forward mode
    follow from that.
    """

    def enter(rule: Rule) -> Rule:
        op.rules[name] = rule
        return rule

    return enter


def custom_gradient(name: str, *inputs: str) -> Op:
    """A private op that gives x itself, but is differentiated by `inputs`, from which x was made.

    It is for a result of several kernels, whose own rules would lose accuracy that its rules keep.
    """
    return Op(name=name, inputs=(X, *(Input(each, "") for each in inputs)), infer=lambda x, **_: x)


def ancestry(nodes: Iterable[Node], since: int = 0) -> list[Node]:
    """These nodes and all whose data they need, inputs first, back to the node numbered `since`."""
    found = set(nodes)
    pending = list(found)
    while pending:
        for each in pending.pop().read.values():
            if each not in found and each.number >= since:
                found.add(each)
                pending.append(each)
    return sorted(found, key=lambda node: node.number)
