"""Plans hold no data, are found again, and take bounded memory. Views cost no copy."""

import numpy as np
import pytest

from gradwire._core import OPS, PARAMETER, Kind, Primitive
from gradwire._core.record import REGISTRY
from gradwire_service.compiler.cache import CACHE, MOST_BYTES
from gradwire_service.compiler.lowering.builder import RULES
from gradwire_service.formulas import FORMULAS
from gradwire_service.ir.views import ARENA
from gradwire_service.runtime.reading.calls import prepare
from gradwire_service.runtime.reading.documents import read_program
from support.programs_over_http import step


def zeros(*shape):
    return {"dtype": "float32", "shape": shape, "data": np.zeros(shape, "f4").tobytes()}


def plan(x, *steps):
    return read_program({"inputs": {"x": x}, "steps": steps, "fetch": [steps[-1]["out"]]}).plan


def test_every_primitive_can_be_lowered():
    own_rules = Kind.IDENTITY, Kind.CONTROL, Kind.RESULT
    primitives = {
        name for name, op in REGISTRY.items() if type(op) is Primitive and op.kind not in own_rules
    }
    assert primitives - set(RULES) - set(FORMULAS) == {PARAMETER.name}


def test_other_values_and_other_names_find_the_same_plan():
    first = plan([1, 2], step("exp", "a", x="x"))
    assert plan([3, 4], step("exp", "b", x="x")) is first
    assert prepare(OPS["exp"], {"x": [5, 6]}).plan is prepare(OPS["exp"], {"x": [7, 8]}).plan
    assert plan([1, 2, 3], step("exp", "a", x="x")) is not first


def test_the_cache_stays_within_its_limit():
    CACHE.reset(1 << 17)
    try:
        plans = [prepare(OPS["exp"], {"x": zeros(n)}).plan for n in range(1, 200)]
        assert 1 << 16 < CACHE.size_bytes <= 1 << 17
        assert prepare(OPS["exp"], {"x": zeros(199)}).plan is plans[-1]
        assert prepare(OPS["exp"], {"x": zeros(1)}).plan is not plans[0]
    finally:
        CACHE.reset(MOST_BYTES)


@pytest.mark.parametrize(
    "view",
    [
        step("transpose", "v", x="x"),
        step("slice", "v", {"axes": [0], "starts": [-1], "ends": [0], "strides": [-2]}, x="x"),
    ],
)
@pytest.mark.parametrize("axis", [0, 1, None])
def test_a_view_of_64_mib_is_summed_without_a_copy(view, axis):
    assert plan(zeros(4096, 4096), view, step("sum", "s", {"axis": axis}, x="v")).peak_bytes < 1e5


@pytest.mark.parametrize(("side", "at_once"), [(200, True), (1200, False)])
def test_only_a_plan_of_little_memory_allocates_before_its_first_step(side, at_once):
    products = [step("matmul", f"v{k + 1}", x=f"v{k}", y="x") for k in range(4)]
    found = plan(zeros(side, side), step("exp", "v0", x="x"), *products, step("exp", "y", x="v4"))
    assert any(each.allocates or each.frees for each in found.steps[1:]) != at_once
    assert found.results[0].buffer != ARENA
    assert 2 <= found.peak_bytes / (4 * side**2) < 3.1
