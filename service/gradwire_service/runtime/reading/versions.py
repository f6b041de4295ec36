"""Which load of the operator's files an op comes from."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(eq=False)
class Version:
    """An op and its derivatives share one. Each load makes another, even of the same files."""

    digest: str = ""  # of the files, once they have all been read
    is_retired: bool = False  # calls in flight may still finish on it


def any_retired(versions: Iterable[Version]) -> bool:
    return any(each.is_retired for each in versions)
