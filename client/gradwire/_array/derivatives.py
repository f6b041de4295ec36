"""grad and its relatives. Each records a step that holds the function, which the server derives."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .._core import FLOATS, InvalidArgumentError, InvalidShapeError, brief, control
from .._core.autodiff import DIFFERENTIABLE, check_differentiable, check_like
from . import trees
from .array import Array
from .operands import cast, number, to_value
from .tracing import placeholder, trace
from .values import Body, Step, Value, add_step


def is_array_like(leaf: Any) -> bool:
    return isinstance(leaf, int | float | complex) or hasattr(leaf, "__array__")


class Outputs:
    """A function's results. Leaves that are not arrays, such as strings, pass through."""

    def take(self, tree: Any) -> list[Value]:
        leaves, self.structure = trees.flatten(tree)
        self._others = [None if is_array_like(each) else each for each in leaves]
        return [to_value(each) for each in leaves if is_array_like(each)]

    def rebuild(self, values: Sequence[Value]) -> Any:
        return self.fill(map(Array, values))

    def fill(self, tensors: Iterable[Any]) -> Any:
        arrays = iter(tensors)
        return trees.unflatten(
            self.structure, [next(arrays) if x is None else x for x in self._others]
        )


def trace_tree(
    f: Callable[..., Any], args: Sequence[Any]
) -> tuple[list[Value], Body, Outputs, Any]:
    """The leaves of `args`, f as a body, what rebuilds its results, and the structure of `args`."""
    leaves, structure = trees.flatten(tuple(args))
    values, outputs = [to_value(each) for each in leaves], Outputs()
    inputs = [placeholder(each) for each in values]
    body = trace(lambda: outputs.take(f(*trees.unflatten(structure, map(Array, inputs)))), inputs)
    return values, body, outputs, structure


def _refuse_while_loops(body: Body, seeded: Sequence[Value]) -> None:
    """The server would too, but only once the gradient is read."""
    moving: set[Step] = set()
    inputs = set(body.inputs)

    def moves(value: Value) -> bool:
        return value.spec.dtype in DIFFERENTIABLE and (value in inputs or value.step in moving)

    for step in body.steps:
        if step.op != "stop_gradient" and any(map(moves, step.operands)):
            moving.add(step)
    reached = {each.step for each in seeded if moves(each)}
    for step in filter(reached.__contains__, reversed(body.steps)):
        if step.op == "while_loop":
            raise InvalidArgumentError(control.NO_REVERSE_MODE)
        reached.update(each.step for each in step.operands if moves(each))


def _pull_back(primals: list[Value], body: Body, out_grads: list[Value]) -> list[Value]:
    """The body's outputs, and then the gradients. `out_grads` are for the first outputs."""
    for each in primals:
        check_differentiable(each.spec, "an argument that is differentiated")
    _refuse_while_loops(body, body.outputs[: len(out_grads)])
    specs = [each.spec for each in (*body.outputs, *primals)]
    return add_step("vjp", {"primals": primals, "out_grads": out_grads}, {}, {"body": body}, specs)


def _partners(
    tree: Any, structure: Any, values: Sequence[Value], field: str, whose: str
) -> list[Value]:
    """A gradient or a tangent for each of the values that can have one."""
    if (leaves := trees.flatten_like(structure, tree)) is None:
        own = trees.flatten(tree)[1]
        shapes = f"{trees.describe(own)}, but {whose} are {trees.describe(structure)}"
        raise InvalidArgumentError(f"{field} are {shapes}", field)
    found = []
    for leaf, value in zip(leaves, values, strict=True):
        if value.spec.dtype in DIFFERENTIABLE:
            partner = to_value(leaf)
            found.append(cast(partner, value.spec.dtype) if partner.weak else partner)
            check_like(value.spec, f"one of {whose}", found[-1].spec, f"one of {field}")
    return found


def _split_aux(result: Any, has_aux: bool) -> tuple[Any, Any]:
    if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
        raise InvalidArgumentError("with has_aux, the function must return (value, aux)", "has_aux")
    return tuple(result) if has_aux else (result, None)


