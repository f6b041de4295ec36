"""Translation of a formula's expression into LLVM vector instructions."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from gradwire._dtypes import DType

from ...formulas.symbolic import Value

WIDTH = 16

_FLOAT = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv", "neg": "fneg"}
_INTEGER = {"and": "and_", "or": "or_", "not": "not_", "shr": "lshr"}
_COMPARISONS = {"lt": "<", "le": "<=", "eq": "=="}
_FUNCTIONS = {"abs": "fabs", "fma": "fma", "sqrt": "sqrt", "rint": "rint", "copysign": "copysign"}


def scalar_type(dtype: DType) -> Any:
    if dtype.kind == "f":
        return ir.FloatType() if dtype.itemsize == 4 else ir.DoubleType()
    return ir.IntType(1 if dtype.kind == "b" else 8 * dtype.itemsize)


def vector_type(dtype: DType) -> Any:
    return ir.VectorType(scalar_type(dtype), WIDTH)


def shuffle(builder: Any, a: Any, b: Any, order: Any) -> Any:
    mask = [ir.IntType(32)(index) for index in order]
    return builder.shuffle_vector(a, b, ir.VectorType(ir.IntType(32), len(mask))(mask))


def splat(builder: Any, scalar: Any) -> Any:
    blank = ir.VectorType(scalar.type, WIDTH)(ir.Undefined)
    return shuffle(
        builder, builder.insert_element(blank, scalar, ir.IntType(32)(0)), blank, [0] * WIDTH
    )


def any_lane(builder: Any, mask: Any) -> Any:
    return builder.icmp_unsigned(
        "!=", builder.bitcast(mask, ir.IntType(WIDTH)), ir.IntType(WIDTH)(0)
    )


def _call(builder: Any, name: str, result: Any, args: list[Any], *overloads: Any) -> Any:
    suffix = "".join(f".v{WIDTH}{each.element.intrinsic_name}" for each in (result, *overloads))
    signature = ir.FunctionType(result, [arg.type for arg in args])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}{suffix}")
    return builder.call(function, args)


def _each_lane(builder: Any, name: str, args: list[Any]) -> Any:
    result = args[0]
    signature = ir.FunctionType(result.type.element, [result.type.element] * len(args))
    function = cgutils.get_or_insert_function(builder.module, signature, name)
    for lane in map(ir.IntType(32), range(WIDTH)):
        value = builder.call(function, [builder.extract_element(arg, lane) for arg in args])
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


def _instruction(builder: Any, node: Value, args: list[Any]) -> Any:
    op, result = node.op, vector_type(node.dtype)
    if op == "constant":
        return result([result.element(node.literal)] * WIDTH)
    kind = node.args[0].dtype.kind
    if op == "where" and node.dtype.kind == "f":
        # Without the fence LLVM merges selections, and then spends more on repacking their masks.
        return _call(builder, "arithmetic.fence", result, [builder.select(*args)])
    if op == "where":
        return builder.select(*args)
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


def lower(builder: Any, node: Value, known: dict[Value, Any]) -> Any:
    """Emit `node`. `known` holds the inputs, and what has been emitted on the way here."""
    if node in known:
        return known[node]
    if node.op != "rarely":
        result = _instruction(builder, node, [lower(builder, arg, known) for arg in node.args])
    else:
        condition, usual = (lower(builder, arg, known) for arg in node.args[::2])
        skipped = builder.block
        with builder.if_then(any_lane(builder, condition), likely=False):
            mixed = builder.select(condition, lower(builder, node.args[1], dict(known)), usual)
            taken = builder.block
        result = builder.phi(usual.type)
        result.add_incoming(usual, skipped)
        result.add_incoming(mixed, taken)
    known[node] = result
    return result


LANE_NUMBERS = vector_type(np.dtype(np.int64))([ir.IntType(64)(lane) for lane in range(WIDTH)])
