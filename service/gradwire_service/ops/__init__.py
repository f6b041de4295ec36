"""The registry of ops. A gradient is an op too, named after its forward op."""

from gradwire._errors import UnknownOpError, brief
from gradwire._wire.fields import nearest

from . import cumprod, diag, digamma, erfinv, logsumexp
from .record import Op

_MODULES = (digamma, erfinv, logsumexp, diag, cumprod)

OPS = {op.name: op for module in _MODULES for op in vars(module).values() if isinstance(op, Op)}
FORWARD_OPS = tuple(op for op in OPS.values() if op.gradient_of is None)
GRADIENTS = {op.gradient_of: op for op in OPS.values() if op.gradient_of}
_SPELLINGS = {name: op for op in OPS.values() for name in (op.name, *op.aliases)}


def find(name: str) -> Op:
    if name not in _SPELLINGS:
        known = [op.name for op in FORWARD_OPS]
        raise UnknownOpError(f"unknown op {brief(name)}. {nearest(name, known)}")
    return _SPELLINGS[name]


def find_gradient(name: str) -> Op:
    op = find(name)
    if op not in GRADIENTS:
        raise UnknownOpError(f"{op.name} has no gradient")
    return GRADIENTS[op]
