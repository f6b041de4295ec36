"""Emits a formula's values as LLVM instructions, on vectors with the builder's number of lanes."""

import functools
import struct
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack

from gradwire._core import BOOL, INT64, DType

from ...formulas.elements import Words
from ...formulas.symbolic import Value, ancestry, constant
from ..llvm.builder import Builder, Int, Register, Variable
from ..llvm.jit import converts_halves

FIRST_LANE = "first lane"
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


def branched(condition: Value, yes: Words, no: Words) -> Words:
    """`if_all`, for use in a formula. Unlike `rarely`, it computes only one of the two."""
    if condition.op == "constant":
        return yes if condition.literal else no
    branch = Value("branch", BOOL, (condition, *yes, *no))
    return tuple(Value("outcome", word.dtype, (branch,), k) for k, word in enumerate(yes))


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


def lane_numbers(b: Builder) -> Register:
    numbers = ", ".join(f"i64 {lane}" for lane in range(b.lanes))
    return b.literal(vector_type(INT64, b.lanes), f"<{numbers}>")


def lane_addresses(b: Builder, first: Int, stride: Int, lanes: "Int | None" = None) -> Register:
    """Addresses that are `stride` bytes apart. After `lanes` of them, the last is repeated."""
    numbers = lane_numbers(b)
    if lanes is not None:
        numbers = _intrinsic(b, "umin", [numbers, broadcast(b, b.register(lanes) - 1)], INT64)
    return broadcast(b, b.register(first)) + numbers * broadcast(b, b.register(stride))


def _lane_stride(value: Value) -> int | None:
    """The difference between neighbouring lanes, if it is known. An input may state its own."""
    strides: dict[Value, int | None] = {}
    for node in ancestry([value]):
        given = [strides[arg] for arg in node.args]
        if node.op == "input":
            strides[node] = node.literal
        elif None in given or (any(given) and node.op != "add"):
            strides[node] = None
        else:
            strides[node] = sum(filter(None, given))
    return strides[value]


def _lane(b: Builder, vector: Register, lane: Int = 0) -> Register:
    return b.compute(vector.type.split()[-1][:-1], "extractelement {}, {}", vector, lane)


def first_lane(b: Builder, integer: Value) -> Register:
    """Of an int64, as a scalar. A value may have had its own bound to (value, FIRST_LANE)."""
    if (integer, FIRST_LANE) in b.known:
        return b.known[integer, FIRST_LANE]
    if integer.op == "constant":
        return b.register(int(integer.literal))
    if integer.op == "add":
        return first_lane(b, integer.args[0]) + first_lane(b, integer.args[1])
    return _lane(b, *emit(b, (integer,)))


def _pointers(b: Builder, addresses: Register) -> Register:
    return b.cast("inttoptr", addresses, f"<{b.lanes} x ptr>")


def _load(b: Builder, node: Value, addresses: Register, mask: Register) -> Register:
    type, suffix = vector_type(node.dtype, b.lanes), type_suffix(node.dtype, b.lanes)
    rest = b.literal("i32", "1"), mask, b.literal(type, "zeroinitializer")
    is_dense, is_masked = (
        _lane_stride(node.args[0]) == node.dtype.itemsize,
        node.args[1].op != "constant",
    )
    if not is_masked and (is_dense or b.lanes == 1):
        return b.load(type, first_lane(b, node.args[0]))
    if not is_dense:
        name = f"llvm.masked.gather.{suffix}.v{b.lanes}p0"
        return b.call(type, name, _pointers(b, addresses), *rest, pure=False)
    first, result = _lane(b, addresses), Variable(b, rest[-1])

    def load_some() -> None:
        with b.when(any_lane(b, mask)):
            name = f"llvm.masked.load.{suffix}.p0"
            result.set(b.call(type, name, b.pointer(first), *rest, pure=False))

    is_whole = b.cast("bitcast", mask, f"i{b.lanes}").equals(-1)
    b.either(is_whole, lambda: result.set(b.load(type, first)), load_some)
    return result.get()


