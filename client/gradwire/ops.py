"""The ops as functions, for traced functions and for RemoteTensors.

Each has the arguments of the client's method of that name. Editors and mypy read ops.pyi instead.
"""

from ._client.methods import Methods as _Methods
from ._client.signatures import FUNCTIONS as _FUNCTIONS
from ._client.tracing import evaluate as _evaluate


class _Tracer(_Methods):
    _apply = staticmethod(_evaluate)


_tracer = _Tracer()
globals().update({name: getattr(_tracer, name) for name in _FUNCTIONS})
