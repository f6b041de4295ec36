"""scan: a loop whose number of steps is known. Its gradient is another scan."""

import functools
import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from .. import masks
from ..dtypes import FLOAT64, FLOATS
from ..errors import InvalidArgumentError, InvalidShapeError, brief
from ..graph import (
    PARAMETER,
    VIEW,
    Graph,
    Node,
    apply,
    build,
    constant,
    placeholder,
    postorder,
    substitute,
)
from ..masks import Gradient, added, as_bools, expanded, nodes_of, of_rank, rebuilt, unused
from ..primitives.layout import transposed
from ..record import Kind, Role
from ..tensors import TensorSpec, bytes_of
from .autodiff import pull_back
from .bodies import (
    Function,
    Trace,
    Typed,
    bound,
    carry,
    check_carries,
    control,
    moving_carries,
    plain,
    stand_ins,
)

_MOST_UNSUMMED = 1 << 12  # elements of a gradient's total, which is to stay in the cache
_SAVED_PER_CARRY = 4  # the bytes that a scan may save on each step, for each byte of its carries
_STACKED_PER_CARRY = 8  # likewise for the factors of products that are left until after the loop
_SAVED_FOR_ROUTINES = 16 << 20  # or so many in all, since a factorisation is very slow to repeat
_SMALL_PART, _FEWEST_SLICED = 8, 256
_LEAST_PRODUCT = 1 << 10  # elements of a product that is left until after the loop


def scan_length(xs: Sequence[Typed], length: int | None) -> int:
    if not all(each.shape for each in xs):
        raise InvalidShapeError("one of xs is 0-d, and has no axis to run along", "xs")
    lengths = {each.shape[0] for each in xs} | ({length} if length is not None else set())
    if not lengths:
        raise InvalidArgumentError("scan needs xs or length", "length")
    if len(lengths) > 1:
        raise InvalidShapeError(f"xs and length disagree: {brief(sorted(lengths))}", "xs")
    if (length := lengths.pop()) < 0:
        raise InvalidArgumentError(f"length is {length}; expected 0 or more", "length")
    return length


def _infer_scan(body: Graph, carries: int, length: int, **_: Any) -> tuple[TensorSpec, ...]:
    stacked = (TensorSpec(each.dtype, (length, *each.shape)) for each in body.results[carries:])
    return *map(plain, body.results[:carries]), *stacked


def _with_mask_like(gradient: Gradient, carried: Gradient) -> Gradient:
    """With a mask in the form that the carry has, which may be none."""
    return Gradient(gradient.value, carried.used and expanded(gradient.used, carried.used.shape))


def _fits(gradient: Gradient, carried: Gradient) -> bool:
    """Whether the carry's mask can hold this one."""
    if gradient.used is None or carried.used is None:
        return gradient.used is None
    return not gradient.used.shape or carried.used.shape == carried.value.shape


def _as_carry(gradient: Gradient, in_detail: bool) -> Gradient:
    """A mask that is carried is one bool, or has one for each element."""
    value, used = gradient
    if in_detail or (used is not None and used.shape):
        return Gradient(value, expanded(used, value.shape))
    return Gradient(value, used and as_bools(used))


def _by_steps(gradient: Gradient) -> Gradient:
    """With a mask that has an axis of steps, as the value does."""
    value, used = gradient
    if used is None:
        return gradient
    each_step = of_rank(used, len(value.shape)).shape[1:]
    return Gradient(value, expanded(used, (value.shape[0], *each_step)))


def _one_step(gradient: Gradient) -> Gradient:
    """Placeholders for one step's part of it."""
    nodes = nodes_of([gradient])
    return Gradient(*(placeholder(TensorSpec(each.dtype, each.shape[1:])) for each in nodes))


def _stacked(gradient: Gradient) -> Gradient:
    """A step's mask may lack leading axes, which belong after the axis of steps."""
    value, used = gradient
    if used is None:
        return gradient
    missing = (1,) * (len(value.shape) - len(used.shape))
    return Gradient(value, used.reshape((used.shape[0], *missing, *used.shape[1:])))


def _before_summing(term: Node) -> tuple[Node, tuple[int, ...]]:
    """A small float64 value, and the axes over which its sum is the term. Or the term, and none."""

    def addends(node: Node) -> Iterable[Node]:
        is_plain_sum = node.op.name == "add" and node["x"].shape == node["y"].shape
        return node.inputs.values() if is_plain_sum or node.op is VIEW else ()

    nodes = postorder([term], addends)
    forms = {
        (node["x"].shape, node.attributes["axes"]) if node.op.name == "_sum" else None
        for node in nodes
        if not addends(node)
    }
    form = forms.pop()
    is_small = form and form[1] and -1 not in form[0] and math.prod(form[0]) <= _MOST_UNSUMMED
    if forms or not (form and is_small) or term.dtype not in FLOATS:
        return term, ()
    wide: dict[Node, Node] = {}
    for node in nodes:
        parts = [wide[each] for each in addends(node)] or [node["x"].astype(FLOAT64)]
        wide[node] = functools.reduce(operator.add, parts)
    return wide[term], form[1]


