"""The errors, arranged by what a caller can do about them. The server raises the same classes."""

import reprlib
from typing import Any

import numpy as np


class GradwireError(Exception):
    """The base of every gradwire error.

    Attributes:
        code: A stable name for the kind of failure, such as "invalid_shape".
        field: The argument at fault, if one is.
        status: The HTTP status of the reply, or None if there was none.
        request_id: What the server's log calls the request, if it replied.
    """

    code = "error"
    status: int | None = None
    request_id: str | None = None

    def __init__(self, detail: str, field: str | None = None) -> None:
        super().__init__(detail)
        self.field = field

    def __init_subclass__(cls, code: str = "", status: int | None = None) -> None:
        super().__init_subclass__()
        cls.code, cls.status = code or cls.code, status or cls.status


class CallError(GradwireError, ValueError):
    """The call is wrong, and will fail again unless it is changed."""


class MalformedBodyError(CallError, code="malformed_body", status=400):
    """The body is not the JSON or msgpack map that it should be."""


class NotFoundError(CallError, code="not_found", status=404):
    """The server has no such route."""


class UnknownOpError(NotFoundError, code="unknown_op"):
    """The server has no such op."""


class UnknownTensorError(NotFoundError, code="unknown_tensor"):
    """The kept tensor was deleted, expired, or is not on this server. The message says which."""


class UnknownProgramError(NotFoundError, code="unknown_program"):
    """The server does not have the stored program, or no longer. Send the program again."""


class MethodNotAllowedError(CallError, code="method_not_allowed", status=405):
    """The route does not take this HTTP method."""


class TooLargeError(CallError, code="too_large", status=413):
    """The body or the result is past one of the server's limits."""


class InvalidShapeError(CallError, code="invalid_shape", status=422):
    """A tensor's shape or LoD does not fit its data, or the op."""


class InvalidDTypeError(CallError, TypeError, code="invalid_dtype", status=422):
    """The op does not take this dtype."""


class InvalidArgumentError(CallError, code="invalid_argument", status=422):
    """A field is missing or unknown, or has a value that is not accepted."""


# These four are also the types that NumPy raises for the same faults.


class AxisError(InvalidArgumentError, np.exceptions.AxisError):
    """The array has no such axis."""

    def __str__(self) -> str:
        return str(self.args[0])


class IndexingError(InvalidArgumentError, IndexError):
    """An index is out of bounds, or is of a kind that cannot index."""


class LinAlgError(InvalidArgumentError, np.linalg.LinAlgError):
    """A matrix is singular or not positive definite, or has the wrong shape for a factorisation."""


class OutOfRangeError(InvalidArgumentError, OverflowError):
    """A Python integer does not fit the dtype."""


class TracingError(CallError, TypeError, code="tracing"):
    """A remote or traced tensor was used where its values are needed in this process."""


class TimeLimitError(CallError, code="time_limit", status=422):
    """The program computed for longer than the server allows."""


class CallCancelledError(GradwireError, code="cancelled", status=409):
    """An admin, or the caller itself, stopped the call."""


class DamagedDataError(GradwireError, code="damaged_data", status=422):
    """The file of a saved name is damaged or incomplete, or holds no tensor."""


class StoreFullError(GradwireError, code="store_full", status=507):
    """The server has no room to keep or save more tensors, until some are deleted or expire."""


class AccessError(GradwireError):
    """The server does not accept this caller, or the caller does not trust the server."""


class UnauthorizedError(AccessError, code="unauthorized", status=401):
    """The API key is missing or wrong."""


class ForbiddenError(AccessError, code="forbidden", status=403):
    """Only an admin may do that to what is another caller's."""


class ForbiddenOriginError(AccessError, code="forbidden_origin", status=403):
    """The call came from a browser page whose origin is not listed."""


class TransientError(GradwireError):
    """The same call may succeed later. The client has already used up its retries."""


class UnavailableError(TransientError, code="unavailable", status=503):
    """The server, or a gateway in front of it, cannot take calls at the moment."""


class OverloadedError(UnavailableError, code="overloaded"):
    """The server has no room for this call at the moment."""


class RequestTimeoutError(TransientError, code="request_timeout", status=408):
    """The upload was too slow for the server."""


class ConnectionFailedError(TransientError, ConnectionError, code="connection_failed"):
    """Nothing is listening, or the connection broke."""


class TimedOutError(TransientError, TimeoutError, code="timed_out"):
    """The server was silent for longer than the client's timeout. This one is not retried."""


class ServerError(GradwireError, code="internal", status=500):
    """The server failed, or what answered is not a gradwire server."""


def error_class(code: str) -> type[GradwireError] | None:
    pending = [GradwireError]
    for known in pending:
        if known.code == code:
            return known
        pending += known.__subclasses__()
    return None


class _Brief(reprlib.Repr):
    def __init__(self) -> None:
        super().__init__()
        self.maxlevel, self.maxlist, self.maxdict, self.maxstring = 2, 8, 3, 60

    def repr_tuple(self, x: Any, level: int) -> str:
        return self.repr_list(x, level)

    def repr_bytes(self, x: Any, level: int) -> str:
        return f"{len(x)} bytes of binary data"

    def repr_NoneType(self, x: None, level: int) -> str:
        return "null"

    repr_memoryview = repr_bytes


# A received value as a message may quote it: short, on one line, and never bulk data.
brief = _Brief().repr
