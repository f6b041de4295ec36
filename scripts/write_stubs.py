"""Write the type stubs of the SDK's op methods from the ops' records. `make stubs` runs this."""

import textwrap
from pathlib import Path

import gradwire
from gradwire._client.signatures import FUNCTIONS, MAIN_OPS, Definition, definitions

PACKAGE = Path(gradwire.__file__).parent
NOTICE = """\
# Written by `make stubs` from the records in _core/ops. Do not edit.
# fmt: off
"""

METHODS = """
from abc import ABC, ABCMeta, abstractmethod
from collections.abc import Sequence
from typing import Any, Generic, TypeVar

from numpy.typing import ArrayLike, DTypeLike

from .._core import TensorSpec
from .tracing import OpCall

R = TypeVar("R")

class MainMethods(ABC, Generic[R]):
    @abstractmethod
    def _apply(self, op_call: OpCall) -> R: ...
{main}
class Methods(MainMethods[R], metaclass=ABCMeta):
{others}"""

OPS = """
from typing import Any

from ._client.methods import Methods

_tracer: Methods[Any]

{functions}"""


def declare(method: Definition) -> str:
    end = "\n" if "\n" in method.docstring else ""
    docstring = textwrap.indent(f'"""{method.docstring}{end}"""', " " * 8)
    return f"    {method.header}\n{docstring}\n"


def stubs() -> dict[Path, str]:
    """Each stub's path, and the text that it should have."""
    main = "".join(declare(each) for each in definitions() if each.name in MAIN_OPS)
    others = "".join(declare(each) for each in definitions() if each.name not in MAIN_OPS)
    functions = "".join(f"{name} = _tracer.{name}\n" for name in FUNCTIONS)
    return {
        PACKAGE / "_client/methods.pyi": NOTICE + METHODS.format(main=main, others=others),
        PACKAGE / "ops.pyi": NOTICE + OPS.format(functions=functions),
    }


if __name__ == "__main__":
    for path, text in stubs().items():
        path.write_text(text, encoding="utf-8")
