"""Reverse mode from the primitive ops' backward rules, and forward mode as its transpose."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

from .dtypes import COMPLEX, FLOATS
from .errors import InvalidDTypeError, InvalidShapeError, brief
from .graph import Node, ancestry, apply, full, parameter
from .tensors import TensorSpec

DIFFERENTIABLE = FLOATS + COMPLEX
# Is told of the newest nodes as a derivative grows, and may raise to stop it.
Made: TypeAlias = Callable[[Iterable[Node]], None]


def check_differentiable(spec: TensorSpec, field: str) -> None:
    if spec.dtype not in DIFFERENTIABLE:
        detail = f"{field} is {spec.dtype}, and integer tensors have no gradient; use a float dtype"
        raise InvalidDTypeError(detail, field)


def check_like(expected: TensorSpec, whose: str, given: TensorSpec, field: str) -> None:
    known = (a == b or -1 in (a, b) for a, b in zip(given.shape, expected.shape, strict=False))
    if len(given.shape) != len(expected.shape) or not all(known):
        detail = f"{field} has shape {brief(given.shape)}, but {whose} has {brief(expected.shape)}"
        raise InvalidShapeError(detail, field)
    if given.dtype != expected.dtype:
        raise InvalidDTypeError(f"{field} is {given.dtype}, but {whose} is {expected.dtype}", field)


def _fit(gradient: Node, like: Node) -> Node:
    """Undo broadcasting and promotion."""
    padded = (1,) * (len(gradient.shape) - len(like.shape)) + like.shape
    axes = tuple(k for k, size in enumerate(gradient.shape) if padded[k] == 1 != size)
    into = like.dtype if gradient.dtype in FLOATS else gradient.dtype
    summed = apply("sum", gradient, axis=axes, into=into) if axes else gradient
    return summed.reshape(like.shape).astype(like.dtype)


def gradients(
    nodes: Sequence[Node],
    seeds: Iterable[tuple[Node, Node]],
    wanted: Sequence[Node],
    made: Made = lambda nodes: None,
) -> list[Node]:
    """The gradient of each wanted node, given some nodes' own. It is zeros where none arrives.

    `nodes` has all those that lie between, inputs first.
    """
    found: dict[Node, Node] = {}

    def add(node: Node, gradient: Node) -> None:
        found[node] = found[node] + gradient if node in found else gradient
        made([found[node]])

    for seed in seeds:
        add(*seed)
    active = set(wanted)  # the nodes through which a gradient can reach a wanted one
    for node in nodes:
        if node.dtype in DIFFERENTIABLE and not active.isdisjoint(node.read.values()):
            active.add(node)
    for node in reversed(nodes):
        if node in found:
            for name, each in node.read.items():
                if each in active and name in node.op.rules:
                    add(each, _fit(node.op.rules[name](found[node], node), each))
    return [(found.get(node) or full(node, 0)).described(node.spec) for node in wanted]


def tangents(
    nodes: Sequence[Node],
    seeds: Sequence[tuple[Node, Node]],
    wanted: Sequence[Node],
    made: Made = lambda nodes: None,
) -> list[Node]:
    """The tangent of each wanted node, given some nodes' own.

    Gradients are linear in their seeds, so differentiating them by those seeds transposes them.
    """
    placeholders = [
        parameter(f"@seed{k}", TensorSpec(node.dtype, node.shape)) for k, node in enumerate(wanted)
    ]
    backward: list[Node] = []

    def note(newest: Iterable[Node]) -> None:
        backward.extend(newest)
        made(newest)

    moving, directions = zip(*seeds, strict=True)
    pulled = gradients(nodes, zip(wanted, placeholders, strict=True), moving, note)
    order = ancestry([*backward, *pulled])
    pushed = gradients(order, zip(pulled, directions, strict=True), placeholders, made)
    return [each.described(node.spec) for each, node in zip(pushed, wanted, strict=True)]
