"""The primitives that graphs are made of, by kind, each with its shape rule and backward rules.

Importing a module registers its primitives. A few that serve only one op stand beside it, in ops/.
"""

from . import elementwise, factorisations, indexing, joins, layout  # noqa: F401  # isort: skip
from . import products, reductions, scans, segments, softmax  # noqa: F401  # isort: skip
