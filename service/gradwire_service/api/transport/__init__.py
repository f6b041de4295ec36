"""HTTP itself: connections, gateways, media types and error replies."""
