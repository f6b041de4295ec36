"""Functions whose result NumPy makes a view write through it, or refuse, as NumPy does."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gradwire
import gradwire.array_api as xp

X = np.arange(9.0).reshape(3, 3)
Z = X + 1j * X.T


def run(statements, module):
    names = {"L": module, "x": module.asarray(X.copy()), "z": module.asarray(Z.copy())}
    exec(statements, names)
    return [names["x"], names["z"]]


@pytest.mark.parametrize(
    "statements",
    [
        "z.real[0] = 7; L.imag(z)[:, 1] += 2; z[1:].real *= 3; L.real(x)[2] = -1",
        "part = z.imag; z *= 2; x[...] = part",
        "L.einsum('ii->i', x)[:] = 9; d = L.einsum('ii->i', z.T.imag[::-1]); d += 1",
        "L.einsum('ij->ji', x)[0] = 9; L.einsum('ii->i', z).reshape(3, 1)[1] = 5",
        "d = L.linalg.diagonal(z.real, offset=1); z += 1; x[0, :2] = d",
        "L.diff(x, n=0)[0] = 9; L.linalg.matrix_power(z, 1)[0] = 9",
        # These are copies.
        "L.einsum('ij->i', x)[:] = 9; L.conj(x)[0] = 9; L.tile(x[:1, 0], 2)[0] = 9",
        "L.meshgrid(x[0], x[1])[0][0] = 9; L.linalg.matrix_power(z[None], 0)[0] = 9",
    ],
)
def test_as_numpy(statements):
    for got, right in zip(gradwire.compute(run(statements, xp)), run(statements, np), strict=True):
        assert_array_equal(got, right)


@pytest.mark.parametrize("module", [np, xp])
@pytest.mark.parametrize("statement", ["L.linalg.diagonal(x)[0] = 1", "x.imag[0] = 1"])
def test_read_only(statement, module):
    with pytest.raises(ValueError, match="read-only"):
        run(statement, module)


def test_a_gradient_passes_through_a_write():
    def trace_of_squares(x, d):
        y = x * 1
        xp.einsum("ii->i", y)[:] = d
        return (y**2).sum()

    by_x, by_d = gradwire.grad(trace_of_squares, (0, 1))(X, np.array([1.0, 2, 3]))
    assert_array_equal(by_x, 2 * X * (1 - np.eye(3)))
    assert_array_equal(by_d, [2, 4, 6])
