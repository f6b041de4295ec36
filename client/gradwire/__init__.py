"""Tensor ops and their gradients, computed by a gradwire server."""

from importlib import import_module as _import_module
from importlib.metadata import version as _version

from . import array_api
from . import random as random
from ._array.array import Array, compute
from ._array.batching import vmap
from ._array.control import cond, scan, while_loop
from ._array.custom import custom_vjp
from ._array.derivatives import checkpoint, grad, hessian, jacobian, jvp, value_and_grad, vjp
from ._array.devices import Device as _Device
from ._array.devices import default_device
from ._array.jit import explain, jit
from ._array.own_ops import op
from ._client.async_client import AsyncClient
from ._client.local_server import local
from ._client.sync_client import Client
from ._core.errors import (
    AccessError,
    CallCancelledError,
    CallError,
    ConnectionFailedError,
    DamagedDataError,
    ForbiddenError,
    ForbiddenOriginError,
    GradwireError,
    InvalidArgumentError,
    InvalidDTypeError,
    InvalidShapeError,
    MalformedBodyError,
    MethodNotAllowedError,
    NotFoundError,
    OverloadedError,
    RequestTimeoutError,
    ServerError,
    StoreFullError,
    TimedOutError,
    TimeLimitError,
    TooLargeError,
    TracingError,
    TransientError,
    UnauthorizedError,
    UnavailableError,
    UnknownOpError,
    UnknownProgramError,
    UnknownTensorError,
)
from ._core.tensors import LoDTensor, TensorSpec

__version__ = _version("gradwire")

__all__ = [
    "AccessError",
    "Array",
    "AsyncClient",
    "CallCancelledError",
    "CallError",
    "Client",
    "ConnectionFailedError",
    "DamagedDataError",
    "ForbiddenError",
    "ForbiddenOriginError",
    "GradwireError",
    "InvalidArgumentError",
    "InvalidDTypeError",
    "InvalidShapeError",
    "LoDTensor",
    "MalformedBodyError",
    "MethodNotAllowedError",
    "NotFoundError",
    "OverloadedError",
    "RequestTimeoutError",
    "ServerError",
    "StoreFullError",
    "TensorSpec",
    "TimeLimitError",
    "TimedOutError",
    "TooLargeError",
    "TracingError",
    "TransientError",
    "UnauthorizedError",
    "UnavailableError",
    "UnknownOpError",
    "UnknownProgramError",
    "UnknownTensorError",
    "checkpoint",
    "compute",
    "cond",
    "custom_vjp",
    "default_device",
    "explain",
    "grad",
    "hessian",
    "jacobian",
    "jit",
    "jvp",
    "local",
    "op",
    "scan",
    "value_and_grad",
    "vjp",
    "vmap",
    "while_loop",
]

# Arrays need two things from the layers that import them: the functions behind their operators,
# and a client for an array that has none.
Array._xp = array_api
_Device._connect = Client

# Tracebacks and reprs show the public names.
for _name in __all__:
    globals()[_name].__module__ = __name__


def __getattr__(name: str) -> object:
    """Import gradwire.jax, .onnx and .torch on first use, since each loads its framework."""
    if name in ("jax", "onnx", "torch"):
        return _import_module(f".{name}", __name__)
    raise AttributeError(f"module 'gradwire' has no attribute {name!r}")
