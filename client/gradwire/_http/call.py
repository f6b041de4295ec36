"""A request, and the function that turns its reply into a result."""

from collections.abc import Callable, Collection, Generator, Mapping
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from .._wire import Buffer
from .progress import Progress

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
    progress: Progress | None = None  # of a transfer that this is one piece of


# Yields calls, and is sent each one's result or thrown its error. Both kinds of client run it.
Work: TypeAlias = Generator[Call[Any], Any, T]
