"""Emits a formula's values as LLVM instructions, on vectors with the builder's number of lanes."""

import functools
import struct
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack

from gradwire._core import BOOL, DType

from ...formulas.elements import Words
from ...formulas.symbolic import Value
from .builder import Builder, Int, Register, Variable
from .jit import converts_halves

_FLOAT = {
    **{op: f"f{op}" for op in ("add", "sub", "mul", "div")},
    **{op: f"fcmp o{op}" for op in ("lt", "le", "eq")},
}
_UNSIGNED = {"div": "udiv", "shr": "lshr", "lt": "icmp ult", "le": "icmp ule", "eq": "icmp eq"}
_BINARY = {"f": _FLOAT, "i": {**_UNSIGNED, "lt": "icmp slt", "le": "icmp sle"}}
_INTRINSICS = {"abs": "fabs", "fma": "fma", "sqrt": "sqrt", "rint": "rint", "copysign": "copysign"}


@functools.cache
def scalar_type(dtype: DType) -> str:
    if dtype.kind == "f":
        return "float" if dtype.itemsize == 4 else "double"
    return "i1" if dtype == BOOL else f"i{8 * dtype.itemsize}"


def vector_type(dtype: DType, lanes: int) -> str:
    return f"<{lanes} x {scalar_type(dtype)}>"


def shuffle(b: Builder, x: Register, y: Register, order: Iterable[int]) -> Register:
    """The lanes with these numbers, where `y`'s follow `x`'s."""
    lanes = [f"i32 {lane}" for lane in order]
    template = f"shufflevector {{}}, {{}}, <{len(lanes)} x i32> <{', '.join(lanes)}>"
    return b.compute(f"<{len(lanes)} x {x.type.split()[-1]}", template, x, y)


def shuffled(x: Value, y: Value, order: Iterable[int]) -> Value:
    """`shuffle`, for use in a formula."""
    return Value("shuffle", x.dtype, (x, y), tuple(order))


def merge_lanes(merge: Callable[..., Words], state: Words, lanes: int) -> Words:
    """Leaves in each lane the merge of them all."""
    for bit in range(lanes.bit_length() - 1):
        partners = [lane ^ (1 << bit) for lane in range(lanes)]
        state = merge(state, tuple(shuffled(word, word, partners) for word in state))
    return state


def broadcast(b: Builder, scalar: Register) -> Register:
    one = b.cast("bitcast", scalar, f"<1 x {scalar.type}>")
    return shuffle(b, one, one, [0] * b.lanes)


def type_suffix(dtype: DType, lanes: int) -> str:
    """How the name of an intrinsic spells this type of vector."""
    return f"v{lanes}{'f' if dtype.kind == 'f' else 'i'}{8 * dtype.itemsize}"


def _constant(b: Builder, dtype: DType, number: float) -> Register:
    text = f"0x{struct.pack('>d', number).hex()}" if dtype.kind == "f" else int(number)
    return b.literal(vector_type(dtype, b.lanes), f"splat ({scalar_type(dtype)} {text})")


def _intrinsic(b: Builder, name: str, args: Sequence[Register], *dtypes: DType) -> Register:
    suffix = ".".join(type_suffix(each, b.lanes) for each in dtypes)
    return b.call(vector_type(dtypes[0], b.lanes), f"llvm.{name}.{suffix}", *args)


def _call_on_each_lane(b: Builder, name: str, args: Sequence[Register]) -> Register:
    result = args[0]
    for lane in range(b.lanes):
        scalars = (b.compute("double", "extractelement {}, {}", arg, lane) for arg in args)
        value = b.call("double", name, *scalars)
        result = b.compute(result.type, "insertelement {}, {}, {}", result, value, lane)
    return result


def _convert(b: Builder, x: Register, source: DType, target: DType) -> Register:
    type = vector_type(target, b.lanes)
    if target == BOOL:
        compare = "fcmp une" if source.kind == "f" else "icmp ne"
        return b.compute(type, compare + " {}, zeroinitializer", x)
    if source.kind == "f" and target.kind != "f":
        name = "fptosi.sat" if target.kind == "i" else "fptoui.sat"
        return _intrinsic(b, name, [x], target, source)
    if source.kind == "f":
        name = "fpext" if target.itemsize > source.itemsize else "fptrunc"
    elif target.kind == "f":
        name = "sitofp" if source.kind == "i" else "uitofp"
    elif target.itemsize < source.itemsize:
        name = "trunc"
    else:
        name = "sext" if source.kind == "i" else "zext"
    return x if x.type == type else b.cast(name, x, type)


