"""NumPy's and SciPy's functions on an Array. They stay on the server, or refuse.

The exception is SciPy's own use of NumPy. Where SciPy has no code for the Array API, it counts on
NumPy's functions to convert any array, and converts the result back itself.
"""

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from .._core.errors import TracingError
from . import trees
from .values import BaseArray

_RENAMED = {
    "power": "pow",
    "absolute": "abs",
    "fabs": "abs",
    "rint": "round",
    "conjugate": "conj",
    "invert": "bitwise_invert",
    "left_shift": "bitwise_left_shift",
    "right_shift": "bitwise_right_shift",
    "concatenate": "concat",
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")},
    "psi": "digamma",
    "amax": "max",
    "amin": "min",
}
_REDUCTIONS = {
    "add": "sum",
    "multiply": "prod",
    "maximum": "max",
    "minimum": "min",
    "logical_and": "all",
    "logical_or": "any",
}

# Those whose arguments differ from the standard's. Each takes the namespace first.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "shape": lambda xp, a: a.shape,
    "ndim": lambda xp, a: a.ndim,
    "size": lambda xp, a, axis=None: a.size if axis is None else a.shape[axis],
    "copy": lambda xp, a: a.copy(),
    "ravel": lambda xp, a: a.ravel(),
    "transpose": lambda xp, a, axes=None: a.transpose(axes),
    "cumsum": lambda xp, a, axis=None, dtype=None: a.cumsum(axis, dtype),
    "cumprod": lambda xp, a, axis=None, dtype=None: a.cumprod(axis, dtype),
    "take": lambda xp, a, indices, axis=None: xp.take(
        xp.reshape(a, -1) if axis is None else a, indices, axis=axis
    ),
    **{
        name: lambda xp, a, axis=None, *, _name=name, **options: getattr(xp, _name)(
            a, axis=axis, **options
        )
        for name in (
            *("sum", "prod", "mean", "max", "min", "all", "any"),
            *("squeeze", "flip", "argmax", "argmin", "count_nonzero"),
        )
    },
    "var": lambda xp, a, axis=None, *, ddof=0, keepdims=False: a.var(
        axis, ddof=ddof, keepdims=keepdims
    ),
    "std": lambda xp, a, axis=None, *, ddof=0, keepdims=False: a.std(
        axis, ddof=ddof, keepdims=keepdims
    ),
    "dot": lambda xp, a, b: xp.asarray(a).dot(b),
    "outer": lambda xp, a, b: xp.linalg.outer(xp.reshape(a, -1), xp.reshape(b, -1)),
    "concat": lambda xp, arrays, axis=0: xp.concat(arrays, axis=axis),
    "stack": lambda xp, arrays, axis=0: xp.stack(arrays, axis=axis),
}


class HiddenFromInstances:
    """A method that is None when it is looked up on an instance."""

    def __init__(self, method: Callable[..., Any]) -> None:
        self._method = method

    def __get__(self, instance: object, owner: type) -> Any:
        return self._method if instance is None else None


def _norm(xp: Any, x: Any, ord: Any = None, axis: int | None = None, keepdims: bool = False) -> Any:
    if axis is None and ord is not None and x.ndim == 2:
        return xp.linalg.matrix_norm(x, ord=ord, keepdims=keepdims)
    if isinstance(axis, tuple) and ord is not None:
        raise _refusal("numpy.linalg.norm over two axes")
    return xp.linalg.vector_norm(x, axis=axis, ord=2 if ord is None else ord, keepdims=keepdims)


def _refusal(what: str) -> TracingError:
    return TracingError(
        f"{what} does not run on the server, and an Array is never downloaded silently. Use "
        "gradwire.array_api, or read the values first with np.asarray"
    )


def _find(xp: Any, name: str) -> Any:
    owner = next((each for each in (xp.special, xp) if name in each.__all__), None)
    return owner and getattr(owner, name)


def apply_ufunc(
    xp: Any, ufunc: np.ufunc, method: str, inputs: Sequence[Any], options: Mapping[str, Any]
) -> Any:
    name = _RENAMED.get(ufunc.__name__, ufunc.__name__)
    if method == "reduce" and name in _REDUCTIONS and {"axis", "keepdims"} >= options.keys():
        return getattr(xp, _REDUCTIONS[name])(*inputs, **{"axis": 0, **options})
    (out,) = options.get("out", (None,))[:1]
    function = _find(xp, name) if method == "__call__" and {"out"} >= options.keys() else None
    if function is None or isinstance(out, np.ndarray):
        suffix = "" if method == "__call__" else f".{method}"
        raise _refusal(f"{ufunc.__name__}{suffix}" + " into a NumPy array" * (out is not None))
    if out is None:
        return function(*inputs)
    out[...] = function(*inputs)
    return out


def _is_called_by_scipy() -> bool:
    frame = sys._getframe()
    while (package := frame.f_globals.get("__name__", "").split(".")[0]) in ("gradwire", "numpy"):
        if frame.f_back is None:
            break
        frame = frame.f_back
    return bool(package == "scipy")


def apply_function(xp: Any, function: Any, given: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if _is_called_by_scipy():
        leaves, structure = trees.flatten((given, kwargs))
        ours = {k: x for k, x in enumerate(leaves) if isinstance(x, BaseArray)}
        if ours and not any(x._value.trace for x in ours.values()):
            read = (np.asarray(x) if k in ours else x for k, x in enumerate(leaves))
            given, kwargs = trees.unflatten(structure, read)
            return function(*given, **kwargs)
    name = _RENAMED.get(function.__name__, function.__name__)
    own, args = (_FUNCTIONS[name], (xp, *given)) if name in _FUNCTIONS else (_find(xp, name), given)
    if function.__module__ == "numpy.linalg":
        own, args = partial(_norm, xp) if name == "norm" else getattr(xp.linalg, name, None), given
    elif function.__module__ == "numpy.fft":
        own, args = getattr(xp.fft, name, None), given
    elif function.__module__ != "numpy":
        own = None
    if own is None or "out" in kwargs:
        raise _refusal(f"{function.__module__}.{function.__name__}")
    try:
        inspect.signature(own).bind(*args, **kwargs)
    except TypeError:
        raise _refusal(f"numpy.{function.__name__} with these arguments") from None
    return own(*args, **kwargs)
