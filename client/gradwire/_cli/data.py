"""`gradwire data`, which lists, uploads, downloads and removes saved data."""

import argparse
from collections.abc import Callable, Sequence
from typing import Any

from .._array import saving
from .._array.evaluation import finish
from .._calls import saved
from .._client.sync_client import Client
from .._core.errors import InvalidArgumentError
from .._core.tensors import TensorSpec
from . import connection, inputs, outputs
from .terminal import print_table, printable

_FILES = """A file is .npy, .npz, CSV, TSV or JSON, or - for standard input. A colon chooses a
part of it: data.npz:x, table.csv:price,weight. Every key can read a name under shared/."""


def _row(entry: dict[str, Any]) -> list[Any]:
    contents = ("-", "-") if "error" in entry else (entry["dtype"], tuple(entry["shape"]))
    to_the_second = entry["modified"][: len("2000-01-01T00:00:00")].replace("T", " ")
    return [entry["name"], *contents, to_the_second, entry["maker"]]


def _list(remote: Client, options: argparse.Namespace) -> None:
    entries = remote._send(saved.entries(options.caller))
    print_table(["NAME", "DTYPE", "SHAPE", "MODIFIED (UTC)", "MAKER"], map(_row, entries))
    for entry in entries:
        if "error" in entry:
            print(printable(f"{entry['name']} cannot be used: {entry['error']}"))


def _upload(remote: Client, options: argparse.Namespace) -> None:
    x = inputs.from_options(options).load(options.file, options.name.rpartition("/")[2])
    if isinstance(x, TensorSpec):
        raise InvalidArgumentError(f"{options.file} has a shape, but no data")
    finish(remote, saving.save(remote, options.name, x, options.caller))


def _download(remote: Client, options: argparse.Namespace) -> None:
    path, format = outputs.from_options(options)
    if options.caller is None:
        x = finish(remote, saving.refer_to(remote, options.name)).numpy()
    else:  # a program cannot name another caller's data, so this cannot come in pieces
        x = remote._send(saved.fetch(options.name, options.caller))
    outputs.save(path, {options.name.rpartition("/")[2]: x}, format)


def _remove(remote: Client, options: argparse.Namespace) -> None:
    for call in [saved.remove(name, options.caller) for name in options.names]:
        remote._send(call)


def _hand_over(remote: Client, options: argparse.Namespace) -> None:
    for name in remote._send(saved.hand_over(options.old, options.new)):
        print(printable(name))


def _parser() -> argparse.ArgumentParser:
    parser = connection.parser("data", "List, upload, download and remove saved data.", _FILES)
    parser.set_defaults(action=_list)
    caller_help = "for admins: act on this caller's names"
    parser.add_argument("--caller", help=caller_help)
    actions = parser.add_subparsers(metavar="ACTION")

    def add(name: str, action: Callable[..., None], summary: str) -> argparse.ArgumentParser:
        added = connection.add_action(actions, name, action, summary)
        if action is not _hand_over:
            added.add_argument("--caller", default=argparse.SUPPRESS, help=caller_help)
        return added

    add("list", _list, "list your names and the shared ones (the default)")
    upload = add("upload", _upload, "save a file's tensor under a name")
    upload.add_argument("name")
    upload.add_argument("file")
    inputs.add_flags(upload)
    download = add("download", _download, "write a saved tensor to a file")
    download.add_argument("name")
    outputs.add_flags(download)
    add("remove", _remove, "remove names").add_argument("names", nargs="+", metavar="name")
    hand_over = add("hand-over", _hand_over, "for admins: give one caller's names to another")
    hand_over.add_argument("old", help="the caller who has them")
    hand_over.add_argument("new", help="the caller who gets them")
    return parser


def main(arguments: Sequence[str]) -> int:
    options = _parser().parse_args(inputs.hide_dashes(arguments))
    with connection.connect(options) as remote:
        options.action(remote, options)
    return 0
