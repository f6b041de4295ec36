"""Indices past 2^31. These go to a backend directly, since such a tensor does not fit in a bin."""

import numpy as np
import pytest

from gradwire._core import OPS
from gradwire_service.buffers import BufferPool
from gradwire_service.runtime.devices import open_backend
from gradwire_service.runtime.execution import execute
from gradwire_service.runtime.reading.calls import prepare
from gradwire_service.settings import Settings
from support.servers import KERNELS

pytestmark = [pytest.mark.huge, pytest.mark.every_backend]

SIDE = 46342  # its square is just past 2^31


def as_bytes(x):
    """Read-only, so that no result is written over it."""
    return x.reshape(-1).view(np.uint8).data.toreadonly()


@pytest.fixture(scope="module")
def apply(backend):
    device = open_backend(Settings(device=backend, cache_dir=KERNELS), BufferPool(0))

    def apply(name, attributes, **arrays):
        tensors = {
            field: {"dtype": x.dtype.name, "shape": x.shape, "data": as_bytes(x)}
            for field, x in arrays.items()
        }
        return execute(device, prepare(OPS[name], tensors | attributes)).fetched.popitem()[1].data

    return apply


def corner(rest, last):
    x = np.full((SIDE, SIDE), rest, np.float16)
    x[-1, -2] = last
    return x


def test_elementwise(apply):
    assert apply("erfinv", {}, x=corner(0, 1))[-1, -3:].tolist() == [0, np.inf, 0]


def test_diag(apply):
    assert apply("diag", {"offset": -1}, x=corner(0, 7))[-2:].tolist() == [0, 7]
    matrix = apply("diag", {"padding_value": 2}, x=np.ones(SIDE, np.float16))
    assert matrix[-1, -2:].tolist() == [2, 1]


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_logsumexp(apply, axis):
    x = corner(0, 100)
    out = apply("logsumexp", {"axis": axis}, x=x)
    assert out[{None: (), 0: -2, 1: -1}[axis]] == 100
    assert apply("logsumexp_grad", {"axis": axis}, x=x, out_grad=np.ones_like(out))[-1, -2] == 1


@pytest.mark.parametrize("dim", [None, 0, 1])
def test_cumprod(apply, dim):
    x = corner(1, 3)
    out = apply("cumprod", {"dim": dim}, x=x)
    assert out.ravel()[-3:].tolist() == [1, 3, 1 if dim == 0 else 3]
    x_grad = apply("cumprod_grad", {"dim": dim}, x=x, out_grad=x.reshape(out.shape))
    assert x_grad[-1, -2:].tolist() == ([3, 1] if dim == 0 else [4, 3])
