"""Sending calls over HTTP: transports, connection pools, retries and deferred deletions."""
