"""Reverse mode from the primitive ops' backward rules, and forward mode as its transpose."""

import functools
from collections.abc import Callable, Iterable, Sequence
from contextvars import Context
from typing import Any, TypeAlias

from ..dtypes import COMPLEX, FLOATS
from ..errors import InvalidDTypeError, InvalidShapeError, brief
from ..graph import (
    RESULT,
    Graph,
    Node,
    ancestry,
    fingerprint,
    full,
    parameter,
    placeholder,
    substitute,
)
from ..masks import GIVEN_MASK, Gradient, added, given, substituted, summed_to, unused
from ..naming import origins
from ..tensors import TensorSpec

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


def passes_gradients(node: Node) -> bool:
    has_rule = bool(node.op.rules or node.op.pullback or node.op is RESULT)
    return has_rule and (len(node.specs) > 1 or node.dtype in DIFFERENTIABLE)


def _moved_by(wanted: Sequence[Node], nodes: Sequence[Node]) -> set[Node]:
    active = {node for node in wanted if node.dtype in DIFFERENTIABLE}
    for node in nodes:
        if not active.isdisjoint(node.read.values()) and passes_gradients(node):
            active.add(node)
    return active


def pull_back(
    nodes: Sequence[Node],
    seeds: Iterable[tuple[Node, Gradient]],
    wanted: Sequence[Node],
    made: Made = lambda nodes: None,
    keeps_masks: bool = True,
) -> list[Gradient]:
    """The gradient of each wanted node, given some nodes' own. It is zeros where none arrives.

    `nodes` has all those that lie between, inputs first.
    """
    seeds, active = list(seeds), _moved_by(wanted, nodes)
    if not (masks := [node for node in nodes if node.op is GIVEN_MASK and node in active]):
        return _pull_back(nodes, active, seeds, wanted, made, keeps_masks)
    # The nodes hold an earlier derivative, whose seed moves. A zero of that seed is about to be
    # used, so it must hide nothing from the wanted nodes that move it.
    sources, everything = set(ancestry(masks)), [*nodes, *wanted, *(node for node, _ in seeds)]
    unmasked = substitute(everything, {mask: full(mask, 1) for mask in masks})
    found: dict[Node, Gradient] = {}
    for replacements, moves_a_seed in ((unmasked, True), (everything, False)):
        if own := [node for node in wanted if (node in sources) == moves_a_seed]:
            new = dict(zip(everything, replacements, strict=True))
            order, targets = list(dict.fromkeys(map(new.__getitem__, nodes))), [new[x] for x in own]
            pairs = [(new[node], gradient) for node, gradient in seeds]
            pulled = _pull_back(order, _moved_by(targets, order), pairs, targets, made, keeps_masks)
            found.update(zip(own, pulled, strict=True))
    return [found[node] for node in wanted]


def _pull_back(
    nodes: Sequence[Node],
    active: set[Node],
    seeds: Iterable[tuple[Node, Gradient]],
    wanted: Sequence[Node],
    made: Made,
    keeps_masks: bool,
) -> list[Gradient]:
    found: dict[Node, Gradient] = {}

    def add(node: Node, gradient: Gradient) -> None:
        gradient = gradient if keeps_masks else Gradient(gradient.value)
        found[node] = added(found[node], gradient) if node in found else gradient
        made([found[node].value])

    for seed in seeds:
        add(*seed)
    by_result: dict[Node, dict[int, Gradient]] = {}  # for the nodes that have several
    naming, derivative = origins(), "_grad" if keeps_masks else "_jvp"
    outer = naming.current
    for node in reversed(nodes):
        if node not in found and node not in by_result:
            continue
        naming.take_from(node.digest, derivative)
        if node.op is RESULT:
            by_result.setdefault(node["x"], {})[node.attributes["index"]] = found[node]
        elif node.op.pullback:
            names = [name for name, each in node.inputs.items() if each in active]
            out_grads = by_result.get(node) or {0: found[node]}
            pulled = node.op.pullback(node, out_grads, names, keeps_masks) if names else []
            for name, gradient in zip(names, pulled, strict=True):
                add(node[name], gradient)
        else:
            for name, each in node.read.items():
                if each in active and name in node.op.rules:
                    add(each, summed_to(node.op.rules[name](found[node], node), each))
    naming.current = outer
    return [_described(found.get(node) or unused(node), node) for node in wanted]


def _described(gradient: Gradient, like: Node) -> Gradient:
    return gradient._replace(value=gradient.value.described(like.spec))


def push_forward(
    nodes: Sequence[Node],
    seeds: Sequence[tuple[Node, Gradient]],
    wanted: Sequence[Node],
    made: Made = lambda nodes: None,
) -> list[Gradient]:
    """The tangent of each wanted node, given some nodes' own.

    Gradients are linear in their seeds, so differentiating them by those seeds transposes them.
    Those first gradients are never computed, and so keep no masks.
    """
    placeholders = [placeholder(TensorSpec(node.dtype, node.shape)) for node in wanted]
    backward: list[Node] = []

    def note(newest: Iterable[Node]) -> None:
        backward.extend(newest)
        made(newest)

    moving, directions = zip(*seeds, strict=True)
    out_grads = zip(wanted, map(Gradient, placeholders), strict=True)
    pulled = [each.value for each in pull_back(nodes, out_grads, moving, note, keeps_masks=False)]
    order = ancestry([*backward, *pulled])
    pushed = pull_back(order, zip(pulled, directions, strict=True), placeholders, made)
    # No value depends on the placeholders, but a shape or the order of computing may.
    pushed = substituted(pushed, {each: full(each, 0) for each in placeholders})
    return [_described(each, node) for each, node in zip(pushed, wanted, strict=True)]


@functools.lru_cache(256)  # a long program repeats a few kinds of step
def _expansion(expand: Callable[..., Any], _fingerprint: str, /, **fields: Any) -> Graph:
    """`fields` has a spec for each input. The fingerprint tells apart those that are only ==."""
    parameters = {k: parameter(k, x) for k, x in fields.items() if isinstance(x, TensorSpec)}
    found = expand(**(fields | parameters))
    return Graph.of(parameters, [found] if isinstance(found, Node) else found)


def isolated(expand: Callable[..., Any]) -> Callable[..., Sequence[Node]]:
    """An op's `expand`, run on a parameter for each input.

    It can then differentiate by one input alone, though another is equal to it or made from it.
    """

    def on_parameters(**fields: Any) -> Sequence[Node]:
        described = {k: x.spec if isinstance(x, Node) else x for k, x in fields.items()}
        # In an empty context, so that a call cannot tell whether the expansion was cached.
        return Context().run(_expansion, expand, fingerprint(described), **described)(fields)

    return on_parameters


def gradients(
    nodes: Sequence[Node],
    seeds: Iterable[tuple[Node, Node]],
    wanted: Sequence[Node],
    made: Made = lambda nodes: None,
) -> list[Node]:
    """`pull_back`, from gradients that a caller gave."""
    found = pull_back(nodes, [(node, given(seed)) for node, seed in seeds], wanted, made)
    return [each.value for each in found]


def tangents(
    nodes: Sequence[Node],
    seeds: Iterable[tuple[Node, Node]],
    wanted: Sequence[Node],
    made: Made = lambda nodes: None,
) -> list[Node]:
    """`push_forward`, from tangents that a caller gave."""
    found = push_forward(nodes, [(node, given(seed)) for node, seed in seeds], wanted, made)
    return [each.value for each in found]
