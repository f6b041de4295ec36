"""cond. Each branch is a body that runs only if its predicate holds, and otherwise gives zeros."""

import math
from collections.abc import Container, Iterable, Mapping, Sequence

from ..dtypes import BOOL
from ..errors import InvalidArgumentError, InvalidShapeError, brief
from ..graph import PARAMETER, RESULT, Node, ancestry, apply, build, postorder, recording
from ..masks import Gradient, nodes_of, rebuilt
from ..record import Role
from .autodiff import check_like
from .bodies import Function, Trace, Typed, bound, can_fail, control, plain, pulled_back

_CHEAP_ELEMENTS = 1 << 14  # a branch that computes no more costs less than a jump around it


def branch(predicate: Node, results: Sequence[Node], inside: Container[Node]) -> list[Node]:
    """The results, or zeros. The nodes `inside` are computed only if the predicate holds."""
    body, captured = Trace(lambda _: results, {}, inside).close()
    return list(build(BRANCH, {"predicate": predicate, **captured}, {"body": body}).results)


def branch_from(predicate: Node, results: Sequence[Node], inputs: Iterable[Node]) -> list[Node]:
    """A branch of all that lies between the inputs and the results."""
    return branch(predicate, results, set(ancestry(results, set(inputs))))


def _pullback(
    node: Node, out_grads: Mapping[int, Gradient], names: list[str], keeps_masks: bool
) -> list[Gradient]:
    """Another branch. Its zeros make its masks say that nothing is used."""
    body, inputs = node.attributes["body"], Role.CAPTURED.among(node.inputs)
    pulled = pulled_back(body, out_grads, names, bound(body, inputs), keeps_masks)
    given = *inputs.values(), *nodes_of(out_grads.values())
    found = rebuilt(pulled, branch_from(node["predicate"], nodes_of(pulled), given))
    return [Gradient(value, used or node["predicate"]) for value, used in found]


BRANCH = control("_branch", _pullback)


def check_predicate(given: Sequence[Typed]) -> None:
    if [each.shape for each in given] != [()]:
        shapes = " and ".join(brief(each.shape) for each in given[:3])
        detail = f"pred has shape {shapes}" if given else "pred is missing"
        raise InvalidShapeError(f"{detail}; expected a 0-d bool. To choose by element, use where")


def check_branches(true: Sequence[Typed], false: Sequence[Typed]) -> None:
    if len(true) != len(false):
        raise InvalidArgumentError(f"the branches give {len(true)} and {len(false)} results")
    for k, (a, b) in enumerate(zip(true, false, strict=True)):
        check_like(plain(a), "the true branch's", plain(b), f"the false branch's result {k}")


def _taken(predicate: Node, f: Function, operands: list[Node]) -> list[Node]:
    """f's results if the predicate holds, and otherwise anything."""
    with recording() as built:
        results = [each.described(plain(each)) for each in f(operands)]
    inside = {
        node
        for node in postorder(results, lambda n: n.inputs.values() if n in built else ())
        if (node["x"] if node.op is RESULT else node) in built and node.op is not PARAMETER
    }
    work = sum(math.prod(x.shape) for node in inside for x in (node, *node.inputs.values()))
    if work <= _CHEAP_ELEMENTS and not any(map(can_fail, inside)):
        return results
    return branch(predicate, results, inside)


def cond(true_f: Function, false_f: Function, pred: Sequence[Node], args: list[Node]) -> list[Node]:
    check_predicate(pred)
    holds = pred[0].astype(BOOL)
    true, false = _taken(holds, true_f, args), _taken(apply("logical_not", holds), false_f, args)
    check_branches(true, false)
    return [apply("where", holds, *pair) for pair in zip(true, false, strict=True)]
