"""Reverse mode from the primitive ops' backward rules, and forward mode as its transpose."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

from .dtypes import COMPLEX, FLOATS
from .errors import InvalidDTypeError, InvalidShapeError, brief
from .graph import RESULT, Node, ancestry, apply, full, placeholder, substitute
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


def moved_by(nodes: Iterable[Node], sources: Iterable[Node]) -> set[Node]:
    """The sources, and those of `nodes` through which a gradient can reach one."""
    active = set(sources)
    for node in nodes:
        can_move = node.op.pullback or (node.dtype in DIFFERENTIABLE and node.op.rules)
        if (can_move or node.op is RESULT) and not active.isdisjoint(node.read.values()):
            active.add(node)
    return {node for node in active if node.op.pullback or node.dtype in DIFFERENTIABLE}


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
    active = moved_by(nodes, wanted)
    by_result: dict[Node, dict[int, Node]] = {}  # for the nodes that have several
    for node in reversed(nodes):
        if node not in found and node not in by_result:
            continue
        if node.op is RESULT:
            by_result.setdefault(node["x"], {})[node.attributes["index"]] = found[node]
        elif node.op.pullback:
            names = [
                name
                for name, each in node.inputs.items()
                if each in active and each.dtype in DIFFERENTIABLE
            ]
            out_grads = by_result.get(node) or {0: found[node]}
            pulled = node.op.pullback(node, out_grads, names) if names else []
            for name, gradient in zip(names, pulled, strict=True):
                add(node[name], gradient)
        else:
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
    placeholders = [placeholder(TensorSpec(node.dtype, node.shape)) for node in wanted]
    backward: list[Node] = []

    def note(newest: Iterable[Node]) -> None:
        backward.extend(newest)
        made(newest)

    moving, directions = zip(*seeds, strict=True)
    pulled = gradients(nodes, zip(wanted, placeholders, strict=True), moving, note)
    order = ancestry([*backward, *pulled])
    pushed = gradients(order, zip(pulled, directions, strict=True), placeholders, made)
    # No value depends on the placeholders, but a shape or the order of computing may.
    pushed = substitute(pushed, {each: full(each, 0) for each in placeholders})
    return [each.described(node.spec) for each, node in zip(pushed, wanted, strict=True)]
