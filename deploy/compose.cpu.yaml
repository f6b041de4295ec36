name: gradwire

services:
  gradwire:
    extends: {file: common.yaml, service: gradwire}
    image: gradwire:cpu
    pull_policy: build
    build:
      context: ..
      target: cpu

volumes:
  kernels:
