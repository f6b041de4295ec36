"""`gradwire call`, whose flags for each op come from the server's catalogue."""

import argparse
from collections.abc import Callable, Sequence
from typing import Any

from .._calls import routes
from .._calls.arguments import OpCall, is_tensor
from .._core.errors import MalformedBodyError
from .._wire import json_format
from . import catalogue, connection, inputs, outputs

_EXAMPLES = """Flags are the op's tensors and attributes, as `gradwire ops OP` lists them:
`gradwire call logsumexp x.npy --axis 1 -o out.npy`,
`gradwire call logsumexp_grad x.npy --out-grad g.npy --axis 0,2`.
A tensor is a .npy, .npz, CSV, TSV or JSON file, a saved reply, or - for standard input.
A colon chooses a part of it: data.npz:x, reply.json:x_grad, table.csv:price,weight."""

# For a field with such a name, there is --field-url.
_OWN_FLAGS = "csv-decimal", "csv-labels", "csv-skip", "help", "output", "output-format", "url"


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


def _reader(accepts: str) -> Callable[[str], Any]:
    if accepts.startswith("an input's name"):
        return lambda text: text.split(",")
    return str if accepts.startswith(("a string", "one of")) else _value


def _flags(entry: dict[str, Any]) -> list[str]:
    names = [entry["name"], *(name for name in entry["aliases"] if name.islower())]
    return list(dict.fromkeys(f"--{n}" for name in names for n in (name.replace("_", "-"), name)))


def _parser(op: dict[str, Any] | None) -> argparse.ArgumentParser:
    parser = connection.parser("call", "Apply an op to tensors in files.", _EXAMPLES)
    parser.add_argument("op", help="such as digamma or digamma_grad")
    parser.add_argument("file", nargs="?", help="the tensor x, or else the first")
    outputs.add_flags(parser)
    inputs.add_flags(parser)

    def add(field: dict[str, Any], **options: Any) -> None:
        flags = [
            f"--field-{flag[2:]}" if flag[2:] in _OWN_FLAGS else flag for flag in _flags(field)
        ]
        parser.add_argument(*flags, dest=f".{field['name']}", metavar="VALUE", **options)

    for each in op["inputs"] if op else ():
        add(each)
    for each in op["attributes"] if op else ():
        switch: dict[str, Any] = {"nargs": "?", "const": True} if each["default"] is False else {}
        add(each, type=_reader(each["accepts"]), **switch)
    return parser


def _load(op: dict[str, Any], options: argparse.Namespace) -> dict[str, Any]:
    """The op's tensors. A file that has x under that name also gives any others that it names."""
    files = inputs.from_options(options)
    sources = {each["name"]: getattr(options, f".{each['name']}") for each in op["inputs"]}
    if options.file and sources:
        first = "x" if "x" in sources else next(iter(sources))
        names = [] if sources[first] else files.names(options.file)
        for name in sources.keys() & (names if first in names else [first]):
            sources[name] = sources[name] or options.file
    return {name: files.load(source, name) for name, source in sources.items() if source}


def main(arguments: Sequence[str]) -> int:
    arguments = inputs.hide_dashes(arguments)
    options, _ = _parser(None).parse_known_args(arguments)
    with connection.connect(options) as remote:
        op = catalogue.find(remote, options.op)
        options = _parser(op).parse_intermixed_args(arguments)
        given = {name[1:]: value for name, value in vars(options).items() if name[0] == "."}
        path, format = outputs.from_options(options)
        tensors = _load(op, options)
        sent = [each for each in op["inputs"] if each["name"] in tensors]
        unread = [i["name"] for i in sent if i["reads"] == "shape" or i.get("unless") in tensors]
        names = (each["name"] for each in op["attributes"])
        attributes = {name: given[name] for name in names if given[name] is not None}
        if op["group"] == "own":  # whose plain lists have a dtype that only the server knows
            attributes |= {k: tensors.pop(k) for k in list(tensors) if not is_tensor(tensors[k])}
        op_call = OpCall(op["name"], tensors, attributes, (), unread)
        results = remote._send(routes.apply(op_call, lambda _, results: results))
    outputs.save(path, results, format)
    return 0
