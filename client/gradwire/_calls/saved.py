"""The calls of saved data. With `caller`, an admin acts on that caller's names."""

import re
from typing import Any
from urllib.parse import quote, urlencode

from numpy.typing import NDArray

from .._core.errors import InvalidArgumentError, brief
from .._core.tensors import Tensor
from .._http.call import Call
from .._wire import msgpack_format
from .routes import KeptTensor, SavedVersion, read_array, read_spec, session_headers, with_lists

_UNSENDABLE = re.compile(r"[\x00-\x1f\x7f\\\ud800-\udfff]")


def check_name(name: Any) -> None:
    """Refuse what a library or a gateway might turn into another path. The server checks more."""
    if not isinstance(name, str):
        fault = "is not a string"
    elif _UNSENDABLE.search(name):
        fault = "has a backslash or a control character"
    elif {"", ".", ".."}.intersection(name.split("/")):
        fault = "is empty, or has a part between slashes that is empty, . or .."
    else:
        return
    raise InvalidArgumentError(f"the name {brief(name)} {fault}", "name")


def _query(**fields: str | None) -> str:
    given = {name: value for name, value in fields.items() if value is not None}
    return f"?{urlencode(given, errors='replace')}" if given else ""


def _path(name: str, caller: str | None) -> str:
    check_name(name)
    return f"/v1/data/{quote(name)}{_query(caller=caller)}"


def save(name: str, x: Tensor | KeptTensor, caller: str | None = None) -> Call[None]:
    path = _path(name, caller)
    if isinstance(x, Tensor):
        return Call("PUT", path, lambda _: None, msgpack_format.encode(x))
    body = msgpack_format.encode(x.reference)
    return Call("PUT", path, lambda _: None, body, session_headers(x.session), x)


def fetch(name: str, caller: str | None = None) -> Call[NDArray[Any]]:
    return Call("GET", _path(name, caller), read_array)


def version(client: Any, name: str) -> Call[SavedVersion]:
    def finish(reply: Any) -> SavedVersion:
        (entry,) = reply["data"]
        return SavedVersion(client, client.session, "", read_spec(entry), name, entry["modified"])

    check_name(name)
    return Call("GET", f"/v1/data{_query(name=name)}", finish)


def entries(caller: str | None = None) -> Call[list[dict[str, Any]]]:
    return Call("GET", f"/v1/data{_query(caller=caller)}", lambda reply: with_lists(reply["data"]))


def remove(name: str, caller: str | None = None) -> Call[None]:
    return Call("DELETE", _path(name, caller), lambda _: None)


def hand_over(caller: str, heir: str) -> Call[list[str]]:
    path = f"/v1/data{_query(caller=caller, to=heir)}"
    return Call("PATCH", path, lambda reply: list(reply["names"]))
