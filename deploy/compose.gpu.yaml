name: gradwire

services:
  gradwire:
    extends:
      file: server.yaml
      service: gradwire${GRADWIRE_SSL_CERTFILE:+-https}
    image: gradwire:cuda
    pull_policy: build
    build:
      context: ..
      target: cuda
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              device_ids: ["${GPU_ID:-0}"]
              capabilities: [gpu]

volumes:
  kernels:
  data:  # `down --volumes` deletes it, with all that callers have saved
