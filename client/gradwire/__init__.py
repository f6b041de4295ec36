"""Tensor ops and their gradients, computed by a gradwire server."""

from importlib.metadata import version as _version

from ._client import AsyncClient, Client
from ._errors import (
    AccessError,
    CallError,
    ConnectionFailedError,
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
    TimedOutError,
    TooLargeError,
    TransientError,
    UnauthorizedError,
    UnavailableError,
    UnknownOpError,
)
from ._local import local
from ._tensors import LoDTensor, TensorSpec

__version__ = _version("gradwire")

__all__ = [
    "AccessError",
    "AsyncClient",
    "CallError",
    "Client",
    "ConnectionFailedError",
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
    "TensorSpec",
    "TimedOutError",
    "TooLargeError",
    "TransientError",
    "UnauthorizedError",
    "UnavailableError",
    "UnknownOpError",
    "local",
]

# Tracebacks and reprs show the public names.
for _name in __all__:
    globals()[_name].__module__ = __name__
