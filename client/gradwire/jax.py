"""The five ops on JAX arrays, under jit and vmap, differentiable to second order in both modes."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from ._client.derivatives import Derivative
from ._client.methods import MainMethods
from ._client.sync_client import Client
from ._client.tracing import OpCall
from ._core.tensors import TensorSpec

__all__ = ["bind"]

# custom_vjp has no forward mode, and custom_jvp cannot be transposed through a callback.
_primitive: Any = Primitive("gradwire")
_primitive.multiple_results = True


@functools.lru_cache(1024)
def _forward_spec(f: Derivative, shape: tuple[int, ...], dtype: Any) -> TensorSpec:
    return f.remote.infer_shape(f.op, shape, dtype, **dict(f.attributes))


def _shapes(*args: Any, f: Derivative) -> list[Any]:
    like: Sequence[Any] = args[:2]
    if f.path != ("jvp", "vjp") and f.path != ("vjp", "vjp"):
        from_out = f.path[:1] != ("vjp",)
        like = [
            _forward_spec(replace(f, path=()), args[0].shape, args[0].dtype)
            if from_out
            else args[0]
        ]
    return [ShapedArray(each.shape, jax.dtypes.canonicalize_dtype(each.dtype)) for each in like]


def _on_host(*args: Any, f: Derivative) -> list[Any]:
    results = f([np.asarray(each) for each in args])
    return [each.astype(jax.dtypes.canonicalize_dtype(each.dtype), copy=False) for each in results]


def _staged(*args: Any, f: Derivative) -> Any:
    results = [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in _shapes(*args, f=f)]
    return jax.pure_callback(functools.partial(_on_host, f=f), results, *args)


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, f: Derivative) -> Any:
    dense = map(ad.instantiate_zeros, tangents)
    return _primitive.bind(*primals, f=f), _primitive.bind(*primals, *dense, f=f.then("jvp"))


def _transpose(cotangents: Sequence[Any], *args: Any, f: Derivative) -> list[Any]:
    # The server's gradient is the conjugate transpose, and JAX's is the plain one.
    dense = (jnp.conj(ad.instantiate_zeros(each)) for each in cotangents)
    results = _primitive.bind(*args[: f.primals], *dense, f=f.transposed)
    linear = zip(args[f.primals :], results, strict=True)
    return [None] * f.primals + [
        jnp.conj(r) if ad.is_undefined_primal(a) else None for a, r in linear
    ]


def _batch(args: Sequence[Any], axes: Sequence[int | None], *, f: Derivative) -> Any:
    def one(rows: dict[int, Any]) -> Any:
        return _primitive.bind(*(rows.get(k, each) for k, each in enumerate(args)), f=f)

    batched = {k: jnp.moveaxis(args[k], axis, 0) for k, axis in enumerate(axes) if axis is not None}
    results = jax.lax.map(one, batched)
    return results, [0] * len(results)


_primitive.def_impl(lambda *args, f: [jnp.asarray(each) for each in _on_host(*args, f=f)])
_primitive.def_abstract_eval(_shapes)
mlir.register_lowering(_primitive, mlir.lower_fun(_staged))
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
batching.primitive_batchers[_primitive] = _batch


class _Ops(MainMethods[jax.Array]):
    def __init__(self, remote: Client) -> None:
        self._remote = remote

    def _apply(self, op_call: OpCall) -> jax.Array:
        x = jnp.asarray(op_call.tensors["x"])
        out: jax.Array = _primitive.bind(x, f=Derivative.of(self._remote, op_call))[0]
        return out


def bind(remote: Client) -> MainMethods[jax.Array]:
    """digamma, erfinv, logsumexp, diag and cumprod, computed by `remote`."""
    return _Ops(remote)
