"""The Open Inference Protocol under /v2, with Triton's binary tensor extension."""
