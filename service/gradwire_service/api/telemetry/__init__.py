"""What the operator is told of each request: metrics, log lines and spans."""
