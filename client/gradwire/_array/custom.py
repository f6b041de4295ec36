"""custom_vjp: a function whose gradient follows a rule that its author has written."""

import functools
import inspect
import operator
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

from .._core import InvalidArgumentError
from .._core.transforms.autodiff import DIFFERENTIABLE
from .._core.transforms.custom import check_gradients
from . import trees
from .array import Array
from .derivatives import positions_among
from .operands import broadcast, cast, number, to_value
from .outputs import Outputs, is_array_like
from .tracing import placeholder, setting, trace_body
from .values import Value, add_step, without_lod

_WHOSE = "a custom_vjp function"
# A rule may call its own function, which then has the rule too. Deeper calls are of the plain one.
_MOST_NESTED = 2


class _Call(NamedTuple):
    """One whose rule is being traced."""

    function: "custom_vjp"
    arguments: list[Any]  # those that are fixed, and then the values of the others
    result: Callable[[], Any]


_OPEN: ContextVar[tuple[_Call, ...]] = ContextVar("gradwire.custom_calls", default=())


class custom_vjp:
    """`f`, with the gradient that `defvjp` gives it.

    The arguments at `nondiff_argnums` may be anything, such as functions, and have no gradient.

    Example:
        @gradwire.custom_vjp
        def rounded(x):
            return xp.round(x)

        rounded.defvjp(lambda x: (rounded(x), None), lambda _, out_grad: (out_grad,))
    """

    def __init__(self, f: Callable[..., Any], nondiff_argnums: int | Sequence[int] = ()) -> None:
        functools.update_wrapper(self, f, updated=())
        self._f, self._fixed = f, nondiff_argnums
        self._rule: tuple[Callable[..., Any], Callable[..., Any]] | None = None

    def defvjp(self, forward: Callable[..., Any], backward: Callable[..., Any]) -> None:
        """`forward(*args)` gives f's result, and any residuals that `backward` needs.

        `backward(residuals, out_grad)` gives a tuple with each argument's gradient, or None for 0.
        The arguments at `nondiff_argnums` come before those two, and have no place in the tuple.
        """
        self._rule = forward, backward

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._rule is None:
            raise InvalidArgumentError("this custom_vjp function has no rule yet; call its defvjp")
        (forward, backward), bound = self._rule, inspect.signature(self._f).bind(*args, **kwargs)
        bound.apply_defaults()
        if named := bound.kwargs.keys() & kwargs.keys():
            raise InvalidArgumentError(f"{min(named)} must be a positional parameter")
        places = sorted(positions_among(bound.args, self._fixed, "nondiff_argnums"))
        fixed = [bound.args[k] for k in places]
        varied = tuple(x for k, x in enumerate(bound.args) if k not in places)
        leaves, structure = trees.flatten(varied)
        if others := [each for each in leaves if not is_array_like(each)]:
            detail = f"a {type(others[0]).__name__} is no array; put its place in nondiff_argnums"
            raise InvalidArgumentError(detail)
        values = [to_value(each) for each in leaves]
        enclosing = [each for each in _OPEN.get() if each.function is self]
        for call in enclosing:
            same = map(operator.is_, call.arguments, [*fixed, *values])
            if len(call.arguments) == len(fixed) + len(values) and all(same):
                return call.result()

        def called(f: Callable[..., Any], inputs: Sequence[Value]) -> Any:
            given = iter(trees.unflatten(structure, map(Array, inputs)))
            return f(*(x if k in places else next(given) for k, x in enumerate(bound.args)))

        if len(enclosing) == _MOST_NESTED:
            return called(self._f, values)
        outputs, inputs = Outputs(), list(map(placeholder, values))
        body = trace_body(lambda: outputs.take(called(self._f, inputs)), inputs, _WHOSE)
        specs = [without_lod(each.spec) for each in body.outputs]
        primals, results = (
            list(map(placeholder, values)),
            list(map(placeholder, body.outputs, specs)),
        )
        out_grads = {x: placeholder(x) for x in results if x.spec.dtype in DIFFERENTIABLE}

        def run_rule() -> list[Value]:
            call = _Call(self, [*fixed, *primals], lambda: outputs.rebuild(results))
            with setting(_OPEN, (*_OPEN.get(), call)):
                residuals = _residuals(called(forward, primals), outputs, results)
                out_grad = outputs.rebuild([out_grads.get(x) or _zeros_like(x) for x in results])
                return _gradients(backward(*fixed, residuals, out_grad), varied, values)

        rule = trace_body(run_rule, [*primals, *results, *out_grads.values()], _WHOSE)
        bodies = {"body": body, "backward": rule}
        return outputs.rebuild(add_step("custom_vjp", {"args": values}, {}, bodies, specs))


def _zeros_like(x: Value) -> Value:
    return broadcast(number(0, x.spec.dtype), x.spec.shape)


def _residuals(given: Any, outputs: Outputs, results: Sequence[Value]) -> Any:
    is_pair = isinstance(given, tuple | list) and len(given) == 2
    own = outputs.take_like(given[0]) if is_pair else None
    if own is None or [x.spec.shape for x in own] != [x.spec.shape for x in results]:
        detail = "forward must return (result, residuals), with a result like the function's own"
        raise InvalidArgumentError(detail)
    return given[1]


def _gradients(given: Any, arguments: tuple[Any, ...], values: Sequence[Value]) -> list[Value]:
    if given is None or (leaves := trees.spread(given, arguments, lambda x: x is None)) is None:
        own, wanted = (trees.describe(trees.flatten(x)[1]) for x in (given, arguments))
        detail = (
            f"backward returned {own}; expected {wanted}, a tuple with each argument's gradient"
        )
        raise InvalidArgumentError(detail)
    found = [
        _zeros_like(value) if leaf is None else cast(to_value(leaf), value.spec.dtype)
        for leaf, value in zip(leaves, values, strict=True)
        if value.spec.dtype in DIFFERENTIABLE
    ]
    check_gradients([each.spec for each in values], [each.spec for each in found])
    return found
