"""The ops that callers name, written in primitives.

An op's gradient and its jvp are ops too, named after it.
"""

from collections.abc import Sequence

from ..errors import UnknownOpError, brief
from ..fields import nearest

# Importing a module registers its ops, and this is their order in the catalogue.
from .. import primitives  # noqa: F401  # isort: skip
from . import digamma, erfinv, logsumexp, diag, cumprod  # noqa: F401  # isort: skip
from . import reductions, scans, indexing, linalg, layout  # noqa: F401  # isort: skip
from . import sorting, sequences, fourier  # noqa: F401  # isort: skip
from ..record import GROUPS, REGISTRY, Op
from .gradients import gradient_op, is_differentiable, jvp_op

_PUBLIC = [op for op in REGISTRY.values() if op.summary and not op.derived_from]
FORWARD_OPS = sorted(_PUBLIC, key=lambda op: GROUPS.index(op.group))
GRADIENTS = {
    op: REGISTRY.get(f"{op.name}_grad") or gradient_op(op)
    for op in filter(is_differentiable, FORWARD_OPS)
}
JVPS = {op: jvp_op(op) for op in GRADIENTS}
OPS = {op.name: op for op in REGISTRY.values() if op.summary}
ARRAY_STEPS = {name: op for name, op in REGISTRY.items() if name.startswith("xp.")}
STEPS = OPS | ARRAY_STEPS  # all that the SDK records
_BUILT_IN = {name: op for op in OPS.values() for name in (op.name, *op.aliases)}
_spellings = _BUILT_IN


def is_taken(name: str) -> bool:
    return name in _spellings


def set_own_ops(records: Sequence[Sequence[Op]]) -> None:
    """Replace the operator's own ops. Each comes with its gradient and its jvp, if it has them."""
    global _spellings
    for op in (each for each in FORWARD_OPS if each.name not in _BUILT_IN):
        GRADIENTS.pop(op, None)
        JVPS.pop(op, None)
    for op, *derived in records:
        if derived:
            GRADIENTS[op], JVPS[op] = derived
    ops = [*_PUBLIC, *(each[0] for each in records)]
    FORWARD_OPS[:] = sorted(ops, key=lambda op: GROUPS.index(op.group))
    _spellings = _BUILT_IN | {op.name: op for each in records for op in each}


def find_op(name: str) -> Op:
    if (op := _spellings.get(name)) is None:
        known = [op.name for op in FORWARD_OPS]
        raise UnknownOpError(f"unknown op {brief(name)}. {nearest(name, known)}")
    return op


def find_derived(table: dict[Op, Op], name: str) -> Op:
    op = find_op(name)
    if op not in table:
        if len(op.outputs) == 1 and not op.derived_from:
            raise UnknownOpError(f"{op.name} has no gradient")
        raise UnknownOpError(f"to differentiate {op.name}, make it a step of /v1/run")
    return table[op]
