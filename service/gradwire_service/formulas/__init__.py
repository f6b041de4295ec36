"""The mathematics, written once over symbolic values that each backend compiles."""

# Importing a module enters its formulas.
from . import arithmetic, derivatives, digamma, erfinv, logic, polygamma, transcendental  # noqa: F401
from .elements import FORMULAS

__all__ = ["FORMULAS"]
