"""Fusion: many kernels as one, which keeps what lies between them out of memory."""
