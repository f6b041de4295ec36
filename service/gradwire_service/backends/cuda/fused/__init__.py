"""Fused groups and small loops, each as one generated kernel. See kernels/fused.cu."""
