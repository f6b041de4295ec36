"""The one-input ops on all 2^32 float32s, in both arithmetics, on the CPU. It takes some minutes.

The reference is the same op in float64, which the tests hold to mpmath. Gradients are for an
`out_grad` of 1. The exit status is 1 if any error is over 1 ULP.
"""

import sys

import numpy as np

from benchmarks.page import publish, table
from gradwire._core import OPS
from gradwire_service.buffers import BufferPool
from gradwire_service.runtime.devices import open_cpu
from gradwire_service.runtime.execution import execute
from gradwire_service.runtime.reading.calls import prepare
from gradwire_service.settings import Settings

CHUNK = 1 << 20
ARITHMETICS = "float64", "float32"
CASES = ("digamma", "x"), ("digamma_grad", "x"), ("erfinv", "x")
CASES += ("erfinv_grad", "x"), ("erfinv_grad", "out")
ONES = {np.dtype(dtype): np.ones(CHUNK, dtype) for dtype in ARITHMETICS}


def apply(backend, op, field, x):
    arrays = {field: x} | ({"out_grad": ONES[x.dtype]} if op.endswith("_grad") else {})
    fields = {
        name: {"dtype": x.dtype.name, "shape": x.shape, "data": each.data.cast("B").toreadonly()}
        for name, each in arrays.items()
    }
    return execute(backend, prepare(OPS[op], fields)).fetched.popitem()[1].data


def worst_errors(backends, op, field):
    worst = [0.5] * len(backends)
    for start in range(0, 1 << 32, CHUNK):
        x = (np.arange(CHUNK, dtype=np.uint32) + np.uint32(start)).view(np.float32)
        right = apply(backends[0], op, field, x.astype(np.float64))
        rounded = right.astype(np.float32)
        for k, backend in enumerate(backends):
            got = apply(backend, op, field, x)
            differs = (got != rounded) & ~(np.isnan(got) & np.isnan(rounded))
            # Infinity counts as the power of two after the largest float32.
            wide, exact = (
                np.clip(a[differs].astype(float), -(2.0**128), 2.0**128) for a in (got, right)
            )
            binade = np.frexp(np.maximum(abs(exact), 2.0**-126))[1] - 1
            errors = np.nan_to_num(abs(wide - exact) / 2.0 ** (binade - 23), nan=np.inf)
            worst[k] = errors.max(initial=worst[k])
    return worst


@np.errstate(all="ignore")
def main():
    pool = BufferPool(1 << 28)
    backends = [open_cpu(Settings(narrow_arithmetic=each), pool) for each in ARITHMETICS]
    found = {case: worst_errors(backends, *case) for case in CASES}
    rows = [(f"`{op}` of `{x}`", *(f"{e:.3f}" for e in worst)) for (op, x), worst in found.items()]
    publish("every-float32", table(("Largest error, ULP", *(f"In {a}" for a in ARITHMETICS)), rows))
    return max(map(max, found.values())) > 1


if __name__ == "__main__":
    sys.exit(bool(main()))
