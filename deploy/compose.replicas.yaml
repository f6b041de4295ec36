# A replica for each GPU, behind HAProxy. For another GPU, copy replica-1 and add it to the
# gateway's environment and depends_on. See docs/scaling.md.
name: gradwire

x-replica: &replica
  image: gradwire:cuda
  pull_policy: never  # replica-0 builds it
  # This replica's share of the host. Without a limit, each would budget half of the whole.
  mem_limit: ${REPLICA_MEMORY_LIMIT:-16g}
  environment:
    GRADWIRE_PORT: 8000
    # Longer than the gateway takes to notice that a replica is stopping.
    GRADWIRE_DRAIN_SECONDS: ${GRADWIRE_DRAIN_SECONDS:-5}
    # TLS ends at the gateway.
    GRADWIRE_SSL_CERTFILE: ""
    GRADWIRE_SSL_KEYFILE: ""

services:
  replica-0:
    <<: *replica
    pull_policy: build
    build:
      context: ..
      target: cuda
    extends: {file: server.yaml, service: server}
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, device_ids: ["0"], capabilities: [gpu]}]

  replica-1:
    <<: *replica
    extends: {file: server.yaml, service: server}
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, device_ids: ["1"], capabilities: [gpu]}]

  gateway:
    extends:
      file: server.yaml
      service: gateway${GATEWAY_PEM:+-https}
    image: haproxy:2.6
    environment:
      BIND: :8000${GATEWAY_PEM:+ ssl crt /etc/gradwire/tls/${GATEWAY_PEM}}
      RESOLVER: 127.0.0.11:53  # Docker's own
      SILENCE_TIMEOUT: ${SILENCE_TIMEOUT:-40s}
      REPLICA_0: replica-0:8000
      REPLICA_1: replica-1:8000
    # So it stops first, and lets its calls finish.
    depends_on: [replica-0, replica-1]
    volumes:
      - ./haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro
      - ./tls:/etc/gradwire/tls:ro
    restart: unless-stopped
    stop_grace_period: 60s
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    logging:
      driver: local

volumes:
  kernels:
  data:  # `down --volumes` deletes it, with all that callers have saved
