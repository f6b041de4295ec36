"""From a graph to a plan: lower each node, and then decide where each value lives."""
