"""The ops that test_serving.py calls."""

import threading
import time
from pathlib import Path
from typing import Literal

import numpy as np

import gradwire
import gradwire.array_api as xp

WEIGHTS = np.array([1.0, 10.0, 100.0])
print("this must not be taken for the server's URL")


@gradwire.op(example={"alpha": [1, 2], "p": [[0.3, 0.7]]})
def dirichlet_nll(alpha, p, *, scale: float = 1.0):
    """The <b>negative</b> log-likelihood.

    <img src="http://127.0.0.1:9/a"> ![b](http://127.0.0.1:9/b) </script> **c**
    """
    norm = xp.special.gammaln(xp.sum(alpha)) - xp.sum(xp.special.gammaln(alpha))
    return -scale * xp.mean(norm + xp.sum((alpha - 1) * xp.log(p), axis=-1))


@gradwire.op
def moments(x):
    return {"mean": xp.mean(x, axis=-1), "squares": xp.sum(x * x, axis=-1), "top": xp.argmax(x)}


@gradwire.op(example={"x": [1, 2, 3], "ids": [0, 2], "mask": [True, False]})
def picked(x, ids, mask, shift=0.0):
    return xp.where(mask, (x * WEIGHTS)[ids], 0) + shift


@gradwire.op(example={"x": [1.0]})
def attributes(
    x,
    *,
    count: int = 1,
    flag=False,
    top: float = float("inf"),
    text: str = "",
    mode: Literal["a", "b"] = "a",
    axes: tuple[int, ...] | None = None,
):
    described = [count, flag, top, len(text), "ab".index(mode), -1 if axes is None else sum(axes)]
    return xp.asarray([float(each) for each in described]) * x


@gradwire.op(example={"A": [[2.0]], "url": [1.0]})
def solved(A, url):
    return xp.linalg.solve(A, url)


@gradwire.op
def solved_and_doubled(A, url):
    return {"solved": xp.linalg.solve(A, url), "doubled": 2 * url}


@gradwire.op(example={"wrt": [1.0], "y": [2.0]})
def clashing(wrt, y, *, of: float = 1.0):
    return of * wrt * y * y


@gradwire.op(example={"x": [1.0]})
def total_jacobian(x):
    return {"x_grad": -x}


@gradwire.op(example={"rate": 0.1})
def compound(rate, *, years: int = 10, unrolled: bool = False):
    total = xp.ones_like(rate)
    for _ in range(years * unrolled):
        total = total * (1 + rate)
    return gradwire.scan(lambda t, _: (t * (1 + rate), None), total, length=years * (1 - unrolled))[
        0
    ]


@gradwire.op(example={"x": [1.0]})
def where_largest(x):
    return xp.argmax(x)


@gradwire.op(example={"x": [[1.0, 2.0]], "axis": 1})
def total(x, *, axis: int | None = None):
    return xp.sum(x, axis=axis)


@gradwire.op
def parts(x):
    return {"head": x[:2], "strided": x[::128], "tail": x[9000:], "ends": xp.stack([x[0], x[-1]])}


@gradwire.op
def faulty(x, *, how: str):
    if how == "unpack":
        _rows, _columns = x.shape
    if how == "file":
        Path("/no/such/secret").read_text()
    if how == "read":
        float(xp.exp(xp.asarray(1.0)))
    if how == "exit":
        raise SystemExit
    return x if how != "branch" or x[0] > 0 else -x


@gradwire.op
def noted(x, *, log: str, seconds: float = 0):
    with Path(log).open("a") as file:
        print(threading.current_thread().name, file=file)
    time.sleep(seconds)
    return x * 2
