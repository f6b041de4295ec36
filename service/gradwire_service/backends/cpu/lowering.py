"""Translation of a formula's operations into LLVM vector instructions."""

from collections.abc import Iterable
from typing import Any

from llvmlite import ir

from gradwire._core import DType

from ...formulas.symbolic import Value
from .jit import converts_halves
from .native import I32, declare

WIDTH = 8

_FLOAT = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv", "neg": "fneg"}
_INTEGER = {"and": "and_", "or": "or_", "not": "not_", "shr": "lshr"}
_COMPARISONS = {"lt": "<", "le": "<=", "eq": "=="}
_FUNCTIONS = {"abs": "fabs", "fma": "fma", "sqrt": "sqrt", "rint": "rint", "copysign": "copysign"}


def shuffled(a: Value, b: Value, order: Iterable[int]) -> Value:
    """The lanes with these numbers, where `b`'s follow `a`'s."""
    return Value("shuffle", a.dtype, (a, b), tuple(order))


def vector_type(dtype: DType) -> Any:
    if dtype.kind == "f":
        return ir.VectorType(ir.FloatType() if dtype.itemsize == 4 else ir.DoubleType(), WIDTH)
    return ir.VectorType(ir.IntType(1 if dtype.kind == "b" else 8 * dtype.itemsize), WIDTH)


def shuffle(builder: Any, a: Any, b: Any, order: Iterable[int]) -> Any:
    mask = list(map(I32, order))
    return builder.shuffle_vector(a, b, ir.VectorType(I32, len(mask))(mask))


def any_lane(builder: Any, mask: Any) -> Any:
    bits = builder.bitcast(mask, ir.IntType(WIDTH))
    return builder.icmp_unsigned("!=", bits, bits.type(0))


def _call(builder: Any, name: str, result: Any, args: list[Any], *overloads: Any) -> Any:
    suffix = "".join(f".v{WIDTH}{each.element.intrinsic_name}" for each in (result, *overloads))
    return builder.call(declare(builder, f"llvm.{name}{suffix}", result, args), args)


def _each_lane(builder: Any, name: str, args: list[Any]) -> Any:
    result = args[0]
    for lane in map(I32, range(WIDTH)):
        scalars = [builder.extract_element(arg, lane) for arg in args]
        value = builder.call(declare(builder, name, result.type.element, scalars), scalars)
        result = builder.insert_element(result, value, lane)
    return result


def _convert(builder: Any, x: Any, source: DType, target: DType) -> Any:
    result = vector_type(target)
    if source.kind == "f" and target.kind != "f":
        name = "fptosi.sat" if target.kind == "i" else "fptoui.sat"
        return _call(builder, name, result, [x], x.type)
    if source.kind == "f":
        name = "fpext" if target.itemsize > source.itemsize else "fptrunc"
    elif target.kind == "f":
        name = "sitofp" if source.kind == "i" else "uitofp"
    elif target.itemsize < source.itemsize:
        name = "trunc"
    else:
        name = "sext" if source.kind == "i" else "zext"
    return getattr(builder, name)(x, result)


def _convert_half(builder: Any, x: Any, result: Any) -> Any:
    halves = ir.VectorType(ir.HalfType(), WIDTH)
    if result.element == ir.FloatType():
        return builder.fpext(builder.bitcast(x, halves), result)
    return builder.bitcast(builder.fptrunc(x, halves), result)


def lower(builder: Any, node: Value, args: list[Any]) -> Any:
    """Emit `node`'s own operation, on the vectors that hold its arguments."""
    op, result = node.op, vector_type(node.dtype)
    if op == "constant":
        return result([result.element(node.literal)] * WIDTH)
    kind = node.args[0].dtype.kind
    if op == "where":
        return builder.select(*args)
    if op == "early":
        return args[0]
    if op == "half":
        return _convert_half(builder, args[0], result) if converts_halves() else args[1]
    if op == "shuffle":
        return shuffle(builder, args[0], args[1], node.literal)
    if op == "library":
        return _each_lane(builder, node.literal, args)
    if op == "view":
        return builder.bitcast(args[0], result)
    if op == "convert":
        return _convert(builder, args[0], node.args[0].dtype, node.dtype)
    if op in _FUNCTIONS:
        return _call(builder, _FUNCTIONS[op], result, args)
    if op in _COMPARISONS:
        compare = {"f": builder.fcmp_ordered, "i": builder.icmp_signed}
        return compare.get(kind, builder.icmp_unsigned)(_COMPARISONS[op], *args)
    return getattr(builder, (_FLOAT if kind == "f" else _INTEGER).get(op, op))(*args)
