"""The ops that callers name, written in primitives.

An op's gradient and its jvp are ops too, named after it.
"""

from ..errors import UnknownOpError, brief
from ..fields import nearest

# Importing a module registers its ops, and this is their order in the catalogue.
from .. import primitives  # noqa: F401  # isort: skip
from . import digamma, erfinv, logsumexp, diag, cumprod  # noqa: F401  # isort: skip
from . import reductions, scans, linalg, take, layout, slice, joining  # noqa: F401  # isort: skip
from . import sorting, segments, sequences, fourier  # noqa: F401  # isort: skip
from ..record import GROUPS, REGISTRY, Op
from .array_steps import ARRAY_STEPS
from .derived import gradient_op, is_differentiable, jvp_op

_PUBLIC = [op for op in REGISTRY.values() if op.summary and not op.derived_from]
FORWARD_OPS = sorted(_PUBLIC, key=lambda op: GROUPS.index(op.group))
GRADIENTS = {
    op: REGISTRY.get(f"{op.name}_grad") or gradient_op(op)
    for op in filter(is_differentiable, FORWARD_OPS)
}
JVPS = {op: jvp_op(op) for op in GRADIENTS}
OPS = {op.name: op for op in REGISTRY.values() if op.summary}
STEPS = OPS | ARRAY_STEPS  # all that the SDK records
_SPELLINGS = {name: op for op in OPS.values() for name in (op.name, *op.aliases)}


def is_taken(name: str) -> bool:
    return name in _SPELLINGS


def add_op(op: Op, grad: Op | None = None, jvp: Op | None = None) -> None:
    """Enter an operator's own op. A server does so before it takes calls."""
    FORWARD_OPS.append(op)
    FORWARD_OPS.sort(key=lambda op: GROUPS.index(op.group))
    if grad and jvp:
        GRADIENTS[op], JVPS[op] = grad, jvp
    _SPELLINGS.update({each.name: each for each in (op, grad, jvp) if each})


def find_op(name: str) -> Op:
    if name not in _SPELLINGS:
        known = [op.name for op in FORWARD_OPS]
        raise UnknownOpError(f"unknown op {brief(name)}. {nearest(name, known)}")
    return _SPELLINGS[name]


def find_derived(table: dict[Op, Op], name: str) -> Op:
    op = find_op(name)
    if op not in table:
        if len(op.outputs) == 1 and not op.derived_from:
            raise UnknownOpError(f"{op.name} has no gradient")
        raise UnknownOpError(f"to differentiate {op.name}, make it a step of /v1/run")
    return table[op]
