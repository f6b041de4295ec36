name: gradwire

services:
  gradwire:
    extends:
      file: server.yaml
      service: gradwire${GRADWIRE_SSL_CERTFILE:+-https}
    image: gradwire:cpu
    pull_policy: build
    build:
      context: ..
      target: cpu

volumes:
  kernels:
  data:  # `down --volumes` deletes it, with all that callers have saved
