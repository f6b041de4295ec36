"""A request, and the function that turns its reply into a result."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, Generic, NamedTuple, TypeVar

from .._wire import Buffer

T = TypeVar("T")


class Call(NamedTuple, Generic[T]):
    method: str
    path: str
    finish: Callable[[Any], T]  # takes the decoded reply
    body: Collection[Buffer] = ()
    headers: Mapping[str, str] = {}
    holds: object = None  # kept tensors that must outlive the call
    # It goes ahead of pending deletions, which the background thread then sends in batches.
    urgent: bool = False
