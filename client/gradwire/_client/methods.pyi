# Written by `make stubs` from the records in _core/ops. Do not edit.
# fmt: off

from abc import ABC, ABCMeta, abstractmethod
from collections.abc import Sequence
from typing import Any, Generic, TypeVar

from numpy.typing import ArrayLike, DTypeLike

from .._calls.arguments import OpCall
from .._core import TensorSpec

R = TypeVar("R")

class MainMethods(ABC, Generic[R]):
    @abstractmethod
    def _apply(self, op_call: OpCall) -> R: ...
    def digamma(self, x: ArrayLike) -> R:
        """The logarithmic derivative of the gamma function. out = Γ'(x) / Γ(x)

        Example: digamma(x=[0.5, 1.0, 2.0])
        """
    def erfinv(self, x: ArrayLike) -> R:
        """The inverse error function. erf(out) = x

        Example: erfinv(x=[-0.5, 0.0, 0.9])
        """
    def logsumexp(self, x: ArrayLike, axis: int | Sequence[int] | None = None, keepdim: bool = False, *, reduce_all: bool = False, by_sequence: bool = False, **aliases: Any) -> R:
        """The logarithm of the sum of exponentials, without overflow. out = log Σ exp(x)

        axis: The axis or axes to reduce; all by default. Also spelled dim.
        keepdim: Keep reduced axes, with size 1. Also spelled keep_dim or keepdims.
        reduce_all: Reduce every axis, whatever axis says.
        by_sequence: Work along axis 0, within each sequence of the last LoD level.
        Example: logsumexp(x=[[1.0, 2.0], [3.0, 4.0]], axis=1)
        """
    def diag(self, x: ArrayLike, offset: int = 0, padding_value: complex = 0) -> R:
        """A matrix with a vector on a diagonal, or a diagonal of a matrix. vector: out[i, i + offset] = x[i]; matrix: out[i] = x[i, i + offset]

        offset: Which diagonal; positive ones are above the main one.
        padding_value: What fills the matrix off the diagonal.
        Example: diag(x=[1.0, 2.0], offset=1)
        """
    def cumprod(self, x: ArrayLike, dim: int | None = None, dtype: DTypeLike | None = None, *, exclusive: bool = False, reverse: bool = False, by_sequence: bool = False, **aliases: Any) -> R:
        """The running product along an axis. out[i] = x[0] x[1] … x[i]

        dim: The axis to run along; by default x is flattened. Also spelled axis.
        dtype: Cast x to this dtype first.
        exclusive: Leave each element out of its own result.
        reverse: Run from the end.
        by_sequence: Work along axis 0, within each sequence of the last LoD level.
        Example: cumprod(x=[2.0, 3.0, 4.0], dim=0)
        """

