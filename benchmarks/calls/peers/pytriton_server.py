"""digamma on PyTriton, with no batcher to wait for. Takes its HTTP and gRPC ports."""

import sys

import numpy as np
from fastest import digamma
from pytriton.model_config import ModelConfig, Tensor
from pytriton.triton import Triton, TritonConfig


def infer(requests):
    return [{"out": digamma(request["x"])} for request in requests]


def main():
    http_port, grpc_port = map(int, sys.argv[1:])
    config = TritonConfig(
        http_address="127.0.0.1",
        http_port=http_port,
        grpc_address="127.0.0.1",
        grpc_port=grpc_port,
        allow_metrics=False,
    )
    x, out = (Tensor(name=name, dtype=np.float32, shape=(-1,)) for name in ("x", "out"))
    with Triton(config=config) as triton:
        triton.bind("digamma", infer, [x], [out], config=ModelConfig(batching=False))
        triton.serve()


if __name__ == "__main__":
    main()
