"""The ops that the standard has no name for, with the arguments of the client's methods.

So `xp.cumprod(x, reverse=True)` is `remote.cumprod(x, reverse=True)`, but needs no client.
"""

from collections.abc import Callable
from typing import Any

from .._array.array import Array
from .._array.client_ops import record_op
from .._calls.arguments import OpCall
from .._core import OPS

__all__ = [
    "cast",
    "cumprod",
    "cumprod_grad",
    "cumsum",
    "diag_grad",
    "digamma",
    "digamma_grad",
    "erf",
    "erfinv",
    "erfinv_grad",
    "lgamma",
    "logsumexp",
    "logsumexp_grad",
    "polygamma",
    "sigmoid",
    "slice",
    "softmax",
    "softplus",
    "transpose",
    "unsqueeze",
]


def _function(name: str) -> Callable[..., Array]:
    op = OPS[name]
    inputs = [each.name for each in op.inputs]
    attributes = [each.name for each in op.attributes if not each.keyword_only]
    positional = [] if op.derived_from else inputs + attributes  # a gradient takes only keywords

    def function(*args: Any, **fields: Any) -> Array:
        if len(args) > len(positional):
            raise TypeError(
                f"{name} takes {len(positional)} arguments by position, not {len(args)}"
            )
        fields = dict(**dict(zip(positional, args, strict=False)), **fields)
        tensors = {each: fields.pop(each, None) for each in inputs}
        result: Array = record_op(None, OpCall(name, tensors, fields))
        return result

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"{op.summary} It takes the arguments of `Client.{name}`."
    return function


cast = _function("cast")
cumprod = _function("cumprod")
cumprod_grad = _function("cumprod_grad")
cumsum = _function("cumsum")
diag_grad = _function("diag_grad")
digamma = _function("digamma")
digamma_grad = _function("digamma_grad")
erf = _function("erf")
erfinv = _function("erfinv")
erfinv_grad = _function("erfinv_grad")
lgamma = _function("lgamma")
logsumexp = _function("logsumexp")
logsumexp_grad = _function("logsumexp_grad")
polygamma = _function("polygamma")
sigmoid = _function("sigmoid")
slice = _function("slice")
softmax = _function("softmax")
softplus = _function("softplus")
transpose = _function("transpose")
unsqueeze = _function("unsqueeze")
