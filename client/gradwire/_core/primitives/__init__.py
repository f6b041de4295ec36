"""The primitives that graphs are made of, by kind, each with its shape rule and backward rules.

Importing a module registers its primitives.
"""

from . import (  # noqa: F401
    elementwise,
    factorisations,
    fourier,
    indexing,
    joins,
    layout,
    products,
    reductions,
    scans,
    segments,
    softmax,
    sorting,
)
