"""Requests and what to make of their replies. No I/O happens here, so both clients share it."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar
from urllib.parse import quote

import numpy as np
from numpy.typing import NDArray

from ._dtypes import DTYPES, FLOAT64, DType, is_float
from ._errors import InvalidArgumentError, InvalidDTypeError, InvalidShapeError, brief
from ._tensors import LoDTensor, Tensor, TensorSpec, as_array
from ._wire import Buffer, msgpack_format
from ._wire.tensors import FIELDS, read_tensor

T = TypeVar("T")


@dataclass(frozen=True)
class Call(Generic[T]):
    method: str
    path: str
    finish: Callable[[Any], T]  # takes the decoded reply
    body: Collection[Buffer] = ()


@dataclass(frozen=True)
class Application:
    """An op and its arguments. A tensor that is None is left out."""

    op: str
    tensors: Mapping[str, Any]
    attributes: Mapping[str, Any]
    shape_only: Collection[str] = ()
    in_place: bool = False


def dtype_name(dtype: Any, field: str = "dtype") -> str:
    try:
        return str(np.dtype(dtype).name)
    except (TypeError, ValueError):
        raise InvalidDTypeError(f"{field}: {brief(dtype)} is not a dtype", field) from None


def _plain(value: Any, field: str) -> Any:
    """An attribute in the types that msgpack writes."""
    if isinstance(value, np.dtype | type):
        return dtype_name(value, field)
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, complex):
        return [value.real, value.imag]
    if isinstance(value, list | tuple | range):
        return [_plain(item, field) for item in value]
    if isinstance(value, int) and not -(2**63) <= value < 2**64:
        return float(value) if value.bit_length() < 1024 else "-Infinity"[value > 0 :]
    if value is None or isinstance(value, int | float | str):
        return value
    raise InvalidArgumentError(f"{field} is {brief(value)}, which no attribute takes", field)


def _tensor(value: Any, field: str, bare: DType | None, shape_only: bool) -> Tensor:
    if isinstance(value, TensorSpec):
        named = np.dtype(dtype_name(value.dtype, field))
        return Tensor(TensorSpec(named, _plain(value.shape, field), _plain(value.lod, field)))
    array = as_array(value, field, bare)
    dtype = DTYPES.get(array.dtype.name)
    if dtype is None:
        detail = f"{field} has dtype {array.dtype}; use one of {', '.join(DTYPES)}"
        raise InvalidDTypeError(detail, field)
    lod = value.lod if isinstance(value, LoDTensor) else ()
    spec = TensorSpec(dtype, array.shape, tuple(map(tuple, lod)))
    return Tensor(spec, None if shape_only else np.asarray(array, dtype, order="C"))


def _document(application: Application) -> dict[str, Any]:
    document = {name: _plain(value, name) for name, value in application.attributes.items()}
    bare = None
    for name, value in application.tensors.items():
        if value is not None:
            document[name] = _tensor(value, name, bare, name in application.shape_only)
            # The bare tensors of a gradient follow its first, or the dtype that that is cast to.
            first = DTYPES.get(document.get("dtype") or "", document[name].spec.dtype)
            if bare is None:
                bare = first if is_float(first) or first.kind == "c" else FLOAT64
    return document


def _read(value: dict[str, Any], *, unknown_sizes: bool = False) -> Tensor:
    known = {name: value[name] for name in FIELDS if name in value}
    return read_tensor(known, "the reply", unknown_sizes=unknown_sizes)


def _array(value: dict[str, Any]) -> NDArray[Any]:
    tensor = _read(value)
    array = np.require(np.asarray(tensor.data), requirements=("ALIGNED", "WRITEABLE"))
    return LoDTensor(array, tensor.spec.lod) if tensor.spec.lod else array


def _overwrite(target: NDArray[Any], result: NDArray[Any]) -> NDArray[Any]:
    if result.shape != target.shape:
        detail = f"the result has shape {result.shape}, so it cannot replace x of {target.shape}"
        raise InvalidShapeError(detail, "x")
    if result.dtype.name != target.dtype.name:
        detail = f"the result is {result.dtype}, so it cannot replace x of {target.dtype}"
        raise InvalidDTypeError(detail, "x")
    target[...] = result
    return target


def _op_path(op: str, route: str) -> str:
    return f"/v1/ops/{quote(op, safe='')}/{route}"


def apply(application: Application) -> Call[NDArray[Any]]:
    op = application.op.removesuffix("_grad")
    route, output = ("forward", "out") if op == application.op else ("grad", "x_grad")
    target: Any = application.tensors.get("x")
    if application.in_place and not (isinstance(target, np.ndarray) and target.flags.writeable):
        raise InvalidArgumentError(f"{op}_ overwrites x, which must be a writable ndarray", "x")

    def finish(reply: Any) -> NDArray[Any]:
        result = _array(reply[output])
        return _overwrite(target, result) if application.in_place else result

    return Call("POST", _op_path(op, route), finish, msgpack_format.encode(_document(application)))


def infer_shape(op: str, shape: Any, dtype: Any, attributes: dict[str, Any]) -> Call[TensorSpec]:
    body = msgpack_format.encode(
        _document(Application(op, {"x": TensorSpec(dtype, shape)}, attributes))
    )
    return Call(
        "POST",
        _op_path(op, "shape"),
        lambda reply: _read(reply["out"], unknown_sizes=True).spec,
        body,
    )


def _with_lists(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_lists(item) for key, item in value.items()}
    return [_with_lists(item) for item in value] if isinstance(value, tuple) else value


OPS: Call[list[dict[str, Any]]] = Call("GET", "/v1/ops", lambda reply: _with_lists(reply["ops"]))
INFO: Call[dict[str, Any]] = Call("GET", "/v1/info", _with_lists)
