"""The calls that show who uses a server, and that stop them."""

from typing import Any
from urllib.parse import quote, urlencode

from .._core.errors import InvalidArgumentError, brief
from .._http.call import Call
from .routes import with_lists

CALLERS: Call[list[dict[str, Any]]] = Call(
    "GET", "/v1/usage", lambda reply: with_lists(reply["callers"])
)


def stop(request_id: str) -> Call[None]:
    if {"", ".", ".."}.intersection(request_id.split("/")):  # which would lead to another route
        raise InvalidArgumentError(f"{brief(request_id)} is not the id of a request")
    return Call("DELETE", f"/v1/calls/{quote(request_id, '', errors='replace')}", lambda _: None)


def free(caller: str) -> Call[None]:
    if not caller:
        raise InvalidArgumentError("the caller's name is empty")
    query = urlencode({"caller": caller}, errors="replace")
    return Call("DELETE", f"/v1/tensors?{query}", lambda _: None)
