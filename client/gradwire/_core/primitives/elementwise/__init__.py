"""Elementwise ops. Most need no expanding, so the primitive is itself the op that callers name."""

# Importing a module registers its ops, and this is their order in the catalogue.
from . import arithmetic, functions, trigonometry, rounding, integers  # noqa: F401  # isort: skip
from . import special, logic, complex, random  # noqa: F401  # isort: skip
