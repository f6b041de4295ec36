"""The operator's own ops: functions of arrays, which are served like the built-in ops.

- loading: imports the operator's files, once, at start-up.
- signatures: a function's parameters as inputs and attributes.
- records: the op, its gradient and its jvp.
- expansion: traces a function for one signature, and makes nodes of its steps.
"""

from .loading import BadOps, load

__all__ = ["BadOps", "load"]
