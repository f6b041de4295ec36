"""The ops as typed methods, written once for every kind of client."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Generic, TypeAlias, TypeVar

from numpy.typing import ArrayLike, DTypeLike

from .._array.tracing import Application
from .._core.tensors import TensorSpec
from .arguments import dtype_name

R = TypeVar("R")
Axes: TypeAlias = int | Sequence[int] | None
Shaped: TypeAlias = ArrayLike | TensorSpec


def reducing(axis: Axes, keepdim: bool, reduce_all: bool) -> dict[str, Any]:
    # A default is sent as null, which leaves room for an alias.
    return {
        "axis": axis,
        "keepdim": None if keepdim is False else keepdim,
        "reduce_all": reduce_all,
    }


def scanning(
    dim: int | None, dtype: DTypeLike | None, exclusive: bool, reverse: bool
) -> dict[str, Any]:
    name = None if dtype is None else dtype_name(dtype)
    return {"dim": dim, "dtype": name, "exclusive": exclusive, "reverse": reverse}


class Forwards(ABC, Generic[R]):
    """`aliases` takes an attribute's other spellings, such as `keepdims`, or `axis` for `dim`."""

    @abstractmethod
    def _apply(self, application: Application) -> R: ...

    def digamma(self, x: ArrayLike) -> R:
        """The logarithmic derivative of the gamma function, elementwise."""
        return self._apply(Application("digamma", {"x": x}))

    def erfinv(self, x: ArrayLike) -> R:
        """The inverse error function, elementwise: infinite at ±1 and NaN beyond."""
        return self._apply(Application("erfinv", {"x": x}))

    def logsumexp(
        self,
        x: ArrayLike,
        axis: Axes = None,
        keepdim: bool = False,
        *,
        reduce_all: bool = False,
        **aliases: Any,
    ) -> R:
        """log(sum(exp(x))), without overflow.

        Args:
            axis: The axis or axes to reduce. None or [] reduces them all.
            keepdim: Leave the reduced axes in the result, with size 1.
            reduce_all: Reduce every axis, whatever `axis` says.
        """
        attributes = reducing(axis, keepdim, reduce_all) | aliases
        return self._apply(Application("logsumexp", {"x": x}, attributes))

    def diag(self, x: ArrayLike, offset: int = 0, padding_value: complex = 0) -> R:
        """A square matrix with the vector x on a diagonal, or a diagonal of the matrix x.

        Args:
            offset: Which diagonal. Positive ones are above the main diagonal.
            padding_value: What fills the rest of the matrix.
        """
        attributes = {"offset": offset, "padding_value": padding_value}
        return self._apply(Application("diag", {"x": x}, attributes))

    def cumprod(
        self,
        x: ArrayLike,
        dim: int | None = None,
        dtype: DTypeLike | None = None,
        *,
        exclusive: bool = False,
        reverse: bool = False,
        **aliases: Any,
    ) -> R:
        """The running product, which recovers from overflow and underflow on the way.

        Args:
            dim: The axis to run along. None flattens x first.
            dtype: Cast x to this first.
            exclusive: Leave each element out of its own product.
            reverse: Run from the end.
        """
        attributes = scanning(dim, dtype, exclusive, reverse) | aliases
        return self._apply(Application("cumprod", {"x": x}, attributes))


class Methods(Forwards[R]):
    def digamma_(self, x: ArrayLike) -> R:
        """`digamma` in place. x is overwritten only once the whole reply is in."""
        return self._apply(Application("digamma", {"x": x}, in_place=True))

    def digamma_grad(self, *, x: ArrayLike, out_grad: ArrayLike) -> R:
        """The gradient of `digamma`: out_grad times the trigamma function of x."""
        return self._apply(Application("digamma_grad", {"x": x, "out_grad": out_grad}))

    def erfinv_(self, x: ArrayLike) -> R:
        """`erfinv` in place. x is overwritten only once the whole reply is in."""
        return self._apply(Application("erfinv", {"x": x}, in_place=True))

    def erfinv_grad(
        self, *, out_grad: ArrayLike, out: ArrayLike | None = None, x: Shaped | None = None
    ) -> R:
        """The gradient of `erfinv`, from its result `out`, or from x if there is no `out`."""
        tensors = {"x": x, "out": out, "out_grad": out_grad}
        return self._apply(Application("erfinv_grad", tensors, {}, () if out is None else ("x",)))

    def logsumexp_grad(
        self,
        *,
        x: ArrayLike,
        out_grad: ArrayLike,
        out: Shaped | None = None,
        axis: Axes = None,
        keepdim: bool = False,
        reduce_all: bool = False,
        **aliases: Any,
    ) -> R:
        """The gradient of `logsumexp`: out_grad times the softmax of x. `out` is only checked."""
        tensors = {"x": x, "out": out, "out_grad": out_grad}
        attributes = reducing(axis, keepdim, reduce_all) | aliases
        return self._apply(Application("logsumexp_grad", tensors, attributes, ("out",)))

    def diag_grad(
        self, *, x: Shaped, out_grad: ArrayLike, offset: int = 0, padding_value: complex = 0
    ) -> R:
        """The gradient of `diag`. Only the shape and dtype of x are sent."""
        attributes = {"offset": offset, "padding_value": padding_value}
        tensors = {"x": x, "out_grad": out_grad}
        return self._apply(Application("diag_grad", tensors, attributes, ("x",)))

    def cumprod_(
        self,
        x: ArrayLike,
        dim: int | None = None,
        dtype: DTypeLike | None = None,
        *,
        exclusive: bool = False,
        reverse: bool = False,
        **aliases: Any,
    ) -> R:
        """`cumprod` in place. It is an error if the result has another shape or dtype than x."""
        attributes = scanning(dim, dtype, exclusive, reverse) | aliases
        return self._apply(Application("cumprod", {"x": x}, attributes, in_place=True))

    def cumprod_grad(
        self,
        *,
        x: ArrayLike,
        out_grad: ArrayLike,
        out: Shaped | None = None,
        dim: int | None = None,
        dtype: DTypeLike | None = None,
        exclusive: bool = False,
        reverse: bool = False,
        **aliases: Any,
    ) -> R:
        """The gradient of `cumprod`, right at zeros too. `out` is only checked."""
        tensors = {"x": x, "out": out, "out_grad": out_grad}
        attributes = scanning(dim, dtype, exclusive, reverse) | aliases
        return self._apply(Application("cumprod_grad", tensors, attributes, ("out",)))

    def jvp(self, op: str, /, **fields: Any) -> R:
        """How `op`'s result changes as x moves along `x_tangent` (and y along `y_tangent`).

        `fields` are those tangents, and the op's tensors and attributes.
        """
        names = ("x", "y", "indices", "x_tangent", "y_tangent")
        tensors = {name: fields.pop(name) for name in names if name in fields}
        return self._apply(Application(f"{op}_jvp", tensors, fields))
