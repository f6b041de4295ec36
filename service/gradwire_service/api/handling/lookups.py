"""Finding the kept and saved tensors that a request names.

Parsing never waits for the disk. It stops at a tensor that may be there, and starts again once
that has been looked for.
"""

from gradwire._core import TooLargeError

from ...runtime.store.cache import Kept
from ..service import Service

_MOST_NAMES = 256


class NotLookedUp(Exception):
    def __init__(self, name: str | None, field: str) -> None:
        """With no name, it is a kept tensor."""
        self.name, self.field = name, field


class Lookups:
    def __init__(self, service: Service) -> None:
        self._service = service
        self.owner = self.whose_names = ""  # an admin may mean another caller's names
        self._saved: dict[str, Kept] = {}
        self._has_looked_on_disk = False

    def find(self, key: str, text: str, field: str) -> Kept:
        if key == "name":
            if text not in self._saved:
                raise NotLookedUp(text, field)
            return self._saved[text]
        if kept := self._service.store.find(self.owner, text):
            return kept
        if self._has_looked_on_disk:
            raise self._service.store.missing(self.owner, text, field)
        raise NotLookedUp(None, field)

    async def look_up(self, name: str | None, field: str) -> None:
        store = self._service.store
        if name is None:
            await store.look_on_disk(self.owner)
            self._has_looked_on_disk = True
        elif len(self._saved) == _MOST_NAMES:
            raise TooLargeError(f"a call may name at most {_MOST_NAMES} saved tensors", field)
        else:
            file = await self._service.saved.open(self.whose_names, name, field)
            self._saved[name] = store.cache.copy_of(file, self.owner, name)

    def close(self) -> None:
        self._service.store.cache.release(self._saved.values())
