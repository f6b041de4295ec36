"""The kept tensors that a client owns, and the calls that renew and free them."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from queue import SimpleQueue
from typing import Any
from urllib.parse import quote

from .call import Call
from .collected import CollectedQueue

_IDS_PER_REQUEST = 100  # a URL of 2.5 kB, which any gateway takes


def delete(session: str, ids: str) -> Call[None]:
    path = f"/v1/tensors/{quote(ids, safe=',')}"
    return Call("DELETE", path, lambda _: None, (), {"x-session-id": session}, urgent=True)


def _renew(session: str, ids: str) -> Call[None]:
    path = f"/v1/tensors/{quote(ids, safe=',')}/renew"
    return Call("POST", path, lambda _: None, (), {"x-session-id": session})


def _in_batches(
    make: Callable[[str, str], Call[None]], tensors: Iterable[tuple[str, str]]
) -> list[Call[None]]:
    by_session: dict[str, list[str]] = defaultdict(list)
    for session, id in tensors:
        by_session[session].append(id)
    return [
        make(session, ",".join(ids[at : at + _IDS_PER_REQUEST]))
        for session, ids in by_session.items()
        for at in range(0, len(ids), _IDS_PER_REQUEST)
    ]


class DeletionQueue:
    """The deletions that one client owes in one process. Each new one puts an item in `wake`."""

    def __init__(self, wake: SimpleQueue[object]) -> None:
        self._wake = wake
        self._collected = CollectedQueue[tuple[str, str]](wake)  # of sessions and ids
        self._calls: deque[Call[None]] = deque()

    @property
    def pending(self) -> bool:
        return bool(self._collected or self._calls)

    def watch(self, holder: object, session: str, id: str) -> None:
        """Keep the tensor `id` on the server until `holder` is collected."""
        self._collected.watch(holder, (session, id))

    def abandon(self, call: Call[Any]) -> None:
        """Free whatever `call` keeps, by its idempotency key, since its caller will get no ids."""
        if call.method == "POST" and "idempotency-key" in call.headers:
            self._calls.append(Call("DELETE", "/v1/tensors", lambda _: None, (), call.headers))
            self._wake.put(None)

    def drop_all(self) -> None:
        self._collected.drop_all()

    def renewals(self) -> list[Call[None]]:
        """The calls that put off the expiry of every watched tensor. Any thread may ask."""
        return _in_batches(_renew, self._collected.watched())

    def last_calls(self) -> list[Call[None]]:
        """The calls that free everything, collected or not. Any thread may ask."""
        return [*self._calls.copy(), *_in_batches(delete, self._collected.watched())]

    @contextmanager
    def next_call(self) -> Iterator[Call[None]]:
        """The next deletion, which stays queued if it is interrupted. Use it under a lock."""
        if not self._calls:
            oldest = self._collected.peek(_IDS_PER_REQUEST)
            self._calls += _in_batches(delete, oldest)
            for _ in oldest:
                self._collected.pop()
        try:
            yield self._calls[0]
        except Exception:
            self._calls.popleft()  # give up; the server will expire the tensors
            raise
        self._calls.popleft()
