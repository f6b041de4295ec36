"""Translation of formulas into CUDA C++, and assembly of a kernel's whole source."""

import functools
import hashlib
import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from importlib.resources import files
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gradwire._core import DType

from ...formulas.elements import ADDRESS, Words, word_layout
from ...formulas.symbolic import Value, leaves
from .driver import THREADS

_TYPES = {"b1": "bool", "f4": "float", "f8": "double", "i1": "signed char", "u1": "unsigned char"}
for _size, _name in ((2, "short"), (4, "int"), (8, "long long")):
    _TYPES |= {f"i{_size}": _name, f"u{_size}": f"unsigned {_name}"}

_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "xor": "^"}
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
    "store": "store_word({}, {})",
    "checked": "checked({}, {}, {}, {}, {})",
}

_WRAPPERS = "composed", "elementwise"  # which would say nothing in a kernel's name
_MOST_WORDS = 8

# The C++ variable that holds each value computed so far, for one element of a pack.
Lane: TypeAlias = dict[Value, str]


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
    if node.op == "load":
        return f"load_word<{kind}>({', '.join(args)})"
    if node.op == "view":
        return f"reinterpret<{kind}>({args[0]})"
    if node.op == "convert" and node.args[0].dtype.kind == "f" and node.dtype.kind in "iu":
        info = np.iinfo(node.dtype)
        ends = (f"({kind}){_literal(end, node.dtype)}" for end in (info.min, info.max))
        return f"saturate({args[0]}, {', '.join(ends)})"
    return args[-1] if node.op in ("convert", "early", "half") else _PATTERNS[node.op].format(*args)


class _Body:
    """Statements that evaluate a formula on some lanes. A value has a variable for each lane."""

    def __init__(self, lanes: int) -> None:
        self.lines: list[str] = []
        self.lanes: list[Lane] = [{} for _ in range(lanes)]
        self._numbers = itertools.count()

    def parameter(self, kind: CType, names: Sequence[str]) -> Value | Words:
        """A symbol for a C++ variable, given its name in each lane."""
        members = [""] if kind.words is None else [f".w[{k}]" for k in range(kind.words)]
        words = tuple(Value("input", kind.dtype) for _ in members)
        for lane, name in zip(self.lanes, names, strict=True):
            lane.update(zip(words, (name + member for member in members), strict=True))
        return words[0] if kind.words is None else words

    def evaluate(self, result: Value | Words) -> tuple[CType, list[str]]:
        """Add the statements that `result` needs. Gives its type, and its text in each lane."""
        for word in leaves(result):
            stack = [self._emit(word, self.lanes)]
            while stack:
                if needed := next(stack[-1], None):
                    stack.append(self._emit(*needed))
                else:
                    stack.pop()
        if isinstance(result, Value):
            return CType(result.dtype), [lane[result] for lane in self.lanes]
        texts = [_braces(lane[word] for word in result) for lane in self.lanes]
        return CType(result[0].dtype, len(result)), texts

    def _declare(self, node: Value, expression: str) -> str:
        name, kind = f"v{next(self._numbers)}", CType(node.dtype)
        # NVRTC follows an integer's initialisers back along every path, which takes exponential
        # time where values are used twice, as in Threefry. It does not follow assignments.
        self.lines.append(f"  {kind} {name}; {name} = ({kind})({expression});")
        return name

    def _emit(self, node: Value, lanes: list[Lane]) -> Iterator[tuple[Value, list[Lane]]]:
        """Add the statements for `node`. In place of recursion, it yields what must come first."""
        if node in lanes[0]:
            return
        for arg in node.args[::2] if node.op == "rarely" else node.args:
            yield arg, lanes
        for lane in lanes:
            if node.op != "rarely":
                lane[node] = self._declare(node, _expression(node, [lane[a] for a in node.args]))
                continue
            # One lane at a time, since a rare branch would otherwise take most of the registers.
            condition, rare, usual = node.args
            lane[node] = self._declare(node, lane[usual])
            outside = len(lane)
            self.lines.append(f"  if ({lane[condition]}) {{  // rare")
            yield rare, [lane]
            self.lines.append(f"  {lane[node]} = {lane[rare]};\n  }}")
            while len(lane) > outside:  # the branch's variables are now out of scope
                lane.popitem()


def _braces(members: Iterable[str]) -> str:
    return "{{" + ", ".join(members) + "}}"


def definition(signature: str, *lines: str) -> str:
    return "\n".join([f"static __device__ __forceinline__ {signature} {{", *lines, "}"])


def struct_definition(name: str, *members: str) -> str:
    return "\n".join([f"struct {name} {{", *members, "};"])


