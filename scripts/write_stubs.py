"""Write the type stub of the SDK's op methods from the ops' records. `make stubs` runs this."""

import textwrap
from pathlib import Path

import gradwire
from gradwire._client.signatures import MAIN_OPS, MethodSource, definitions

PATH = Path(gradwire.__file__).parent / "_client/methods.pyi"
NOTICE = """\
# Written by `make stubs` from the records in _core/ops. Do not edit.
# fmt: off
"""

METHODS = """
from abc import ABC, ABCMeta, abstractmethod
from collections.abc import Sequence
from typing import Any, Generic, TypeVar

from numpy.typing import ArrayLike, DTypeLike

from .._calls.arguments import OpCall
from .._core import TensorSpec

R = TypeVar("R")

class MainMethods(ABC, Generic[R]):
    @abstractmethod
    def _apply(self, op_call: OpCall) -> R: ...
{main}
class Methods(MainMethods[R], metaclass=ABCMeta):
{others}"""


def declare(method: MethodSource) -> str:
    end = "\n" if "\n" in method.docstring else ""
    docstring = textwrap.indent(f'"""{method.docstring}{end}"""', " " * 8)
    return f"    {method.header}\n{docstring}\n"


def stub() -> str:
    """The text that the stub should have."""
    main = "".join(declare(each) for each in definitions() if each.name in MAIN_OPS)
    others = "".join(declare(each) for each in definitions() if each.name not in MAIN_OPS)
    return NOTICE + METHODS.format(main=main, others=others)


if __name__ == "__main__":
    PATH.write_text(stub(), encoding="utf-8")
