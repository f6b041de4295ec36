"""The five ops, and functions written in `array_api`, as differentiable ops on PyTorch tensors.

A graph of torch.compile can hold only tensors and plain values, so it knows functions by a key.
"""

import functools
import secrets
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ._array.bridge import Bridged, RemoteFunction, apply_op, op_arguments
from ._array.operands import to_dtype
from ._calls.arguments import OpCall
from ._client.methods import MainMethods
from ._client.signatures import MAIN_OPS
from ._client.sync_client import Client
from ._core import BFLOAT16, TensorSpec
from ._core.errors import TracingError

__all__ = ["bind"]

_by_key: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
_in_graphs: set[RemoteFunction] = set()  # which may be run at any time, so they are never dropped


def _key(owner: Any) -> str:
    """It is random, since PyTorch keeps compiled graphs on disk for other processes."""
    if not hasattr(owner, "_key"):
        owner._key = secrets.token_hex(16)
        _by_key[owner._key] = owner
    return str(owner._key)


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _to_array(tensor: torch.Tensor) -> NDArray[Any]:
    if tensor.dtype == torch.bfloat16:
        return _to_array(tensor.detach().view(torch.int16)).view(BFLOAT16)
    return tensor.numpy(force=True)


def _to_tensor(array: NDArray[Any]) -> torch.Tensor:
    if array.dtype == BFLOAT16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def _compute(f: RemoteFunction, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    device = tensors[0].device if tensors else None
    return [_to_tensor(each).to(device) for each in f([_to_array(each) for each in tensors])]


@torch.library.custom_op("gradwire::call", mutates_args=())
def _graph_op(key: str, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    f = _by_key[key]
    if not f.is_derived and f.closure.has_changed():
        raise TracingError(
            "an array that this function closes over has changed since torch.compile traced it; "
            "pass it as a tensor argument"
        )
    return _compute(f, tensors)


@_graph_op.register_fake
def _shapes(key: str, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    _in_graphs.add(f := _by_key[key])
    return [tensors[0].new_empty(x.shape, dtype=getattr(torch, x.dtype.name)) for x in f.outputs]


def _placed(places: Sequence[int], found: Sequence[Any], count: int) -> tuple[Any, ...]:
    return tuple(map(dict(zip(places, found, strict=True)).get, range(count)))


class _Remote(torch.autograd.Function):
    @staticmethod
    def forward(f: RemoteFunction, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        if all(type(each) in (torch.Tensor, torch.nn.Parameter) for each in tensors):
            return tuple(_compute(f, tensors))
        return tuple(_graph_op(_key(f), tensors))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.f, *tensors = inputs
        ctx.save_for_backward(*tensors)
        ctx.save_for_forward(*tensors)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> Any:
        f = ctx.f
        places = tuple(k for k in f.moving_inputs if ctx.needs_input_grad[k + 1])
        found = _run(f.vjp(places), *ctx.saved_tensors, *(gradients[k] for k in f.moving_outputs))
        return None, *_placed(places, found, len(f.inputs))

    @staticmethod
    def jvp(ctx: Any, *tangents: torch.Tensor) -> Any:
        f = ctx.f
        places = tuple(k for k in f.moving_inputs if tangents[k + 1] is not None)
        found = _run(f.jvp(places), *ctx.saved_tensors, *(tangents[k + 1] for k in places))
        return _placed(f.moving_outputs, found, len(f.outputs))

    @staticmethod
    def vmap(info: Any, in_dims: Any, f: RemoteFunction, *tensors: torch.Tensor) -> Any:
        moved = {k: tensors[k].movedim(d, 0) for k, d in enumerate(in_dims[1:]) if d is not None}
        batched = f.batched(tuple(moved), info.batch_size)
        results = _run(batched, *(moved.get(k, x) for k, x in enumerate(tensors)))
        return results, (0,) * len(results)


def _run(f: RemoteFunction, *tensors: Any) -> Any:
    return _Remote.apply(f, *map(torch.as_tensor, tensors))  # type: ignore[no-untyped-call]


def _spec_of(leaf: Any) -> TensorSpec | None:
    if not isinstance(leaf, torch.Tensor | np.ndarray):
        return None
    dtype = _name(leaf.dtype) if isinstance(leaf, torch.Tensor) else leaf.dtype
    return TensorSpec(to_dtype(dtype), tuple(map(int, leaf.shape)))


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _call_op(key: str, name: str, /, *args: Any, **kwargs: Any) -> Any:
    def plain(x: Any) -> Any:
        return _name(x) if isinstance(x, torch.dtype) else x

    if name == "diag" and "diagonal" in kwargs and "offset" not in kwargs:  # PyTorch's name for it
        kwargs["offset"] = kwargs.pop("diagonal")
    method = functools.partial(getattr(MainMethods, name), _by_key[key])
    return method(*map(plain, args), **{k: plain(x) for k, x in kwargs.items()})


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _call_function(key: str, /, *args: Any, **kwargs: Any) -> Any:
    return _by_key[key].call(_run, args, kwargs)


class _Ops(MainMethods[torch.Tensor]):
    def __init__(self, remote: Client) -> None:
        self._remote, self._op = remote, Bridged(remote, apply_op, _spec_of)
        _key(self)

    def _apply(self, op_call: OpCall) -> Any:
        return self._op.call(_run, op_arguments(op_call, torch.as_tensor(op_call.tensors["x"])), {})

    def function(self, f: Callable[..., Any]) -> Callable[..., Any]:
        """`f`, which is written in `gradwire.array_api`, as one op with one round trip each way.

        Example:
            norm = gradwire.torch.bind(remote).function(lambda x: xp.sqrt(xp.sum(x * x)))
        """
        bridged: Any = Bridged(self._remote, f, _spec_of)
        _key(bridged)

        @functools.wraps(f)
        def wrapped(*args: Any, **kwargs: Any) -> Any:
            return _call_function(bridged._key, *args, **kwargs)

        return wrapped


def _hidden_from_compiler(name: str) -> Callable[..., Any]:
    @functools.wraps(getattr(MainMethods, name))
    def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return _call_op(self._key, name, *args, **kwargs)

    return method


for _op in MAIN_OPS:
    setattr(_Ops, _op, _hidden_from_compiler(_op))


_ops_on = functools.lru_cache(8)(_Ops)  # so that binding again does not trace again


def bind(remote: Client) -> _Ops:
    """digamma, erfinv, logsumexp, diag, cumprod and `function`, computed by `remote`.

    Results have their input's device, and work with autograd, torch.func and torch.compile.
    """
    return _ops_on(remote)
