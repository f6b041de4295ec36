"""Operators that make tensors, or move and select their elements."""

import itertools
import math
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ._rules import Ints, Namespace, Tensor, along, from_front, namespace_for, rule

_ZERO = np.zeros(1, np.float32)


@rule("Constant", keeps_dtype=False)
def _constant(
    xp: Namespace,
    *,
    value: NDArray[Any] | None = None,
    value_int: int | None = None,
    value_ints: Ints | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
) -> Tensor:
    if value is not None:
        return value
    if value_int is not None or value_ints is not None:
        return np.array(value_int if value_ints is None else value_ints, np.int64)
    return np.array(value_float if value_floats is None else value_floats, np.float32)


@rule("ConstantOfShape", keeps_dtype=False)
def _full(xp: Namespace, shape: Ints, *, value: NDArray[Any] = _ZERO) -> Tensor:
    return namespace_for(math.prod(shape)).full(shape, value.item(), dtype=value.dtype)


@rule("Range")
def _range(
    xp: Namespace, start: float, limit: float, delta: float, *, stash_type: Literal[1] = 1
) -> Tensor:
    is_whole = isinstance(delta, int)
    count = max(-((start - limit) // delta) if is_whole else math.ceil((limit - start) / delta), 0)
    return start + namespace_for(int(count)).arange(count) * delta


@rule("Shape", keeps_dtype=False)
def _shape(xp: Namespace, x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return np.array(x.shape[start:end], np.int64)


rule("Size", keeps_dtype=False)(lambda xp, x: np.array(x.size, np.int64))


@rule("Reshape")
def _reshape(xp: Namespace, x: Tensor, shape: Ints, *, allowzero: int = 0) -> Tensor:
    return x.reshape([n if n or allowzero else x.shape[k] for k, n in enumerate(shape)])


@rule("Flatten")
def flatten(xp: Namespace, x: Tensor, *, axis: int) -> Tensor:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@rule("Squeeze")
def _squeeze(xp: Namespace, x: Tensor, axes: Ints | None = None) -> Tensor:
    ones = (k for k, n in enumerate(x.shape) if n == 1)
    return xp.squeeze(x, tuple(ones if axes is None else np.ravel(axes).tolist()))


@rule("Unsqueeze")
def _unsqueeze(xp: Namespace, x: Tensor, axes: Ints) -> Tensor:
    return xp.expand_dims(x, tuple(np.ravel(axes).tolist()))


@rule("Transpose")
def _transpose(xp: Namespace, x: Tensor, *, perm: Ints | None = None) -> Tensor:
    return xp.permute_dims(x, perm or list(reversed(range(x.ndim))))


@rule("Expand")
def _expand(xp: Namespace, x: Tensor, shape: Ints) -> Tensor:
    whole = np.broadcast_shapes(x.shape, shape)
    return (namespace_for(math.prod(whole)) if xp is np else xp).broadcast_to(x, whole)


@rule("Tile")
def _tile(xp: Namespace, x: Tensor, repeats: Ints) -> Tensor:
    return (namespace_for(x.size * math.prod(repeats)) if xp is np else xp).tile(x, tuple(repeats))


rule("Concat")(lambda xp, *inputs, axis: xp.concat(inputs, axis=axis))


@rule("Split", most_results=math.inf)
def _split(
    xp: Namespace,
    x: Tensor,
    split: Ints | None = None,
    *,
    axis: int,
    results: int,
    num_outputs: int = 0,
) -> tuple[Tensor, ...]:
    if split and sum(split) != x.shape[axis]:
        raise ValueError(f"the pieces {split} do not add up to {x.shape[axis]}")
    ends = itertools.accumulate(split or [-(-x.shape[axis] // results)] * results, initial=0)
    return tuple(along(x, axis, slice(*bounds)) for bounds in itertools.pairwise(ends))


@rule("Slice")
def _slice(
    xp: Namespace,
    x: Tensor,
    starts: Ints,
    ends: Ints,
    axes: Ints | None = None,
    steps: Ints | None = None,
) -> Tensor:
    bounds = zip(starts, ends, steps or [1] * len(starts), strict=True)
    for axis, (start, end, step) in zip(axes or range(len(starts)), bounds, strict=True):
        # Going backward from before the first element, Python takes nothing and ONNX takes that.
        x = along(x, axis, slice(max(start, -x.shape[axis]), end, step))
    return x


rule("Gather")(lambda xp, x, indices, *, axis: xp.take(x, indices, axis=axis))


@rule("GatherElements")
def _gather_elements(xp: Namespace, x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    part = [slice(n) for n in indices.shape]
    part[axis] = slice(None)
    return xp.take_along_axis(x[tuple(part)], indices, axis=axis)


@rule("GatherND")
def _gather_nd(xp: Namespace, x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    batches = [
        xp.arange(n).reshape(n, *[1] * (indices.ndim - 2 - k))
        for k, n in enumerate(x.shape[:batch_dims])
    ]
    return x[(*batches, *xp.unstack(indices, axis=-1))]


@rule("ScatterND")
def _scatter_nd(
    xp: Namespace, x: Tensor, indices: Tensor, new: Tensor, *, reduction: Literal["none"] = "none"
) -> Tensor:
    x = x.copy()
    x[tuple(xp.unstack(indices, axis=-1))] = new
    return x


@rule("Trilu")
def _triangle(xp: Namespace, x: Tensor, k: int = 0, *, upper: int) -> Tensor:
    return (xp.triu if upper else xp.tril)(x, k=np.asarray(k).item())


def padded(xp: Namespace, x: Tensor, before: Ints, after: Ints, fill: Any) -> Tensor:
    """The widths are for x's last axes, and a negative one crops."""
    if not any((*before, *after)):
        return x
    sides = list(zip(before, x.shape[x.ndim - len(before) :], after, strict=True))
    x = x[(..., *(slice(max(-a, 0), max(n + min(b, 0), 0)) for a, n, b in sides))]
    shape = *x.shape[: x.ndim - len(sides)], *map(sum, sides)
    out = xp.broadcast_to(xp.asarray(fill, dtype=x.dtype), shape).copy()
    out[(..., *(slice(max(a, 0), max(a + n + min(b, 0), 0)) for a, n, b in sides))] = x
    return out


@rule("Pad")
def _pad(
    xp: Namespace,
    x: Tensor,
    pads: Ints,
    fill: Tensor = None,
    axes: Ints | None = None,
    *,
    mode: Literal["constant", "edge", "reflect", "wrap"],
) -> Tensor:
    widths = np.zeros((2, x.ndim), np.int64)
    widths[:, slice(None) if axes is None else axes] = np.reshape(pads, (2, -1))
    if mode == "constant":
        before, after = widths.tolist()
        return padded(xp, x, before, after, 0 if fill is None else fill.reshape(()))
    for axis, (a, b) in enumerate(widths.T.tolist()):
        x = along(x, axis, slice(max(-a, 0), x.shape[axis] + min(b, 0)))
        if a > 0 or b > 0:
            n = x.shape[axis]
            places, period = xp.arange(-max(a, 0), n + max(b, 0)), max(2 * n - 2, 1)
            if mode == "reflect":
                places = xp.minimum(places % period, -places % period)
            x = along(x, axis, places % n if mode == "wrap" else xp.clip(places, 0, n - 1))
    return x


@rule("DepthToSpace")
def _depth_to_space(
    xp: Namespace, x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"]
) -> Tensor:
    (n, c, h, w), b = x.shape, blocksize
    if mode == "DCR":
        x = x.reshape(n, b, b, c // b**2, h, w).transpose(0, 3, 4, 1, 5, 2)
    else:
        x = x.reshape(n, c // b**2, b, b, h, w).transpose(0, 1, 4, 2, 5, 3)
    return x.reshape(n, c // b**2, h * b, w * b)


def _cubic(xp: Namespace, distance: Tensor, a: float) -> Tensor:
    """Keys's kernel, for distances up to 2."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    return xp.where(distance <= 1, near, a * (((distance - 5) * distance + 8) * distance - 4))


def _sources(xp: Namespace, old: int, new: int, scale: float, how: str) -> Tensor:
    """Where each element of a resized axis lies in the original."""
    places = xp.arange(new, dtype=xp.float64)
    if how == "align_corners":
        return places * (old - 1) / (new - 1) if new > 1 else places
    if how == "asymmetric" or (how == "pytorch_half_pixel" and new == 1):
        return places / scale
    return (places + 0.5) / scale - 0.5


@rule("Resize", folds=False)
def _resize(
    xp: Namespace,
    x: Tensor,
    roi: Tensor = None,  # this and `extrapolation_value` are only for tf_crop_and_resize
    scales: list[float] | None = None,
    sizes: Ints | None = None,
    *,
    mode: Literal["nearest", "linear", "cubic"],
    coordinate_transformation_mode: Literal[
        "half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"
    ],
    nearest_mode: Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"],
    cubic_coeff_a: float,
    extrapolation_value: float,
    exclude_outside: Literal[0],
    antialias: Literal[0] = 0,
    keep_aspect_ratio_policy: Literal["stretch"] = "stretch",
    axes: Ints | None = None,
) -> Tensor:
    if mode != "nearest" and x.dtype.kind in "biu":
        raise ValueError(f"mode={mode!r} is not supported for {x.dtype}")
    chosen = from_front(axes or range(x.ndim), x.ndim)
    for axis, wanted in zip(chosen, sizes or scales or (), strict=True):
        old = x.shape[axis]
        new = int(wanted if sizes else np.float32(wanted * old))
        if (scale := new / max(old, 1) if sizes else wanted) == 1 or new == old == 0:
            continue
        at = _sources(xp, old, new, scale, coordinate_transformation_mode)
        if mode == "nearest":
            at = at + {"round_prefer_floor": -0.5, "round_prefer_ceil": 0.5}.get(nearest_mode, 0)
            at = xp.ceil(at) if nearest_mode in ("ceil", "round_prefer_floor") else xp.floor(at)
            x = along(x, axis, xp.clip(at, 0, old - 1).astype(np.int64))
            continue
        dtype, total = np.float64 if x.dtype == np.float64 else np.float32, 0
        for offset in (0, 1) if mode == "linear" else (-1, 0, 1, 2):
            distance = abs((place := xp.floor(at) + offset) - at)
            weight = 1 - distance if mode == "linear" else _cubic(xp, distance, cubic_coeff_a)
            term = along(x, axis, xp.clip(place, 0, old - 1).astype(np.int64))
            total += term * weight.astype(dtype).reshape(new, *[1] * (x.ndim - axis - 1))
        x = total
    return x
