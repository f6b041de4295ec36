"""custom_vjp: a function with a backward rule that the caller has written.

The node's rule also takes a mask, of whether any result is used, and gives a mask for each gradient
after the gradients. These are 0-d until vmap gives them lanes, which keeps the lanes apart.
"""

import functools
import math
import operator
from collections.abc import Mapping, Sequence

from ..dtypes import BOOL, COMPLEX
from ..errors import InvalidArgumentError
from ..graph import Graph, Node, build, full
from ..masks import Gradient, Mask, any_over, either, expanded, masked, unused
from ..primitives.products import matmul
from ..record import Role
from ..tensors import TensorSpec
from .autodiff import DIFFERENTIABLE, check_like
from .bodies import Function, Trace, Typed, closed, control, holds, plain
from .vmap import of_lanes, over_basis
from .while_loop import WHILE

_USED = "used"


def check_gradients(args: Sequence[Typed], gradients: Sequence[Typed]) -> None:
    moving = {k: each for k, each in enumerate(args) if each.dtype in DIFFERENTIABLE}
    if len(gradients) != len(moving):
        detail = f"backward gives {len(gradients)} gradients for {len(moving)} float arguments"
        raise InvalidArgumentError(detail)
    for (k, each), gradient in zip(moving.items(), gradients, strict=True):
        check_like(plain(each), f"argument {k}", plain(gradient), "backward's gradient")


def custom_vjp(f: Function, backward: Function, args: Sequence[Node]) -> list[Node]:
    """`backward` takes the arguments, f's results, and the gradients of those that are floats.

    It gives the gradients of the arguments that are floats.
    """
    body, inputs = closed(f, args)
    moving = [each for each in body.results if each.dtype in DIFFERENTIABLE]
    specs = {name: each.spec for name, each in Role.CARRY.among(inputs).items()}
    specs |= Role.RESULT.slots(map(plain, body.results)) | Role.OUT_GRAD.slots(map(plain, moving))

    def with_masks(arguments: list[Node]) -> list[Node]:
        *others, used = arguments
        check_gradients(args, gradients := backward(others))
        return [*gradients, *[used] * len(gradients)]

    trace = Trace(with_masks, specs | {_USED: TensorSpec(BOOL, ())}, given=inputs)
    rule, captured = trace.close(Role.RESIDUAL)
    if not body.results:
        return []
    return list(build(CUSTOM_VJP, inputs | captured, {"body": body, "backward": rule}).results)


def _any_used(gradient: Gradient, lanes: int) -> Mask:
    """In each lane, whether any element is. The first `lanes` axes are those of lanes."""
    if gradient.used is None:
        return None
    rank = len(gradient.value.shape)
    found = any_over(gradient.used, rank, range(lanes, rank))
    return found.reshape(found.shape[:lanes])


def _as_product(backward: Function, seeds: list[Node]) -> Sequence[Node]:
    """The rule as a product with its own matrix. Forward mode can transpose that, unlike a loop."""
    terms = []
    for k, seed in enumerate(seeds):
        zeros = [full(each, 0) for each in seeds]
        rows = over_basis(lambda one: backward([*zeros[:k], one, *zeros[k + 1 :]]), seed)  # noqa: B023
        weights = seed.reshape((math.prod(seed.shape),))
        flat = (x.reshape((x.shape[0], math.prod(x.shape[1:]))) for x in rows)
        products = zip((matmul(weights, x, in_rule=True) for x in flat), rows, strict=True)
        terms.append([product.reshape(x.shape[1:]) for product, x in products])
    return [functools.reduce(operator.add, each) for each in zip(*terms, strict=True)]


def _pullback(
    node: Node, out_grads: Mapping[int, Gradient], names: list[str], keeps_masks: bool
) -> list[Gradient]:
    if any(map(Role.CAPTURED.holds, names)):
        raise InvalidArgumentError(
            "a custom_vjp function closes over a value that is being differentiated, and its rule "
            "has no gradient for that. Pass the value as an argument"
        )
    rule: Graph = node.attributes["backward"]
    results = node.results
    given = {name: x for name, x in node.inputs.items() if name in rule.parameters}
    given |= Role.RESULT.slots(results)
    moving = [k for k, each in enumerate(results) if each.dtype in DIFFERENTIABLE]
    seeds = [(out_grads.get(k) or unused(results[k])).value for k in moving]
    args = [name for name, x in Role.CARRY.among(node.inputs).items() if x.dtype in DIFFERENTIABLE]
    lanes = rule.parameters[_USED].shape
    used = functools.reduce(either, (_any_used(each, len(lanes)) for each in out_grads.values()))
    given[_USED] = expanded(used, lanes)

    def backward(arriving: list[Node]) -> Sequence[Node]:
        return rule(given | Role.OUT_GRAD.slots(arriving))[: len(args)]

    is_real = not any(each.dtype in COMPLEX for each in (*seeds, *rule.results))
    by_rows = not keeps_masks and is_real and holds(rule, WHILE)
    ruled = rule(given | Role.OUT_GRAD.slots(seeds))
    found = _as_product(backward, seeds) if by_rows else ruled[: len(args)]
    by_name = {}
    for name, x, mask in zip(args, found, ruled[len(args) :], strict=True):
        own = used and of_lanes(mask, x)
        by_name[name] = Gradient(masked(x, own), own)
    return [by_name.get(name) or unused(node[name]) for name in names]


CUSTOM_VJP = control("_custom_vjp", _pullback)
