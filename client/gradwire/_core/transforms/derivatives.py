"""The derivatives of a whole function, and checkpoints, which change what a gradient stores."""

from collections.abc import Mapping, Sequence

from ..errors import InvalidArgumentError
from ..graph import Node, apply, build, full
from ..masks import Gradient, given
from ..record import Input, Role, X, transparent
from .autodiff import DIFFERENTIABLE, check_differentiable, check_like
from .bodies import Function, bound, closed, control, pulled_back, pushed_forward

# x as a node of its own, which is computed no sooner than `after`.
transparent("_barrier", inputs=(Input("after", "", shape_only=True), X))


def _checkpoint_pullback(
    node: Node, out_grads: Mapping[int, Gradient], names: list[str], keeps_masks: bool
) -> list[Gradient]:
    body, after = node.attributes["body"], next(iter(out_grads.values())).value
    again = {name: apply("_barrier", after, x) for name, x in node.inputs.items()}
    return pulled_back(body, out_grads, names, bound(body, again), keeps_masks)


CHECKPOINT = control("_checkpoint", _checkpoint_pullback)


def checkpoint(f: Function, arguments: Sequence[Node]) -> list[Node]:
    body, inputs = closed(f, arguments)
    return list(build(CHECKPOINT, inputs, {"body": body}).results) if body.results else []


def _check_partners(values: Sequence[Node], whose: str, seeds: Sequence[Node], field: str) -> None:
    if len(seeds) > len(values):
        raise InvalidArgumentError(f"{field} has {len(seeds)} items for {len(values)}", field)
    for k, (value, partner) in enumerate(zip(values, seeds, strict=False)):
        check_differentiable(value.spec, f"{whose}[{k}]")
        check_like(value.spec, f"{whose}[{k}]", partner.spec, f"{field}[{k}]")


def vjp(f: Function, primals: Sequence[Node], out_grads: Sequence[Node]) -> list[Node]:
    """f's results, and then each primal's gradient. `out_grads` are those of the first results."""
    body, inputs = closed(f, primals)
    _check_partners(body.results, "outputs", out_grads, "out_grads")
    _check_partners(primals, "primals", primals, "primals")
    seeds, names = dict(enumerate(map(given, out_grads))), Role.CARRY.slots(primals)
    pulled = pulled_back(body, seeds, names, bound(body, inputs))
    return [*body(inputs), *(each.value for each in pulled)]


def jvp(f: Function, primals: Sequence[Node], directions: Sequence[Node]) -> list[Node]:
    """f's results, and then their tangents. `directions` are those of the first primals."""
    body, inputs = closed(f, primals)
    _check_partners(primals, "primals", directions, "tangents")
    moving = [k for k, each in enumerate(body.results) if each.dtype in DIFFERENTIABLE]
    pushed = pushed_forward(
        body, Role.CARRY.slots(map(given, directions)), moving, bound(body, inputs)
    )
    found = {k: tangent.value for k, tangent in zip(moving, pushed, strict=True)}
    return [*body(inputs), *(found.get(k) or full(each, 0) for k, each in enumerate(body.results))]
