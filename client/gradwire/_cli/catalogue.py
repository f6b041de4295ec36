"""`gradwire ops`, which lists a server's ops or describes one."""

import json
from collections.abc import Sequence
from typing import Any

from .._calls import routes
from .._client.sync_client import Client
from .._core.errors import UnknownOpError, brief
from .._core.fields import nearest
from . import connection


def find(remote: Client, name: str) -> dict[str, Any]:
    """The catalogue's entry for an op or one of its derivatives."""
    ops: list[dict[str, Any]] = remote.ops()
    entries = [entry for op in ops for entry in (op, op["grad"]) if entry]
    for entry in entries:
        if name == entry["name"] or name in entry["aliases"]:
            return entry
    if name.endswith(("_value_and_grad", "_jacobian", "_hessian", "_hvp")):
        described: dict[str, Any] = remote._send(routes.describe(name))
        return described
    raise UnknownOpError(f"unknown op {brief(name)}. {nearest(name, [op['name'] for op in ops])}")


def _signature(op: dict[str, Any]) -> str:
    attributes = [
        each["name"] + ("" if each["required"] else f"={json.dumps(each['default'])}")
        for each in op["attributes"]
    ]
    return f"{op['name']}({', '.join([each['name'] for each in op['inputs']] + attributes)})"


def main(arguments: Sequence[str]) -> int:
    parser = connection.parser("ops", "List a server's ops, or describe one.")
    parser.add_argument("op", nargs="?")
    options = parser.parse_args(arguments)
    with connection.connect(options) as remote:
        if options.op is None:
            for op in remote.ops():
                print(f"{_signature(op)}\n    {op['summary']}")
            return 0
        op = find(remote, options.op)
    print(f"{_signature(op)}\n\n{op['summary']}\n{op['formula']}\n")
    for each in op["inputs"] + op["attributes"]:
        print(f"  {each['name']:<15}{each['description']}")
    print(f"\ndtypes: {', '.join(op['dtypes'])}\nexample: {json.dumps(op['example'])}")
    return 0
