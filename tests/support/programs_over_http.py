"""/v1/run on NumPy arrays, for programs that tracing does not write."""

import msgpack
import numpy as np

from support.callers import MSGPACK


def step(op, out, attrs=None, **inputs):
    return {"op": op, "inputs": inputs, "out": out, "attrs": attrs}


def post_program(http, arrays, steps, **fields):
    inputs = {
        name: {"dtype": each.dtype.name, "shape": each.shape, "data": each.tobytes()}
        for name, each in arrays.items()
    }
    body = msgpack.packb({"inputs": inputs, "steps": steps, **fields})
    return http.post("/v1/run", content=body, headers=MSGPACK)


def fetched(reply):
    assert reply.status_code == 200, reply.text
    return {
        name: np.frombuffer(each["data"], each["dtype"]).reshape(each["shape"])
        for name, each in msgpack.unpackb(reply.content)["outputs"].items()
    }