def _factors(node: Node) -> dict[str, Node]:
    """If it is a product that is larger than its factors: those, with any inner axis first."""
    size, given = math.prod(node.shape), dict(node.inputs)
    if node.op.name == "_matmul" and len(node.shape) == 2 and node.attributes["in_rule"]:
        given["x"] = transposed(node["x"])
        if "used" in given:
            used = of_rank(node["used"], 2)
            used = transposed(used) if node.attributes["masks"] == "x" else used
            given["used"] = expanded(used, (node["y"].shape[0], used.shape[1]))
    elif node.op.name == "_multiply_grad" and "of_products" in node.attributes:
        given = {name: of_rank(each, len(node.shape)) for name, each in given.items()}
    else:
        return {}
    is_larger = size >= max(_LEAST_PRODUCT, sum(math.prod(x.shape) for x in given.values()))
    return given if is_larger else {}


def _products_in(term: Node) -> dict[Node, dict[str, Node]]:
    """Their factors, if the term only adds up and rearranges such products."""

    def addends(node: Node) -> Iterable[Node]:
        return node.inputs.values() if node.op.name in ("add", "_transpose", VIEW.name) else ()

    found = {node: _factors(node) for node in postorder([term], addends) if not addends(node)}
    return found if all(found.values()) else {}


def _over_all_steps(product: Node, stacks: Mapping[str, Node]) -> Node:
    """Its sum over the steps, from the stacks of its `_factors`."""
    if product.op.name == "_multiply_grad":
        terms = build(product.op, stacks, {**product.attributes})
        total = apply("_sum", terms, axes=(0,), dtype=terms.dtype, of_products=True)
        return total.reshape(product.shape)
    tall = {k: x.reshape((x.shape[0] * x.shape[1], x.shape[2])) for k, x in stacks.items()}
    turned = ("x", "used") if product.attributes.get("masks") == "x" else ("x",)
    return build(
        product.op, tall | {k: transposed(tall[k]) for k in turned}, {**product.attributes}
    )


