"""Each op and gradient in float64, fast enough to check every element of a timed result."""

import ml_dtypes
import numba
import numpy as np
from scipy import special


def _digamma_grad(x, out_grad):
    trigamma = special.zeta(2, np.where(x > 0, x, 1 - x))
    return out_grad * np.where(x > 0, trigamma, (np.pi / np.sin(np.pi * x)) ** 2 - trigamma)


def _erfinv_grad(x, out_grad):
    return out_grad * np.sqrt(np.pi) / 2 * np.exp(special.erfinv(x) ** 2)


def _logsumexp(x, axis):
    return np.logaddexp.reduce(x, axis)


def _logsumexp_grad(x, out_grad, axis):
    shares = np.where(np.isneginf(x), 0, special.softmax(x, axis))
    return np.expand_dims(out_grad, axis) * shares


@numba.guvectorize("float64[:], float64[:], float64[:]", "(n),(n)->(n)")
def _cumprod_grad_of_line(x, out_grad, x_grad):
    after, before = 0.0, 1.0
    for i in range(len(x) - 1, -1, -1):
        x_grad[i] = out_grad[i] + after
        after = x[i] * x_grad[i]
    for i in range(len(x)):
        x_grad[i] *= before
        before *= x[i]


def _cumprod_grad(x, out_grad, axis):
    return _cumprod_grad_of_line(x, out_grad, axis=axis)


REFERENCES = {
    "digamma": special.digamma,
    "digamma_grad": _digamma_grad,
    "erfinv": special.erfinv,
    "erfinv_grad": _erfinv_grad,
    "logsumexp": _logsumexp,
    "logsumexp_grad": _logsumexp_grad,
    "cumprod": np.cumprod,
    "cumprod_grad": _cumprod_grad,
    "diag": np.diag,
    "diag_grad": lambda x, out_grad: np.diag(out_grad),
}
# These cross zero, where only an absolute error means anything.
CANCELLING = {"digamma", "logsumexp"}


def checker(problem):
    """A test of a result: half of the dtype's digits are right, in every element.

    It tells a wrong answer from an inexact one. errors.py measures how inexact.
    """
    info = ml_dtypes.finfo(problem.x.dtype)
    top, relative = float(info.max), float(info.eps) ** 0.5
    absolute = relative if problem.name in CANCELLING else float(info.smallest_normal)
    tensors = (each.astype(np.float64) for each in problem.tensors.values())
    with np.errstate(all="ignore"):
        expected = REFERENCES[problem.name](*tensors, *problem.axes).clip(-top, top)
    allowed = absolute + relative * abs(expected)

    def is_right(result):
        got = np.asarray(result, np.float64).clip(-top, top)
        return got.shape == expected.shape and bool(np.all(abs(got - expected) <= allowed))

    return is_right
