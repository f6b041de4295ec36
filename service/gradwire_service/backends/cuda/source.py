"""Translation of formulas into CUDA C++, and assembly of a kernel family's whole source."""

import itertools
import math
from collections.abc import Callable, Iterable
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np

from gradwire._dtypes import DType

from ...formulas.elements import word_layout
from ...formulas.symbolic import Value

_TYPES = {"b1": "bool", "f4": "float", "f8": "double", "i1": "signed char", "u1": "unsigned char"}
for _size, _name in ((2, "short"), (4, "int"), (8, "long long")):
    _TYPES |= {f"i{_size}": _name, f"u{_size}": f"unsigned {_name}"}

_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|"}
_INFIX |= {"lt": "<", "le": "<=", "eq": "==", "shl": "<<", "shr": ">>"}
_PATTERNS = {op: f"{{}} {sign} {{}}" for op, sign in _INFIX.items()} | {
    "neg": "-{}",
    "not": "!{}",
    "where": "{} ? {} : {}",
    "abs": "fabs({})",
    "sqrt": "sqrt({})",
    "rint": "rint({})",
    "fma": "fma({}, {}, {})",
    "copysign": "copysign({}, {})",
}


class CType(NamedTuple):
    """A scalar, or a tuple of `words` of them."""

    dtype: DType
    words: int | None = None

    @classmethod
    def element(cls, dtype: DType) -> "CType":
        return cls(*word_layout(dtype))

    def __str__(self) -> str:
        scalar = _TYPES[self.dtype.str[1:]]
        return scalar if self.words is None else f"Words<{scalar}, {self.words}>"


def _literal(number: Any, dtype: DType) -> str:
    if dtype.kind != "f":
        return f"{int(number) % 2**64}ull"
    if math.isfinite(number):
        return float(number).hex()
    return f"reinterpret<double>({np.float64(number).view(np.uint64)}ull)"


def _expression(node: Value, args: list[str]) -> str:
    kind = CType(node.dtype)
    if node.op == "constant":
        return _literal(node.literal, node.dtype)
    if node.op == "library":
        return f"::{node.literal}({', '.join(args)})"
    if node.op in ("add", "sub", "mul") and node.dtype.kind == "i":  # only unsigned types wrap
        args = [f"(unsigned long long){arg}" for arg in args]
    if node.op == "view":
        return f"reinterpret<{kind}>({args[0]})"
    if node.op == "convert" and node.args[0].dtype.kind == "f" and node.dtype.kind != "f":
        info = np.iinfo(node.dtype)
        ends = (f"({kind}){_literal(end, node.dtype)}" for end in (info.min, info.max))
        return f"saturate({args[0]}, {', '.join(ends)})"
    return args[0] if node.op in ("convert", "early") else _PATTERNS[node.op].format(*args)


class _Body:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._numbers = itertools.count()

    def _declare(self, node: Value, expression: str) -> str:
        name, kind = f"v{next(self._numbers)}", CType(node.dtype)
        self.lines.append(f"  {kind} {name} = ({kind})({expression});")
        return name

    def emit(self, node: Value, known: dict[Value, str]) -> str:
        if node in known:
            return known[node]
        if node.op != "rarely":
            name = self._declare(node, _expression(node, [self.emit(a, known) for a in node.args]))
        else:
            condition, usual = (self.emit(arg, known) for arg in node.args[::2])
            name = self._declare(node, usual)
            self.lines.append(f"  if ({condition}) {{")
            rare = self.emit(node.args[1], dict(known))
            self.lines.append(f"  {name} = {rare};\n  }}")
        known[node] = name
        return name


def function(name: str, formula: Callable[..., Any], *parameters: CType) -> str:
    """`formula` as a device function. It may stand at the top level or in a struct."""
    known: dict[Value, str] = {}

    def named(dtype: DType, text: str) -> Value:
        value = Value("input", dtype)
        known[value] = text
        return value

    result = formula(
        *(
            named(dtype, f"p{k}")
            if words is None
            else tuple(named(dtype, f"p{k}.w[{word}]") for word in range(words))
            for k, (dtype, words) in enumerate(parameters)
        )
    )
    body = _Body()
    if isinstance(result, Value):
        kind, returned = CType(result.dtype), body.emit(result, known)
    else:
        kind = CType(result[0].dtype, len(result))
        returned = "{{" + ", ".join([body.emit(word, known) for word in result]) + "}}"
    signature = ", ".join(f"{each} p{k}" for k, each in enumerate(parameters))
    head = f"static __device__ __forceinline__ {kind} {name}({signature}) {{"
    return "\n".join([head, *body.lines, f"  return {returned};", "}"])


def assemble(family: str, names: dict[str, CType | int], functions: Iterable[str]) -> str:
    """The source of kernels/`family`.cu, after the types, constants and functions that it uses."""
    kernels = files(__package__) / "kernels"
    definitions = (
        f"typedef {value} {name};" if isinstance(value, CType) else f"#define {name} {value:d}"
        for name, value in names.items()
    )
    prelude, body = ((kernels / name).read_text() for name in ("prelude.cuh", f"{family}.cu"))
    return "\n".join([prelude, *definitions, *functions, body])
