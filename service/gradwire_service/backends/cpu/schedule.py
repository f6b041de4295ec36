"""How a formula is cut into passes over a window, at its `early` values.

A processor overlaps only the hundred or so instructions that come next, so in one long chain of
dependent instructions it mostly waits. In a short loop it overlaps many vectors' chains.
"""

from collections.abc import Callable, Iterable, Sequence

from ...formulas.elements import Words
from ...formulas.symbolic import BOOL, Value


def ancestry(
    results: Iterable[Value], args: Callable[[Value], Iterable[Value]] = lambda node: node.args
) -> list[Value]:
    """`results` and all that they are made from, each after its arguments."""
    found: dict[Value, None] = {}

    def visit(node: Value) -> None:
        if node not in found:
            for arg in args(node):
                visit(arg)
            found[node] = None

    for result in results:
        visit(result)
    return list(found)


def _is_repeated(node: Value) -> bool:
    """Whether each pass that needs it does better to compute it again."""
    return node.dtype == BOOL or node.op in ("input", "constant", "view", "early")


def _unchanging(nodes: Sequence[Value], fixed: Words) -> set[Value]:
    found = set(fixed)
    for node in nodes:
        if node.op != "input" and found.issuperset(node.args):
            found.add(node)
    return found


def fixed_conditions(results: Sequence[Value], fixed: Words) -> Words:
    """Those of `rarely` values that depend on nothing but `fixed`, and so need only one test."""
    nodes = ancestry(results)
    conditions = {node.args[0] for node in nodes if node.op == "rarely"} & _unchanging(nodes, fixed)
    return tuple(node for node in nodes if node in conditions)


def schedule(results: Sequence[Value], fixed: Words) -> list[Words]:
    """What each pass but the last leaves for those after it. Each value comes as late as it can."""
    usual = set(ancestry(results, lambda node: node.args[:: 2 if node.op == "rarely" else 1]))
    nodes = ancestry(results)
    worth_keeping = {node for node in usual - _unchanging(nodes, fixed) if not _is_repeated(node)}
    before_last = dict.fromkeys(nodes, 0)
    for node in reversed(nodes):
        sooner = node.op == "early" and node in usual
        for arg in node.args:
            before_last[arg] = max(before_last[arg], before_last[node] + sooner)

    handed: list[list[Value]] = [list(results), *([] for _ in range(max(before_last.values())))]
    for number, wanted in enumerate(handed):
        ready = {node for node in worth_keeping if before_last[node] > number}
        for node in ancestry(wanted, lambda n, ready=ready: () if n in ready else n.args):  # type: ignore[misc]
            if node in ready and node not in handed[before_last[node]]:
                handed[before_last[node]].append(node)
    return [tuple(each) for each in handed[:0:-1] if each]
