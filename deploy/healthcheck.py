"""The image's health check: succeed if the server in this container is ready.

It runs every few seconds, so it reads the variables itself and imports nothing of gradwire's.
"""

import os
import ssl
import sys
from http.client import HTTPConnection, HTTPException, HTTPSConnection

TIMEOUT_SECONDS = 8  # under the Dockerfile's, so that the reason reaches the health log
LOOPBACK = {"0.0.0.0": "127.0.0.1", "::": "127.0.0.1"}


def connect() -> HTTPConnection:
    host = os.environ.get("GRADWIRE_HOST") or "127.0.0.1"
    port = os.environ.get("GRADWIRE_PORT", "")
    # Like the server, ignore the tcp://… that Kubernetes sets for a Service named gradwire.
    address = LOOPBACK.get(host, host), int(port) if port and "://" not in port else 8000
    if not os.environ.get("GRADWIRE_SSL_CERTFILE"):
        return HTTPConnection(*address, timeout=TIMEOUT_SECONDS)
    # The certificate names the public host, not this address, and the probe carries no secret.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return HTTPSConnection(*address, timeout=TIMEOUT_SECONDS, context=context)


def main() -> int:
    connection = connect()
    try:
        connection.request("GET", "/readyz")
        response = connection.getresponse()
        print(response.status, response.read().decode(errors="replace"))
    except (OSError, HTTPException) as error:
        print(f"no answer from {connection.host} port {connection.port}: {error!r}")
        return 1
    return 0 if response.status == 200 else 1


if __name__ == "__main__":
    sys.exit(main())
