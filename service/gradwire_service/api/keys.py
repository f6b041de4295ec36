"""The API keys in force: those of the variable, and those of a file that may change."""

import asyncio
import hashlib
import logging
import re
from pathlib import Path
from typing import NamedTuple

from ..settings import Settings

_POLL_SECONDS = 1
_SETTLE_SECONDS = 0.1
_MAX_FILE_BYTES = 1 << 20
_SCOPE = "metrics"
_COMMENT = re.compile(r"(^|\s)#.*")
_NAME = re.compile(r"\w[\w .@'-]{0,63}")
# Visible ASCII without " ' , : and ;, which would be a list or a quoted key that never matches.
_KEY = re.compile(r"""(?:(?!["',:;])[!-~])+""")

logger = logging.getLogger("gradwire")


class BadKeysFile(Exception):
    """The message never quotes the file, since any part of a line may be a key."""


class Caller(NamedTuple):
    owner: bytes  # of kept tensors and stored programs
    name: str = ""
    metrics_only: bool = False


def _digest(key: bytes) -> bytes:
    return hashlib.sha256(key).digest()


def _parse_line(line: str) -> tuple[bytes, Caller]:
    """`key` or `name:key`, with an optional `metrics` after it."""
    name, colon, rest = line.rpartition(":")
    name, (key, *after) = name.strip(), rest.split() or [""]
    if colon and not _NAME.fullmatch(name):
        raise BadKeysFile(
            "expected one colon, after a name of up to 64 letters, digits, spaces and _.@'-"
        )
    if key.lower() in ("", _SCOPE):
        raise BadKeysFile("the key is missing")
    if not _KEY.fullmatch(key):
        raise BadKeysFile("expected one key, in ASCII, with no quotes, commas or semicolons")
    if [word.lower() for word in after] not in ([], [_SCOPE]):
        raise BadKeysFile(f"only the word {_SCOPE} may follow a key; write a name as name:key")
    digest = _digest(key.encode())
    return digest, Caller(f"name:{name}".encode() if name else digest, name, bool(after))


def parse(content: bytes) -> dict[bytes, Caller]:
    """The callers, by their keys' digests."""
    try:
        lines = content.decode("utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise BadKeysFile("it is not UTF-8 text") from None
    callers: dict[bytes, Caller] = {}
    for number, line in enumerate(lines, 1):
        if line := _COMMENT.sub("", line).strip():
            try:
                digest, caller = _parse_line(line)
                if callers.setdefault(digest, caller) != caller:
                    raise BadKeysFile("an earlier line gives this key another name or scope")
            except BadKeysFile as fault:
                raise BadKeysFile(f"line {number}: {fault}") from None
    if not callers:
        raise BadKeysFile("it has no keys")
    return callers


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise BadKeysFile(f"it cannot be read: {error.strerror}") from None
    if len(content) > _MAX_FILE_BYTES:
        raise BadKeysFile(f"it is past the limit of {_MAX_FILE_BYTES} bytes")
    return content


class Keys:
    def __init__(self, settings: Settings) -> None:
        """Raises BadKeysFile, since at the start there are no earlier keys to keep."""
        digests = [_digest(key.encode()) for key in settings.accepted_keys]
        self._callers = self._fixed = {digest: Caller(digest) for digest in digests}
        self._path, self._content = settings.api_keys_file, b""
        self.fault: str | None = None  # why the file's present content is not in force
        if self._path:
            self._load(_read(self._path))
        self.required = bool(self._callers)

    def find(self, key: bytes) -> Caller | None:
        """The look-up is by digest, so its timing tells nothing about a key."""
        return self._callers.get(_digest(key))

    def _load(self, content: bytes) -> None:
        listed = parse(content)
        self._callers, self._content, self.fault = self._fixed | listed, content, None
        logger.info("read the keys in %s", self._path, extra={"fields": {"keys": len(listed)}})

    async def watch(self) -> None:
        """Compares content, since file times miss a quick edit and a swapped symbolic link."""
        while self._path:
            await asyncio.sleep(_POLL_SECONDS)
            try:
                content = await asyncio.to_thread(_read, self._path)
                if content != self._content or self.fault:
                    await asyncio.sleep(_SETTLE_SECONDS)  # a half-written key must not count
                    if content == await asyncio.to_thread(_read, self._path):
                        self._load(content)
            except BadKeysFile as fault:
                if str(fault) != self.fault:
                    logger.warning("keeping the last good keys of %s: %s", self._path, fault)
                self.fault = str(fault)
