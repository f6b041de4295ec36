"""From a graph to a plan: lower each node, fuse the kernels, and decide where each value lives."""
