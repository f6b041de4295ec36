"""`gradwire call`, whose flags for each op come from the server's catalogue."""

import argparse
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .._client import calls
from .._client.arguments import is_tensor
from .._client.tracing import OpCall
from .._core.errors import MalformedBodyError
from .._wire import json_format
from . import catalogue, connection, files

_EXAMPLES = """Flags are the op's tensors and attributes, as `gradwire ops OP` lists them:
`gradwire call logsumexp x.npy --axis 1 -o out.npy`,
`gradwire call logsumexp_grad x.npy --out-grad g.npy --axis 0,2`."""

_OWN_FLAGS = "--help", "--output", "--url"  # for a field with such a name, there is --field-url


def _value(text: str) -> Any:
    """Parse a flag's value as JSON, where a list needs no brackets. Other text stays a string."""
    text = {
        "True": "true",
        "False": "false",
        "inf": "Infinity",
        "-inf": "-Infinity",
        "nan": "NaN",
    }.get(text, text)
    try:
        return json_format.decode(
            (f"[{text}]" if "," in text and "[" not in text else text).encode()
        )
    except MalformedBodyError:
        return text


def _flags(entry: dict[str, Any]) -> list[str]:
    names = [entry["name"], *(name for name in entry["aliases"] if name.islower())]
    return list(dict.fromkeys(f"--{n}" for name in names for n in (name.replace("_", "-"), name)))


def _parser(op: dict[str, Any] | None) -> argparse.ArgumentParser:
    parser = connection.parser("call", "Apply an op to .npy or .json files.", _EXAMPLES)
    parser.add_argument("op", help="such as digamma or digamma_grad")
    parser.add_argument("file", nargs="?", type=Path, help="the tensor x, or else the first")
    parser.add_argument("-o", "--output", type=Path, help="default: JSON on standard output")

    def add(field: dict[str, Any], **options: Any) -> None:
        flags = [f"--field-{flag[2:]}" if flag in _OWN_FLAGS else flag for flag in _flags(field)]
        parser.add_argument(*flags, dest=f".{field['name']}", metavar="VALUE", **options)

    for each in op["inputs"] if op else ():
        add(each, type=Path)
    for each in op["attributes"] if op else ():
        switch: dict[str, Any] = {"nargs": "?", "const": True} if each["default"] is False else {}
        add(
            each,
            type=str if each["accepts"].startswith(("a string", "one of")) else _value,
            **switch,
        )
    return parser


def _attach_negatives(arguments: Sequence[str]) -> list[str]:
    """Join a value such as -1,-2 to its flag with "=", or argparse would read it as a flag."""
    joined: list[str] = []
    for argument in arguments:
        if joined and joined[-1].startswith("--") and re.match(r"-(\d|\.|[iI]nf)", argument):
            joined[-1] += f"={argument}"
        else:
            joined.append(argument)
    return joined


def main(arguments: Sequence[str]) -> int:
    arguments = _attach_negatives(arguments)
    options, _ = _parser(None).parse_known_args(arguments)
    with connection.connect(options) as remote:
        op = catalogue.find(remote.ops(), options.op)
        options = _parser(op).parse_intermixed_args(arguments)
        given = {name[1:]: value for name, value in vars(options).items() if name[0] == "."}
        if options.file and op["inputs"]:
            first = "x" if any(i["name"] == "x" for i in op["inputs"]) else op["inputs"][0]["name"]
            given[first] = given[first] or options.file
        if path := options.output:
            files.is_npy(path)
        inputs = [each for each in op["inputs"] if given[each["name"]]]
        tensors = {each["name"]: files.load(given[each["name"]], each["name"]) for each in inputs}
        unread = [i["name"] for i in inputs if i["reads"] == "shape" or i.get("unless") in tensors]
        names = (each["name"] for each in op["attributes"])
        attributes = {name: given[name] for name in names if given[name] is not None}
        if op.get("group") == "own":  # whose plain lists have a dtype that only the server knows
            attributes |= {k: tensors.pop(k) for k in list(tensors) if not is_tensor(tensors[k])}
        op_call = OpCall(op["name"], tensors, attributes, (), unread)
        results = remote._send(calls.apply(remote, op_call, lambda _, results: results))
    for name, result in results.items():  # out.npy becomes out.x_grad.npy and out.y_grad.npy
        named = path and path.with_suffix(f".{name}{path.suffix}")
        files.save(named if len(results) > 1 else path, result)
    return 0
