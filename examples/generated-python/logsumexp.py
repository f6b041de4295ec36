"""logsumexp, its gradient and a program, through a client made by openapi-python-client."""

import os
import sys

from gradwire_client import Client
from gradwire_client.api.logsumexp import logsumexp_forward, logsumexp_grad
from gradwire_client.api.programs import run
from gradwire_client.models import LogsumexpGradRequest, LogsumexpRequest, Problem, Program


def checked(reply):
    if isinstance(reply, Problem):
        sys.exit(f"{reply.status}: {reply.detail}")
    return reply


key = os.getenv("GRADWIRE_API_KEY")
client = Client(
    os.getenv("GRADWIRE_URL") or "http://localhost:8000",
    headers={"Authorization": f"Bearer {key}"} if key else {},
)
x = [[1, 2, 3], [4, 6, 8]]

forward = checked(logsumexp_forward.sync(client=client, body=LogsumexpRequest(x=x, axis=1)))
print("out", *forward.out.data)

request = LogsumexpGradRequest(x=x, out_grad=[1, 2], axis=1)
print("x_grad", *checked(logsumexp_grad.sync(client=client, body=request)).x_grad.data)

program = Program.from_dict(
    {
        "inputs": {"w": x},
        "steps": [
            {"op": "logsumexp", "inputs": {"x": "w"}, "attrs": {"axis": 1}, "out": "rows"},
            {"op": "mean", "inputs": {"x": "rows"}, "out": "loss"},
        ],
        "loss": "loss",
        "fetch": ["w@GRAD"],
    }
)
print("w@GRAD", *checked(run.sync(client=client, body=program)).outputs["w@GRAD"].data)
