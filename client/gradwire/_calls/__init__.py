"""The request for each route, and the reading of its reply. Nothing here does I/O."""
