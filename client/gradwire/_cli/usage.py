"""`gradwire usage`, which shows who uses what, stops a call, or frees a caller's tensors."""

import argparse
from collections.abc import Sequence

from .._calls import usage
from .._client.sync_client import Client
from . import connection
from .terminal import in_units, print_table


def _show(remote: Client, _: argparse.Namespace) -> None:
    callers = remote._send(usage.CALLERS)
    totals = [
        [
            each["name"],
            in_units(each["kept_bytes"]),
            in_units(each["saved_bytes"]),
            f"{each['compute_seconds']:.1f} s",
            len(each["running"]),
        ]
        for each in callers
    ]
    print_table(["CALLER", "KEPT", "SAVED", "COMPUTE", "RUNNING"], totals)
    calls = [
        [call["request_id"], each["name"], call["op"], f"{call['seconds']:.1f} s"]
        for each in callers
        for call in each["running"]
    ]
    if calls:
        print()
        print_table(["REQUEST", "CALLER", "OP", "TIME"], calls)


def _stop(remote: Client, options: argparse.Namespace) -> None:
    remote._send(usage.stop(options.request))


def _free(remote: Client, options: argparse.Namespace) -> None:
    remote._send(usage.free(options.caller))


def main(arguments: Sequence[str]) -> int:
    parser = connection.parser(
        "usage",
        "Show who uses a server, stop a call, or free a caller's tensors.",
        "An admin's key reaches every caller, and any other key only itself.",
    )
    parser.set_defaults(action=_show)
    actions = parser.add_subparsers(metavar="ACTION")
    connection.add_action(actions, "show", _show, "list callers and their calls (the default)")
    stop = connection.add_action(actions, "stop", _stop, "stop a running call")
    stop.add_argument("request", help="its id, as `gradwire usage` shows it")
    free = connection.add_action(actions, "free", _free, "free kept tensors, but no saved data")
    free.add_argument("caller")
    options = parser.parse_args(arguments)
    with connection.connect(options) as remote:
        options.action(remote, options)
    return 0
