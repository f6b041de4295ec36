"""The kept tensors that a client owns, and the calls that renew and free them."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from queue import SimpleQueue
from typing import Any
from urllib.parse import quote

from .call import Call
from .collected import CollectedQueue

_IDS_PER_REQUEST = 100  # a URL of 2.5 kB, which any gateway takes


def delete(session: str, ids: str) -> Call[None]:
    path = f"/v1/tensors/{quote(ids, safe=',')}"
    return Call("DELETE", path, lambda _: None, (), {"x-session-id": session})


def _renew(session: str, ids: str) -> Call[None]:
    path = f"/v1/tensors/{quote(ids, safe=',')}/renew"
    return Call("POST", path, lambda _: None, (), {"x-session-id": session})


def delete_results(call: Call[Any]) -> Call[None]:
    """Delete the results of `call` by its idempotency key, for when no reply gave their ids."""
    return Call("DELETE", "/v1/tensors", lambda _: None, (), call.headers)


class _Lease:
    """A kept tensor is freed when its lease is garbage collected."""


class DeletionQueue:
    """The deletions that one client owes in one process. Each new one puts an item in `wake`."""

    def __init__(self, session: str, wake: SimpleQueue[object]) -> None:
        self._session, self._wake = session, wake
        self._collected = CollectedQueue[str](wake)
        self._calls: deque[Call[None]] = deque()

    @property
    def pending(self) -> bool:
        return bool(self._collected or self._calls)

    def lease(self, id: str) -> object:
        """An object that keeps the tensor `id` on the server for as long as it is referenced."""
        lease = _Lease()
        self._collected.watch(lease, id)
        return lease

    def abandon(self, call: Call[Any]) -> None:
        """Free whatever `call` keeps, since its caller will get no handles."""
        if "idempotency-key" in call.headers:
            self._calls.append(delete_results(call))
            self._wake.put(None)

    def drop_all(self) -> None:
        self._collected.drop_all()

    def _batches(self) -> list[str]:
        ids, size = self._collected.watched(), _IDS_PER_REQUEST
        return [",".join(ids[at : at + size]) for at in range(0, len(ids), size)]

    def renewals(self) -> list[Call[None]]:
        """The calls that put off the expiry of every leased tensor. Any thread may ask."""
        return [_renew(self._session, ids) for ids in self._batches()]

    def last_calls(self) -> list[Call[None]]:
        """The calls that free everything, leased or not. Any thread may ask."""
        return [*self._calls.copy(), *(delete(self._session, ids) for ids in self._batches())]

    @contextmanager
    def next_call(self) -> Iterator[Call[None]]:
        """The next deletion, which stays queued if it is interrupted. Use it under a lock."""
        if not self._calls:
            ids = self._collected.peek(_IDS_PER_REQUEST)
            self._calls.append(delete(self._session, ",".join(ids)))
            for _ in ids:
                self._collected.pop()
        try:
            yield self._calls[0]
        except Exception:
            self._calls.popleft()  # give up; the server will expire the tensors
            raise
        self._calls.popleft()
