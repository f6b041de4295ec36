# What the compose files share. Compose has no "if", so they choose between a service and its
# -https twin by name.
services:
  # Plain HTTP would show the keys to the network, so it is published on loopback alone.
  gradwire:
    extends: server
    ports:
      - ${PUBLISH_ADDRESS:-127.0.0.1}:${GRADWIRE_PORT:-8000}:${GRADWIRE_PORT:-8000}
  gradwire-https:
    extends: server
    ports:
      - ${PUBLISH_ADDRESS:-0.0.0.0}:${GRADWIRE_PORT:-8000}:${GRADWIRE_PORT:-8000}
  gateway:
    ports:
      - ${PUBLISH_ADDRESS:-127.0.0.1}:${GRADWIRE_PORT:-8000}:8000
  gateway-https:
    ports:
      - ${PUBLISH_ADDRESS:-0.0.0.0}:${GRADWIRE_PORT:-8000}:8000

  server:
    env_file:
      - path: .env
        required: false
    environment:
      GRADWIRE_API_KEYS: ${GRADWIRE_API_KEYS?run gradwire init NAME, or set it to one or more keys}
      GRADWIRE_API_KEYS_FILE: ${GRADWIRE_API_KEYS_FILE:-}
      # From the shell too, since the certificate that opens the port must reach the server.
      GRADWIRE_SSL_CERTFILE: ${GRADWIRE_SSL_CERTFILE:-}
      GRADWIRE_SSL_KEYFILE: ${GRADWIRE_SSL_KEYFILE:-}
      GRADWIRE_PORT: ${GRADWIRE_PORT:-8000}
      GRADWIRE_OPS: ${GRADWIRE_OPS:-/etc/gradwire/ops}
    # The server's memory budget is half of this.
    mem_limit: ${MEMORY_LIMIT:-16g}
    # The server exits after a CUDA error that only a new process can clear.
    restart: unless-stopped
    # Four minutes to write the kept tensors out, and one for the calls in flight to finish.
    stop_grace_period: 5m
    # As process 1, the server would ignore a SIGTERM that came before its handler was installed.
    init: true
    read_only: true
    tmpfs:
      - /tmp:size=64m,mode=1777
    volumes:
      - kernels:/var/cache/gradwire
      - data:/var/lib/gradwire  # replicas share it
      - ./keys:/etc/gradwire/keys:ro
      - ./tls:/etc/gradwire/tls:ro
      - ${OPS_FOLDER:-./ops}:/etc/gradwire/ops:ro
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    logging:
      driver: local  # rotates, unlike the default