def function(name: str, formula: Callable[..., Any], *parameters: CType) -> str:
    """`formula` as a device function. It may stand at the top level or in a struct."""
    body = _Body(1)
    result = formula(*(body.parameter(kind, [f"p{k}"]) for k, kind in enumerate(parameters)))
    kind, (returned,) = body.evaluate(result)
    declared = ", ".join(f"{each} p{k}" for k, each in enumerate(parameters))
    return definition(f"{kind} {name}({declared})", *body.lines, f"  return {returned};")


def elements_function(
    formula: Callable[..., Any], inputs: Sequence[DType], lazy: bool
) -> list[str]:
    """The structs Inputs and Operands, and the function `compute` from one to the other.

    With `lazy` the inputs are references, so that each is loaded only where it is used.
    """
    body, kinds = _Body(1), [CType.element(dtype) for dtype in inputs]
    elements = [body.parameter(kind, [f"in.p{k}"]) for k, kind in enumerate(kinds)]
    results = [body.evaluate(result) for result in formula(*elements)]
    members = (f"{CType.element(each)}{'&' * (lazy and each is not ADDRESS)}" for each in inputs)
    returned = f"  return {{{', '.join(text for _, (text,) in results)}}};"
    return [
        struct_definition("Inputs", *(f"  {kind} p{k};" for k, kind in enumerate(members))),
        struct_definition("Operands", *(f"  {kind} p{k};" for k, (kind, _) in enumerate(results))),
        definition("Operands compute(const Inputs& in)", *body.lines, returned),
    ]


def map_functions(
    formula: Callable[..., Any], pack: int, inputs: Sequence[DType], outputs: Sequence[DType]
) -> list[str]:
    """What kernels/map.cu needs of a formula.

    A pack's elements go through it in step, so they share the instructions that load its constants.
    """
    body, members, loads, elements = _Body(pack), [], [], []
    for k, dtype in enumerate(inputs):
        kind = CType.element(dtype)
        members.append(f"  Pack<{kind}, PACK> p{k};")
        method = "addresses" if dtype is ADDRESS else f"template load<{kind}>"
        loads.append(f"place.{method}({k})")
        elements.append(body.parameter(kind, [f"in.p{k}.element[{e}]" for e in range(pack)]))
    for k, (dtype, result) in enumerate(zip(outputs, formula(*elements), strict=True), len(inputs)):
        kind, texts = body.evaluate(result)
        if dtype is not ADDRESS:
            body.lines.append(f"  place.store({k}, Pack<{kind}, PACK>{_braces(texts)});")
    return [
        struct_definition("Inputs", *members),
        "template <class Place>",
        definition("Inputs load_inputs(const Place& place)", f"  return {{{', '.join(loads)}}};"),
        "template <class Place>",
        definition("void store_results(const Inputs& in, const Place& place)", *body.lines),
    ]


@functools.cache
def _read(file: str) -> str:
    text = (files(__package__) / "kernels" / file).read_text()
    return re.sub(r'#include "(.+)"', lambda found: _read(found[1]), text)


def _words(subject: object) -> Iterator[str]:
    """The names of the formulas and dtypes in a recipe. None of them comes from a caller."""
    if isinstance(subject, tuple):
        for part in subject:
            yield from _words(part)
    elif isinstance(subject, np.dtype):
        yield subject.base.name
    elif callable(subject) and re.fullmatch(r"\w+", name := getattr(subject, "__name__", "")):
        yield name.strip("_")


def assemble(
    file: str,
    entry: str,
    subject: tuple[object, ...],
    names: Mapping[str, CType | int],
    functions: Iterable[str] = (),
    *,
    by_address: bool = False,
    users: Iterable[str] = (),
) -> tuple[str, str]:
    """The source and the name of a kernel that calls the function `entry` of kernels/`file`.cu.

    `names` and `functions` are the types, constants and formulas that the file uses, and `users`
    is code that uses the file. REGISTERS is the most that a thread may have: a multiprocessor
    holds four blocks with 64, and three with 80. The name, which messages and profilers show, says
    what `subject` computes.
    """
    definitions = (
        f"typedef {value} {name};" if isinstance(value, CType) else f"#define {name} {value:d}"
        for name, value in names.items()
    )
    parameter = "const Arguments* args" if by_address else "const __grid_constant__ Arguments args"
    text = "\n".join([_read("prelude.cuh"), *definitions, *functions, _read(f"{file}.cu"), *users])
    words = [word for word in dict.fromkeys(_words(subject)) if word not in _WRAPPERS]
    digest = hashlib.sha256(text.encode()).hexdigest()[:6]
    name = "_".join([entry, *words[:_MOST_WORDS], digest])
    kernel = (
        'extern "C" __global__ void __launch_bounds__(65536 / REGISTERS / 128 * 128, 1)\n'
        f"{name}({parameter}) {{\n  __builtin_assume(threadIdx.x < THREADS);\n"
        f"  {entry}({'*' * by_address}args);\n}}\n"
    )
    return f"#define THREADS {THREADS}\n{text}\n{kernel}", name
