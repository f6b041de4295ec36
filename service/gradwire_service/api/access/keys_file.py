"""The format of the keys file. No message quotes it, since any part of a line may be a key."""

import codecs
import functools
import hashlib
import re
from pathlib import Path
from typing import NamedTuple

_MAX_BYTES = 1 << 20
_MAX_FAULTS_SHOWN = 5
ADMIN, METRICS = _ROLES = "admin", "metrics"
_LINE_END = re.compile(r"\r\n|\r|\n")
_COMMENT = re.compile(r"(^|\s)#.*")
_NAME = re.compile(r"\w[\w .@'-]{0,63}")
# Visible ASCII without " ' , : and ;, which would be a list or a quoted key that never matches.
_KEY = re.compile(r"""(?:(?!["',:;])[!-~])+""")


class Caller(NamedTuple):
    name: str  # under which it owns tensors, data and programs
    role: str = ""

    @property
    def is_named(self) -> bool:
        """Whether the operator gave the name. One that is made up has a colon."""
        return ":" not in self.name


class KeysFile(NamedTuple):
    callers: dict[bytes, Caller]  # by their keys' digests
    fault: str | None = None  # which lines were skipped, or why there are no callers


def digest(key: bytes) -> bytes:
    return hashlib.sha256(key).digest()


def unnamed(hashed: bytes) -> str:
    """What the caller of a key without a name is called. No name in the file has a colon."""
    return f"key:{digest(hashed)[:6].hex()}"


def could_name_a_caller(text: str) -> bool:
    """Whether it has the form of a name from the file, or of one that is made up."""
    return bool(_NAME.fullmatch(text.removeprefix("key:").removeprefix("role:")))


def _parse_line(line: str) -> tuple[bytes, Caller]:
    """`key` or `name:key`, with an optional role after it."""
    if "\ufffd" in line or "\0" in line:
        raise ValueError("expected plain text; save the file as UTF-8")
    name, colon, rest = line.rpartition(":")
    name, (key, *after) = name.strip(), rest.split() or [""]
    if colon and not _NAME.fullmatch(name):
        raise ValueError(
            "expected one colon, after a name of up to 64 letters, digits, spaces and _.@'-"
        )
    if key.lower() in ("", *_ROLES):
        raise ValueError("the key is missing")
    if not _KEY.fullmatch(key):
        raise ValueError("expected one key, in ASCII, with no quotes, commas or semicolons")
    if not any(map(str.isalnum, key)):  # or the ======= of a merge conflict would let anyone in
        raise ValueError("a key needs a letter or a digit")
    if (role := " ".join(after).lower()) not in ("", *_ROLES):
        raise ValueError(
            "only the word admin or metrics may follow a key; write a name as name:key"
        )
    hashed = digest(key.encode())
    return hashed, Caller(name or unnamed(hashed), role)


@functools.lru_cache(1)  # the file is read every second, and seldom changes
def parse(content: bytes) -> KeysFile:
    """The callers of the good lines. A bad line is skipped."""
    is_utf_16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = content.decode("utf-16" if is_utf_16 else "utf-8", "replace").replace("\ufeff", "")
    callers: dict[bytes, Caller] = {}
    faults = []
    for number, line in enumerate(_LINE_END.split(text), 1):
        if line := _COMMENT.sub("", line).strip():
            try:
                hashed, caller = _parse_line(line)
                if callers.setdefault(hashed, caller) != caller:
                    raise ValueError("an earlier line gives this key another name or role")
            except ValueError as fault:
                faults.append(f"skipped line {number}: {fault}")
    if len(faults) > _MAX_FAULTS_SHOWN:
        faults[_MAX_FAULTS_SHOWN:] = [f"skipped {len(faults) - _MAX_FAULTS_SHOWN} more"]
    if not callers:
        faults.insert(0, "it has no keys")
    return KeysFile(callers, "; ".join(faults) or None)


def read(path: Path) -> KeysFile:
    """A file that cannot be read has no callers."""
    try:
        if path.is_fifo():  # opening it would wait for a writer
            return KeysFile({}, "it is a pipe")
        with path.open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
    except OSError as error:
        return KeysFile({}, f"it cannot be read: {error.strerror}")
    if len(content) > _MAX_BYTES:
        return KeysFile({}, f"it is past the limit of {_MAX_BYTES} bytes")
    return parse(content)
