"""The methods of the companion ops' gradients. A `Shaped` tensor's data is not sent."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import ArrayLike, DTypeLike

from .._array.tracing import Application
from .arguments import dtype_name
from .companions import Bounds, Companions
from .methods import Axes, R, Shaped, reducing, scanning


class AllMethods(Companions[R]):
    def add_grad(self, *, x: Shaped, y: Shaped, out_grad: ArrayLike) -> Any:
        """The gradients of `add`: (x_grad, y_grad)."""
        tensors = {"x": x, "y": y, "out_grad": out_grad}
        return self._apply(Application("add_grad", tensors, shape_only=("x", "y"), outputs=2))

    def subtract_grad(self, *, x: Shaped, y: Shaped, out_grad: ArrayLike) -> Any:
        """The gradients of `subtract`: (x_grad, y_grad)."""
        tensors = {"x": x, "y": y, "out_grad": out_grad}
        return self._apply(Application("subtract_grad", tensors, shape_only=("x", "y"), outputs=2))

    def multiply_grad(self, *, x: ArrayLike, y: ArrayLike, out_grad: ArrayLike) -> Any:
        """The gradients of `multiply`: (x_grad, y_grad)."""
        tensors = {"x": x, "y": y, "out_grad": out_grad}
        return self._apply(Application("multiply_grad", tensors, outputs=2))

    def divide_grad(self, *, x: ArrayLike, y: ArrayLike, out_grad: ArrayLike) -> Any:
        """The gradients of `divide`: (x_grad, y_grad)."""
        tensors = {"x": x, "y": y, "out_grad": out_grad}
        return self._apply(Application("divide_grad", tensors, outputs=2))

    def pow_grad(self, *, x: ArrayLike, y: ArrayLike, out_grad: ArrayLike) -> Any:
        """The gradients of `pow`: (x_grad, y_grad)."""
        tensors = {"x": x, "y": y, "out_grad": out_grad}
        return self._apply(Application("pow_grad", tensors, outputs=2))

    def maximum_grad(self, *, x: ArrayLike, y: ArrayLike, out_grad: ArrayLike) -> Any:
        """The gradients of `maximum`: (x_grad, y_grad)."""
        tensors = {"x": x, "y": y, "out_grad": out_grad}
        return self._apply(Application("maximum_grad", tensors, outputs=2))

    def matmul_grad(self, *, x: ArrayLike, y: ArrayLike, out_grad: ArrayLike) -> Any:
        """The gradients of `matmul`: (x_grad, y_grad)."""
        tensors = {"x": x, "y": y, "out_grad": out_grad}
        return self._apply(Application("matmul_grad", tensors, outputs=2))

    def negative_grad(self, *, x: Shaped, out_grad: ArrayLike) -> R:
        """The gradient of `negative`."""
        tensors = {"x": x, "out_grad": out_grad}
        return self._apply(Application("negative_grad", tensors, shape_only=("x",)))

    def exp_grad(self, *, x: ArrayLike, out_grad: ArrayLike) -> R:
        """The gradient of `exp`."""
        tensors = {"x": x, "out_grad": out_grad}
        return self._apply(Application("exp_grad", tensors))

    def expm1_grad(self, *, x: ArrayLike, out_grad: ArrayLike) -> R:
        """The gradient of `expm1`."""
        tensors = {"x": x, "out_grad": out_grad}
        return self._apply(Application("expm1_grad", tensors))

    def log_grad(self, *, x: ArrayLike, out_grad: ArrayLike) -> R:
        """The gradient of `log`."""
        tensors = {"x": x, "out_grad": out_grad}
        return self._apply(Application("log_grad", tensors))

    def log1p_grad(self, *, x: ArrayLike, out_grad: ArrayLike) -> R:
        """The gradient of `log1p`."""
        tensors = {"x": x, "out_grad": out_grad}
        return self._apply(Application("log1p_grad", tensors))

    def sqrt_grad(self, *, x: ArrayLike, out_grad: ArrayLike) -> R:
        """The gradient of `sqrt`."""
        tensors = {"x": x, "out_grad": out_grad}
        return self._apply(Application("sqrt_grad", tensors))

    def sigmoid_grad(self, *, x: ArrayLike, out_grad: ArrayLike) -> R:
        """The gradient of `sigmoid`."""
        tensors = {"x": x, "out_grad": out_grad}
        return self._apply(Application("sigmoid_grad", tensors))

    def softplus_grad(self, *, x: ArrayLike, out_grad: ArrayLike) -> R:
        """The gradient of `softplus`."""
        tensors = {"x": x, "out_grad": out_grad}
        return self._apply(Application("softplus_grad", tensors))

    def erf_grad(self, *, x: ArrayLike, out_grad: ArrayLike) -> R:
        """The gradient of `erf`."""
        tensors = {"x": x, "out_grad": out_grad}
        return self._apply(Application("erf_grad", tensors))

    def lgamma_grad(self, *, x: ArrayLike, out_grad: ArrayLike) -> R:
        """The gradient of `lgamma`."""
        tensors = {"x": x, "out_grad": out_grad}
        return self._apply(Application("lgamma_grad", tensors))

    def stop_gradient_grad(self, *, x: Shaped, out_grad: ArrayLike) -> R:
        """The gradient of `stop_gradient`."""
        tensors = {"x": x, "out_grad": out_grad}
        return self._apply(Application("stop_gradient_grad", tensors, shape_only=("x",)))

    def polygamma_grad(self, *, x: ArrayLike, out_grad: ArrayLike, n: int) -> R:
        """The gradient of `polygamma`."""
        tensors = {"x": x, "out_grad": out_grad}
        return self._apply(Application("polygamma_grad", tensors, {"n": n}))

    def sum_grad(
        self,
        *,
        x: Shaped,
        out_grad: ArrayLike,
        axis: Axes = None,
        keepdim: bool = False,
        reduce_all: bool = False,
        **aliases: Any,
    ) -> R:
        """The gradient of `sum`."""
        tensors = {"x": x, "out_grad": out_grad}
        return self._apply(
            Application(
                "sum_grad",
                tensors,
                reducing(axis, keepdim, reduce_all) | aliases,
                shape_only=("x",),
            )
        )

    def mean_grad(
        self,
        *,
        x: Shaped,
        out_grad: ArrayLike,
        axis: Axes = None,
        keepdim: bool = False,
        reduce_all: bool = False,
        **aliases: Any,
    ) -> R:
        """The gradient of `mean`."""
        tensors = {"x": x, "out_grad": out_grad}
        return self._apply(
            Application(
                "mean_grad",
                tensors,
                reducing(axis, keepdim, reduce_all) | aliases,
                shape_only=("x",),
            )
        )

    def softmax_grad(self, *, x: ArrayLike, out_grad: ArrayLike, axis: int = -1) -> R:
        """The gradient of `softmax`."""
        tensors = {"x": x, "out_grad": out_grad}
        return self._apply(Application("softmax_grad", tensors, {"axis": axis}))

    def cumsum_grad(
        self,
        *,
        x: Shaped,
        out_grad: ArrayLike,
        dim: int | None = None,
        dtype: DTypeLike | None = None,
        exclusive: bool = False,
        reverse: bool = False,
        **aliases: Any,
    ) -> R:
        """The gradient of `cumsum`."""
        tensors = {"x": x, "out_grad": out_grad}
        return self._apply(
            Application(
                "cumsum_grad",
                tensors,
                scanning(dim, dtype, exclusive, reverse) | aliases,
                shape_only=("x",),
            )
        )

    def take_grad(
        self, *, x: Shaped, indices: ArrayLike, out_grad: ArrayLike, axis: int | None = None
    ) -> R:
        """The gradient of `take`."""
        tensors = {"x": x, "indices": indices, "out_grad": out_grad}
        return self._apply(Application("take_grad", tensors, {"axis": axis}, shape_only=("x",)))

    def reshape_grad(self, *, x: Shaped, out_grad: ArrayLike, shape: int | Sequence[int]) -> R:
        """The gradient of `reshape`."""
        tensors = {"x": x, "out_grad": out_grad}
        return self._apply(
            Application("reshape_grad", tensors, {"shape": shape}, shape_only=("x",))
        )

    def unsqueeze_grad(self, *, x: Shaped, out_grad: ArrayLike, axis: int) -> R:
        """The gradient of `unsqueeze`."""
        tensors = {"x": x, "out_grad": out_grad}
        return self._apply(
            Application("unsqueeze_grad", tensors, {"axis": axis}, shape_only=("x",))
        )

    def transpose_grad(
        self, *, x: Shaped, out_grad: ArrayLike, perm: Sequence[int] | None = None
    ) -> R:
        """The gradient of `transpose`."""
        tensors = {"x": x, "out_grad": out_grad}
        return self._apply(
            Application("transpose_grad", tensors, {"perm": perm}, shape_only=("x",))
        )

    def slice_grad(
        self,
        *,
        x: Shaped,
        out_grad: ArrayLike,
        axes: Sequence[int],
        starts: Bounds,
        ends: Bounds,
        strides: Sequence[int] | None = None,
    ) -> R:
        """The gradient of `slice`."""
        tensors = {"x": x, "out_grad": out_grad}
        return self._apply(
            Application(
                "slice_grad",
                tensors,
                {"axes": axes, "starts": starts, "ends": ends, "strides": strides},
                shape_only=("x",),
            )
        )

    def cast_grad(self, *, x: Shaped, out_grad: ArrayLike, dtype: DTypeLike) -> R:
        """The gradient of `cast`."""
        tensors = {"x": x, "out_grad": out_grad}
        return self._apply(
            Application("cast_grad", tensors, {"dtype": dtype_name(dtype)}, shape_only=("x",))
        )