def _convert_half(b: Builder, x: Register, target: DType) -> Register:
    halves, type = f"<{b.lanes} x half>", vector_type(target, b.lanes)
    if target.kind == "f":
        return b.cast("fpext", b.cast("bitcast", x, halves), type)
    return b.cast("bitcast", b.cast("fptrunc", x, halves), type)


def _operation(b: Builder, node: Value, args: Sequence[Register]) -> Register:
    op, type = node.op, vector_type(node.dtype, b.lanes)
    match op:
        case "constant":
            return _constant(b, node.dtype, node.literal)
        case "early":
            return args[0]
        case "where":
            return b.select(*args)
        case "half":
            return _convert_half(b, args[0], node.dtype) if converts_halves() else args[0]
        case "shuffle":
            return shuffle(b, args[0], args[1], node.literal)
        case "library":
            return _call_on_each_lane(b, node.literal, args)
        case "view":
            return b.cast("bitcast", args[0], type)
        case "convert":
            return _convert(b, args[0], node.args[0].dtype, node.dtype)
        case "neg":
            return b.compute(type, "fneg {}", *args)
        case "not":
            return b.compute(type, "xor {}, {.name}", *args, _constant(b, node.dtype, -1))
    if op in _INTRINSICS:
        return _intrinsic(b, _INTRINSICS[op], args, node.dtype)
    name = _BINARY.get(node.args[0].dtype.kind, _UNSIGNED).get(op, op)
    return b.compute(type, name + " {}, {.name}", *args)


def _needed(node: Value) -> Words:
    """The arguments that are always computed."""
    if node.op == "half":
        return node.args[:1] if converts_halves() else node.args[1:]
    return node.args[::2] if node.op == "rarely" else node.args


def any_lane(b: Builder, mask: Register) -> Register:
    return b.cast("bitcast", mask, f"i{b.lanes}").differs(0)


def first_lanes(b: Builder, count: Int) -> Register:
    """A mask of the first `count` lanes."""
    counts = broadcast(b, b.register(count))
    numbers = ", ".join(f"i64 {lane}" for lane in range(b.lanes))
    return b.compute(vector_type(BOOL, b.lanes), f"icmp sgt {{}}, <{numbers}>", counts)


def emit(b: Builder, words: Words) -> list[Register]:
    """The registers that hold `words`. Each symbol among their ancestors must have been bound."""
    known, pending = b.known, list(reversed(words))
    branches: dict[Value, tuple[ExitStack, Variable]] = {}  # of the `rarely` values under way
    while pending:
        node = pending.pop()
        if node in known:
            continue
        needed = _needed(node)
        if missing := [arg for arg in needed if arg not in known]:
            pending += node, *reversed(missing)
            continue
        args = [known[arg] for arg in needed]
        if node.op != "rarely":
            known[node] = _operation(b, node, args)
        elif (node.args[0], False) in known:
            known[node] = args[1]
        elif node not in branches:
            branch, _ = branches[node] = ExitStack(), Variable(b, args[1])
            branch.enter_context(b.when(any_lane(b, args[0]), rare=True))
            pending += node, node.args[1]
        else:
            branch, result = branches.pop(node)
            result.set(b.select(args[0], known[node.args[1]], args[1]))
            branch.close()
            known[node] = result.get()
    return [known[word] for word in words]


def symbols(dtypes: Iterable[DType]) -> Words:
    return tuple(Value("input", dtype) for dtype in dtypes)


def bind(b: Builder, words: Words, registers: Iterable[Register]) -> Words:
    """Say what `words` stand for, until the current loop or branch ends."""
    b.known.update(zip(words, registers, strict=True))
    return words


def assume_false(b: Builder, conditions: Words) -> None:
    """Until the current branch ends, leave out the rare values that these conditions choose."""
    b.known.update({(each, False): b.known[each] for each in conditions})


def if_all(
    b: Builder, condition: Value, state: Words, yes: Callable[[], Words], no: Callable[[], Words]
) -> Words:
    """The state that follows `state`: from `yes` if every lane meets `condition`, else `no`."""
    results = [Variable(b, each) for each in emit(b, state)]

    def take(way: Callable[[], Words]) -> None:
        for result, register in zip(results, emit(b, way()), strict=True):
            result.set(register)

    (fails,) = emit(b, (~condition,))
    b.either(any_lane(b, fails), lambda: take(no), lambda: take(yes))
    return bind(b, symbols(word.dtype for word in state), [each.get() for each in results])