class Methods(MainMethods[R], metaclass=ABCMeta):
    def digamma_grad(self, *, x: ArrayLike, out_grad: ArrayLike) -> R:
        """The gradient of digamma. x_grad = out_grad ψ'(x)."""
    def digamma_(self, x: ArrayLike) -> R:
        """`digamma` in place. The result must have the shape and dtype of x, which is overwritten only once the whole reply is in."""
    def erfinv_grad(self, *, out_grad: ArrayLike, out: ArrayLike | None = None, x: ArrayLike | TensorSpec | None = None) -> R:
        """The gradient of erfinv. x_grad = out_grad (√π / 2) exp(out²). x is read if there is no out."""
    def erfinv_(self, x: ArrayLike) -> R:
        """`erfinv` in place. The result must have the shape and dtype of x, which is overwritten only once the whole reply is in."""
    def logsumexp_grad(self, *, x: ArrayLike, out_grad: ArrayLike, out: ArrayLike | TensorSpec | None = None, axis: int | Sequence[int] | None = None, keepdim: bool = False, reduce_all: bool = False, by_sequence: bool = False, **aliases: Any) -> R:
        """The gradient of logsumexp. x_grad = out_grad exp(x) / Σ exp(x). Only the shape of out is sent."""
    def diag_grad(self, *, x: ArrayLike | TensorSpec, out_grad: ArrayLike, offset: int = 0, padding_value: complex = 0) -> R:
        """The gradient of diag. x_grad = diag(out_grad, offset), in the shape of x. Only the shape of x is sent."""
    def cumprod_grad(self, *, x: ArrayLike, out_grad: ArrayLike, out: ArrayLike | TensorSpec | None = None, dim: int | None = None, dtype: DTypeLike | None = None, exclusive: bool = False, reverse: bool = False, by_sequence: bool = False, **aliases: Any) -> R:
        """The gradient of cumprod. x_grad[i] = Σ over j ≥ i of out_grad[j] conj(∂out[j] / ∂x[i]). Only the shape of out is sent."""
    def cumprod_(self, x: ArrayLike, dim: int | None = None, dtype: DTypeLike | None = None, *, exclusive: bool = False, reverse: bool = False, by_sequence: bool = False, **aliases: Any) -> R:
        """`cumprod` in place. The result must have the shape and dtype of x, which is overwritten only once the whole reply is in."""
    def add(self, x: ArrayLike, y: ArrayLike) -> R:
        """The sum. out = x + y

        Example: add(x=[[1.0, 2.0], [3.0, 4.0]], y=[2.0, 0.5])
        """
    def add_grad(self, *, x: ArrayLike | TensorSpec, y: ArrayLike | TensorSpec, out_grad: ArrayLike) -> Any:
        """The gradient of add. x_grad = out_grad ∂out/∂x, y_grad = out_grad ∂out/∂y. Only the shape of x is sent. Only the shape of y is sent."""
    def subtract(self, x: ArrayLike, y: ArrayLike) -> R:
        """The difference. out = x - y

        Example: subtract(x=[[1.0, 2.0], [3.0, 4.0]], y=[2.0, 0.5])
        """
    def subtract_grad(self, *, x: ArrayLike | TensorSpec, y: ArrayLike | TensorSpec, out_grad: ArrayLike) -> Any:
        """The gradient of subtract. x_grad = out_grad ∂out/∂x, y_grad = out_grad ∂out/∂y. Only the shape of x is sent. Only the shape of y is sent."""
    def multiply(self, x: ArrayLike, y: ArrayLike) -> R:
        """The product. out = x y

        Example: multiply(x=[[1.0, 2.0], [3.0, 4.0]], y=[2.0, 0.5])
        """
    def multiply_grad(self, *, x: ArrayLike, y: ArrayLike, out_grad: ArrayLike) -> Any:
        """The gradient of multiply. x_grad = out_grad ∂out/∂x, y_grad = out_grad ∂out/∂y."""
    def divide(self, x: ArrayLike, y: ArrayLike) -> R:
        """The quotient. out = x / y

        Example: divide(x=[[1.0, 2.0], [3.0, 4.0]], y=[2.0, 0.5])
        """
    def divide_grad(self, *, x: ArrayLike, y: ArrayLike, out_grad: ArrayLike) -> Any:
        """The gradient of divide. x_grad = out_grad ∂out/∂x, y_grad = out_grad ∂out/∂y."""
    def pow(self, x: ArrayLike, y: ArrayLike) -> R:
        """The power. out = x^y

        Example: pow(x=[[1.0, 2.0], [3.0, 4.0]], y=[2.0, 0.5])
        """
    def pow_grad(self, *, x: ArrayLike, y: ArrayLike, out_grad: ArrayLike) -> Any:
        """The gradient of pow. x_grad = out_grad ∂out/∂x, y_grad = out_grad ∂out/∂y."""
    def maximum(self, x: ArrayLike, y: ArrayLike) -> R:
        """The larger of the two, or NaN if either is. out = max(x, y)

        Example: maximum(x=[[1.0, 2.0], [3.0, 4.0]], y=[2.0, 0.5])
        """
    def maximum_grad(self, *, x: ArrayLike, y: ArrayLike, out_grad: ArrayLike) -> Any:
        """The gradient of maximum. x_grad = out_grad ∂out/∂x, y_grad = out_grad ∂out/∂y."""
    def negative(self, x: ArrayLike) -> R:
        """The negation. out = -x

        Example: negative(x=[1.0, -2.0])
        """
    def negative_grad(self, *, x: ArrayLike | TensorSpec, out_grad: ArrayLike) -> R:
        """The gradient of negative. x_grad = out_grad ∂out/∂x. Only the shape of x is sent."""
    def exp(self, x: ArrayLike) -> R:
        """The exponential. out = e^x

        Example: exp(x=[0.5, 1.0, 2.0])
        """
    def exp_grad(self, *, x: ArrayLike, out_grad: ArrayLike) -> R:
        """The gradient of exp. x_grad = out_grad ∂out/∂x."""
    def expm1(self, x: ArrayLike) -> R:
        """exp(x) - 1, accurate near 0. out = e^x - 1

        Example: expm1(x=[0.5, 1.0, 2.0])
        """
    def expm1_grad(self, *, x: ArrayLike, out_grad: ArrayLike) -> R:
        """The gradient of expm1. x_grad = out_grad ∂out/∂x."""
    def log(self, x: ArrayLike) -> R:
        """The natural logarithm. out = ln x

        Example: log(x=[0.5, 1.0, 2.0])
        """
    def log_grad(self, *, x: ArrayLike, out_grad: ArrayLike) -> R:
        """The gradient of log. x_grad = out_grad ∂out/∂x."""
    def log1p(self, x: ArrayLike) -> R:
        """log(1 + x), accurate near 0. out = ln(1 + x)

        Example: log1p(x=[0.5, 1.0, 2.0])
        """
    def log1p_grad(self, *, x: ArrayLike, out_grad: ArrayLike) -> R:
        """The gradient of log1p. x_grad = out_grad ∂out/∂x."""
    def sqrt(self, x: ArrayLike) -> R:
        """The square root. out = √x

        Example: sqrt(x=[0.5, 1.0, 2.0])
        """
    def sqrt_grad(self, *, x: ArrayLike, out_grad: ArrayLike) -> R:
        """The gradient of sqrt. x_grad = out_grad ∂out/∂x."""
    def sigmoid(self, x: ArrayLike) -> R:
        """The logistic function. out = 1 / (1 + e^-x)

        Example: sigmoid(x=[0.5, 1.0, 2.0])
        """
    def sigmoid_grad(self, *, x: ArrayLike, out_grad: ArrayLike) -> R:
        """The gradient of sigmoid. x_grad = out_grad ∂out/∂x."""
    def softplus(self, x: ArrayLike) -> R:
        """A smooth max(x, 0). out = ln(1 + e^x)

        Example: softplus(x=[0.5, 1.0, 2.0])
        """
    def softplus_grad(self, *, x: ArrayLike, out_grad: ArrayLike) -> R:
        """The gradient of softplus. x_grad = out_grad ∂out/∂x."""
    def erf(self, x: ArrayLike) -> R:
        """The error function. out = (2 / √π) ∫ exp(-t²) dt from 0 to x

        Example: erf(x=[0.5, 1.0, 2.0])
        """
    def erf_grad(self, *, x: ArrayLike, out_grad: ArrayLike) -> R:
        """The gradient of erf. x_grad = out_grad ∂out/∂x."""
    def lgamma(self, x: ArrayLike) -> R:
        """The logarithm of the gamma function's magnitude. out = ln |Γ(x)|

        Example: lgamma(x=[0.5, 1.0, 2.0])
        """
    def lgamma_grad(self, *, x: ArrayLike, out_grad: ArrayLike) -> R:
        """The gradient of lgamma. x_grad = out_grad ∂out/∂x."""
    def polygamma(self, x: ArrayLike, n: int) -> R:
        """The nth derivative of the digamma function. out = ψ⁽ⁿ⁾(x)

        n: The order, 0 to 8.
        Example: polygamma(x=[0.5, 1.0, 2.0], n=2)
        """
    def polygamma_grad(self, *, x: ArrayLike, out_grad: ArrayLike, n: int) -> R:
        """The gradient of polygamma. x_grad = out_grad ∂out/∂x."""
    def sum(self, x: ArrayLike, axis: int | Sequence[int] | None = None, keepdim: bool = False, *, reduce_all: bool = False, by_sequence: bool = False, **aliases: Any) -> R:
        """The sum over axes. out = Σ x

        axis: The axis or axes to reduce; all by default. Also spelled dim.
        keepdim: Keep reduced axes, with size 1. Also spelled keep_dim or keepdims.
        reduce_all: Reduce every axis, whatever axis says.
        by_sequence: Work along axis 0, within each sequence of the last LoD level.
        Example: sum(x=[[1.0, 2.0], [3.0, 4.0]], axis=1)
        """
    def sum_grad(self, *, x: ArrayLike | TensorSpec, out_grad: ArrayLike, axis: int | Sequence[int] | None = None, keepdim: bool = False, reduce_all: bool = False, by_sequence: bool = False, **aliases: Any) -> R:
        """The gradient of sum. x_grad = out_grad ∂out/∂x. Only the shape of x is sent."""
    def mean(self, x: ArrayLike, axis: int | Sequence[int] | None = None, keepdim: bool = False, *, reduce_all: bool = False, by_sequence: bool = False, **aliases: Any) -> R:
        """The mean over axes. out = Σ x / n

        axis: The axis or axes to reduce; all by default. Also spelled dim.
        keepdim: Keep reduced axes, with size 1. Also spelled keep_dim or keepdims.
        reduce_all: Reduce every axis, whatever axis says.
        by_sequence: Work along axis 0, within each sequence of the last LoD level.
        Example: mean(x=[[1.0, 2.0], [3.0, 4.0]], axis=1)
        """
    def mean_grad(self, *, x: ArrayLike | TensorSpec, out_grad: ArrayLike, axis: int | Sequence[int] | None = None, keepdim: bool = False, reduce_all: bool = False, by_sequence: bool = False, **aliases: Any) -> R:
        """The gradient of mean. x_grad = out_grad ∂out/∂x. Only the shape of x is sent."""
    def softmax(self, x: ArrayLike, axis: int = -1, *, by_sequence: bool = False) -> R:
        """Exponentials, normalised to sum to 1 along an axis. out = exp(x) / Σ exp(x)

        axis: The axis to normalise.
        by_sequence: Work along axis 0, within each sequence of the last LoD level.
        Example: softmax(x=[[1.0, 2.0], [3.0, 3.0]])
        """
    def softmax_grad(self, *, x: ArrayLike, out_grad: ArrayLike, axis: int = -1, by_sequence: bool = False) -> R:
        """The gradient of softmax. x_grad = out_grad ∂out/∂x."""
    def cumsum(self, x: ArrayLike, dim: int | None = None, dtype: DTypeLike | None = None, *, exclusive: bool = False, reverse: bool = False, by_sequence: bool = False, **aliases: Any) -> R:
        """The running sum along an axis. out[i] = x[0] + … + x[i]

        dim: The axis to run along; by default x is flattened. Also spelled axis.
        dtype: Cast x to this dtype first.
        exclusive: Leave each element out of its own result.
        reverse: Run from the end.
        by_sequence: Work along axis 0, within each sequence of the last LoD level.
        Example: cumsum(x=[2.0, 3.0, 4.0], dim=0)
        """
    def cumsum_grad(self, *, x: ArrayLike | TensorSpec, out_grad: ArrayLike, dim: int | None = None, dtype: DTypeLike | None = None, exclusive: bool = False, reverse: bool = False, by_sequence: bool = False, **aliases: Any) -> R:
        """The gradient of cumsum. x_grad = out_grad ∂out/∂x. Only the shape of x is sent."""
    def slice(self, x: ArrayLike, axes: int | Sequence[int], starts: Sequence[int | None], ends: Sequence[int | None], strides: int | Sequence[int] | None = None) -> R:
        """Evenly spaced elements along some axes. out = x[start:end:stride] on each axis

        axes: The axes to slice.
        starts: Where each begins, as in Python; null is open.
        ends: Where each ends, as in Python; null is open.
        strides: The step on each; 1 by default.
        Example: slice(x=[[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]], axes=[1], starts=[1], ends=[3])
        """
    def slice_grad(self, *, x: ArrayLike | TensorSpec, out_grad: ArrayLike, axes: int | Sequence[int], starts: Sequence[int | None], ends: Sequence[int | None], strides: int | Sequence[int] | None = None) -> R:
        """The gradient of slice. x_grad = out_grad ∂out/∂x. Only the shape of x is sent."""
    def take(self, x: ArrayLike, indices: ArrayLike, axis: int | None = None) -> R:
        """The elements at some positions along an axis. out[…, k, …] = x[…, indices[k], …]

        axis: The axis; by default x is flattened.
        Example: take(x=[[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]], indices=[2, 0, 2], axis=1)
        """
    def take_grad(self, *, x: ArrayLike | TensorSpec, indices: ArrayLike, out_grad: ArrayLike, axis: int | None = None) -> R:
        """The gradient of take. x_grad = out_grad ∂out/∂x. Only the shape of x is sent."""
    def matmul(self, x: ArrayLike, y: ArrayLike) -> R:
        """The matrix product, batched as in NumPy. out[…, i, j] = Σ x[…, i, k] y[…, k, j]

        Example: matmul(x=[[1.0, 2.0], [3.0, 4.0]], y=[2.0, 0.5])
        """
    def matmul_grad(self, *, x: ArrayLike, y: ArrayLike, out_grad: ArrayLike) -> Any:
        """The gradient of matmul. x_grad = out_grad ∂out/∂x, y_grad = out_grad ∂out/∂y."""
    def reshape(self, x: ArrayLike, shape: int | Sequence[int]) -> R:
        """The same elements in another shape. out.ravel() = x.ravel()

        shape: The sizes; -1 is the rest, and 0 keeps x's own.
        Example: reshape(x=[[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]], shape=[3, -1])
        """
    def reshape_grad(self, *, x: ArrayLike | TensorSpec, out_grad: ArrayLike, shape: int | Sequence[int]) -> R:
        """The gradient of reshape. x_grad = out_grad ∂out/∂x. Only the shape of x is sent."""
    def unsqueeze(self, x: ArrayLike, axis: int) -> R:
        """The same elements with a new axis of size 1. out.ravel() = x.ravel()

        axis: The new axis's place in the result.
        Example: unsqueeze(x=[[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]], axis=1)
        """
    def unsqueeze_grad(self, *, x: ArrayLike | TensorSpec, out_grad: ArrayLike, axis: int) -> R:
        """The gradient of unsqueeze. x_grad = out_grad ∂out/∂x. Only the shape of x is sent."""
    def transpose(self, x: ArrayLike, perm: int | Sequence[int] | None = None) -> R:
        """The axes in another order. out.shape[k] = x.shape[perm[k]]

        perm: The order; reversed by default.
        Example: transpose(x=[[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]], perm=[1, 0])
        """
    def transpose_grad(self, *, x: ArrayLike | TensorSpec, out_grad: ArrayLike, perm: int | Sequence[int] | None = None) -> R:
        """The gradient of transpose. x_grad = out_grad ∂out/∂x. Only the shape of x is sent."""
    def cast(self, x: ArrayLike, dtype: DTypeLike) -> R:
        """The values in another dtype. Floats truncate and saturate into integers. out = x

        dtype: The result's dtype.
        Example: cast(x=[0.1, 2.5], dtype='float32')
        """
    def cast_grad(self, *, x: ArrayLike | TensorSpec, out_grad: ArrayLike, dtype: DTypeLike) -> R:
        """The gradient of cast. x_grad = out_grad ∂out/∂x. Only the shape of x is sent."""
    def stop_gradient(self, x: ArrayLike) -> R:
        """x itself, with a gradient of zero. out = x

        Example: stop_gradient(x=[1.0, 2.0])
        """
    def stop_gradient_grad(self, *, x: ArrayLike | TensorSpec, out_grad: ArrayLike) -> R:
        """The gradient of stop_gradient. x_grad = out_grad ∂out/∂x. Only the shape of x is sent."""
