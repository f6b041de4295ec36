"""grad and its relatives. Each records a step that holds the function, which the server derives."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .._core import FLOATS, NO_REVERSE_MODE, InvalidArgumentError, InvalidShapeError, brief
from .._core.transforms.autodiff import DIFFERENTIABLE, check_differentiable, check_like
from .._core.transforms.jacobian import block_specs
from . import trees
from .array import Array
from .closures import Closure
from .effects import Effects, stand_in
from .operands import cast, number, to_value, with_lod_of
from .outputs import Outputs, is_array_like
from .tracing import placeholder, record_call, trace
from .values import Body, Step, Value, add_step, without_lod


class _Function:
    """`f`, traced on copies of `args`. What it assigns to arrays from outside follows its results.

    It gets copies of the arrays in `others` too, in that its assignments to them are dropped.
    """

    def __init__(self, f: Callable[..., Any], args: Sequence[Any], others: Any = None) -> None:
        leaves, self.structure = trees.flatten(tuple(args))
        self.primals, self.outputs = [to_value(each) for each in leaves], Outputs()
        inputs, closure = [placeholder(each) for each in self.primals], Closure()
        self._assigned = closure.assigned

        def run() -> list[Value]:
            with closure:
                results = self.outputs.take(f(*self.arguments(inputs)))
            for each in trees.flatten(others)[0] if closure.assigned else ():
                if isinstance(each, Array):
                    closure.assigned.pop(each._storage, None)
            return [*results, *filter(closure.is_traced, closure.assigned.values())]

        self.body, self._is_traced = trace(run, inputs), closure.is_traced

    @property
    def value_structure(self) -> Any:
        """That of the result without its aux."""
        return self.outputs.structure[2][0]

    def arguments(self, values: Iterable[Value]) -> Any:
        return trees.unflatten(self.structure, map(Array, values))

    def finish(self, computed: Sequence[Value]) -> Any:
        """Make its assignments and give its result, from what a step made of the body's outputs."""
        found = dict(zip(self.body.outputs, computed, strict=False))
        for storage, value in self._assigned.items():
            Array._over(storage)._set(found[value] if self._is_traced(value) else value)
        return self.outputs.rebuild(computed)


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
            raise InvalidArgumentError(NO_REVERSE_MODE)
        reached.update(each.step for each in step.operands if moves(each))


def _derive(
    op: str, inputs: dict[str, list[Value]], body: Body, by: list[Value] | None = None
) -> list[Value]:
    """The body's outputs, and then a derivative like each of `by`, or else like each output."""
    count, specs = len(body.outputs), [each.spec for each in body.outputs]
    specs += [without_lod(each.spec) for each in (body.outputs if by is None else by)]
    results = add_step(op, inputs, {}, {"body": body}, specs)
    if any(each.spec.lod for group in (*inputs.values(), body.captured) for each in group):
        results[count:] = map(with_lod_of, results[:count] if by is None else by, results[count:])
    return results


def _pull_back(primals: list[Value], body: Body, out_grads: list[Value]) -> list[Value]:
    """The body's outputs, and then the gradients. `out_grads` are for the first outputs."""
    for each in primals:
        check_differentiable(each.spec, "an argument that is differentiated")
    _refuse_while_loops(body, body.outputs[: len(out_grads)])
    return _derive("vjp", {"primals": primals, "out_grads": out_grads}, body, primals)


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


def positions_among(args: Sequence[Any], argnums: int | Sequence[int], field: str) -> list[int]:
    """Counted from the front."""
    numbers = list(argnums) if isinstance(argnums, Iterable) else [argnums]
    places = [k % len(args) for k in numbers if -len(args) <= k < len(args)]
    if len(set(places)) < len(numbers):
        detail = f"{field} is {argnums}; expected distinct positions among {len(args)} arguments"
        raise InvalidArgumentError(detail, field)
    return places


def _of_arguments(
    f: Callable[..., Any], argnums: int | Sequence[int], has_aux: bool, args: Any, kwargs: Any
) -> _Function:
    """f as a function of the arguments at `argnums`, which gives (value, aux)."""
    places = positions_among(args, argnums, "argnums")

    def of_chosen(*chosen: Any) -> Any:
        given = dict(zip(places, chosen, strict=True))
        result = f(*(given.get(k, each) for k, each in enumerate(args)), **kwargs)
        value, aux = _split_aux(result, has_aux)
        if not all(map(is_array_like, trees.flatten(value)[0])):
            detail = f"the function returned {brief(value)}; return arrays, or use has_aux"
            raise InvalidArgumentError(detail)
        return value, aux

    others = [each for k, each in enumerate(args) if k not in places], kwargs
    return _Function(of_chosen, [args[k] for k in places], others)


