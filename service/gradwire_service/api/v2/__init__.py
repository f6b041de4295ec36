"""The Open Inference Protocol under /v2, with Triton's binary tensor extension."""

from .datatypes import DATATYPES
from .models import VERSION as MODEL_VERSION
from .routes import ROUTES

__all__ = ["DATATYPES", "MODEL_VERSION", "ROUTES"]
