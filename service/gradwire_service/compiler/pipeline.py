"""From a graph to a plan. A call, a program and an operator's op all come this way."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

from gradwire._core import Graph, digest_of, origins

from .cache import CACHE
from .contractions import contract
from .control import resolve_control
from .fusion.groups import fuse
from .fusion.products import expand_products
from .fusion.sums_at import offer_sums_at
from .fusion.worth import decide_on_fusion
from .in_place import update_in_place
from .job import Budget, Job
from .joins import expand_joins
from .lowering import lower
from .memory import plan_memory
from .narrow_products import narrow_products
from .plan import Plan
from .scatters import resolve_scatters
from .simplify import simplify
from .tiling.sinks import tile
from .unrolling import unroll

_MOST_UNTILED_BYTES = 64 << 20

# Each takes what the one before it gives, and the job.
PASSES: tuple[Callable[[Any, Job], Any], ...] = (
    contract,  # a Graph
    resolve_control,
    simplify,
    resolve_scatters,
    lower,  # from here on, Lowered
    decide_on_fusion,
    unroll,
    expand_joins,
    update_in_place,
    expand_products,
    narrow_products,
    fuse,
    offer_sums_at,
    plan_memory,  # a Plan
)


def _planned(graph: Graph, job: Job) -> Plan:
    found: Any = graph
    job = replace(job, budget=Budget())
    for each in PASSES:
        found = each(found, job)
    plan: Plan = found
    return plan


def _leanest(graph: Graph, job: Job) -> Plan:
    """Fusion keeps most pairwise values out of memory. Tiling is slower, and is for the rest."""
    plan = _planned(graph, job)
    if plan.peak_bytes > _MOST_UNTILED_BYTES and (tiled := tile(graph, job)) is not graph:
        other = _planned(tiled, job)
        return other if other.peak_bytes < 0.75 * plan.peak_bytes else plan
    return plan


def compile(
    graph: Graph,
    kept: int,
    donated: Collection[int],
    progress: Callable[[], None],
    before_fusing: Callable[[], None],
) -> Plan:
    """`Job` says what the arguments mean."""
    job, names = Job(kept, donated, Budget(), progress, before_fusing), origins().names
    ops = [names.get(node.digest) for node in graph.nodes]  # which the plan holds, for `explain`
    key = digest_of(graph.digest + repr((kept, sorted(donated), job.budget, ops)).encode())
    plan: Plan | None = CACHE.get(key)
    if plan is None:
        plan = _leanest(graph, job)
        plan.key = key
        CACHE.put(key, plan, plan.size_bytes)
    return plan
