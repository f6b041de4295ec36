"""The gradwire server. Nothing here is public: use `gradwire serve` and the HTTP API."""
