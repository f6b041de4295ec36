"""gradwire's own protocol under /v1, and the probes and metrics beside it."""
