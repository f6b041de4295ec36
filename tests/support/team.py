"""A server with several keys, and plain HTTP calls to it."""

from contextlib import contextmanager

import httpx
import ml_dtypes  # noqa: F401  # for the dtype name bfloat16
import msgpack
import numpy as np

from support.callers import MSGPACK, bearer
from support.forked import serve

KEYS = "ann:a\nbob:b\nops:o admin\nscraper:s metrics\nu\n"
ENDLESS = {
    "steps": [
        {
            "op": "while_loop",
            "inputs": {"init": [1.0]},
            "cond": {
                "inputs": ["x"],
                "steps": [{"op": "greater", "inputs": {"x": "x", "y": 0}, "out": "more"}],
                "outputs": ["more"],
            },
            "body": {
                "inputs": ["x"],
                "steps": [{"op": "sqrt", "inputs": {"x": "x"}, "out": "y"}],
                "outputs": ["y"],
            },
            "out": ["end"],
        }
    ],
    "fetch": ["end"],
}


class Member(httpx.Client):
    """One key's calls, in msgpack."""

    def __init__(self, server, key=None):
        headers = {**MSGPACK, "accept": "application/msgpack", **(bearer(key) if key else {})}
        super().__init__(
            base_url=server.url, headers=headers, timeout=60, trust_env=False, verify=False
        )

    def call(self, method, path, body=None, **query):
        """The reply's document or, for an error, its problem."""
        content = None if body is None else msgpack.packb(body, default=_tensor)
        reply = self.request(method, path, content=content, params=query or None)
        if reply.is_error:
            return reply.json()
        return msgpack.unpackb(reply.content) if reply.content else {}

    def keep(self, x):
        return {"id": self.call("POST", "/v1/tensors", x)["id"]}

    def save(self, name, x, **query):
        return self.call("PUT", f"/v1/data/{name}", x, **query)

    def load(self, name, **query):
        return array_of(self.call("GET", f"/v1/data/{name}", **query))

    def fetch(self, kept):
        return array_of(self.call("GET", f"/v1/tensors/{kept['id']}"))

    def names(self, **query):
        return [each["name"] for each in self.call("GET", "/v1/data", **query)["data"]]

    def total(self, x):
        return array_of(self.call("POST", "/v1/ops/sum/forward", {"x": x}).get("out"))

    def usage(self):
        return {each["name"]: each for each in self.call("GET", "/v1/usage")["callers"]}


def _tensor(x):
    return {"dtype": x.dtype.name, "shape": x.shape, "data": x.tobytes()}


def array_of(tensor):
    assert "data" in (tensor or ()), tensor
    return np.frombuffer(tensor["data"], tensor["dtype"]).reshape(tensor["shape"])


@contextmanager
def serve_team(folder, *flags, start=serve, **variables):
    """Its data is in folder/data, and its keys are KEYS."""
    (folder / "keys").write_text(KEYS)
    places = f"--api-keys-file={folder / 'keys'}", f"--data-dir={folder / 'data'}"
    with start(*places, *flags, **variables) as server:
        yield server
        assert "Traceback" not in server.log


@contextmanager
def members(server, keys):
    """One for each letter."""
    found = [Member(server, key) for key in keys]
    try:
        yield found
    finally:
        for each in found:
            each.close()
