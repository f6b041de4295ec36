"""`gradwire check`: whether a running server's results are within their bounds."""

import decimal
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from .. import array_api as xp
from .._array.devices import default_device
from .._array.jit import jit
from .._client.sync_client import Client
from .._core.dtypes import FLOAT64, FLOATS, DType
from . import connection, references


def ulps(got: NDArray[Any], right: NDArray[np.float64]) -> NDArray[np.float64]:
    if got.shape != right.shape:
        return np.array(np.inf)
    info = ml_dtypes.finfo(got.dtype)  # type: ignore[no-untyped-call]
    wide = got.astype(np.float64)
    with np.errstate(invalid="ignore"):
        binade = np.frexp(np.maximum(abs(right), float(info.smallest_normal)))[1] - 1
        error = np.nan_to_num(abs(wide - right) / 2.0 ** (binade - int(info.nmant)), nan=np.inf)
    return np.where((wide == right) | (np.isnan(wide) & np.isnan(right)), 0, error)


def _measure(remote: Client, case: references.Case, dtype: DType) -> list[tuple[str, float, bool]]:
    x = case.x.astype(dtype)
    out = getattr(remote, case.op)(x, **case.attributes)
    grad = getattr(remote, f"{case.op}_grad")
    x_grad = grad(x=x, out_grad=np.ones(case.out.shape, dtype), **case.attributes)
    errors = ulps(out, case.out), ulps(x_grad, case.x_grad)
    bounds = case.double if dtype == FLOAT64 else case.narrow
    return [
        (name, float(error.max()), bool(np.all(error <= bound)))
        for name, error, bound in zip((case.op, f"{case.op}_grad"), errors, bounds, strict=True)
    ]


def _measure_model(remote: Client, model: references.Model, dtype: DType) -> tuple[float, bool]:
    with default_device(remote):
        results = jit(model.compute)(*(xp.asarray(each.astype(dtype)) for each in model.arguments))
        pairs = zip(map(np.asarray, results), map(np.asarray, model.results), strict=True)
        error = max(float(ulps(*pair).max()) for pair in pairs)
    return error, error <= model.ulps


def main(arguments: Sequence[str]) -> int:
    parser = connection.parser("check", "Check a running server's results against known answers.")
    options = parser.parse_args(arguments)
    table: dict[str, dict[DType, tuple[float, bool]]] = defaultdict(dict)
    with connection.connect(options) as remote, decimal.localcontext(prec=references.PRECISION):
        info = remote.info()
        print(f"gradwire {info['version']} on {info['device']} at {remote.url}")
        print(
            "The largest error in ULP. A server compiles a dtype's kernels on first use.\n",
            flush=True,
        )
        for case in references.cases():
            for dtype in FLOATS:
                for name, error, within in _measure(remote, case, dtype):
                    worst, passing = table[name].get(dtype, (0.0, True))
                    table[name][dtype] = max(worst, error), passing and within
        for model in references.models():
            for dtype in model.dtypes:
                table[model.name][dtype] = _measure_model(remote, model, dtype)
    print(" " * 16 + "".join(f"{dtype.name:>13}" for dtype in FLOATS))
    for name, row in table.items():
        cells = {
            dtype: f"{error:.2g} {'ok' if within else 'FAIL'}"
            for dtype, (error, within) in row.items()
        }
        print(f"{name:16}" + "".join(f"{cells.get(dtype, ''):>13}" for dtype in FLOATS))
    failures = sum(not within for row in table.values() for _, within in row.values())
    print(f"\n{failures} results are out of bounds." if failures else "\nAll within bounds.")
    return int(failures > 0)
