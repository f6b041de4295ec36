"""Lazy arrays and their transforms, which record the steps of programs for /v1/run."""
