"""The operator's own ops: functions of arrays, which are served like the built-in ops.

- reloading: which load of each source is in service, and the switch when its files change.
- loading: one load of one source. `importing` runs its code, and `opened` notes its files.
- signatures: a function's parameters as inputs and attributes.
- records: the op, its gradient and its jvp.
- expansion: traces a function for one signature, and makes nodes of its steps and `constants`.
"""

from .loading import BadOps
from .reloading import OwnOps

__all__ = ["BadOps", "OwnOps"]
