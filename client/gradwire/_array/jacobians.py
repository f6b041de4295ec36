"""jacobian and hessian. The server picks the mode of differentiation, and maps it over a basis."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .._core.transforms.jacobian import block_specs
from . import trees
from .derivatives import of_arguments
from .values import add_step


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
        function = of_arguments(f, argnums, has_aux, args, kwargs)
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
