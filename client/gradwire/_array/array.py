"""The lazy array."""

from __future__ import annotations

import math
import operator
import weakref
from collections.abc import Callable, Generator, Iterator
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from .._calls.routes import KeptTensor
from .._core import (
    DType,
    InvalidArgumentError,
    InvalidDTypeError,
    InvalidShapeError,
    UnknownTensorError,
)
from .._core.errors import TracingError
from .._http.call import Work
from . import backlog, indexing, numpy_dispatch, printing, python_numbers, trees, views
from .closures import CLOSURE
from .deletion import freeing
from .evaluation import (
    carry_out,
    check_concrete,
    device_of,
    evaluate,
    finish,
    keep,
    read,
    reading,
)
from .operands import cast, from_host, kind_rank, number, on_device, to_value, with_lod_of
from .values import BaseArray, Value, innermost_trace, record
from .views import Storage, Strides, View

STANDARD = "2025.12"
_USE_XP = "Use gradwire.array_api's functions, such as xp.log in place of math.log"
_MAKE_STATIC = "If it is an argument of jit, name it in static_argnames"


def _operate(name: str, *operands: Any) -> Array:
    function: Callable[..., Array] = getattr(Array._xp, name)
    if name not in python_numbers.ARITHMETIC or not all(map(python_numbers.is_weak, operands)):
        return function(*operands)
    numbers = [python_numbers.counted(each) for each in operands]
    return Array(python_numbers.unless_wrapped(name, numbers, function(*numbers)._value))


def _keeping_lod(old: Value, new: Value) -> Value:
    return new if old.spec.lod in ((), new.spec.lod) else with_lod_of(old, new)


def _unary(name: str) -> Callable[[Array], Array]:
    return lambda self: _operate(name, self)


def _part(name: str) -> property:
    def assign(self: Array, new: Any) -> None:
        getattr(self, name)[...] = new

    return property(_unary(name), assign)


def _is_operand(x: object) -> bool:
    return isinstance(x, int | float | complex | list | tuple | range) or hasattr(x, "__array__")


def _binary(name: str, *, swap: bool = False) -> Callable[[Array, Any], Array]:
    def method(self: Array, other: Any) -> Any:
        if not _is_operand(other):
            return NotImplemented
        return _operate(name, other, self) if swap else _operate(name, self, other)

    return method


def _in_place(name: str) -> Callable[[Array, Any], Array]:
    def method(self: Array, other: Any) -> Array:
        result = _operate(name, self, other)
        if result.shape != self.shape:
            raise InvalidShapeError(f"a result of shape {result.shape} cannot replace {self.shape}")
        if self._value.weak:  # as a Python number would
            return result
        if kind_rank(result.dtype) > kind_rank(self.dtype):
            raise InvalidDTypeError(f"a result of {result.dtype} cannot replace {self.dtype}")
        self._set(cast(result._value, self.dtype))
        return self

    return method


def _operators(name: str) -> tuple[Callable[[Array, Any], Array], ...]:
    return _binary(name), _binary(name, swap=True), _in_place(name)


def _reduction(name: str) -> Callable[..., Array]:
    def method(self: Array, axis: int | tuple[int, ...] | None = None, **options: Any) -> Any:
        return getattr(self._xp, name)(self, axis=axis, **options)

    method.__doc__ = f"`gradwire.array_api.{name}` of this array."
    return method


