"""scan: a loop whose number of steps is known. Its gradient is another scan."""

import functools
import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from .. import masks
from ..dtypes import FLOAT64, FLOATS
from ..errors import InvalidArgumentError, InvalidShapeError, brief
from ..graph import VIEW, Graph, Node, build, constant, placeholder, postorder, substitute
from ..masks import Gradient, added, as_bools, expanded, nodes_of, of_rank, rebuilt, unused
from ..record import Role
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
_SMALL_PART, _FEWEST_SLICED = 8, 256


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
    sliced |= {body.results[k]: results[k] for k in range(len(results) - saved, len(results))}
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
    left_axes = {}
    for k, name in enumerate(summed, len(moving)):
        (value, left_axes[name]), used = _before_summing(pulled[k].value), pulled[k].used
        term = Gradient(
            value, used if keeps_masks and not (length > 1 and used in filled) else None
        )
        init.append(_with_mask_like(unused(value if left_axes[name] else node[name]), term))
        seeds += stand_ins(init[-1:])
        pulled[k] = added(seeds[-1], term)
    outputs = [*map(_with_mask_like, pulled, init), *pulled[len(init) :]]
    inputs = [*nodes_of(seeds + y_seeds), *sliced]

    def step(arguments: list[Node]) -> list[Node]:
        return substitute(nodes_of(outputs), captured | dict(zip(inputs, arguments, strict=True)))

    xs = [*nodes_of(y_grads.values()), *sliced.values()]
    gradients = rebuilt(outputs, scan(step, nodes_of(init), xs, length, not reverse))
    found = dict(zip(wanted, gradients, strict=True))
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
    # For a gradient, further results save each step's carries, and some small but costly values.
    # Those that nothing reads are never computed.
    saved = [trace.placeholders[name] for name in carries]
    room = _SAVED_PER_CARRY * sum(bytes_of(each.spec) for each in saved)
    for node in nodes:
        if (node.op.costly or _is_small_part(node)) and trace.is_inside(node):
            size = sum(map(bytes_of, node.specs))
            if size <= room:
                room -= size
                saved += node.results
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
