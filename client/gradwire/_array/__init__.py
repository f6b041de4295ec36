"""Tensors that record the ops applied to them: tracing and indexing."""
