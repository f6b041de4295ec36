"""`map`: one op over many inputs, with a limit on the calls that run at once."""

import asyncio
import operator
from collections.abc import Callable, Iterable, Mapping
from concurrent import futures
from contextlib import closing
from contextvars import copy_context
from typing import Any, TypeAlias

from numpy.typing import ArrayLike

from .._array.array import compute
from .._array.tracing import is_tracing
from .._core.errors import InvalidArgumentError, UnknownOpError, brief
from .methods import Methods
from .snapshots import snapshot_tree

Inputs: TypeAlias = Iterable[ArrayLike | Mapping[str, Any]]

CONCURRENCY = 8


def has_method(op: str) -> bool:
    return isinstance(op, str) and not op.startswith("_") and hasattr(Methods, op)


def _computed(result: Any) -> Any:
    """An op on an Array is only recorded, and a map is for running many at once."""
    return result if is_tracing() else compute(result)


def caller(
    client: Any, op: str, attributes: dict[str, Any], catalogue: list[dict[str, Any]]
) -> Callable[[Any], Any]:
    """The server's catalogue is needed only for an op that has no method."""
    if has_method(op):
        method = getattr(client, op)
        return lambda x: _computed(
            method(**x, **attributes) if isinstance(x, Mapping) else method(x, **attributes)
        )
    for entry in (each for forward in catalogue for each in (forward, forward["grad"]) if each):
        if entry["name"] == op and entry["inputs"]:
            first = entry["inputs"][0]["name"]
            return lambda x: _computed(
                client.call(op, **(x if isinstance(x, Mapping) else {first: x}), **attributes)
            )
    raise UnknownOpError(f"{brief(op)} is not the name of an op, such as 'digamma'", "op")


class _Batch:
    """The running calls, as thread or asyncio futures, and the results so far."""

    def __init__(self, inputs: Inputs, concurrency: int, progress: bool) -> None:
        if not hasattr(concurrency, "__index__") or concurrency < 1:
            detail = f"concurrency is {brief(concurrency)}; it must be an integer, at least 1"
            raise InvalidArgumentError(detail, "concurrency")
        self._inputs, self._concurrency = iter(inputs), concurrency
        self.running: dict[Any, int] = {}
        self.results: list[Any] = []
        self._bar = None
        if progress:
            from tqdm.auto import tqdm  # slow to import

            self._bar = tqdm(total=operator.length_hint(inputs) or None, unit="call")

    def fill(self, start: Callable[[Any], Any]) -> bool:
        """Start calls up to the limit. Gives whether any call is running."""
        # zip reads the range first, so it reads no input beyond the free slots.
        for _, x in zip(range(self._concurrency - len(self.running)), self._inputs, strict=False):
            self.running[start(x)] = len(self.results)
            self.results.append(None)
        return bool(self.running)

    def collect(self, done: Iterable[Any]) -> None:
        for call in sorted(done, key=self.running.__getitem__):
            index = self.running.pop(call)
            if error := call.exception():
                error.add_note(f"It came from input {index} of the map.")
            self.results[index] = call.result()
            if self._bar is not None:
                self._bar.update()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


def in_threads(
    call: Callable[[Any], Any], inputs: Inputs, concurrency: int, progress: bool, copies: bool
) -> list[Any]:
    def start(x: Any) -> futures.Future[Any]:
        return pool.submit(copy_context().run, call, snapshot_tree(x) if copies else x)

    # Threads cannot be cancelled, so the pool waits for them: no call outlives the map.
    with (
        closing(_Batch(inputs, concurrency, progress)) as batch,
        futures.ThreadPoolExecutor(concurrency, "gradwire-map") as pool,
    ):
        while batch.fill(start):
            batch.collect(futures.wait(batch.running, return_when=futures.FIRST_COMPLETED).done)
    return batch.results


async def in_tasks(
    call: Callable[[Any], Any], inputs: Inputs, concurrency: int, progress: bool
) -> list[Any]:
    with closing(_Batch(inputs, concurrency, progress)) as batch:
        try:
            while batch.fill(lambda x: asyncio.ensure_future(call(x))):
                done, _ = await asyncio.wait(batch.running, return_when=asyncio.FIRST_COMPLETED)
                batch.collect(done)
        finally:
            for task in batch.running:
                task.cancel()
            await asyncio.gather(*batch.running, return_exceptions=True)
    return batch.results