def value_and_grad(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that gives f's 0-d value, and its gradient by the arguments at `argnums`.

    With `has_aux`, f returns (value, aux), and the result is ((value, aux), gradient).

    Example:
        gradwire.value_and_grad(lambda x: xp.sum(x * x))(np.array([1.0, 2.0]))  # 5, [2, 4]
    """
    numbers = [argnums] if isinstance(argnums, int) else list(argnums)

    @functools.wraps(f)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        places = [k % len(args) for k in numbers if -len(args) <= k < len(args)]
        if len(set(places)) < len(numbers):
            detail = (
                f"argnums is {argnums}; expected distinct positions among {len(args)} arguments"
            )
            raise InvalidArgumentError(detail, "argnums")

        def of_chosen(*chosen: Any) -> Any:
            given = dict(zip(places, chosen, strict=True))
            result = f(*(given.get(k, each) for k, each in enumerate(args)), **kwargs)
            value, aux = _split_aux(result, has_aux)
            if not is_array_like(value):
                detail = f"the function returned {brief(value)}; return a 0-d array, or use has_aux"
                raise InvalidArgumentError(detail)
            return value, aux

        primals, body, outputs, structure = trace_tree(of_chosen, [args[k] for k in places])
        if (loss := body.outputs[0].spec).shape or loss.dtype not in FLOATS:
            detail = (
                f"the function returned {loss.dtype} of shape {loss.shape}; it must be real and 0-d"
            )
            raise InvalidShapeError(f"{detail}. Reduce it with sum or mean, or use vjp")
        results, count = _pull_back(primals, body, [number(1, loss.dtype)]), len(body.outputs)
        value = outputs.rebuild(results[:count])
        gradients = trees.unflatten(structure, map(Array, results[count:]))
        return value if has_aux else value[0], gradients[0] if isinstance(
            argnums, int
        ) else gradients

    return wrapped


def grad(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """As `value_and_grad`, giving only the gradient, or (gradient, aux).

    Example:
        gradwire.grad(gradwire.grad(xp.special.gammaln))(1.0)  # π² / 6
    """
    both = value_and_grad(f, argnums, has_aux)

    @functools.wraps(f)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        value, gradient = both(*args, **kwargs)
        return (gradient, value[1]) if has_aux else gradient

    return wrapped


def vjp(f: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """f(*primals), and a function from that result's gradient to a tuple of the primals'.

    With `has_aux`, f returns (value, aux), and aux is a third result.

    Example:
        y, pull_back = gradwire.vjp(xp.exp, x)
        (x_grad,) = pull_back(xp.ones_like(y))
    """
    values, body, outputs, structure = trace_tree(lambda *a: _split_aux(f(*a), has_aux), primals)
    result, aux = outputs.rebuild(_pull_back(values, body, []))
    leaves, result_structure = trees.flatten(result)
    results = body.outputs[: len(leaves)]
    moving = body._replace(outputs=[v for v in results if v.spec.dtype in DIFFERENTIABLE])

    def pull_back(out_grad: Any) -> Any:
        out_grads = _partners(out_grad, result_structure, results, "the gradients", "the results")
        found = _pull_back(values, moving, out_grads)[len(out_grads) :]
        return trees.unflatten(structure, map(Array, found))

    return (result, pull_back, aux) if has_aux else (result, pull_back)


def jvp(
    f: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]:
    """f(*primals), and how it changes as the primals move along `tangents`.

    With `has_aux`, f returns (value, aux), and aux is a third result.

    Example:
        y, y_tangent = gradwire.jvp(xp.exp, (x,), (xp.ones_like(x),))
    """
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise InvalidArgumentError(
            "primals and tangents are tuples, with an item for each argument"
        )
    values, body, outputs, structure = trace_tree(lambda *a: _split_aux(f(*a), has_aux), primals)
    for each in values:
        check_differentiable(each.spec, "a primal")
    directions = _partners(tuple(tangents), structure, values, "the tangents", "the primals")
    inputs, specs = {"primals": values, "tangents": directions}, [v.spec for v in body.outputs]
    found = add_step("jvp", inputs, {}, {"body": body}, specs * 2)
    (result, aux), (tangent, _) = outputs.rebuild(found), outputs.rebuild(found[len(specs) :])
    return (result, tangent, aux) if has_aux else (result, tangent)


def checkpoint(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f`, whose intermediate values are computed again for a gradient, and not stored.

    Example:
        for layer in layers:
            x = gradwire.checkpoint(block)(layer, x)
    """

    @functools.wraps(f)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = trees.flatten((args, kwargs))
        places = [k for k, each in enumerate(leaves) if hasattr(each, "__array__")]

        def of_arrays(*arrays: Any) -> Any:
            given = dict(zip(places, arrays, strict=True))
            args, kwargs = trees.unflatten(
                structure, (given.get(k, x) for k, x in enumerate(leaves))
            )
            return f(*args, **kwargs)

        values, body, outputs, _ = trace_tree(of_arrays, [leaves[k] for k in places])
        specs = [each.spec for each in body.outputs]
        return outputs.rebuild(add_step("checkpoint", {"args": values}, {}, {"body": body}, specs))

    return wrapped
