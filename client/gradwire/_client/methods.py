"""A method for each op, compiled from its record. Editors and mypy read methods.pyi instead.

They are compiled, as `dataclasses` does, so that Python itself binds and checks their arguments.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence  # noqa: F401
from typing import Any, Generic, TypeVar

from numpy.typing import ArrayLike, DTypeLike  # noqa: F401

from .._calls.arguments import OpCall, of_method  # noqa: F401
from .._core import TensorSpec  # noqa: F401
from .signatures import MAIN_OPS, definitions

R = TypeVar("R")


class MainMethods(ABC, Generic[R]):
    """The five main ops."""

    @abstractmethod
    def _apply(self, op_call: OpCall) -> R: ...


class Methods(MainMethods[R]):
    """Every op, with its gradient."""


def _add_methods() -> None:
    for name, header, docstring, body in definitions():
        owner = MainMethods if name in MAIN_OPS else Methods
        made: dict[str, Any] = {}
        # A file name inside the package keeps an error from giving this as the user's line.
        exec(compile(f"{header} {body}", f"{__file__}:{name}", "exec"), globals(), made)
        method = made[name]
        method.__doc__, method.__qualname__ = docstring, f"{owner.__name__}.{name}"
        setattr(owner, name, method)


_add_methods()
