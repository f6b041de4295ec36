"""Tiling: pairwise work in loops over blocks, so that its memory is linear in its sources."""
