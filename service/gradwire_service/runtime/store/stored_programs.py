"""The texts of the programs that callers have stored. It is a cache, so any may be dropped."""

from typing import NamedTuple

from gradwire._core import TooLargeError, UnknownProgramError, brief

from ...compiler.cache import Cache

_ENTRY_BYTES = 512


class OwnPrograms(NamedTuple):
    """One caller's part of the cache."""

    cache: Cache
    owner: str

    def add(self, digest: bytes, text: bytes) -> str:
        """Gives the program's id."""
        if (size := len(text) + _ENTRY_BYTES) > self.cache.most_bytes:
            detail = f"the program takes {size} bytes; the store holds {self.cache.most_bytes}"
            raise TooLargeError(detail, "store")
        self.cache.put((self.owner, digest.hex()), (digest, text), size)
        return digest.hex()

    def find(self, id: str) -> tuple[bytes, bytes]:
        """The program's digest and text."""
        found: tuple[bytes, bytes] | None = self.cache.get((self.owner, id))
        if found is None:
            detail = (
                f"no program {brief(id)} is stored; send its steps again, with store set to true"
            )
            raise UnknownProgramError(detail, "program")
        return found
