"""The main figures beside their targets, from what the other benchmarks have noted."""

import json

from benchmarks.page import RESULTS, publish, table

NOTES = RESULTS / "summary"
ROWS = {
    "kernel-mean": "Single ops: speed over the fastest peer, mean of 24 cells",
    "kernel-least": "The worst of those cells",
    "diag": "`diag` to a matrix: speed over NumPy's, worst of 4 cells",
    "fused": "The five ops inside a model: times their time alone, at worst",
    "models-science": "Seven models of science in float64: speed over `jax.jit`, mean",
    "models-science-least": "The worst of those",
    "models-float32": "Four models in float32: speed over `jax.jit` or PyTorch, mean",
    "models-float64": "The same in float64",
    "models-float32-least": "The worst of 13 models in float32",
    "models-first": "A first call: times `jax.jit`'s, at worst",
    "functions": "Six float32 functions inside a sum: speed over `jax.jit`, at worst",
    "busy": "A batched product on busy cores: times its fair time, at worst",
    "vmap": "`vmap` of a GARCH likelihood: times the time of batching by hand, at worst",
    "growth": "`logsumexp` of rows ten times as long: times the time",
    "small-call": "A 64-byte call: speed over Triton's own Python backend",
    "echo": "A 16 MiB call: times a socket echo's time",
    "refusal": "Refusing 64 MiB of wrong JSON: seconds, at worst",
}


def note(name, figure, target):
    NOTES.mkdir(parents=True, exist_ok=True)
    (NOTES / f"{name}.json").write_text(json.dumps([figure, target]))


def noted(name):
    path = NOTES / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else ["not run", ""]


if __name__ == "__main__":
    rows = [[label, *noted(name)] for name, label in ROWS.items()]
    publish("summary", table(["Figure", "Measured", "Target"], rows))
