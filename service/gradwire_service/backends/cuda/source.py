"""Translation of formulas into CUDA C++, and assembly of a kernel family's whole source."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np

from gradwire._core import DType

from ...formulas.elements import word_layout
from ...formulas.symbolic import Value, leaves
from .driver import THREADS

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
    return args[-1] if node.op in ("convert", "early", "half") else _PATTERNS[node.op].format(*args)


class _Body:
    """Statements that evaluate a formula on some lanes. A node has a variable for each lane."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._numbers = itertools.count()

    def _declare(self, node: Value, expression: str) -> str:
        name, kind = f"v{next(self._numbers)}", CType(node.dtype)
        self.lines.append(f"  {kind} {name} = ({kind})({expression});")
        return name

    def emit(self, node: Value, lanes: Sequence[dict[Value, str]]) -> None:
        """Each lane maps the nodes that it knows to their variables, and learns this one."""
        if node in lanes[0]:
            return
        for arg in node.args[::2] if node.op == "rarely" else node.args:
            self.emit(arg, lanes)
        for known in lanes:
            if node.op != "rarely":
                known[node] = self._declare(node, _expression(node, [known[a] for a in node.args]))
                continue
            # One lane at a time, since a rare branch would otherwise take most of the registers.
            (condition, rare, usual), inside = node.args, dict(known)
            known[node] = name = self._declare(node, known[usual])
            self.lines.append(f"  if ({known[condition]}) {{")
            self.emit(rare, [inside])
            self.lines.append(f"  {name} = {inside[rare]};\n  }}")


def _evaluate(
    formula: Callable[..., Any], parameters: Sequence[CType], lanes: Sequence[str]
) -> tuple[list[str], CType, list[str]]:
    """The statements, the result's type, and its value in each lane.

    Parameter k's value in a lane is `pk` followed by that lane's text.
    """
    variables: list[dict[Value, str]] = [{} for _ in lanes]

    def named(dtype: DType, number: int, word: str = "") -> Value:
        value = Value("input", dtype)
        for known, lane in zip(variables, lanes, strict=True):
            known[value] = f"p{number}{lane}{word}"
        return value

    result = formula(
        *(
            named(dtype, k)
            if words is None
            else tuple(named(dtype, k, f".w[{word}]") for word in range(words))
            for k, (dtype, words) in enumerate(parameters)
        )
    )
    body = _Body()
    for word in leaves(result):
        body.emit(word, variables)
    if isinstance(result, Value):
        return body.lines, CType(result.dtype), [known[result] for known in variables]
    returned = [_braces(known[word] for word in result) for known in variables]
    return body.lines, CType(result[0].dtype, len(result)), returned


def _braces(members: Iterable[str]) -> str:
    return "{{" + ", ".join(members) + "}}"


def _definition(
    kind: object, name: str, parameters: Iterable[object], lines: list[str], returned: str
) -> str:
    signature = ", ".join(f"{each} p{k}" for k, each in enumerate(parameters))
    head = f"static __device__ __forceinline__ {kind} {name}({signature}) {{"
    return "\n".join([head, *lines, f"  return {returned};", "}"])


def function(name: str, formula: Callable[..., Any], *parameters: CType) -> str:
    """`formula` as a device function. It may stand at the top level or in a struct."""
    lines, kind, (returned,) = _evaluate(formula, parameters, [""])
    return _definition(kind, name, parameters, lines, returned)


def function_of_packs(name: str, formula: Callable[..., Any], pack: int, *parameters: CType) -> str:
    """`formula` on each element of some packs.

    The elements go through it in step, so they share the instructions that load its constants.
    """
    lines, kind, lanes = _evaluate(formula, parameters, [f".element[{k}]" for k in range(pack)])
    result, *packs = (f"Pack<{each}, {pack}>" for each in (kind, *parameters))
    return _definition(result, name, packs, lines, _braces(lanes))


def assemble(family: str, names: dict[str, CType | int], functions: Iterable[str]) -> str:
    """The source of kernels/`family`.cu, after the types, constants and functions that it uses."""
    kernels = files(__package__) / "kernels"
    definitions = (
        f"typedef {value} {name};" if isinstance(value, CType) else f"#define {name} {value:d}"
        for name, value in names.items()
    )
    prelude, body = ((kernels / name).read_text() for name in ("prelude.cuh", f"{family}.cu"))
    return "\n".join([f"#define THREADS {THREADS}", prelude, *definitions, *functions, body])
