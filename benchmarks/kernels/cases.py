"""The work to be measured: cases describe it, and problems hold its data."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import ml_dtypes  # noqa: F401 (gives NumPy the name bfloat16)
import numpy as np

Axis = int | tuple[int, ...] | None


@dataclass(frozen=True)
class Problem:
    """An op on `x`, or its gradient if there is an `out_grad`."""

    op: str
    axis: Axis
    x: np.ndarray
    out_grad: np.ndarray | None = None

    @property
    def gradient(self):
        return self.out_grad is not None

    @property
    def name(self):
        return f"{self.op}_grad" if self.gradient else self.op

    @property
    def tensors(self):
        return {"x": self.x, "out_grad": self.out_grad} if self.gradient else {"x": self.x}

    @property
    def axes(self):
        """The arguments that follow x, in every library."""
        return () if self.axis is None else (self.axis,)


def uniform(low, high):
    return lambda rng, shape: rng.uniform(low, high, shape)


# Positive, so that no gradient cancels and each can be held to a relative error.
OUT_GRAD = uniform(0.5, 1.5)


@dataclass(frozen=True)
class Case:
    op: str
    draw: Callable[[np.random.Generator, tuple[int, ...]], np.ndarray]
    axis: Axis = None
    note: str = ""
    shape: tuple[int, ...] = (2048, 2048)
    dtype: str = "float32"
    gradient: bool = False

    @property
    def name(self):
        return f"{self.op}_grad" if self.gradient else self.op

    @property
    def label(self):
        return " ".join(filter(None, (self.name, self.note, self.dtype)))

    @property
    def heading(self):
        """The cells under HEADING."""
        return f"`{self.name}`", self.note, self.dtype

    @property
    def out_shape(self):
        if self.op == "logsumexp":
            return tuple(np.delete(self.shape, self.axis))
        if self.op == "diag":
            return self.shape * 2 if len(self.shape) == 1 else (min(self.shape),)
        return self.shape

    def problem(self, draw_out_grad=OUT_GRAD):
        rng = np.random.default_rng(0)
        x = np.asarray(self.draw(rng, self.shape), self.dtype)
        if not self.gradient:
            return Problem(self.op, self.axis, x)
        out_grad = np.asarray(draw_out_grad(rng, self.out_shape), self.dtype)
        return Problem(self.op, self.axis, x, out_grad)


def with_gradients(cases):
    return [replace(case, gradient=gradient) for case in cases for gradient in (False, True)]


def in_dtypes(cases, *dtypes):
    return [replace(case, dtype=dtype) for dtype in dtypes for case in cases]


HEADING = "Op", "Case", "dtype"

DIGAMMA = Case("digamma", uniform(0.1, 20))
ERFINV = Case("erfinv", uniform(-0.999, 0.999))
LOGSUMEXP = Case("logsumexp", uniform(-5, 5), 1, "rows")
CUMPROD = Case("cumprod", uniform(0.95, 1.05), 1, "rows")
PLAIN = {case.op: case for case in (DIGAMMA, ERFINV, LOGSUMEXP, CUMPROD)}
KERNELS = [
    DIGAMMA,
    ERFINV,
    LOGSUMEXP,
    replace(LOGSUMEXP, axis=0, note="columns"),
    CUMPROD,
    replace(CUMPROD, axis=0, note="columns"),
]

DIAG_OF_VECTOR = Case("diag", uniform(-1, 1), note="of a vector", shape=(2048,))
DIAG_OF_MATRIX = Case("diag", uniform(-1, 1), note="of a matrix")
