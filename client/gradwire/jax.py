"""The five ops, and functions written in `array_api`, as differentiable ops on JAX arrays."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from ._array.bridge import Bridged, RemoteFunction, apply_op, op_arguments
from ._calls.arguments import OpCall
from ._client.methods import MainMethods
from ._client.sync_client import Client
from ._core.tensors import TensorSpec

__all__ = ["bind"]

# custom_vjp has no forward mode, and custom_jvp cannot be transposed through a callback.
_primitive: Any = Primitive("gradwire")
_primitive.multiple_results = True


def _run(f: RemoteFunction, *args: Any) -> Any:
    return _primitive.bind(*args, f=f)


def _shapes(*args: Any, f: RemoteFunction) -> list[Any]:
    return [
        ShapedArray(each.shape, jax.dtypes.canonicalize_dtype(each.dtype)) for each in f.outputs
    ]


def _on_host(*args: Any, f: RemoteFunction) -> list[Any]:
    """Unless JAX has 64-bit types enabled, it holds results and their gradients in 32."""
    results = f([np.asarray(x, spec.dtype) for x, spec in zip(args, f.inputs, strict=True)])
    return [each.astype(jax.dtypes.canonicalize_dtype(each.dtype), copy=False) for each in results]


def _staged(*args: Any, f: RemoteFunction) -> Any:
    results = [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in _shapes(*args, f=f)]
    return jax.pure_callback(functools.partial(_on_host, f=f), results, *args)


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, f: RemoteFunction) -> Any:
    results = _run(f, *primals)
    found = [ad.Zero(jax.typeof(each).to_tangent_aval()) for each in results]
    places = tuple(k for k in f.moving_inputs if type(tangents[k]) is not ad.Zero)
    if places and f.moving_outputs:
        moved = _run(f.jvp(places), *primals, *(tangents[k] for k in places))
        for k, tangent in zip(f.moving_outputs, moved, strict=True):
            found[k] = tangent
    return results, found


def _transpose(cotangents: Sequence[Any], *args: Any, f: RemoteFunction) -> list[Any]:
    # The server's gradient is the conjugate transpose, and JAX's is the plain one.
    dense = [jnp.conj(ad.instantiate_zeros(cotangents[k])) for k in f.moving_outputs]
    linear = tuple(k for k, each in enumerate(args) if ad.is_undefined_primal(each))
    if f.linearises:
        base, places = f.linearises
        count = len(base.inputs)
        found = dict(enumerate(_run(base.vjp(places), *args[:count], *dense), count))
    else:
        at = (ad.zeros_like_aval(x.aval) if k in linear else x for k, x in enumerate(args))
        found = dict(zip(linear, _run(f.vjp(linear), *at, *dense), strict=True))
    return [jnp.conj(found[k]) if k in linear else None for k in range(len(args))]


def _batch(args: Sequence[Any], axes: Sequence[int | None], *, f: RemoteFunction) -> Any:
    moved = {k: jnp.moveaxis(args[k], axis, 0) for k, axis in enumerate(axes) if axis is not None}
    batched = f.batched(tuple(moved), len(moved[min(moved)]))
    return _run(batched, *(moved.get(k, x) for k, x in enumerate(args))), [0] * len(f.outputs)


_primitive.def_impl(lambda *args, f: [jnp.asarray(each) for each in _on_host(*args, f=f)])
_primitive.def_abstract_eval(_shapes)
mlir.register_lowering(_primitive, mlir.lower_fun(_staged))
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
batching.primitive_batchers[_primitive] = _batch


def _spec_of(leaf: Any) -> TensorSpec | None:
    if not isinstance(leaf, jax.Array | np.ndarray):
        return None
    return TensorSpec(jax.dtypes.canonicalize_dtype(leaf.dtype), leaf.shape)


class _Ops(MainMethods[jax.Array]):
    def __init__(self, remote: Client) -> None:
        self._remote, self._op = remote, Bridged(remote, apply_op, _spec_of)

    def _apply(self, op_call: OpCall) -> Any:
        return self._op.call(_run, op_arguments(op_call, jnp.asarray(op_call.tensors["x"])), {})

    def function(self, f: Callable[..., Any]) -> Callable[..., Any]:
        """`f`, which is written in `gradwire.array_api`, as one op with one round trip each way.

        Example:
            norm = gradwire.jax.bind(remote).function(lambda x: xp.sqrt(xp.sum(x * x)))
        """
        bridged = Bridged(self._remote, f, _spec_of)
        return functools.wraps(f)(lambda *args, **kwargs: bridged.call(_run, args, kwargs))


_ops_on = functools.lru_cache(8)(_Ops)  # so that binding again does not trace again


def bind(remote: Client) -> _Ops:
    """digamma, erfinv, logsumexp, diag, cumprod and `function`, computed by `remote`."""
    return _ops_on(remote)
