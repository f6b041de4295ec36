"""Calls a second to a model with 64 MB of weights as its callers grow in number, beside PyTriton.

Each caller is a connection of wrk's, which sends one row of float32 and waits for the reply.
Exits with 1 if a target is missed.
"""

import json
import sys

import httpx
import msgpack
import numpy as np
from numpy.testing import assert_allclose

from benchmarks.calls import wrk
from benchmarks.calls.peers.crowd_weights import WIDTH, energy
from benchmarks.calls.processes import PEERS, in_isolation, triton_running
from benchmarks.figures import at_least, digits
from benchmarks.page import publish, table
from support.servers import serve, wait_for

CALLERS, ROUTES = (1, 8, 64, 128), ("forward", "value_and_grad")
SECONDS, LEAST_GAIN = 4, 4
X = np.random.default_rng(1).standard_normal((1, WIDTH), np.float32)


def rates(url, body, headers, read, route):
    """`read` takes the reply, and gives the data of its results."""
    reply = httpx.post(url, content=body, headers=headers, timeout=60, trust_env=False)
    expected = energy(X, route != "forward").values()
    for found, right in zip(read(reply.raise_for_status()), expected, strict=True):
        assert_allclose(np.frombuffer(found, np.float32), right.ravel(), 1e-3, 1e-4)
    wrk.post(url, body, headers, max(CALLERS), SECONDS)  # for the server to compile
    return [wrk.post(url, body, headers, count, SECONDS).calls_per_second for count in CALLERS]


def gradwire_rates():
    x = {"dtype": "float32", "shape": X.shape, "data": X.tobytes()}
    bodies = {
        "forward": {"x": x},
        "value_and_grad": {
            "x": x,
            "out_grad": {"dtype": "float32", "shape": [1], "data": np.float32(1).tobytes()},
        },
    }
    headers = {"Content-Type": "application/msgpack", "Accept": "application/msgpack"}

    def read(reply):
        return [each["data"] for each in msgpack.unpackb(reply.content).values()]

    with serve(f"--ops={PEERS / 'crowd_op.py'}") as server:
        for route in ROUTES:
            url = f"{server.url}/v1/ops/energy/{route}"
            yield rates(url, msgpack.packb(bodies[route]), headers, read, route)


def pytriton_rates():
    tensor = {"name": "x", "shape": X.shape, "datatype": "FP32"}
    inputs = [tensor | {"parameters": {"binary_data_size": X.nbytes}}]
    text = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}}).encode()
    headers = {"Inference-Header-Content-Length": str(len(text))}

    def read(reply):
        start, found = int(reply.headers["Inference-Header-Content-Length"]), {}
        for each in json.loads(reply.content[:start])["outputs"]:
            end = start + each["parameters"]["binary_data_size"]
            found[each["name"]], start = reply.content[start:end], end
        return [found[name] for name in sorted(found)]

    with triton_running("crowd_pytriton.py", 1) as (port,):
        for route in ROUTES:
            model = f"http://127.0.0.1:{port}/v2/models/{route}"
            wait_for(lambda: httpx.get(f"{model}/ready", trust_env=False).is_success)  # noqa: B023
            yield rates(f"{model}/infer", text + X.tobytes(), headers, read, route)


def main():
    rows = []
    for route, own, peer in zip(ROUTES, [*gradwire_rates()], [*pytriton_rates()], strict=True):
        one, _, many, most = own
        gains = at_least(LEAST_GAIN, many / one), at_least(1, most / many)
        rows.append([f"`{route}`", *map(digits, own), *gains])
        rows.append(
            [
                "That on PyTriton",
                *map(digits, peer),
                *(f"{x:.2f}" for x in (peer[2] / peer[0], peer[3] / peer[2])),
            ]
        )
    rows.append(["target", *[""] * len(CALLERS), LEAST_GAIN, 1])
    markdown = table(["Callers", *CALLERS, "64 over 1", "128 over 64"], rows)
    publish("crowds", markdown)
    return int("(miss)" in markdown)


if __name__ == "__main__":
    sys.exit(in_isolation(main))
