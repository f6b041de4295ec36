"""cond, which is one step that holds both branches."""

from collections.abc import Callable
from typing import Any

from .._core import InvalidArgumentError
from .._core.transforms.cond import check_branches, check_predicate
from . import trees
from .array import Array
from .loops import gives_way, trace_body
from .operands import cast, to_value
from .outputs import Outputs, is_array_like
from .tracing import conditional, placeholder
from .values import Body, Value, add_step, without_lod


def cond(pred: Any, true_f: Callable[..., Any], false_f: Callable[..., Any], *operands: Any) -> Any:
    """`true_f(*operands)` if the 0-d `pred` holds, and otherwise `false_f(*operands)`.

    The server decides, and only that branch runs or raises. Both must give the same structure,
    shapes and dtypes.

    Example:
        y = gradwire.cond(xp.linalg.det(a) != 0, xp.linalg.inv, xp.zeros_like, a)
    """
    predicate, (leaves, structure) = to_value(pred), trees.flatten(operands)
    check_predicate([predicate.spec])
    args = {k: to_value(each) for k, each in enumerate(leaves) if is_array_like(each)}

    def traced(f: Callable[..., Any], take: Callable[[Any], list[Value]]) -> Body:
        inputs = {k: placeholder(each) for k, each in args.items()}

        def run() -> list[Value]:
            given = (Array(inputs[k]) if k in inputs else x for k, x in enumerate(leaves))
            return take(f(*trees.unflatten(structure, given)))

        with conditional():
            return trace_body(run, list(inputs.values()), "a branch of cond", keeps_all=True)

    def like_true(result: Any) -> list[Value]:
        if (found := outputs.take_like(result)) is None:
            shown = " and ".join(map(trees.describe, (outputs.structure, trees.flatten(result)[1])))
            advice = "make them return the same, but for the values of arrays"
            raise InvalidArgumentError(f"the branches give {shown}; {advice}")
        return _beside(found, true.outputs)

    outputs = Outputs()
    true = traced(true_f, outputs.take)
    false = traced(false_f, like_true)
    if any(map(_is_overruled, true.outputs, false.outputs)):
        true = traced(true_f, lambda result: _beside(outputs.take(result), false.outputs))
    specs = [without_lod(each.spec) for each in true.outputs]
    check_branches(specs, [each.spec for each in false.outputs])
    inputs = {"pred": [predicate], "args": list(args.values())}
    results = add_step("cond", inputs, {}, {"if_true": true, "if_false": false}, specs)
    for result, a, b in zip(results, true.outputs, false.outputs, strict=True):
        result.weak = a.weak and b.weak
    return outputs.rebuild(results)


def _is_overruled(own: Value, other: Value) -> bool:
    return own.spec.dtype != other.spec.dtype and gives_way(own, other)


def _beside(own: list[Value], others: list[Value]) -> list[Value]:
    """A Python number takes the dtype that the other branch gives."""
    pairs = zip(own, others, strict=True)
    return [cast(x, other.spec.dtype) if _is_overruled(x, other) else x for x, other in pairs]
