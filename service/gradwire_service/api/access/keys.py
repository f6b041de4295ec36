"""The API keys in force: those of the variable, and those of a file that may change."""

import asyncio
import logging
from pathlib import Path

from ...runtime.store.losses import NO_KEY
from ...settings import Settings
from . import keys_file
from .keys_file import METRICS, Caller, KeysFile, digest, unnamed

_POLL_SECONDS = 1
_READ_SECONDS = 10

logger = logging.getLogger("gradwire")


class BadKeysFile(Exception):
    """The file gives no key at start-up."""


async def _read(path: Path) -> KeysFile:
    try:
        return await asyncio.wait_for(asyncio.to_thread(keys_file.read, path), _READ_SECONDS)
    except TimeoutError:  # as on a network mount whose server has gone
        return KeysFile({}, f"it cannot be read within {_READ_SECONDS} s")


class ApiKeys:
    def __init__(self, settings: Settings, is_private: bool = False) -> None:
        """A private server has a new key each time, but always the same caller."""
        digests = [digest(key.encode()) for key in settings.accepted_keys]
        self._fixed = {each: Caller(NO_KEY if is_private else unnamed(each)) for each in digests}
        self.names = {caller.name for caller in self._fixed.values()}  # of those who may call
        self._path, self._file = settings.api_keys_file, KeysFile({})
        # Settled here for good, so that a file that loses its keys never opens the server.
        self.required = bool(self._fixed or self._path)
        if self._path:
            file = keys_file.read(self._path)
            if not file.callers:
                raise BadKeysFile(file.fault)
            self._put_in_force(file)

    @property
    def fault(self) -> str | None:
        return self._file.fault

    def find(self, key: bytes) -> Caller | None:
        """The look-up is by digest, so its timing tells nothing about a key."""
        hashed = digest(key)
        return self._file.callers.get(hashed) or self._fixed.get(hashed)

    def _put_in_force(self, file: KeysFile) -> None:
        if file.callers != self._file.callers:
            fields = {"keys": len(file.callers)}
            logger.info("read the keys in %s", self._path, extra={"fields": fields})
        if file.fault and file.fault != self.fault:
            outcome = "Its other keys are" if file.callers else "None of its keys is"
            logger.warning("the keys file %s: %s. %s in force", self._path, file.fault, outcome)
        self._file, callers = file, [*self._fixed.values(), *file.callers.values()]
        self.names = {caller.name for caller in callers if caller.role != METRICS}

    def _settle(self, earlier: KeysFile, later: KeysFile) -> None:
        """Take over what two reads agree on, so that a half-written file changes nothing.

        This goes key by key. A file that never stands still thus cannot keep a removed key alive.
        """
        first, second = earlier.callers.items(), later.callers.items()
        in_both, in_either = first & second, first | second
        callers = dict(in_both | (self._file.callers.items() & in_either))
        fault = later.fault if later.fault == earlier.fault else self.fault
        self._put_in_force(KeysFile(callers, fault))

    async def watch(self) -> None:
        """Reads the content, since file times miss a quick edit and a swapped symbolic link."""
        earlier = self._file
        while self._path:
            await asyncio.sleep(_POLL_SECONDS)
            later = await _read(self._path)
            if not earlier == later == self._file:
                self._settle(earlier, later)
            earlier = later
