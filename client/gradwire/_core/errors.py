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


class CallError(GradwireError, ValueError):
    """The call is wrong, and will fail again unless it is changed."""


class MalformedBodyError(CallError):
    """The body is not the JSON or msgpack map that it should be."""

    code, status = "malformed_body", 400


class NotFoundError(CallError):
    """The server has no such route."""

    code, status = "not_found", 404


class UnknownOpError(NotFoundError):
    """The server has no such op."""

    code = "unknown_op"


class UnknownTensorError(NotFoundError):
    """The kept tensor was deleted, expired, or is not on this server. The message says which."""

    code = "unknown_tensor"


class UnknownProgramError(NotFoundError):
    """The server does not have the stored program, or no longer. Send the program again."""

    code = "unknown_program"


class MethodNotAllowedError(CallError):
    """The route does not take this HTTP method."""

    code, status = "method_not_allowed", 405


class TooLargeError(CallError):
    """The body or the result is past one of the server's limits."""

    code, status = "too_large", 413


class InvalidShapeError(CallError):
    """A tensor's shape or LoD does not fit its data, or the op."""

    code, status = "invalid_shape", 422


class InvalidDTypeError(CallError, TypeError):
    """The op does not take this dtype."""

    code, status = "invalid_dtype", 422


class InvalidArgumentError(CallError):
    """A field is missing or unknown, or has a value that is not accepted."""

    code, status = "invalid_argument", 422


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


class TracingError(CallError, TypeError):
    """A remote or traced tensor was used where its values are needed in this process."""

    code = "tracing"


class TimeLimitError(CallError):
    """The program computed for longer than the server allows."""

    code, status = "time_limit", 422


class CallCancelledError(GradwireError):
    """An admin, or the caller itself, stopped the call."""

    code, status = "cancelled", 409


class DamagedDataError(GradwireError):
    """The file of a saved name is damaged or incomplete, or holds no tensor."""

    code, status = "damaged_data", 422


class StoreFullError(GradwireError):
    """The server has no room to keep or save more tensors, until some are deleted or expire."""

    code, status = "store_full", 507


class AccessError(GradwireError):
    """The server does not accept this caller, or the caller does not trust the server."""


class UnauthorizedError(AccessError):
    """The API key is missing or wrong."""

    code, status = "unauthorized", 401


class ForbiddenError(AccessError):
    """Only an admin may do that to what is another caller's."""

    code, status = "forbidden", 403


class ForbiddenOriginError(AccessError):
    """The call came from a browser page whose origin is not listed."""

    code, status = "forbidden_origin", 403


class TransientError(GradwireError):
    """The same call may succeed later. The client has already used up its retries."""


class UnavailableError(TransientError):
    """The server, or a gateway in front of it, cannot take calls at the moment."""

    code, status = "unavailable", 503


class OverloadedError(UnavailableError):
    """The server has no room for this call at the moment."""

    code = "overloaded"


class RequestTimeoutError(TransientError):
    """The upload was too slow for the server."""

    code, status = "request_timeout", 408


class ConnectionFailedError(TransientError, ConnectionError):
    """Nothing is listening, or the connection broke."""

    code = "connection_failed"


class TimedOutError(TransientError, TimeoutError):
    """The server was silent for longer than the client's timeout. This one is not retried."""

    code = "timed_out"


class ServerError(GradwireError):
    """The server failed, or what answered is not a gradwire server."""

    code, status = "internal", 500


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
