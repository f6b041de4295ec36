"""The mathematics, written once over symbolic values that each backend compiles."""

# Importing a module enters its formulas.
from . import (  # noqa: F401
    arithmetic,
    complex,
    derivatives,
    digamma,
    erf,
    erfinv,
    polygamma,
    powers,
    random,
    rounding,
    special,
    transcendental,
    trigonometry,
)
from .elements import FORMULAS

__all__ = ["FORMULAS"]
