"""The methods of the ops that real work needs beside the five."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from numpy.typing import ArrayLike, DTypeLike

from .._array.tracing import Application
from .arguments import dtype_name
from .methods import Axes, Methods, R, reducing, scanning

Bounds: TypeAlias = Sequence[int | None]


class Companions(Methods[R]):
    def add(self, x: ArrayLike, y: ArrayLike) -> R:
        """x + y, with broadcasting."""
        return self._apply(Application("add", {"x": x, "y": y}))

    def subtract(self, x: ArrayLike, y: ArrayLike) -> R:
        """x - y, with broadcasting."""
        return self._apply(Application("subtract", {"x": x, "y": y}))

    def multiply(self, x: ArrayLike, y: ArrayLike) -> R:
        """x * y, with broadcasting."""
        return self._apply(Application("multiply", {"x": x, "y": y}))

    def divide(self, x: ArrayLike, y: ArrayLike) -> R:
        """x / y, with broadcasting."""
        return self._apply(Application("divide", {"x": x, "y": y}))

    def pow(self, x: ArrayLike, y: ArrayLike) -> R:
        """x ** y, with broadcasting."""
        return self._apply(Application("pow", {"x": x, "y": y}))

    def maximum(self, x: ArrayLike, y: ArrayLike) -> R:
        """The larger of x and y, with broadcasting."""
        return self._apply(Application("maximum", {"x": x, "y": y}))

    def matmul(self, x: ArrayLike, y: ArrayLike) -> R:
        """x @ y, batched as in NumPy."""
        return self._apply(Application("matmul", {"x": x, "y": y}))

    def negative(self, x: ArrayLike) -> R:
        """-x."""
        return self._apply(Application("negative", {"x": x}))

    def exp(self, x: ArrayLike) -> R:
        """The exponential."""
        return self._apply(Application("exp", {"x": x}))

    def expm1(self, x: ArrayLike) -> R:
        """exp(x) - 1, accurate near 0."""
        return self._apply(Application("expm1", {"x": x}))

    def log(self, x: ArrayLike) -> R:
        """The natural logarithm."""
        return self._apply(Application("log", {"x": x}))

    def log1p(self, x: ArrayLike) -> R:
        """log(1 + x), accurate near 0."""
        return self._apply(Application("log1p", {"x": x}))

    def sqrt(self, x: ArrayLike) -> R:
        """The square root."""
        return self._apply(Application("sqrt", {"x": x}))

    def sigmoid(self, x: ArrayLike) -> R:
        """1 / (1 + exp(-x))."""
        return self._apply(Application("sigmoid", {"x": x}))

    def softplus(self, x: ArrayLike) -> R:
        """log(1 + exp(x))."""
        return self._apply(Application("softplus", {"x": x}))

    def erf(self, x: ArrayLike) -> R:
        """The error function."""
        return self._apply(Application("erf", {"x": x}))

    def lgamma(self, x: ArrayLike) -> R:
        """The logarithm of the gamma function's magnitude."""
        return self._apply(Application("lgamma", {"x": x}))

    def stop_gradient(self, x: ArrayLike) -> R:
        """x itself, through which no gradient flows."""
        return self._apply(Application("stop_gradient", {"x": x}))

    def polygamma(self, x: ArrayLike, n: int) -> R:
        """The nth derivative of the digamma function, for n up to 8."""
        return self._apply(Application("polygamma", {"x": x}, {"n": n}))

    def sum(
        self,
        x: ArrayLike,
        axis: Axes = None,
        keepdim: bool = False,
        *,
        reduce_all: bool = False,
        **aliases: Any,
    ) -> R:
        """The sum over axes, which are chosen as in `logsumexp`."""
        return self._apply(
            Application("sum", {"x": x}, reducing(axis, keepdim, reduce_all) | aliases)
        )

    def mean(
        self,
        x: ArrayLike,
        axis: Axes = None,
        keepdim: bool = False,
        *,
        reduce_all: bool = False,
        **aliases: Any,
    ) -> R:
        """The mean over axes, which are chosen as in `logsumexp`."""
        return self._apply(
            Application("mean", {"x": x}, reducing(axis, keepdim, reduce_all) | aliases)
        )

    def softmax(self, x: ArrayLike, axis: int = -1) -> R:
        """Exponentials, normalised to sum to 1 along `axis`."""
        return self._apply(Application("softmax", {"x": x}, {"axis": axis}))

    def cumsum(
        self,
        x: ArrayLike,
        dim: int | None = None,
        dtype: DTypeLike | None = None,
        *,
        exclusive: bool = False,
        reverse: bool = False,
        **aliases: Any,
    ) -> R:
        """The running sum, with the arguments of `cumprod`."""
        return self._apply(
            Application("cumsum", {"x": x}, scanning(dim, dtype, exclusive, reverse) | aliases)
        )

    def take(self, x: ArrayLike, indices: ArrayLike, axis: int | None = None) -> R:
        """The elements at `indices` along `axis`, or of the flattened x."""
        return self._apply(Application("take", {"x": x, "indices": indices}, {"axis": axis}))

    def reshape(self, x: ArrayLike, shape: int | Sequence[int]) -> R:
        """x in another shape. -1 is the rest, and 0 keeps that axis's size."""
        return self._apply(Application("reshape", {"x": x}, {"shape": shape}))

    def unsqueeze(self, x: ArrayLike, axis: int) -> R:
        """x with a new axis of size 1."""
        return self._apply(Application("unsqueeze", {"x": x}, {"axis": axis}))

    def transpose(self, x: ArrayLike, perm: Sequence[int] | None = None) -> R:
        """x with its axes in the order `perm`, or reversed."""
        return self._apply(Application("transpose", {"x": x}, {"perm": perm}))

    def slice(
        self,
        x: ArrayLike,
        axes: Sequence[int],
        starts: Bounds,
        ends: Bounds,
        strides: Sequence[int] | None = None,
    ) -> R:
        """x[start:end:stride] on each of `axes`."""
        return self._apply(
            Application(
                "slice",
                {"x": x},
                {"axes": axes, "starts": starts, "ends": ends, "strides": strides},
            )
        )

    def cast(self, x: ArrayLike, dtype: DTypeLike) -> R:
        """x in another dtype."""
        return self._apply(Application("cast", {"x": x}, {"dtype": dtype_name(dtype)}))
