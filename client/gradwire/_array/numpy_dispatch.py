"""NumPy's and SciPy's functions on an Array. They stay on the server, or refuse."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from .._core.errors import TracingError

_RENAMED = {
    "power": "pow",
    "absolute": "abs",
    "bitwise_and": "logical_and",
    "bitwise_or": "logical_or",
    "bitwise_xor": "logical_xor",
    "invert": "logical_not",
    "psi": "digamma",
    "amax": "max",
    "amin": "min",
}
_REDUCTIONS = {
    "add": "sum",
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
    "transpose": lambda xp, a, axes=None: a.transpose(axes or ()),
    "cumsum": lambda xp, a, axis=None, dtype=None: a.cumsum(axis, dtype),
    "cumprod": lambda xp, a, axis=None, dtype=None: a.cumprod(axis, dtype),
    "expand_dims": lambda xp, a, axis: xp.expand_dims(a, axis=axis),
    "take": lambda xp, a, indices, axis=None: xp.take(
        xp.reshape(a, -1) if axis is None else a, indices, axis=axis
    ),
    **{
        name: lambda xp, a, axis=None, *, _name=name, **options: getattr(xp, _name)(
            a, axis=axis, **options
        )
        for name in ("sum", "mean", "max", "min", "all", "any", "squeeze")
    },
}


def _refusal(what: str) -> TracingError:
    return TracingError(
        f"{what} does not run on the server, and an Array is never downloaded silently. Use "
        "gradwire.array_api, or read the values first with np.asarray"
    )


def _find(xp: Any, name: str) -> Any:
    owner = next((each for each in (xp, xp.special) if name in each.__all__), None)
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


def apply_function(xp: Any, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    name = _RENAMED.get(function.__name__, function.__name__)
    own, args = (_FUNCTIONS[name], (xp, *args)) if name in _FUNCTIONS else (_find(xp, name), args)
    if own is None or function.__module__ != "numpy" or "out" in kwargs:
        raise _refusal(f"{function.__module__}.{function.__name__}")
    try:
        inspect.signature(own).bind(*args, **kwargs)
    except TypeError:
        raise _refusal(f"numpy.{function.__name__} with these arguments") from None
    return own(*args, **kwargs)
