"""What the five ops and whole models ask of a GPU. These are counts, not speeds, and need no card.

The exit status is 1 if a target is missed.
"""

import argparse
import sys

from benchmarks.gpu import model_counts, op_counts
from benchmarks.gpu.cases import CASES
from benchmarks.gpu.model_counts import DEVICES, Counts
from benchmarks.page import publish


def report_models(models, devices, options):
    """Gives the targets that are missed."""
    counted = [Counts(model, device, not options.quick) for model in models for device in devices]
    for each in counted if options.kernels else ():
        print(each.kernels())
    is_whole = len(counted) == len(model_counts.problems()) * len(DEVICES) and not options.quick
    publish("gpu-models" if is_whole else "some models", model_counts.summary(counted))
    return [
        f"{each.model} on an {each.device} misses its target for {kind}: {found}"
        for each in counted
        for kind, found in each.misses().items()
    ]


def main():
    groups = {"ops": [op for op, _ in CASES], "models": list(model_counts.problems())}
    known = [*groups, *dict.fromkeys(groups["ops"]), *groups["models"], *DEVICES]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help=f"of {', '.join(known)}; by default, all")
    parser.add_argument("--quick", action="store_true", help="compile no model's kernels")
    parser.add_argument("--kernels", action="store_true", help="list each model's launches")
    options = parser.parse_args()
    if unknown := set(options.words) - set(known):
        parser.error(f"{min(unknown)} is none of {', '.join(known)}")
    devices = [each for each in DEVICES if each in options.words] or list(DEVICES)
    words = [each for each in options.words if each not in DEVICES] or groups
    chosen = {name for word in words for name in groups.get(word, [word])}
    missed = []
    if ops := chosen.intersection(groups["ops"]):
        missed += op_counts.report(ops)
    if models := [each for each in groups["models"] if each in chosen]:
        missed += report_models(models, devices, options)
    print("\n".join(missed) or "All the targets are met.")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
