"""Lazy arrays and their transforms, which record the steps of programs for /v1/run.

The server imports only the names that are listed here, to trace its operator's own ops.
"""

from .copies import identical
from .own_ops import Definition, Recording, collecting_ops, record_function