def _room(nodes: Iterable[Node], carries: Iterable[Node], length: int) -> int:
    """The bytes that a scan may save on each step, besides its carries."""
    calls_routines = any(node.op.kind is Kind.LIBRARY for node in nodes)
    usual = _SAVED_PER_CARRY * sum(bytes_of(each.spec) for each in carries)
    return max(usual, _SAVED_FOR_ROUTINES // length * calls_routines)


def _worth_saving(wanted: list[Node], offered: Mapping[Node, Node], room: int) -> dict[Node, Node]:
    """Which of a step's `offered` values to read back, with their stacks. The carries all are.

    Others share `room` bytes. Those nearest to what is `wanted` go first, since they spare most.
    """
    chosen = {node: stack for node, stack in offered.items() if node.op is PARAMETER}
    seen = set(chosen)
    while wanted:
        reached = postorder(wanted, lambda n: () if n in offered else n.read.values(), seen)
        seen.update(reached)
        wanted = []
        for node in sorted(filter(offered.__contains__, reached), key=lambda n: bytes_of(n.spec)):
            if bytes_of(node.spec) <= room:
                chosen[node], room = offered[node], room - bytes_of(node.spec)
            else:
                wanted += node.read.values()
    return chosen


def _scan_pullback(
    node: Node, out_grads: Mapping[int, Gradient], names: list[str], keeps_masks: bool
) -> list[Gradient]:
    """Another scan, from the other end. Each step is recomputed from what was saved of it."""
    body, carries, length, reverse, saved = (
        node.attributes[name] for name in ("body", "carries", "length", "reverse", "saved")
    )
    moving, results = moving_carries(body, names), node.results
    summed, stacked = (list(filter(role.holds, names)) for role in (Role.CAPTURED, Role.SLICE))
    y_grads = {k: _by_steps(gradient) for k, gradient in out_grads.items() if k >= carries}
    sliced = {body.parameters[name]: x for name, x in Role.SLICE.among(node.inputs).items()}
    offered = {body.results[k]: results[k] for k in range(len(results) - saved, len(results))}
    captured = bound(body, Role.CAPTURED.among(node.inputs))
    wanted = [*map(carry, moving), *summed, *stacked]
    last = [out_grads.get(k) or unused(results[k]) for k in moving]
    y_seeds = list(map(_one_step, y_grads.values()))

    # The masks of the last carries will do, unless a step makes more detailed ones.
    for in_detail in (False, True):
        init = [_as_carry(g, in_detail) if keeps_masks else Gradient(g.value) for g in last]
        seeds = stand_ins(init)
        pairs = zip([body.results[k] for k in (*moving, *y_grads)], seeds + y_seeds, strict=True)
        parameters = [body.parameters[name] for name in wanted]
        pulled = pull_back(body.nodes, pairs, parameters, keeps_masks=keeps_masks)
        if not keeps_masks or all(map(_fits, pulled, init)):
            break

    # A captured value's gradient is a total over the steps, and is used if any term is. That is
    # certain where a term has only the mask of a carry that is all used after the first step.
    filled = {seed.used for seed, new in zip(seeds, pulled, strict=False) if new.used is None}
    # A sum within each term is left until after the loop, so the rows of a batch need not meet.
    # So is a term such as xᵀ g, which for all the steps is one product of the stacked factors.
    left_axes, left_terms, factors = {}, {}, dict[Node, None]()
    room = _STACKED_PER_CARRY * sum(bytes_of(each.spec) for each in results[:carries])
    for k, name in enumerate(summed, len(moving)):
        products = _products_in(pulled[k].value)
        more = factors | {x: None for each in products.values() for x in each.values()}
        if products and length > 1 and sum(bytes_of(x.spec) for x in more) <= room:
            left_terms[name], factors = (pulled[k].value, products), more
        (value, left_axes[name]), used = _before_summing(pulled[k].value), pulled[k].used
        term = Gradient(
            value, used if keeps_masks and not (length > 1 and used in filled) else None
        )
        init.append(_with_mask_like(unused(value if left_axes[name] else node[name]), term))
        seeds += stand_ins(init[-1:])
        pulled[k] = added(seeds[-1], term)
    outputs = [*map(_with_mask_like, pulled, init), *pulled[len(init) :]]
    room = _room(body.nodes, results[:carries], length)
    sliced |= _worth_saving([*nodes_of(outputs), *factors], offered, room)
    inputs = [*nodes_of(seeds + y_seeds), *sliced]

    def step(arguments: list[Node]) -> list[Node]:
        return substitute(
            [*nodes_of(outputs), *factors], captured | dict(zip(inputs, arguments, strict=True))
        )

    xs = [*nodes_of(y_grads.values()), *sliced.values()]
    backward = iter(scan(step, nodes_of(init), xs, length, not reverse))
    found = dict(zip(wanted, rebuilt(outputs, backward), strict=True))
    stacks = dict(zip(factors, backward, strict=True))
    for name, (value, products) in left_terms.items():
        totals = {
            product: _over_all_steps(product, {k: stacks[x] for k, x in own.items()})
            for product, own in products.items()
        }
        found[name] = Gradient(substitute([value], totals)[0], found[name].used)
    for name in filter(left_axes.get, summed):
        total = masks.summed(found[name].value, left_axes[name], node[name].dtype)
        found[name] = Gradient(total.reshape(node[name].shape), found[name].used)
    return [_stacked(found[name]) if Role.SLICE.holds(name) else found[name] for name in names]


SCAN = control("_scan", _scan_pullback, _infer_scan)


def scan_of(body: Graph, inputs: Mapping[str, Node], length: int) -> tuple[Node, ...]:
    """A scan of exactly this body, which saves nothing for a gradient."""
    carries = len(Role.CARRY.among(inputs))
    attributes = {"carries": carries, "length": length, "reverse": False, "saved": 0}
    return build(SCAN, inputs, {"body": body, **attributes}).results


def _is_small_part(node: Node) -> bool:
    """Whether it is a slice that would take all of a far larger value to compute again."""
    if node.op.name != "_slice":
        return False
    whole = math.prod(node["x"].shape)
    return whole >= max(_FEWEST_SLICED, _SMALL_PART * math.prod(node.shape))


def scan(
    step: Function, init: Sequence[Node], xs: Sequence[Node], length: int | None, reverse: bool
) -> list[Node]:
    """`step` takes the carries and a slice of each of xs, and gives the carries and any others.

    The results are the last carries, and those others stacked.
    """
    length, carries, sliced = scan_length(xs, length), Role.CARRY.slots(init), Role.SLICE.slots(xs)
    specs = {name: plain(each) for name, each in carries.items()}
    specs |= {name: TensorSpec(x.dtype, x.shape[1:]) for name, x in sliced.items()}
    trace = Trace(step, specs, given=sliced)
    check_carries(init, trace.results)
    trace.hold_pairwise()
    if not length:  # so that nothing of the body is computed, not even outside the loop
        ys = trace.results[len(init) :]
        last = [each.described(plain(each)) for each in init]
        return [*last, *(constant(0).broadcast((0, *y.shape), y.dtype) for y in ys)]
    count, nodes = len(trace.results), trace.nodes()
    # Further results offer a gradient each step's carries, and the small but costly values. Those
    # that it does not read are never computed.
    saved = [trace.placeholders[name] for name in carries]
    room = _room(filter(trace.is_inside, nodes), saved, length)
    for node in nodes:
        if (node.op.costly or _is_small_part(node)) and trace.is_inside(node):
            saved += node.results if sum(map(bytes_of, node.specs)) <= room else ()
    used = set(nodes)
    for name in [name for name in sliced if trace.placeholders[name] not in used]:
        del sliced[name], trace.placeholders[name]
    if not count:
        return []
    trace.results += saved
    body, captured = trace.close()
    attributes = {"carries": len(init), "length": length, "reverse": reverse, "saved": len(saved)}
    node = build(SCAN, carries | sliced | captured, {"body": body, **attributes})
    return list(node.results[:count])
