"""The crowd's network on PyTriton, with dynamic batching. Takes its HTTP port."""

import sys

import numpy as np
from crowd_weights import WIDTH, energy
from pytriton.decorators import batch
from pytriton.model_config import DynamicBatcher, ModelConfig, Tensor
from pytriton.triton import Triton, TritonConfig


def main():
    config = TritonConfig(
        http_address="127.0.0.1", http_port=int(sys.argv[1]), allow_grpc=False, allow_metrics=False
    )
    x, x_grad = (Tensor(name=name, dtype=np.float32, shape=(WIDTH,)) for name in ("x", "x_grad"))
    out = Tensor(name="out", dtype=np.float32, shape=(1,))
    batching = ModelConfig(max_batch_size=128, batcher=DynamicBatcher())

    def serving(with_gradient):
        def infer(x):
            return {k: y.reshape(len(x), -1) for k, y in energy(x, with_gradient).items()}

        return batch(infer)

    with Triton(config=config) as triton:
        triton.bind("forward", serving(False), [x], [out], config=batching)
        triton.bind("value_and_grad", serving(True), [x], [out, x_grad], config=batching)
        triton.serve()


if __name__ == "__main__":
    main()