class Array(BaseArray):
    """An array on a server. Ops on it are only recorded, and run together when values are read.

    Make one with a client's `put` or with `gradwire.array_api.asarray`. Read it with `numpy`,
    `np.asarray`, `float`, `bool`, `print` or `tolist`. With an AsyncClient, await it or `numpy()`.

    Example:
        x = remote.put([1.0, 2.0])
        float((x * x).sum())  # 5.0
    """

    __slots__ = "__weakref__", "_hold", "_seen", "_storage", "_view"

    # The module `gradwire.array_api`. The package sets it, since that module imports this one.
    _xp: ClassVar[Any]

    def __init__(self, value: Value) -> None:
        if type(value) is not Value:
            raise TypeError("make an Array with a client's put, or gradwire.array_api.asarray")
        self._storage, self._hold = Storage(value), value.hold()
        self._seen: Value | None = value  # what the storage had when `_hold` was set; see `delete`
        self._view: View | None = None
        backlog.note(value)

    @staticmethod
    def _of_kept(kept: KeptTensor) -> Array:
        return Array(Value(kept.spec, kept=kept, device=kept.client))

    # Views

    @staticmethod
    def _over(storage: Storage, view: View | None = None, value: Value | None = None) -> Array:
        """An array that shares `storage`. With a view, `value` is what that shows now."""
        result = Array(value or storage.value)
        result._storage, result._seen, result._view = storage, storage.value, view
        return result

    @property
    def _value(self) -> Value:
        if closure := CLOSURE.get():
            closure.note(self._storage)
        if self._seen is not (stored := self._storage.value):
            if self._seen is None:
                raise UnknownTensorError("this array was deleted")
            self._hold, self._seen = views.get(self._view, stored).hold(), stored
        return self._hold.value

    def _set(self, new: Value) -> None:
        if closure := CLOSURE.get():
            closure.note(self._storage)
        old = self._storage.value
        stored = _keeping_lod(old, views.put(self._view, old, new))
        if stored.device is None and old.device:
            stored = on_device(stored, old.device)
        self._storage.assign(stored)
        self._seen, self._hold = stored, (new if self._view else stored).hold()
        backlog.note(stored)

    def _viewed(
        self,
        get: Callable[..., Value],
        put: Callable[..., Value] | None = None,
        strides: Strides | None = None,
        indices: tuple[Value, ...] = (),
    ) -> Array:
        """A view, which is read-only without `put`.

        By default it has this array's strides if it has its shape, and is contiguous if not.
        """
        value = get(self._value, *indices)
        if strides is None:
            shape = value.spec.shape
            strides = self._strides if shape == self.shape else views.contiguous_strides(shape)
        return Array._over(self._storage, View(self._view, get, put, strides, indices), value)

    @property
    def _strides(self) -> Strides:
        return self._view.strides if self._view else views.contiguous_strides(self.shape)

    def __getitem__(self, key: Any) -> Array:
        index = indexing.parse(key, self.shape)
        if not index.gives_view:
            return Array(indexing.get(self._value, index))
        return self._viewed(
            lambda x, *indices: indexing.get(x, index.with_arrays(indices)),
            lambda x, new, *indices: indexing.put(x, index.with_arrays(indices), new),
            index.view_strides(self._strides),
            tuple(index.arrays.values()),
        )

    def __setitem__(self, key: Any, new: Any) -> None:
        if type(new) in (int, float):
            value = number(new, self.dtype)
        elif isinstance(new, list | tuple | range):  # whose numbers must fit the dtype too
            value = self._xp.asarray(new, dtype=self.dtype)._value
        else:
            value = (new if isinstance(new, Array) else self._xp.asarray(new))._value
        self._set(_keeping_lod(self._value, indexing.assign(self._value, key, value)))

    # What is known without computing

    @property
    def dtype(self) -> DType:
        return self._hold.value.spec.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self._hold.value.spec.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def _described(self) -> Value:
        """The value, or for a deleted array one with only its spec and its device."""
        return self._hold.value if self._seen is None else self._value

    @property
    def lod(self) -> list[list[int]]:
        """The offsets that split axis 0 into nested sequences, as in `LoDTensor`, or []."""
        return [list(level) for level in self._described.spec.lod]

    @property
    def device(self) -> Any:
        """The client that computes it."""
        return device_of([self._described])

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a 0-d array has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Array]:
        return (self[k] for k in range(len(self)))

    # Ops

    __add__, __radd__, __iadd__ = _operators("add")
    __sub__, __rsub__, __isub__ = _operators("subtract")
    __mul__, __rmul__, __imul__ = _operators("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _operators("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators("floor_divide")
    __mod__, __rmod__, __imod__ = _operators("remainder")
    __lshift__, __rlshift__, __ilshift__ = _operators("bitwise_left_shift")
    __rshift__, __rrshift__, __irshift__ = _operators("bitwise_right_shift")
    __pow__, __rpow__, __ipow__ = _operators("pow")
    __matmul__, __rmatmul__, __imatmul__ = _operators("matmul")
    __and__, __rand__, __iand__ = _operators("bitwise_and")
    __or__, __ror__, __ior__ = _operators("bitwise_or")
    __xor__, __rxor__, __ixor__ = _operators("bitwise_xor")
    __lt__, __le__ = _binary("less"), _binary("less_equal")
    __gt__, __ge__ = _binary("greater"), _binary("greater_equal")
    __eq__, __ne__ = _binary("equal"), _binary("not_equal")  # type: ignore[assignment]
    __neg__, __pos__ = _unary("negative"), _unary("positive")
    __abs__, __invert__ = _unary("abs"), _unary("bitwise_invert")
    __hash__ = None  # type: ignore[assignment]
    sum, mean, max, min = map(_reduction, ("sum", "mean", "max", "min"))
    all, any, squeeze = map(_reduction, ("all", "any", "squeeze"))
    prod, argmax, argmin = map(_reduction, ("prod", "argmax", "argmin"))
    conj, nonzero, round = map(_unary, ("conj", "nonzero", "round"))
    real, imag = _part("real"), _part("imag")

    def var(self, axis: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Array:
        return self._xp.var(self, axis=axis, correction=ddof, keepdims=keepdims)  # type: ignore[no-any-return]

    def std(self, axis: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Array:
        return self._xp.std(self, axis=axis, correction=ddof, keepdims=keepdims)  # type: ignore[no-any-return]

    def argsort(self, axis: int = -1) -> Array:
        return self._xp.argsort(self, axis=axis)  # type: ignore[no-any-return]

    def clip(self, min: Any = None, max: Any = None) -> Array:
        return self._xp.clip(self, min, max)  # type: ignore[no-any-return]

    def dot(self, other: Any) -> Array:
        if not self.ndim or not (rank := len(to_value(other).spec.shape)):
            return self * other  # type: ignore[no-any-return]
        return self._xp.tensordot(self, other, axes=(-1, max(rank - 2, 0)))  # type: ignore[no-any-return]

    @property
    def T(self) -> Array:
        return self.transpose()

    @property
    def mT(self) -> Array:
        return _unary("matrix_transpose")(self)

    def transpose(self, *axes: Any) -> Array:
        order = axes[0] if len(axes) == 1 and not isinstance(axes[0], int | np.integer) else axes
        order = range(self.ndim)[::-1] if order is None or not len(order) else tuple(order)
        return self._xp.permute_dims(self, order)  # type: ignore[no-any-return]

    def reshape(self, *shape: Any) -> Array:
        return self._xp.reshape(self, shape[0] if len(shape) == 1 else shape)  # type: ignore[no-any-return]

    def ravel(self) -> Array:
        is_view = views.is_contiguous(self.shape, self._strides)  # NumPy's rule for ravel
        return (self if is_view else self.copy()).reshape(-1)

    def flatten(self) -> Array:
        return self.reshape(-1).copy()

    def astype(self, dtype: Any, *, copy: bool = True) -> Array:
        return self._xp.astype(self, dtype, copy=copy)  # type: ignore[no-any-return]

    def cumsum(self, axis: int | None = None, dtype: Any = None) -> Array:
        x = self.ravel() if axis is None else self
        return self._xp.cumulative_sum(x, axis=axis, dtype=dtype)  # type: ignore[no-any-return]

    def cumprod(self, axis: int | None = None, dtype: Any = None) -> Array:
        x = self.ravel() if axis is None else self
        return self._xp.cumulative_prod(x, axis=axis, dtype=dtype)  # type: ignore[no-any-return]

    def copy(self) -> Array:
        """An array that later assignments to this one do not change. No data is copied."""
        return Array(self._value)

    def to_device(self, device: Any, /, *, stream: None = None) -> Array:
        """The array on another client. Between servers, its values pass through this process."""
        return self._xp.asarray(self, device=device)  # type: ignore[no-any-return]

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        if api_version is not None and not "2021.12" <= api_version <= STANDARD:
            raise InvalidArgumentError(f"api_version is {api_version!r}; the newest is {STANDARD}")
        return self._xp

    # Ufuncs look this up on the class. A masked array's operators look on the instance, and would
    # download it if they did not find None.
    @numpy_dispatch.HiddenFromInstances
    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return numpy_dispatch.apply_ufunc(self._xp, ufunc, method, inputs, options)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return numpy_dispatch.apply_function(self._xp, function, args, kwargs)

    # On the server

    @property
    def id(self) -> str:
        """The id of its tensor on the server. Asking computes the array, and keeps it there."""
        value, client = self._value, self.device
        id = value.kept.id if value.kept else None
        if not id and client._is_async:
            raise InvalidArgumentError("this array is not kept yet; use (await remote.put(x)).id")
        if id and (value.device or client._is_async):
            return id
        return finish(client, keep(client, value)).id

    def delete(self) -> Any:
        """Free the array now. Using it afterwards is an `UnknownTensorError`.

        Arrays that were made from it stay usable. With an AsyncClient, await this.

        Example:
            doubled = data * 2
            data.delete()
        """
        client = self.device
        return carry_out(client, self._let_go(client))

    def _let_go(self, client: Any) -> Work[None]:
        """Become a deleted array, which has only a spec. Gives the work of freeing its tensor."""
        value = self._described
        check_concrete([value])
        storage, empty = weakref.ref(self._storage), Value(value.spec, device=client)
        self._seen = self._view = None
        self._storage, self._hold = Storage(empty), empty.hold()
        return freeing(client, value.kept, is_shared=value.is_held or storage() is not None)

    # Reading

    def numpy(self) -> Any:
        """The values as a NumPy array, or a `LoDTensor`. With an AsyncClient, await this."""
        client = self.device
        return carry_out(client, reading(client, self._value))

    def _refuse_if_traced(self, use: str, advice: str) -> None:
        if innermost_trace([self._value]):
            raise TracingError(f"a traced array has no values yet, so it cannot {use}. {advice}")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("an Array's values cannot be read without a copy")
        advice = "Convert the NumPy array with xp.asarray, as in xp.asarray(table)[i]"
        self._refuse_if_traced(
            "become a NumPy array, or index one",
            f"{advice}. {_MAKE_STATIC}" if self._value.weak else advice,
        )
        return np.asarray(read(self._value), dtype)

    def __await__(self) -> Generator[Any, None, NDArray[Any]]:
        is_async, result = self.device._is_async, self.numpy()
        return (yield from result.__await__()) if is_async else result  # type: ignore[no-any-return]

    def item(self) -> Any:
        if self.size != 1:
            raise InvalidShapeError(f"an array of shape {self.shape} is not one number")
        return read(self._value).item()

    def tolist(self) -> Any:
        return read(self._value).tolist()

    def __bool__(self) -> bool:
        if self.size != 1:
            raise InvalidShapeError(f"the truth of shape {self.shape} is ambiguous; use any or all")
        return bool(self.item())

    def __float__(self) -> float:
        self._refuse_if_traced("become a Python float", _USE_XP)
        return float(self.item())

    def __int__(self) -> int:
        self._refuse_if_traced("become a Python int", f"Use astype. {_MAKE_STATIC}")
        return int(self.item())

    def __complex__(self) -> complex:
        self._refuse_if_traced("become a Python complex", _USE_XP)
        return complex(self.item())

    def __index__(self) -> int:
        if self.shape or self.dtype.kind not in "iu":
            raise TypeError(f"an array of {self.dtype} and shape {self.shape} is not an index")
        self._refuse_if_traced(
            "be a length, a size or a list's index",
            f"{_MAKE_STATIC}. To index a list, convert it with xp.asarray",
        )
        return operator.index(self.item())

    def __contains__(self, x: Any) -> bool:
        return bool(self._xp.any(self == x))

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: Any = None,
        dl_device: Any = None,
        copy: bool | None = None,
    ) -> Any:
        if copy is False:
            raise BufferError("an Array's values cannot be exported without a copy")
        given = {"max_version": max_version, "dl_device": dl_device, "copy": copy}
        chosen = {name: each for name, each in given.items() if each is not None}
        return read(self._value).__dlpack__(stream=stream, **chosen)

    def __dlpack_device__(self) -> tuple[int, int]:
        return np.empty(0).__dlpack_device__()

    def _is_readable(self) -> bool:
        if self._seen is None:
            return False
        value = self._value
        return value.data is not None or not (value.trace or self.device._is_async)

    def __repr__(self) -> str:
        if not self._is_readable():
            return f"Array(shape={self.shape}, dtype={self.dtype})"
        text = printing.to_text(self._value, separator=", ", prefix="Array(")
        return f"Array({text}, dtype={self.dtype})"

    def __str__(self) -> str:
        if not self._is_readable():
            return repr(self)
        return printing.to_text(self._value) if self.shape else str(read(self._value))

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)

    # Copies

    def __copy__(self) -> Array:
        return self.copy()

    def __deepcopy__(self, memo: object) -> Array:
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the values, and names no server."""
        value = self._value
        if value.data is None and self.device._is_async:
            raise InvalidArgumentError(
                "an AsyncClient's array cannot be read for a pickle; pickle `await array` instead"
            )
        values = read(value)
        return _unpickle, (values.item() if value.weak and not self.shape else values,)


def _unpickle(values: Any, *_: Any) -> Array:
    """Stored pickles name this function. Older ones also pass a spec and a server's address."""
    if isinstance(values, str):
        raise InvalidArgumentError(
            "this pickle holds no values: an older gradwire wrote only a reference to a server's "
            "tensor. While that tensor lasts, load it with that version and save np.asarray of it"
        )
    return Array(from_host(values))


def compute(*arrays: Any) -> Any:
    """Compute these arrays in one round trip, and give them back: one alone, or else a tuple.

    Arguments may be nested tuples, lists and dicts. With an AsyncClient, await this.

    Example:
        loss, gradient = gradwire.compute(loss, gradient)
    """
    values = [each._value for each in trees.flatten(arrays)[0] if isinstance(each, Array)]
    result = arrays[0] if len(arrays) == 1 else arrays
    if not values:
        return result
    client = device_of(values)

    def work() -> Work[Any]:
        yield from evaluate(client, values)
        return result

    return carry_out(client, work())


def put_array(client: Any, x: Array) -> Work[Array]:
    """A client's `put` of an Array, which moves no data that is on its server already."""
    value = cast(x._value, x.dtype)
    if value.device is not None and value.device.url != client.url:
        value = on_device(from_host(read(value)), client)
    elif value.device is not client:  # a tensor of this client's own, which outlasts the other
        value = record("cast", value, dtype=x.dtype)
        value.device = client

    def work() -> Work[Array]:
        yield from keep(client, value)
        return Array(value)

    return work()
