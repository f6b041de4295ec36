"""The ops that the tests of UM-Bridge call."""

import numpy as np

import gradwire
import gradwire.array_api as xp


@gradwire.op(example={"a": [[1, 2, 3], [4, 5, 6]], "x": [1, 2, 3], "rate": 0.5})
def mixed(a, x, rate, *, scale: float = 1.0):
    return {"rows": scale * (a @ (x * x)), "total": rate * xp.sum(a), "top": xp.argmax(x)}


@gradwire.op(example={"x": [1.0, 2.0]})
def logarithm(x):
    return xp.log(x)


@gradwire.op(example={"x": np.float32([1, 2]), "ids": np.int32([0]), "mask": [True], "copies": 2})
def picked(x, ids, mask, *, copies: int):
    return xp.concat([xp.where(mask, x[ids], 0)] * copies)


@gradwire.op(example={"x": [1.0, 2.0]})
def where_largest(x):
    return xp.argmax(x)


@gradwire.op
def unsized(x):
    return x


@gradwire.op(example={"x": [1.0]})
def imaginary(x):
    return x * 1j