def _store(b: Builder, node: Value, addresses: Register, words: Register) -> None:
    dtype = node.args[1].dtype
    if _lane_stride(node.args[0]) == dtype.itemsize:
        b.store(words, first_lane(b, node.args[0]))
        return
    name = f"llvm.masked.scatter.{type_suffix(dtype, b.lanes)}.v{b.lanes}p0"
    rest = b.literal("i32", "1"), _constant(b, BOOL, True)
    b.call("void", name, words, _pointers(b, addresses), *rest, pure=False)


def report_fault(b: Builder, record: Register, check: Int, index: Register) -> None:
    """Fill in the fault record, unless it has been already."""
    swap = "cmpxchg {}, {}, {} monotonic monotonic"
    outcome = b.do("{ i64, i1 }", swap, b.pointer(record), 0, check)
    with b.when(b.do("i1", "extractvalue {}, 1", outcome)):
        b.store(index, record + 8)


def _check(b: Builder, fails: Register, *details: Register) -> None:
    with b.when(any_lane(b, fails), rare=True):
        bits = b.cast("zext", b.cast("bitcast", fails, f"i{b.lanes}"), "i64")
        first = b.call("i64", "llvm.cttz.i64", bits, b.literal("i1", "true"))
        report_fault(b, *(_lane(b, each, first) for each in details))


def _branch(b: Builder, node: Value) -> None:
    condition, *words = node.args
    yes, no = tuple(words[: len(words) // 2]), tuple(words[len(words) // 2 :])
    zeros = tuple(constant(0, word.dtype) for word in yes)
    outcomes = emit(b, if_all(b, condition, zeros, lambda: yes, lambda: no))
    b.known.update({(node, k): each for k, each in enumerate(outcomes)})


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
        case "load":
            return _load(b, node, *args)
        case "store":
            _store(b, node, *args)
            return args[0]
        case "checked":
            _check(b, *args[1:])
            return args[0]
        case "branch":
            _branch(b, node)
            return args[0]
        case "outcome":
            return b.known[node.args[0], node.literal]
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


def usual_arguments(node: Value) -> Words:
    """The arguments that are always computed."""
    if node.op == "branch":
        return node.args[:1]
    if node.op == "half":
        return node.args[:1] if converts_halves() else node.args[1:]
    return node.args[::2] if node.op == "rarely" else node.args


def any_lane(b: Builder, mask: Register) -> Register:
    return b.cast("bitcast", mask, f"i{b.lanes}").differs(0)


def first_lanes(b: Builder, count: Int) -> Register:
    """A mask of the first `count` lanes."""
    counts = broadcast(b, b.register(count))
    return b.compute(vector_type(BOOL, b.lanes), "icmp sgt {}, {.name}", counts, lane_numbers(b))


def emit(b: Builder, words: Words) -> list[Register]:
    """The registers that hold `words`. Each symbol among their ancestors must have been bound."""
    known, pending = b.known, list(reversed(words))
    branches: dict[Value, tuple[ExitStack, Variable]] = {}  # of the `rarely` values under way
    while pending:
        node = pending.pop()
        if node in known:
            continue
        if node in b.deferred:
            known[node] = b.deferred[node]()
            continue
        needed = usual_arguments(node)
        if missing := [arg for arg in needed if arg not in known]:
            pending += node, *reversed(missing)
            continue
        args = [known[arg] for arg in needed]
        if node.op != "rarely":
            known[node] = _operation(b, node, args)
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


def if_all(
    b: Builder, condition: Value, state: Words, yes: Callable[[], Words], no: Callable[[], Words]
) -> Words:
    """The next `state`: from `yes` if every lane meets `condition`, as is usual, else `no`."""
    results = [Variable(b, each) for each in emit(b, state)]

    def take(way: Callable[[], Words]) -> None:
        for result, register in zip(results, emit(b, way()), strict=True):
            result.set(register)

    (fails,) = emit(b, (~condition,))
    b.either(any_lane(b, fails), lambda: take(no), lambda: take(yes), rare=True)
    return bind(b, symbols(word.dtype for word in state), [each.get() for each in results])