def value_and_grad(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that gives f's 0-d value, and its gradient by the arguments at `argnums`.

    With `has_aux`, f returns (value, aux), and the result is ((value, aux), gradient).

    Example:
        gradwire.value_and_grad(lambda x: xp.sum(x * x))(np.array([1.0, 2.0]))  # 5, [2, 4]
    """

    @functools.wraps(f)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        function = _of_arguments(f, argnums, has_aux, args, kwargs)
        if function.value_structure is not trees.LEAF:
            shown = trees.describe(function.value_structure)
            detail = f"the function returned {shown}; return a 0-d array, or use has_aux"
            raise InvalidArgumentError(detail)
        if (loss := function.body.outputs[0].spec).shape or loss.dtype not in FLOATS:
            detail = (
                f"the function returned {loss.dtype} of shape {loss.shape}; it must be real and 0-d"
            )
            raise InvalidShapeError(f"{detail}. Reduce it with sum or mean, or use vjp")
        results = _pull_back(function.primals, function.body, [number(1, loss.dtype)])
        value = function.finish(results)
        gradients = function.arguments(results[len(function.body.outputs) :])
        gradient = gradients if isinstance(argnums, Iterable) else gradients[0]
        return value if has_aux else value[0], gradient

    return wrapped


def grad(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that gives the gradient of f's 0-d value by the arguments at `argnums`.

    With `has_aux`, f returns (value, aux), and the result is (gradient, aux).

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
    function = _Function(lambda *a: _split_aux(f(*a), has_aux), primals)
    values, body = function.primals, function.body
    result, aux = function.finish(_pull_back(values, body, []))
    leaves, result_structure = trees.flatten(result)
    results = body.outputs[: len(leaves)]
    moving = body._replace(outputs=[v for v in results if v.spec.dtype in DIFFERENTIABLE])

    def pull_back(out_grad: Any) -> Any:
        out_grads = _partners(out_grad, result_structure, results, "the gradients", "the results")
        found = _pull_back(values, moving, out_grads)[len(out_grads) :]
        return function.arguments(found)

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
    function = _Function(lambda *a: _split_aux(f(*a), has_aux), primals)
    values, body = function.primals, function.body
    for each in values:
        check_differentiable(each.spec, "a primal")
    directions = _partners(
        tuple(tangents), function.structure, values, "the tangents", "the primals"
    )
    found = _derive("jvp", {"primals": values, "tangents": directions}, body)
    result, aux = function.finish(found)
    tangent, _ = function.outputs.rebuild(found[len(body.outputs) :])
    return (result, tangent, aux) if has_aux else (result, tangent)


def jacobian(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that gives the derivative of each of f's results by the arguments at `argnums`.

    Its shape is the result's and then the argument's. With `has_aux`, f returns (value, aux), and
    the result is (Jacobian, aux).

    Example:
        gradwire.jacobian(xp.cumulative_prod)(np.array([2.0, 3.0]))  # [[1, 0], [3, 2]]
    """

    @functools.wraps(f)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        function = _of_arguments(f, argnums, has_aux, args, kwargs)
        body, primals, structure = function.body, function.primals, function.value_structure
        count = len(trees.flatten(trees.unflatten(structure, body.outputs))[0])
        specs = block_specs([y.spec for y in body.outputs[:count]], [x.spec for x in primals])
        specs = [*(each.spec for each in body.outputs), *specs]
        attributes = {"aux": len(body.outputs) - count}
        found = add_step("jacobian", {"primals": primals}, attributes, {"body": body}, specs)
        _, aux = function.finish(found)
        blocks = iter(found[len(body.outputs) :])
        rows = [function.arguments(blocks) for _ in range(count)]
        leaves = rows if isinstance(argnums, Iterable) else [each[0] for each in rows]
        result = trees.unflatten(structure, leaves)
        return (result, aux) if has_aux else result

    return wrapped


def hessian(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that gives f's second derivatives: the Jacobian of its Jacobian.

    Example:
        gradwire.hessian(xp.special.logsumexp)(np.zeros(2))  # [[1/4, -1/4], [-1/4, 1/4]]
    """
    return jacobian(jacobian(f, argnums, has_aux), argnums, has_aux)


def checkpoint(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f`, whose intermediate values are computed again for a gradient, and not stored.

    Example:
        for layer in layers:
            x = gradwire.checkpoint(block)(layer, x)
    """

    @functools.wraps(f)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = trees.flatten(tree := (args, kwargs))
        values = {k: to_value(x) for k, x in enumerate(leaves) if hasattr(x, "__array__")}
        inputs, effects = {k: placeholder(each) for k, each in values.items()}, Effects()

        def run() -> list[Value]:
            given = [stand_in(x, inputs[k]) if k in inputs else x for k, x in enumerate(leaves)]
            return effects.record(lambda tree: f(*tree[0], **tree[1]), structure, given)

        body = trace(run, list(inputs.values()))
        if not effects.fits(tree, leaves):
            return f(*args, **kwargs)
        return effects.apply(tree, leaves, record_call(body, list(values.values())))

    return wrapped
