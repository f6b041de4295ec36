"""The Open Inference Protocol under /v2, with Triton's binary tensor extension."""

from .routes import ROUTES

__all__ = ["ROUTES"]
