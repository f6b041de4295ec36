"""Loops and branches that run on the server. Each is one step, which holds its bodies."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from .._core import InvalidArgumentError, TensorSpec
from .._core.transforms.bodies import check_carries
from .._core.transforms.cond import check_branches, check_predicate
from .._core.transforms.scan import scan_length
from .._core.transforms.while_loop import check_condition
from . import trees
from .array import Array
from .operands import cast, kind_rank, to_value
from .outputs import Outputs, is_array_like
from .tracing import conditional, placeholder, trace_body
from .values import Body, Value, add_step, without_lod


class _Carry:
    def __init__(self, init: Any) -> None:
        leaves, self.structure = trees.flatten(init)
        self.values = [to_value(each) for each in leaves]

    @property
    def specs(self) -> list[TensorSpec]:
        return [without_lod(each.spec) for each in self.values]

    def placeholders(self) -> list[Value]:
        return list(map(placeholder, self.values, self.specs))

    def tree(self, values: Sequence[Value]) -> Any:
        return trees.unflatten(self.structure, map(Array, values))

    def following(self, tree: Any) -> list[Value]:
        """The carry that a body gives. A Python number in it takes the dtype that came in."""
        if (leaves := trees.flatten_like(self.structure, tree)) is None:
            structure = trees.flatten(tree)[1]
            shapes = f"{trees.describe(structure)}, but takes {trees.describe(self.structure)}"
            raise InvalidArgumentError(f"the body gives a carry of {shapes}")
        return [
            cast(new, old.spec.dtype) if _gives_way(new, old) and not old.weak else new
            for old, new in zip(self.values, map(to_value, leaves), strict=True)
        ]

    def trace(self, f: Callable[[Any], list[Value]], xs: Sequence[Value] = ()) -> Body:
        """The body. A Python number in the first carry takes the dtype that `f` makes of it."""
        while True:
            rows = [placeholder(x, TensorSpec(x.spec.dtype, x.spec.shape[1:])) for x in xs]
            inputs = self.placeholders() + rows
            body = trace_body(lambda: f(inputs), inputs)  # noqa: B023
            pairs = list(zip(self.values, body.outputs, strict=False))
            changes = [
                old.weak and (not new.weak or new.spec.dtype != old.spec.dtype)
                for old, new in pairs
            ]
            if not any(changes):
                check_carries(self.specs, [each.spec for each in body.outputs])
                return body
            self.values = [
                cast(old, (new if _gives_way(old, new) else old).spec.dtype) if changed else old
                for (old, new), changed in zip(pairs, changes, strict=True)
            ]


def _gives_way(value: Value, other: Value) -> bool:
    return value.weak and kind_rank(value.spec.dtype) <= kind_rank(other.spec.dtype)


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """Run `carry, y = f(carry, x)` for each x along the first axis of `xs`, or `length` times.

    Gives the last carry, and the ys stacked. A carry keeps its structure, shapes and dtypes.

    Example:
        total, running = gradwire.scan(lambda total, x: (total + x, total), 0.0, xp.arange(4.0))
    """
    carry, ys, (leaves, structure) = _Carry(init), Outputs(), trees.flatten(xs)
    sliced, count = [to_value(each) for each in leaves], len(carry.values)
    length = None if length is None else operator.index(length)
    length = scan_length([v.spec for v in sliced], length)

    def step(inputs: list[Value]) -> list[Value]:
        result = f(carry.tree(inputs), trees.unflatten(structure, map(Array, inputs[count:])))
        if not (isinstance(result, tuple | list) and len(result) == 2):
            raise InvalidArgumentError("scan's function must return (carry, y); y may be None")
        return carry.following(result[0]) + ys.take(result[1])

    with conditional(length == 0):
        body = carry.trace(step, sliced)
    stacked = [TensorSpec(y.spec.dtype, (length, *y.spec.shape)) for y in body.outputs[count:]]
    inputs = {"init": carry.values, "xs": sliced}
    attributes = {"length": length, "reverse": bool(reverse)}
    results = add_step("scan", inputs, attributes, {"body": body}, carry.specs + stacked)
    return carry.tree(results), ys.rebuild(results[count:])


def while_loop(cond: Callable[[Any], Any], body: Callable[[Any], Any], init: Any) -> Any:
    """Run `carry = body(carry)` for as long as `cond(carry)`, a 0-d bool, is true.

    The server stops it after its `run_seconds`. `jvp` goes through it, but `grad` needs `scan`.

    Example:
        root = gradwire.while_loop(lambda x: abs(x * x - 2) > 1e-12, lambda x: x / 2 + 1 / x, 1.0)
    """
    carry = _Carry(init)
    with conditional():
        step = carry.trace(lambda inputs: carry.following(body(carry.tree(inputs))))
    inputs = carry.placeholders()
    test = trace_body(lambda: Outputs().take(cond(carry.tree(inputs))), inputs)
    check_condition([each.spec for each in test.outputs])
    bodies = {"cond": test, "body": step}
    return carry.tree(add_step("while_loop", {"init": carry.values}, {}, bodies, carry.specs))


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
    return own.spec.dtype != other.spec.dtype and _gives_way(own, other)


def _beside(own: list[Value], others: list[Value]) -> list[Value]:
    """A Python number takes the dtype that the other branch gives."""
    pairs = zip(own, others, strict=True)
    return [cast(x, other.spec.dtype) if _is_overruled(x, other) else x for x, other in pairs]
