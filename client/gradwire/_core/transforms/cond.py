"""cond. Each branch is a body that runs only if its predicate holds, and otherwise gives zeros."""

import math
from collections.abc import Container, Iterable, Mapping, Sequence

from ..dtypes import BOOL
from ..errors import InvalidArgumentError, InvalidShapeError, brief
from ..graph import (
    PARAMETER,
    RESULT,
    VIEW,
    Node,
    ancestry,
    apply,
    build,
    full,
    label_of,
    number_of,
    postorder,
    recording,
    substitute,
)
from ..masks import Gradient, is_addition, nodes_of, rebuilt
from ..primitives.indexing import gather, indices_of, is_small_update, scatter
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


def _operands(update: Node) -> list[Node]:
    return [update["updates"], *indices_of(update)]


def _operands_outside(update: Node, taken: Mapping[Node, Node]) -> list[Node]:
    """As a branch gave them. An error about an index is still to name the caller's step."""
    found = [taken[update["updates"]]]
    for index in indices_of(update):
        label = label_of(index)
        found.append(taken[index] if label is None else apply("_label", taken[index], text=label))
    return found


def _small_scatters(total: Node) -> list[Node]:
    """If it only adds up small scatters into zeros, as the gradient of x[i] does: those."""

    def addends(node: Node) -> Iterable[Node]:
        return node.inputs.values() if is_addition(node) or node.op is VIEW else ()

    terms = [node for node in postorder([total], addends) if not addends(node)]
    is_sparse = all(
        is_small_update(each, repeats=True) and number_of(each["x"]) == 0 for each in terms
    )
    return terms if is_sparse else []


def _sparse_branch(predicate: Node, results: Sequence[Node], inputs: Iterable[Node]) -> list[Node]:
    """`branch_from`, but sparse terms are scattered outside it, where a loop adds them in place."""
    terms = {each: _small_scatters(each) for each in results}
    sparse = dict.fromkeys(term for own in terms.values() for term in own)
    parts = [each for each, own in terms.items() if not own]
    parts = list(dict.fromkeys([*parts, *(x for term in sparse for x in _operands(term))]))
    taken = dict(zip(parts, branch_from(predicate, parts, inputs), strict=True))
    outside = {}
    for term in sparse:
        updates, *indices = _operands_outside(term, taken)
        outside[term] = scatter(term["x"], updates, indices, **term.attributes)
    return [substitute([each], outside)[0] if terms[each] else taken[each] for each in results]


def _pullback(
    node: Node, out_grads: Mapping[int, Gradient], names: list[str], keeps_masks: bool
) -> list[Gradient]:
    """Another branch. Its zeros make its masks say that nothing is used."""
    body, inputs = node.attributes["body"], Role.CAPTURED.among(node.inputs)
    pulled = pulled_back(body, out_grads, names, bound(body, inputs), keeps_masks)
    given = *inputs.values(), *nodes_of(out_grads.values())
    found = rebuilt(pulled, _sparse_branch(node["predicate"], nodes_of(pulled), given))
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


def _traced(f: Function, operands: list[Node]) -> tuple[list[Node], set[Node]]:
    """f's results, and the nodes that it built for them."""
    with recording() as built:
        results = [each.described(plain(each)) for each in f(operands)]
    return results, {
        node
        for node in postorder(results, lambda n: n.inputs.values() if n in built else ())
        if (node["x"] if node.op is RESULT else node) in built and node.op is not PARAMETER
    }


def _taken(predicate: Node, results: list[Node], built: set[Node]) -> dict[Node, Node]:
    """For each result, its value if the predicate holds, and otherwise anything."""
    inside = built.intersection(
        postorder(results, lambda n: n.inputs.values() if n in built else ())
    )
    work = sum(math.prod(x.shape) for node in inside for x in (node, *node.inputs.values()))
    is_cheap = work <= _CHEAP_ELEMENTS and not any(map(can_fail, inside))
    return dict(
        zip(results, results if is_cheap else branch(predicate, results, inside), strict=True)
    )


def _assignments(result: Node, built: set[Node]) -> tuple[Node, list[Node]]:
    """An array, and the small assignments to it that give the result, in order."""
    found = []
    while (
        result in built and is_small_update(result, repeats=True) and not result.attributes["adds"]
    ):
        found.append(result)
        result = result["x"]
    return result, found[::-1]


def _assigned_if(predicate: Node, x: Node, assignment: Node, taken: Mapping[Node, Node]) -> Node:
    """Unless the predicate holds, it writes back what is at index 0."""
    updates, *indices = _operands_outside(assignment, taken)
    indices = [apply("where", predicate, each, full(each, 0)) for each in indices]
    where = assignment.attributes["where"]
    return scatter(x, apply("where", predicate, updates, gather(x, indices, where)), indices, where)


def cond(true_f: Function, false_f: Function, pred: Sequence[Node], args: list[Node]) -> list[Node]:
    """Where both sides only assign to one array, that is done outside them, and copies nothing."""
    check_predicate(pred)
    holds = pred[0].astype(BOOL)
    (true, in_true), (false, in_false) = _traced(true_f, args), _traced(false_f, args)
    check_branches(true, false)
    shared: dict[int, Node] = {}
    for k, (a, b) in enumerate(zip(true, false, strict=True)):
        (x, first), (y, second) = _assignments(a, in_true), _assignments(b, in_false)
        if x is y and (first or second) and x not in in_true and x not in in_false:
            shared[k] = x
    sides = []
    for predicate, results, built in (
        (holds, true, in_true),
        (apply("logical_not", holds), false, in_false),
    ):
        writes = [(k, each) for k in shared for each in _assignments(results[k], built)[1]]
        parts = [each for k, each in enumerate(results) if k not in shared]
        parts += (x for _, each in writes for x in _operands(each))
        sides.append(taken := _taken(predicate, parts, built))
        for k, each in writes:
            shared[k] = _assigned_if(predicate, shared[k], each, taken)
    return [
        shared.get(k) or apply("where", holds, sides[0][a], sides[1][b])
        for k, (a, b) in enumerate(zip(true, false, strict=True))
    ]
